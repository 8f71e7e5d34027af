"""The one walk into nested ops, and the test of whether an op is what its inner graph says."""

from __future__ import annotations

from collections.abc import Iterator

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op
from pytensor.scan.op import Scan

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.op_state import attributes_of
from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.upstream import backends, lines

_RUNNING = frozenset({"c_code", "fn", "make_py_thunk", "make_thunk", "perform"})


def nested_ops(graph: FrozenFunctionGraph) -> Iterator[Op | OpRecord]:
    """Each op of a graph at any depth, and each that one of them wraps, as a Blockwise does.

    An op that holds a graph comes as its record. `class_of` takes both kinds.
    """
    payloads = dict.fromkeys(node.op for body in graph.nested() for node in body.nodes)
    pending = [payload.value.thing for payload in payloads]
    while pending:
        yield (op := pending.pop())
        state = op.state if isinstance(op, OpRecord) else attributes_of(op)
        pending += [state[name] for name in ("core_op", "scalar_op") if name in state]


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
