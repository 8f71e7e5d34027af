"""Turn dense constants back into the ``eye``, ``arange``, ``alloc`` or mask that they are."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.variable import TensorConstant, TensorVariable

from pytensor_compat.conversion.describing import holds_graph
from pytensor_compat.editing.rewriting import rewrite_at_every_depth
from pytensor_compat.fixes.exact_constants import same_bytes

#: Arrays with fewer elements are cheaper as constants.
LARGE = 64
_CHUNK = 1 << 16
_MASKS = {"eye": np.equal, "lower": np.less_equal, "upper": np.greater_equal}


class Pattern(NamedTuple):
    """``full``: all ``value``. ``arange``: from ``value`` by ``step``. A mask: ``value``
    times whether ``column - row`` is at, below or above ``step``."""

    kind: str
    value: np.number | int
    step: int = 0


def _matches(array: np.ndarray, rebuild: Callable[[int, int], np.ndarray]) -> bool:
    """Compare by pieces, the first ones small: a near miss is cheap, and nothing is copied."""
    per_row, start, rows = array.size // len(array), 0, 1
    while start < len(array):
        stop = min(start + rows, len(array))
        if not same_bytes(array[start:stop], rebuild(start, stop)):
            return False
        start, rows = stop, max(1, min(rows * 8, _CHUNK // per_row))
    return True


def _full(array: np.ndarray) -> Pattern | None:
    value = array.flat[0]
    if not np.isnan(value) and _matches(
        array, lambda i, j: np.broadcast_to(value, array[i:j].shape)
    ):
        return Pattern("full", value)
    return None


def _arange(array: np.ndarray) -> Pattern | None:
    ends = array[[0, 1, -1]].astype("float64")
    if array.dtype.kind == "b" or not (np.abs(ends) < 2**53).all() or (ends != ends.round()).any():
        return None
    start, step = int(ends[0]), int(ends[1] - ends[0])
    if step == 0 or start + step * (len(array) - 1) != ends[2]:
        return None
    found = _matches(array, lambda i, j: (start + step * np.arange(i, j)).astype(array.dtype))
    return Pattern("arange", start, step) if found else None


def _mask(array: np.ndarray, probes: np.ndarray) -> Pattern | None:
    if len(set(probes[probes != 0].tolist())) > 1:
        return None
    # The first column from the bottom up, and then the first row, meet each diagonal once.
    border = np.concatenate([array[:0:-1, 0], array[0]])
    filled = np.flatnonzero(border)
    if not filled.size or not np.isfinite(value := border[filled[0]]):
        return None
    lowest, highest = (int(position) - len(array) + 1 for position in filled[[0, -1]])
    if filled.size == 1:
        pattern = Pattern("eye", value, lowest)
    else:
        pattern = (
            Pattern("lower", value, highest) if filled[0] == 0 else Pattern("upper", value, lowest)
        )
    columns = np.arange(array.shape[1]) - pattern.step

    def rebuild(start: int, stop: int) -> np.ndarray:
        mask = _MASKS[pattern.kind](columns, np.arange(start, stop)[:, None])
        return mask.astype(array.dtype) * value

    return pattern if _matches(array, rebuild) else None


def pattern_of(array: np.ndarray) -> Pattern | None:
    """The pattern that gives exactly this array's bytes, if there is one."""
    if array.size < LARGE or array.dtype.kind not in "biuf" or type(array) is not np.ndarray:
        return None
    array = array.squeeze()
    probes = array.flat[[0, 1, 2, array.size // 2, array.size - 2, array.size - 1]]
    if (probes == probes[0]).all() and (full := _full(array)):
        return full
    if array.ndim == 1:
        return _arange(array)
    return _mask(array, probes) if array.ndim == 2 else None


def _symbolic(pattern: Pattern, shape: tuple[int, ...], dtype: str) -> TensorVariable:
    if pattern.kind == "full":
        return pt.as_tensor(pt.alloc(np.asarray(pattern.value), *shape))
    core = [length for length in shape if length != 1]
    if pattern.kind == "arange":
        stop = pattern.value + pattern.step * core[0]
        exact = dtype if dtype in ("int64", "float64") else "int64"
        result = pt.arange(pattern.value, stop, pattern.step, dtype=exact).astype(dtype)
    else:
        if pattern.kind == "eye":
            result = pt.eye(core[0], core[1], k=pattern.step, dtype=dtype)
        else:
            rows = pt.arange(core[0], dtype="int64")[:, None]
            columns = pt.arange(-pattern.step, core[1] - pattern.step, dtype="int64")
            result = (columns <= rows if pattern.kind == "lower" else columns >= rows).astype(dtype)
        if pattern.value != 1:
            result = result * np.asarray(pattern.value)
    return pt.expand_dims(result, [axis for axis, length in enumerate(shape) if length == 1])


_answers: weakref.WeakKeyDictionary[TensorConstant, Pattern | None] = weakref.WeakKeyDictionary()


def _remembered_pattern(constant: TensorConstant) -> Pattern | None:
    # A stale "no" costs speed. A stale "yes" would be wrong, so it is kept only for an
    # array that cannot have been written to.
    if constant not in _answers or (_answers[constant] and constant.data.flags.writeable):
        _answers[constant] = pattern_of(constant.data)
    return _answers[constant]


def _restore(fgraph: FunctionGraph) -> None:
    for variable in [v for v in fgraph.variables if isinstance(v, TensorConstant)]:
        if variable.data.size >= LARGE and (pattern := _remembered_pattern(variable)):
            symbolic = _symbolic(pattern, variable.data.shape, variable.type.dtype)
            fgraph.replace(variable, symbolic, reason="restore_structure")


def restore_structure(fgraph: FunctionGraph) -> None:
    """Replace each large constant that has a pattern by the ops that build it."""
    _restore(fgraph)
    # Now, before the constants of inner graphs are taken out as parameters.
    if any(holds_graph(node.op) for node in fgraph.apply_nodes):
        rewrite_at_every_depth(fgraph, _restore)
