"""All the machine code of one function, as it is stored."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from pytensor.graph.basic import Apply, Constant

from pytensor_compat.kernels.llvm.machine_code import Code, Fresh
from pytensor_compat.upstream.numba_layout import Kind

#: By thread, the error of an op that no Python code called. Python forgets it at once.
unseen_errors: dict[int, Exception] = {}


class Perform(NamedTuple):
    """A node that runs in Python. The inputs at ``built_in`` are constants, and are not passed."""

    node: Apply
    built_in: tuple[int, ...]
    inputs: Sequence[Kind]
    outputs: Sequence[Kind]

    def __call__(self, *given: object) -> tuple[np.ndarray, ...]:
        node, inputs = self.node, list(given)
        for position in self.built_in:
            inputs.insert(position, cast(Constant, node.inputs[position]).data)
        storage: list[list[object]] = [[None] for _ in self.outputs]
        try:
            node.op.perform(node, inputs, storage)
        except Exception as error:
            if sys._getframe().f_back is None:
                unseen_errors[threading.get_ident()] = error
            raise
        results = []
        for (value,), kind in zip(storage, self.outputs, strict=True):
            array = np.asarray(value)
            if array.size == 1 and array.ndim != kind.ndim:  # Stock's Numba code allows this.
                array = array.reshape((1,) * kind.ndim)
            if array.ndim != kind.ndim or not np.can_cast(array.dtype, kind.dtype, "same_kind"):
                raise TypeError(
                    f"{node.op} returned {array.ndim} axes of {array.dtype}, but its output has "
                    f"{kind.ndim} axes of {kind.dtype}"
                )
            results.append(np.require(array, kind.dtype, ("C", "A", "W")))
        return tuple(results)


class Program(NamedTuple):
    """A driver and all that it needs. One with ``live`` parts is never stored.

    Attributes
    ----------
    notes
        Why each inner loop that was left to Numba was not assembled.
    """

    driver: Code
    raising: Code
    called: tuple[Code, ...]
    conversions: dict[Kind, Code]
    arguments: tuple[Kind, ...]
    live: tuple[Fresh | Perform, ...]
    notes: tuple[str, ...] = ()

    @property
    def codes(self) -> list[Code]:
        """In an order for loading: in ``called``, each piece comes after those that it calls."""
        fresh = [part.code for part in self.live if isinstance(part, Fresh)]
        return [*self.called, self.raising, *self.conversions.values(), *fresh, self.driver]
