"""Checks of the indices that Numba's backend trusts, for the ops whose code is left to it."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.link.numba.dispatch import basic, blockwise
from pytensor.scan.op import Scan
from pytensor.tensor.type import TensorType
from pytensor.tensor.type_other import NoneTypeT

from pytensor_compat.upstream import lines, numba_backend

_OTHER_MASK = "boolean index did not match the indexed array"
_OUTSIDE = numba_backend.OUT_OF_BOUNDS


def _indices(node: Apply) -> Iterator[tuple[int, int]]:
    """The position of each input that indexes the first, and the axis at which it does."""
    if type(node.op).__name__ == "PivotToPermutations":
        yield 0, 0
    if not isinstance(node.op, lines.ARRAY_READS + lines.ARRAY_WRITES):
        return
    position, axis = 1 + isinstance(node.op, lines.ARRAY_WRITES), 0
    # Before 3.0, an op's slices and new axes are among its inputs.
    for entry in getattr(node.op, "idx_list", None) or node.inputs[position:]:
        if isinstance(entry, slice):
            position += sum(part is not None for part in (entry.start, entry.stop, entry.step))
            axis += 1
            continue
        if isinstance(type_ := node.inputs[position].type, TensorType):
            yield position, axis
            axis += type_.ndim if type_.dtype == "bool" else 1
        else:
            axis += not isinstance(type_, NoneTypeT)
        position += 1


def _checking_first(function: Any, node: Apply) -> Any:
    """As in NumPy, the indices of an empty selection are not looked at."""
    checks, sizes = [], " and ".join(f"np.asarray(x{at}).size" for at, _ in _indices(node))
    for at, axis in _indices(node):
        if (type_ := node.inputs[at].type).dtype == "bool":
            differs = f"x{at}.shape != x0.shape[{axis}:{axis + type_.ndim}]"
            checks += [f"if x{at}.size and {differs}: raise IndexError({_OTHER_MASK!r})"]
        else:
            within = f"-x0.shape[{axis}] <= index{at} < x0.shape[{axis}]"
            checks += [f"if {sizes}:", f" for index{at} in np.asarray(x{at}).flat:"]
            checks += [f"  if not {within}: raise IndexError({_OUTSIDE!r})"]
    if not checks:
        return function
    inputs = ", ".join(f"x{i}" for i in range(len(node.inputs)))
    scope = {"function": function, "np": np, "__name__": __name__}
    exec("\n ".join([f"def checked({inputs}):", *checks, f"return function({inputs})"]), scope)
    return basic.numba_njit(scope["checked"])


def _checked(stock: Callable[..., Any], op: Any, node: Any = None, **options: Any) -> Any:
    if getattr(op, "indexed_inputs", None) and type(op) in lines.FUSED_ELEMWISE_OPS:
        return stock(op.fgraph, squeeze_output=True)  # There, each index has a node of its own.
    function, key = stock(op, node=node, **options)
    if isinstance(op, Scan) and function.__name__ == "scan":  # A sequence may be too short.
        return basic.numba_njit(function.py_func, boundscheck=True), key
    if node is None or node.op is not op or "generate_fallback_impl" in function.__qualname__:
        return function, key
    return _checking_first(function, node), key


@contextlib.contextmanager
def checking() -> Iterator[None]:
    """Have the functions that this thread asks for, at any depth, check their indices."""
    stock, thread = basic.numba_funcify_and_cache_key, threading.get_ident()

    @functools.wraps(stock)
    def table(*arguments: Any, **options: Any) -> Any:
        if threading.get_ident() != thread:
            return stock(*arguments, **options)
        return _checked(stock, *arguments, **options)

    basic.numba_funcify_and_cache_key = blockwise.numba_funcify_and_cache_key = table  # type: ignore[assignment]
    try:
        yield
    finally:
        basic.numba_funcify_and_cache_key = blockwise.numba_funcify_and_cache_key = stock
