"""Read-only variants of PyTensor's variables, nodes and containers."""

from __future__ import annotations

import functools
import linecache
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from pytensor.graph.basic import Constant

from frozen_graph.errors import FrozenGraphError

_LIBRARY_FRAMES = ("pytensor", "pytensor_compat", "frozen_graph")
_WAY_OUT = """\
Edit a copy instead:
    new_outputs = pytensor_compat.rewrite(outputs, rewriter)  # reaches every inner graph
or build a new op from a private graph:
    fgraph = pytensor_compat.thaw(pytensor_compat.inner_graph(op))
    fgraph.replace(old, new)  # variables of fgraph, not of op
    new_op = OpFromGraph(fgraph.inputs, fgraph.outputs)"""


def _callers_line() -> str:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARY_FRAMES:
        frame = frame.f_back
    if frame is None:
        return ""
    file, number = frame.f_code.co_filename, frame.f_lineno
    return f'  File "{file}", line {number}\n    {linecache.getline(file, number).strip()}\n'


def refuse(action: str) -> NoReturn:
    raise FrozenGraphError(
        f"cannot {action}: inner graphs are frozen.\n{_callers_line()}{_WAY_OUT}"
    )


def refusal(method: str, subject: str) -> Callable[..., NoReturn]:
    def refusing(*arguments: object, **keywords: object) -> NoReturn:
        refuse(f"call {method}() on {subject}")

    return refusing


def _frozen_container(base: type, mutators: str) -> type:
    namespace: dict[str, object] = {
        method: refusal(method, f"a {base.__name__} that belongs to an inner graph")
        for method in mutators.split()
    }
    # Copies and pickles are ordinary containers.
    namespace["__reduce_ex__"] = lambda self, protocol: (base, (base(self),))
    namespace["__slots__"] = ()
    return type(f"ReadOnly{base.__name__.title()}", (base,), namespace)


_EDITS_OF_A_LIST = "__delitem__ __setitem__ append clear extend insert pop remove reverse sort"
ReadOnlyList = _frozen_container(list, f"{_EDITS_OF_A_LIST} __iadd__ __imul__")
ReadOnlyTuple = _frozen_container(tuple, _EDITS_OF_A_LIST)  # For an error that says what to do.
ReadOnlyDict = _frozen_container(
    dict, "__delitem__ __ior__ __setitem__ clear pop popitem setdefault update"
)
ReadOnlySet = _frozen_container(
    set, "__iand__ __ior__ __isub__ __ixor__ add clear difference_update discard "
    "intersection_update pop remove symmetric_difference_update update",
)  # fmt: skip

# Names and tags stay writable: they belong to one op's view, and PyTensor scribbles on them.
_STRUCTURE = frozenset({"data", "index", "inputs", "op", "outputs", "owner", "type"})


@functools.cache
def _guarded(base: Any) -> type:
    def __new__(cls: type, *arguments: object, **keywords: object) -> object:
        # PyTensor clones through self.__class__(...), and a clone is meant to be edited.
        return base(*arguments, **keywords)

    def __setattr__(self: object, name: str, value: object) -> None:
        if name in _STRUCTURE:
            refuse(f"assign {name!r} of '{self}'")
        base.__setattr__(self, name, value)

    def __delattr__(self: object, name: str) -> None:
        if name in _STRUCTURE:
            refuse(f"delete {name!r} of '{self}'")
        base.__delattr__(self, name)

    def __reduce_ex__(self: object, protocol: int) -> tuple[object, ...]:
        return object.__new__, (base,), self.__getstate__()

    def equals(self: Constant, other: object) -> bool:
        return base.equals(base(self.type, self.data), other)

    namespace: dict[str, object] = {
        f.__name__: f for f in (__new__, __setattr__, __delattr__, __reduce_ex__)
    }
    if hasattr(base, "equals"):
        namespace["equals"] = equals  # The stock one asks for type(self).
    return type(base)(base.__name__, (base,), {**namespace, "_is_sealed": True, "__slots__": ()})


def is_sealed(thing: object) -> bool:
    return hasattr(type(thing), "_is_sealed")


def seal(thing: object) -> None:
    """Make one variable or node read-only, in place."""
    cls: type = type(thing)
    if not is_sealed(thing):
        thing.__class__ = _guarded(cls)
