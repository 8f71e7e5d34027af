"""A program bound to one function's constants, and the way into it from Python."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from pytensor_compat.kernels import machine_code, runtime
from pytensor_compat.kernels.body import offsets
from pytensor_compat.kernels.machine_code import Fresh
from pytensor_compat.kernels.program import Program
from pytensor_compat.kernels.runtime import Call, Port
from pytensor_compat.upstream import numba_runtime
from pytensor_compat.upstream.numba_layout import WORD, Kind

#: Stock copies a smaller constant into the machine code, and points at a larger one.
_COPIED_UP_TO = 10**6
# NumPy's flags, and CPython's for a function that takes a vector of arguments.
_C, _F, _ALIGNED, _WRITEABLE = 0x1, 0x2, 0x100, 0x400
_FASTCALL = 0x80
_LAYOUTS = {"C": (_C, _C), "F": (_C | _F, _F), "A": (_C | _F, 0)}


class Constants:
    """The values that the graph's last inputs stand for, laid out as a frame.

    Passing each as an argument would cost a type check and a conversion on every call.
    """

    def __init__(self, values: Sequence[Any], kinds: Sequence[Kind]) -> None:
        self.kinds, self.values = tuple(kinds), []
        self._references: list[object] = []
        self.words: list[int] = []
        for value, kind in zip(values, kinds, strict=True):
            array = np.require(np.asarray(value), kind.dtype, ("C", "A"))
            array = array.copy() if array.nbytes <= _COPIED_UP_TO else array.view()
            array.flags.writeable = False
            self.values.append(array)
            if kind.is_array:
                meminfo, reference = numba_runtime.reference_to(array)
                self._references.append(reference)
                self.words += (meminfo, id(array), array.size, array.itemsize, array.ctypes.data)
                self.words += (*array.shape, *array.strides)
            else:
                padded = array.tobytes().ljust(kind.words * WORD, b"\0")
                self.words += np.frombuffer(padded, np.int64).tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        return Constants, (self.values, self.kinds)  # Never the addresses.


@functools.cache
def _method_definition() -> ctypes.Array[ctypes.c_void_p]:
    name = ctypes.c_char_p(b"frozen_kernel")
    words = (
        ctypes.cast(name, ctypes.c_void_p),
        machine_code.address_of(runtime.ENTER),
        _FASTCALL,
        0,
    )
    return (ctypes.c_void_p * 4)(*words)


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


class Binding:
    """``driver`` and ``table`` are addresses, which are valid for as long as this object lives."""

    def __init__(self, program: Program, constants: Constants) -> None:
        machine_code.load(program.codes)
        self.program = program
        self._kept: list[object] = [constants]
        live = [
            machine_code.address_of(part.code.name)
            if isinstance(part, Fresh)
            else self._call(
                self._ports(part.inputs), self._ports(part.outputs), {Call.PYTHON: id(part)}
            )
            for part in program.live
        ]
        self.table = self._words([*constants.words, *live])
        self.driver = machine_code.address_of(program.driver.name)
        self.results = program.driver.results

    def _words(self, words: Sequence[Any]) -> int:
        self._kept.append(array := np.array(words, np.int64))
        return array.ctypes.data

    def _ports(self, kinds: Sequence[Kind]) -> list[list[int]]:
        ports = []
        for kind, offset in zip(kinds, offsets(kinds), strict=False):
            name = runtime.ARRAY if kind.is_array else self.program.conversions[kind].name
            port = {Port.OFFSET: offset}
            for word in (Port.UNBOX, Port.BOX, Port.RELEASE):
                port[word] = machine_code.address_of(f"{name}.{word.name.lower()}")
            if kind.is_array:
                self._kept.append(dtype := np.dtype(kind.dtype))
                mask, flags = _LAYOUTS[kind.layout]
                port |= {Port.CLASS: id(np.ndarray), Port.DTYPE: id(dtype), Port.NDIM: kind.ndim}
                port |= {Port.CHAR: ord(dtype.char), Port.MASK: mask | _ALIGNED}
                port[Port.FLAGS] = flags | _ALIGNED
            ports.append([port.get(word, 0) for word in Port][: Port.END])
        return ports

    def _call(self, inputs: Sequence[Any], outputs: Sequence[Any], more: dict[Call, int]) -> int:
        call = {Call.INPUTS: self._words(inputs), Call.N_INPUTS: len(inputs), **more}
        call |= {Call.OUTPUTS: self._words(outputs), Call.N_OUTPUTS: len(outputs)}
        return self._words([call.get(word, 0) for word in Call])

    def for_python(
        self, classes: Sequence[type], writeable: Collection[int], otherwise: Callable[..., Any]
    ) -> Callable[..., Any]:
        """A built-in function. It hands arguments that the code was not made for to ``otherwise``.

        Parameters
        ----------
        writeable
            The positions of the arrays that must not be read-only.
        """
        arguments = self.program.arguments
        inputs = self._ports(arguments)
        for position, (port, cls) in enumerate(zip(inputs, classes, strict=True)):
            port[Port.CLASS] = id(cls)
            for word in (Port.MASK, Port.FLAGS) if position in writeable else ():
                port[word] |= _WRITEABLE
        more = {
            Call.WORDS: max(offsets(arguments)[-1], offsets(self.results)[-1]),
            Call.DRIVER: self.driver,
            Call.TABLE: self.table,
            Call.PYTHON: id(otherwise),
            Call.RAISE: machine_code.address_of(self.program.raising.name),
        }
        call = self._call(inputs, self._ports(self.results), more)
        definition = _method_definition()
        return _new_function(definition, (call, self, classes, otherwise, definition), None)
