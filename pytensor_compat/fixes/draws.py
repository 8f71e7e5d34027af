"""What the two fixes for inner graphs that draw random numbers share."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.scan.op import Scan
from pytensor.tensor.random.type import RandomType

from pytensor_compat.conversion.describing import body_of
from pytensor_compat.conversion.nesting import is_its_graph
from pytensor_compat.conversion.op_state import OVERRIDES
from pytensor_compat.conversion.provenance import package_of
from pytensor_compat.conversion.thawing import private_copy

_OURS = ("pytensor", "pytensor_compat")
_GRADIENTS = frozenset({"L_op", "R_op", "grad", "pullback", "pushforward"})


def is_generator(variable: Variable) -> bool:
    return isinstance(variable.type, RandomType)


def can_write_out(op: OpFromGraph | Scan) -> bool:
    """Whether an op's inner graph can take its place, for gradients as well as for values."""
    bases = [base for base in type(op).__mro__ if package_of(base) not in _OURS]
    return (
        is_its_graph(op)
        and not any(vars(op).get(name) for name in OVERRIDES)
        and all(_GRADIENTS.isdisjoint(vars(base)) for base in bases)
    )


def open_body(op: Op) -> tuple[list[Variable], list[Variable]]:
    """The inputs and outputs of a private copy of an op's body."""
    body = body_of(op)
    assert body is not None
    return private_copy(body)


def scan_like(
    op: Scan, inputs: Sequence[Variable], outputs: Sequence[Variable], **info: Any
) -> Scan:
    kept = {name: getattr(op, name) for name in ("mode", "name", "truncate_gradient", "allow_gc")}
    return Scan(list(inputs), list(outputs), dataclasses.replace(op.info, **info), **kept)
