"""Telling a user's data from the constants that give a graph its structure.

A wrong guess costs only time. What is taken for data is hidden from the rewrites, so the
result holds for any values; all else is in the key, byte for byte.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor.type import TensorType
from pytensor.tensor.variable import TensorConstant

from pytensor_compat.conversion.payloads import tags_of

#: Integer vectors up to this length are shapes and axes, which rewrites have to read.
SHORT = 8
#: Set on the constants that the memo binds, so that a later compile need not guess again.
IS_DATA_TAG = "is_data"


def _digits(value: float, count: int) -> str:
    return f"{abs(value):.{count - 1}e}"


@functools.cache
def _famous(count: int) -> frozenset[str]:
    """Numbers that formulas contain, and that stabilizing rewrites may look for."""
    pi = math.pi
    seeds = [
        pi,
        2 * pi,
        pi / 2,
        4 * pi,
        pi**2,
        math.e,
        2 * pi * math.e,
        np.euler_gamma,
        2,
        3,
        5,
        6,
        10,
    ]
    values = [form for s in seeds for form in (s, math.sqrt(s), math.log(s))]
    values = [v * factor for v in values for factor in (1, 2, 0.5)] + [1 / 3, 2 / 3, 4 / 3, 5 / 3]
    return frozenset(_digits(form, count) for v in values for form in (v, 1 / v))


def is_plain(value: Any) -> bool:
    """Whether a number is so common that it says nothing about the data or their length."""
    if value.dtype.kind == "c":
        return True
    number = float(value)
    if not math.isfinite(number) or (abs(number) <= 4 and (number * 4).is_integer()):
        return True
    count = 12 if value.dtype.itemsize >= 8 else 6
    return len(_digits(number, count).split("e")[0].rstrip("0")) > 4 and (
        _digits(number, count) in _famous(count)
    )


def _was_typed(value: Any) -> bool:
    """Whether a float looks written by a person, and not computed from data."""
    number = float(value)
    if is_plain(value) or not 1e-12 < abs(number) < 1e12:
        return True
    return value.dtype.type(_digits(number, 6 if value.dtype.itemsize >= 8 else 4)) == abs(value)


def _has_band_structure(array: np.ndarray) -> bool:
    """Whether rewrites might use a matrix's zeros: a diagonal, a permutation, a triangle."""
    if array.ndim < 2 or array.shape[-1] != array.shape[-2] or array.shape[-1] < 2:
        return False
    if array[..., 0, -1].any() and array[..., -1, 0].any():
        return False
    few = np.count_nonzero(array) <= 3 * array.size // array.shape[-1]
    return few or not np.triu(array, 1).any() or not np.tril(array, -1).any()


def holds_data(array: np.ndarray, computed: bool) -> bool:
    """Whether to hide an array. ``computed`` says that it was computed from hidden ones."""
    if array.size == 0 or type(array) not in (np.ndarray, np.memmap):
        return False
    if array.dtype.kind not in "fc" and array.size <= SHORT:
        return False
    first = array.flat[0]
    if array.flat[-1] == first and array.flat[array.size // 2] == first and (array == first).all():
        if array.dtype.kind != "f":
            return False
        return not (is_plain(first) if computed else _was_typed(first))
    return not (array.size == 1 or _has_band_structure(array))


def is_data(variable: Variable) -> bool:
    if not isinstance(variable, TensorConstant) or type(variable.type) is not TensorType:
        return False
    known = tags_of(variable).get(IS_DATA_TAG)
    return holds_data(variable.data, computed=False) if known is None else known
