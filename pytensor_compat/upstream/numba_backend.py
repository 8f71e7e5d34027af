"""PyTensor's Numba backend: its dispatch tables, its fused ops, and its errors' words.

Importing the backend takes a second, so each function here does that only when it must.
"""

from __future__ import annotations

import contextlib
import enum
import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import pytensor
from pytensor import config
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.link.c.op import COp, ExternalCOp, OpenMPOp

from pytensor_compat.upstream import lines

T = TypeVar("T")
_DISPATCH = "pytensor.link.numba.dispatch"
_TABLES = {
    "basic": ("numba_funcify", "numba_funcify_and_cache_key", "numba_funcify_default_op_cache_key"),
    "elemwise": ("scalar_in_place_fn",),
    "random": ("numba_core_rv_funcify",),
}


def _if_present(*places: str) -> tuple[type, ...]:
    found = []
    for place in places:
        with contextlib.suppress(ImportError, AttributeError):
            found.append(pkgutil.resolve_name(place))
    return tuple(found)


#: Stock's fused ops. Each computes what its inner graph does.
FUSED_OPS = lines.FUSED_ELEMWISE_OPS + _if_present(
    *(
        f"pytensor.tensor.rewriting.scalarize:{name}"
        for name in ("ScalarizedJoin", "ScalarCAReduce", "ScalarSubtensor")
    )
)

NOT_ONE = "Vectorized input {input} is expected to have shape 1 in axis {axis}"
OTHER_LENGTH = "Vectorized input {input} has an incompatible shape in axis {axis}."
WOULD_BROADCAST = (
    "Incompatible vectorized shapes for input {input} and axis {axis}. Input {input} has shape 1, "
    "but is not statically known to have shape 1, and thus not broadcastable."
)
NOT_SQUEEZABLE = "DimShuffle: Attempting to squeeze axes with size not equal to one"
NOT_AS_SPECIFIED = "SpecifyShape: dim {axis} of input has shape %zd, expected %zd."
OUT_OF_BOUNDS = "index is out of bounds"
OBJECT_MODE = (
    "Numba will use object mode to run {op}'s perform method. "
    "Set `pytensor.config.compiler_verbose = True` to see more details."
)


@functools.cache
def extremes_skip_nan() -> bool | None:
    """Whether ``max`` and ``min`` pass over NaN, as in the older releases. None if unknown."""
    file = Path(pytensor.__file__).parent / "link" / "numba" / "dispatch" / "elemwise.py"
    source = file.read_text(encoding="utf-8") if file.is_file() else ""
    for skips, clause in ((False, " or {arr} != {arr}"), (True, "")):
        if all(f"if {{res}}[{{idx}}] {sign} {{arr}}{clause}:" in source for sign in "<>"):
            return skips
    return None


def handlers_of(cls: type) -> Iterator[Callable[..., Any]]:
    """All that may generate code for a class. Nobody can register any before the import."""
    for module, names in _TABLES.items():
        for name in names:
            table = getattr(sys.modules.get(f"{_DISPATCH}.{module}"), name, None)
            if table is None:
                continue
            handler = table.dispatch(cls) if hasattr(table, "dispatch") else table
            yield inspect.unwrap(handler)
            # The decorators that register a function wrap it.
            for cell in getattr(handler, "__closure__", None) or ():
                if inspect.isfunction(cell.cell_contents):
                    yield cell.cell_contents


def is_replaced() -> bool:
    """Whether someone has put their own function in place of one that all code goes through.

    PyTensor's tests do that, to run the backend's functions as plain Python.
    """
    basic = sys.modules.get(f"{_DISPATCH}.basic")
    found = [getattr(basic, name, None) for name in ("numba_njit", "numba_funcify_ensure_cache")]
    return any(f is not None and getattr(f, "__globals__", None) is not vars(basic) for f in found)


class Route(enum.Enum):
    PERFORM = "nothing is registered for it, so it runs in Python"
    BODY = "its code is that of its inner graph, as that stands"
    HANDLER = "it has a handler of its own"


def route_of(cls: type) -> Route:
    bases = {*Op.__mro__, *COp.__mro__, ExternalCOp, OpenMPOp}
    own = [base for base in cls.__mro__ if base not in bases]
    if _DISPATCH not in sys.modules and not any(c.__module__.startswith("pytensor.") for c in own):
        return Route.PERFORM
    from pytensor.link.numba.dispatch import basic

    tables = [getattr(basic, name) for name in _TABLES["basic"]]
    if all(t.dispatch(cls) is t.registry[object] is t.__wrapped__ for t in tables):
        return Route.PERFORM
    table = basic.numba_funcify_and_cache_key
    is_body = table.dispatch(cls) is table.dispatch(OpFromGraph)
    return Route.BODY if is_body else Route.HANDLER


def helpers_use_fastmath() -> bool:
    """The backend's module-level functions keep the flag of the moment of their import."""
    probe = getattr(
        sys.modules.get(f"{_DISPATCH}.linalg.decomposition.lu"), "_pivot_to_permutation", None
    )
    return bool(config.numba__fastmath if probe is None else probe.targetoptions["fastmath"])


class Implementation(NamedTuple):
    function: Any
    #: The handler's name for the code. None if the code cannot be kept.
    key: str | None
    only_performs: bool


def function_of(node: Apply) -> Implementation:
    from pytensor.link.numba.dispatch import basic

    function, key = basic.numba_funcify_and_cache_key(node.op, node=node, storage_map={})
    source = getattr(function, "py_func", function)
    performs = source.__qualname__ == "generate_fallback_impl.<locals>.perform"
    if performs:
        inner = inspect.getclosurevars(source).nonlocals.get("py_perform")
        performs = inner is not None and inspect.getclosurevars(inner).nonlocals["node"] is node
    return Implementation(function, key, performs)


def jit(function: Callable[..., Any]) -> Any:
    from pytensor.link.numba.dispatch import basic

    return basic.numba_njit(function)


def typified(data: object) -> object:
    from pytensor.link.numba.dispatch import basic

    return basic.numba_typify(data)


def timed(dispatcher: T, timing: Callable[[Callable[..., object]], object]) -> T:
    """Have a Numba function's compiles, which its calls start, go through a decorator."""
    if (compile_ := getattr(dispatcher, "compile", None)) is not None:  # Unless the JIT is off.
        vars(dispatcher)["compile"] = timing(compile_)
    return dispatcher


def stock_function(fgraph: FunctionGraph) -> Any:
    """What the linker gives without the shim."""
    from pytensor.link.numba.dispatch import basic

    function: Any  # A dispatcher, though PyTensor declares a plain function.
    function, key = basic.numba_funcify_ensure_cache(fgraph)
    return basic.numba_njit(function.py_func, final_function=True, cache=key is not None)
