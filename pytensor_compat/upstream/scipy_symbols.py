"""Before 3.1: SciPy's special functions, called by name so that their callers can be stored."""

from __future__ import annotations

import contextvars
import sys
from hashlib import sha256
from typing import Any

import numba

from pytensor_compat.upstream.numba_runtime import SCIPY_PREFIX, is_defined

_linked = contextvars.ContextVar[list[str] | None]("linked", default=None)


def _external(symbol: str, wrapper: Any) -> Any:
    """A function that is called by its name, with the methods of the stock wrapper."""
    function = numba.types.ExternalFunction(symbol, wrapper.signature())
    for method in ("has_pyx_skip_dispatch", "numpy_arg_dtypes", "numpy_output_dtype"):
        setattr(function, method, getattr(wrapper, method))
    return function


def by_name(stock: Any) -> Any:
    """For the lines that bake a special function's address into the code, and so never cache it."""

    def wrap_cython_function(function: Any, *arguments: Any) -> Any:
        wrapper, linked = stock(function, *arguments), _linked.get()
        exported = sys.modules[function.__module__].__pyx_capi__
        names = [name for name, capsule in exported.items() if capsule is wrapper._keep_alive]
        symbol = f"{SCIPY_PREFIX}{function.__module__}.{names[0] if names else ''}"
        if linked is None or not is_defined(symbol):
            return wrapper
        linked.append(symbol)
        return _external(symbol, wrapper)

    return wrap_cython_function


def with_key(stock: Any) -> Any:
    """The handler of scalar ops, with a cache key for those that `by_name` has linked."""

    def handler(op: Any, node: Any, **options: Any) -> Any:
        linked: list[str] = []
        reset = _linked.set(linked)
        try:
            function, key = stock(op, node, **options)
        finally:
            _linked.reset(reset)
        if key is None and linked:
            key = sha256(
                repr((linked, [v.type.dtype for v in node.inputs + node.outputs])).encode()
            ).hexdigest()
        return function, key

    return handler
