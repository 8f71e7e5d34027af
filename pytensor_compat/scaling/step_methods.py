"""Before PyMC 6.5, choosing samplers takes the whole model's gradient once for each variable."""

from __future__ import annotations

import weakref
from types import ModuleType
from typing import Any

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.null_type import NullType
from pytensor.graph.traversal import graph_inputs


class GradientProbe:
    """``pytensor.gradient``, for a caller that asks only whether ``grad(cost, x)`` raises."""

    def __init__(self, stock: ModuleType) -> None:
        self._stock = stock
        self._differentiable = weakref.WeakKeyDictionary[Variable, set[Variable]]()

    def __getattr__(self, name: str) -> object:
        return getattr(self._stock, name)

    def _try_all(self, cost: Variable) -> set[Variable]:
        roots = [v for v in graph_inputs([cost]) if not isinstance(v, Constant | SharedVariable)]
        floats = [v for v in roots if getattr(v.type, "dtype", "").startswith("float")]
        try:
            gradients = self._stock.grad(cost, floats, null_gradients="return")
        except Exception:  # Each variable's own gradient will tell whose fault it is.
            return set()
        pairs = zip(floats, gradients, strict=True)
        return {v for v, gradient in pairs if not isinstance(gradient.type, NullType)}

    def grad(self, cost: Variable, wrt: Any, **options: object) -> object:
        if isinstance(wrt, Variable) and not options:
            if cost not in self._differentiable:
                self._differentiable[cost] = self._try_all(cost)
            if wrt in self._differentiable[cost]:
                return None
        return self._stock.grad(cost, wrt, **options)
