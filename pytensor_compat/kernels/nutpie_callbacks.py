"""The C callbacks that nutpie compiles around a model's kernels, written with plain loops.

Its own use array assignment and ``np.isfinite``, which take Numba seconds in every process.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numba

#: The releases whose protocol, the status codes below, this module was tested against.
_TESTED = "0.16."
_FINE, _WRONG_SIZE = 0, -1
_LOGP_RAISED, _GRADIENT_NOT_FINITE, _LOGP_NOT_FINITE = 1, 3, 4
_EXPANSION_RAISED = -2


def _caller(function: Any, user_data: Any, shared_keys: Any, shared_data: Any) -> Any:
    """nutpie's own way to call ``function`` with the model's shared data."""
    make = sys.modules["nutpie.compile_pymc"].make_extraction_fn
    return make(function, shared_data, shared_keys, user_data.dtype)


def logp_callback(size: int, *kernel: Any) -> Any:
    call = _caller(*kernel)

    def callback(given_size: Any, point: Any, gradient: Any, logp: Any, user_data: Any) -> int:
        if given_size != size:
            return _WRONG_SIZE
        try:
            value, slope = call(numba.carray(point, (size,)), user_data)
        except Exception:
            return _LOGP_RAISED
        if slope.size != size:
            return _LOGP_RAISED
        logp[0] = value.item()
        finite = True
        for i in range(size):
            gradient[i] = slope[i]
            finite &= math.isfinite(gradient[i])
        if not finite:
            return _GRADIENT_NOT_FINITE
        return _FINE if math.isfinite(logp[0]) else _LOGP_NOT_FINITE

    return callback


def expansion_callback(size: int, expanded_size: int, *kernel: Any) -> Any:
    call = _caller(*kernel)

    def callback(given_size: Any, given_expanded: Any, point: Any, out: Any, user_data: Any) -> int:
        if given_size != size or given_expanded != expanded_size:
            return _WRONG_SIZE
        try:
            (values,) = call(numba.carray(point, (size,)), user_data)
        except Exception:
            return _EXPANSION_RAISED
        if values.size != expanded_size:
            return _EXPANSION_RAISED
        for i in range(expanded_size):
            out[i] = values[i]
        return _FINE

    return callback


def _replacing(stock: Any, ours: Any) -> Any:
    def make(*arguments: Any) -> tuple[Any, Any]:
        callback, signature = stock(*arguments)  # This compiles nothing yet.
        tested = sys.modules["nutpie"].__version__.startswith(_TESTED)
        return ours(*arguments) if tested else callback, signature

    return make


def make_logp(stock: Any) -> Any:
    return _replacing(stock, logp_callback)


def make_expansion(stock: Any) -> Any:
    return _replacing(stock, expansion_callback)
