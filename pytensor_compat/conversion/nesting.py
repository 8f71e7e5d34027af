"""The test of whether an op is what its inner graph says."""

from __future__ import annotations

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op
from pytensor.scan.op import Scan

from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.upstream import backends, lines

_RUNNING = frozenset({"c_code", "fn", "make_py_thunk", "make_thunk", "perform"})


def class_of(op: Op | OpRecord) -> type[Op]:
    return op.cls if isinstance(op, OpRecord) else type(op)


def is_its_graph(op: Op | OpRecord) -> bool:
    """Whether an OpFromGraph or a Scan computes what its inner graph does, on every backend.

    If not, its graph must not be inlined, evaluated or edited, nor its class dropped.
    """
    cls = class_of(op)
    if not issubclass(cls, OpFromGraph | Scan) or issubclass(cls, lines.LOWERED_OPS):
        return False
    family = OpFromGraph if issubclass(cls, OpFromGraph) else Scan
    for base in cls.__mro__[: cls.__mro__.index(family)]:
        package = package_of(base)
        if package != "pytensor_compat" and not _RUNNING.isdisjoint(vars(base)):
            return False
        # PyTensor registers its own only once a backend is imported, and they follow the graph.
        if package not in ("pytensor", "pytensor_compat") and backends.has_implementation(base):
            return False
    return True
