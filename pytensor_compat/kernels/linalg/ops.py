"""The ops that `structure` puts in a graph. Each gives a symmetric matrix.

Their first input is a factor, of which only the upper triangle is read. If that is singular, or
anything that is read is not finite, the result is all NaN.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Self

import numpy as np
import scipy
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op


class _Symmetric(Op):
    """It may overwrite its last input."""

    __props__ = ("overwrites",)
    gufunc_signature: str

    def __init__(self, overwrites: bool = False) -> None:
        self.overwrites, self._last = overwrites, self.gufunc_signature.count("),")
        self.destroy_map = {0: [self._last]} if overwrites else {}

    def inplace_on_inputs(self, allowed_inplace_inputs: Collection[int]) -> Self:
        return type(self)(self._last in allowed_inplace_inputs)

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        upper, *given = inputs
        lower = np.tril(given[0]) if given else np.eye(len(upper), dtype=upper.dtype)
        result = lower + np.tril(lower, -1).T
        for _ in range(2 * bool(upper.size and upper.diagonal().all())):
            result = scipy.linalg.solve_triangular(upper, result, check_finite=False).T
        is_right = upper.diagonal().all() and np.isfinite(result[:1, :1]).all()
        outputs[0][0] = result if is_right else np.full_like(result, np.nan)


class Congruence(_Symmetric):
    """``inv(U) @ M @ inv(U).T``, for the symmetric ``M`` that has a matrix's lower triangle."""

    gufunc_signature = "(n,n),(n,n)->(n,n)"


class InverseByFactor(_Symmetric):
    """``inv(U.T @ U)``."""

    gufunc_signature = "(n,n)->(n,n)"
