"""Rows that are equal in some columns. A table is a list of arrays, each of ``n`` rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

Table = Sequence[np.ndarray]
#: How many elements are worked on at once, which bounds the memory for that.
BLOCK = 2**14
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Groups(NamedTuple):
    """Group ``i`` has the rows ``order[starts[i] : starts[i] + sizes[i]]``."""

    order: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray


def bits(array: np.ndarray) -> np.ndarray:
    """Compared so, 0.0 differs from -0.0, and a NaN equals itself."""
    return array.view(f"u{array.itemsize}")


def blocks(count: int, width: int) -> Iterator[slice]:
    step = max(BLOCK // max(width, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two matrices have the same bits."""
    if (first.dtype, first.shape) != (second.dtype, second.shape):
        return False
    if (first.ctypes.data, first.strides) == (second.ctypes.data, second.strides):
        return True
    return all(np.array_equal(bits(first[b]), bits(second[b])) for b in blocks(*first.shape))


def _mixed(words: np.ndarray) -> np.ndarray:
    for _ in range(2):
        words ^= words >> np.uint64(32)
        words *= _ODD
    return words


def _hashes(table: Table, count: int) -> np.ndarray:
    hashes, columns = np.zeros(count, np.uint64), 0
    for array in table:
        width = array.shape[1]
        salts = _mixed(np.arange(columns + 1, (columns := columns + width) + 1, dtype=np.uint64))
        for block in blocks(count, width):
            hashes[block] += _mixed(bits(array[block]) + salts).sum(axis=1)
    return hashes


def share_distinct(table: Table, count: int) -> float:
    """The share of distinct rows in a sample, which is the same for each table of this length.

    If a quarter of all rows repeat an earlier one, 16 or more of the sample are expected to.
    """
    size = min(8 * math.isqrt(count), count)
    rows = np.random.default_rng(0).choice(count, size, replace=False, shuffle=False)
    return len(np.unique(_hashes([array[rows] for array in table], size))) / size


def is_discrete(array: np.ndarray) -> bool:
    """Whether each column is of a kind whose values repeat, as its first ones tell."""
    first = np.sort(array[:256], axis=0)
    distinct = 1 + (first[1:] != first[:-1]).sum(axis=0)
    return array.dtype.kind != "f" or bool(np.all(distinct <= 0.75 * len(first)))


def grouped(table: Table, count: int) -> Groups:
    """Hashes only bring equal rows together. It takes equal bits to be in one group."""
    order, low = _hashes(table, count), np.uint64(2 ** count.bit_length() - 1)
    order &= ~low
    for block in blocks(count, 1):
        order[block] |= np.arange(block.start, block.stop, dtype=np.uint64)
    order.sort()
    order &= low
    order, is_first = order.view(np.int64), np.zeros(count, bool)
    is_first[0] = True
    for array in table:
        for block in blocks(count - 1, array.shape[1]):
            rows = bits(array[order[block.start : block.stop + 1]])
            is_first[1:][block] |= (rows[1:] != rows[:-1]).any(axis=1)
    starts = np.flatnonzero(is_first)
    return Groups(order, starts, np.diff(starts, append=count))
