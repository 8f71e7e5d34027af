"""What a user calls the variables of a compiled graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.compile.ops import ViewOp
from pytensor.graph.basic import Constant, Variable
from pytensor.scalar.basic import Cast
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.subtensor import Subtensor

from frozen_graph.traversal import postorder
from pytensor_compat.diagnosis.replay import UNKNOWN, Replay
from pytensor_compat.upstream import pymc_calls

#: More than this many names do not help.
_SHOWN = 3
_SAME_ELEMENTS = (Cast, Reshape, SpecifyShape, ViewOp)
#: A longer vector of integers is taken for data, and not for a shape.
_AXES = 8


def listed(names: Sequence[str], joint: str = "and") -> str:
    shown = [*map(repr, names[:_SHOWN]), *([f"{len(names) - _SHOWN} more"] * (len(names) > _SHOWN))]
    return f"{', '.join(shown[:-1])} {joint} {shown[-1]}" if shown[1:] else "".join(shown)


def of_model(model: Any, inputs: Sequence[Variable], graph: Sequence[Variable]) -> dict:
    """A PyMC model's names for the variables of a graph that was made from it.

    A sampler's function takes one vector, with a slice for each variable that it moves. The
    others are shared variables. Observed numbers are constants.
    """
    free = {value.name: model.values_to_rvs[value].name for value in model.value_vars}
    held = {f"{value}{pymc_calls.HELD}": name for value, name in free.items()}
    names = {v: (free | held)[v.name] for v in graph if v.name in free or v.name in held}
    moved = [name for name in free.values() if name not in names.values()]
    joined = [v for v in inputs if v.name in pymc_calls.JOINED]
    parts = [v for v in graph if v.owner and isinstance(v.owner.op, Subtensor)]
    bounds = {
        v: tuple(int(given.data) for given in v.owner.inputs[1:] if isinstance(given, Constant))
        for v in parts
        if v.owner.inputs[0] in joined
    }
    if len(order := sorted(set(bounds.values()))) == len(moved):
        names |= {v: moved[order.index(own)] for v, own in bounds.items()}
    for rv in model.observed_RVs:
        if isinstance(seen := model.rvs_to_values[rv], Constant):
            arrays = (v for v in graph if isinstance(v, Constant) and np.ndim(v.data))
            names |= {v: rv.name for v in arrays if np.array_equal(v.data, seen.data)}
    return names


class Names:
    def __init__(self, replay: Replay, known: dict[Variable, str]) -> None:
        self._replay, self._known = replay, known

    def of(self, variable: Variable) -> str | None:
        name = self._known.get(variable, variable.name)
        return None if name and name.endswith(":]") else name  # As `scan` calls a sequence's slice.

    def _operands(self, variable: Variable) -> Sequence[Variable]:
        if variable in self._known:
            return ()
        whole = self._replay.rows_of.get(variable)
        return self._replay.operands(variable) if whole is None else [whole]

    def _along(
        self, start: Variable, onward: Callable[[Variable], Sequence[Variable]]
    ) -> list[str]:
        """The names at which the paths from a variable end."""
        ends = (v for v in postorder([start], onward) if not onward(v))
        return list(dict.fromkeys(filter(None, map(self.of, ends))))

    def nearest(self, variable: Variable) -> list[str]:
        """The named variables that this one is computed from, without going through another."""
        return self._along(variable, lambda v: () if self.of(v) else self._operands(v))

    def with_length(self, variable: Variable, length: int) -> list[str]:
        """The named variables from which an array has one of its lengths, at the furthest."""

        def has_it(v: Variable) -> bool:
            if (shape := self._replay.shape(v)) is None:
                return False
            if any(
                n == length and fixed != 1 for n, fixed in zip(shape, v.type.shape, strict=True)
            ):
                return True
            may_be_a_shape = v.type.dtype.startswith("int") and np.prod(shape) <= _AXES
            value = self._replay.value(v) if may_be_a_shape else UNKNOWN
            return value is not UNKNOWN and length in np.ravel(value)

        def onward(v: Variable) -> list[Variable]:
            return list(filter(has_it, self._operands(v)))

        nearest = self._along(variable, lambda v: () if self.of(v) else onward(v))
        return self._along(variable, onward) or nearest

    def exactly(self, variable: Variable) -> str | None:
        """The name of a variable, or of the one whose elements it holds unchanged."""
        while not self.of(variable) and variable.owner:
            op = getattr(variable.owner.op, "scalar_op", variable.owner.op)
            if not (isinstance(op, _SAME_ELEMENTS) or variable in self._replay.stands_for):
                break
            variable = self._operands(variable)[0]
        return self.of(variable)
