"""PyTensor imports its C loop, and with it setuptools, even for a linker that will not use it."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any

from pytensor.link.vm import VMLinker


def make_vm(stock: FunctionType) -> Callable[..., object]:
    """That is a sixth of a refit, so such a linker runs stock's code with the imports refused."""

    def refusing_import(name: str, *arguments: Any) -> object:
        if name == "pytensor.link.c.exceptions":
            return SimpleNamespace(MissingGXX=ImportError)
        if name == "pytensor.link.c.cvm":
            raise ImportError(name)
        return __import__(name, *arguments)

    def wrapper(linker: VMLinker, *arguments: object, **keywords: object) -> object:
        if linker.use_cloop or "pytensor.link.c.cvm" in sys.modules:
            return stock(linker, *arguments, **keywords)
        scope = {
            **stock.__globals__,
            "__builtins__": {**vars(builtins), "__import__": refusing_import},
        }
        return FunctionType(stock.__code__, scope, closure=stock.__closure__)(
            linker, *arguments, **keywords
        )

    return wrapper
