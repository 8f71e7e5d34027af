"""A program bound to one function's constants, and the way into it from Python."""

from __future__ import annotations

import ctypes
import functools
import itertools
import operator
from collections.abc import Callable, Collection, Container, Sequence
from typing import Literal

import numpy as np

from pytensor_compat.kernels.llvm import machine_code
from pytensor_compat.kernels.llvm.machine_code import Fresh
from pytensor_compat.kernels.llvm.values import offsets
from pytensor_compat.kernels.runtime import runtime
from pytensor_compat.kernels.runtime.escapes import Escapes
from pytensor_compat.kernels.runtime.program import Program
from pytensor_compat.kernels.runtime.runtime import Call, Port
from pytensor_compat.upstream import numba_runtime
from pytensor_compat.upstream.numba_layout import WORD, Kind
from pytensor_compat.upstream.object_layout import ALIGNED, C_CONTIGUOUS, F_CONTIGUOUS, WRITEABLE

#: Stock copies a smaller constant into the machine code, and points at a larger one.
_COPIED_UP_TO = 10**6
#: CPython's flag for a function that takes a vector of arguments.
_FASTCALL = 0x80
_DENSE = C_CONTIGUOUS | F_CONTIGUOUS
#: For each layout, the flags to look at, and what they must be.
_LAYOUTS = {"C": (C_CONTIGUOUS, C_CONTIGUOUS), "F": (_DENSE, F_CONTIGUOUS), "A": (_DENSE, 0)}


class Constants:
    """The values that the graph's last inputs stand for.

    Passing each as an argument would cost a type check and a conversion on every call.
    """

    def __init__(self, values: Sequence[object], kinds: Sequence[Kind]) -> None:
        self.kinds, self.values = tuple(kinds), []
        for value, kind in zip(values, kinds, strict=True):
            order: Literal["C", "F"] = "F" if kind.layout == "F" else "C"
            array = np.require(np.asarray(value), kind.dtype, "A")
            array = array if kind.layout == "A" else np.asarray(array, order=order)
            array = array.copy(order) if array.nbytes <= _COPIED_UP_TO else array.view()
            array.flags.writeable = False
            self.values.append(array)

    def frame(self, counted: Container[int]) -> tuple[list[int], list[object]]:
        """The words that describe the values, and the objects that must live as long as those do.

        Only the arrays at the positions ``counted`` have a reference count, which every thread
        that uses them writes to. Machine code copies any other before it lets go of it.
        """
        words: list[int] = []
        kept: list[object] = [self]
        for position, (array, kind) in enumerate(zip(self.values, self.kinds, strict=True)):
            if not kind.is_array:
                padded = array.tobytes().ljust(kind.words * WORD, b"\0")
                words += np.frombuffer(padded, np.int64).tolist()
                continue
            meminfo = parent = 0
            if position in counted:
                (meminfo, reference), parent = numba_runtime.reference_to(array), id(array)
                kept.append(reference)
            words += (meminfo, parent, array.size, array.itemsize, array.ctypes.data)
            words += (*array.shape, *_strides(array, kind))
        return words, kept

    def __reduce__(self) -> tuple[object, ...]:
        return Constants, (self.values, self.kinds)  # A pickle forgets that an array is read-only.


def _strides(array: np.ndarray, kind: Kind) -> Sequence[int]:
    """NumPy allows any stride along an axis of length 1, and BLAS does not."""
    if kind.layout == "A":
        return array.strides
    step = 1 if kind.layout == "F" else -1
    strides = itertools.accumulate(array.shape[::step], operator.mul, initial=array.itemsize)
    return list(strides)[:-1][::step]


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

    def __init__(self, program: Program, constants: Constants, escapes: Escapes) -> None:
        machine_code.load(program.codes)
        self.program, self._escapes = program, escapes
        # Live parts may run Python, which may hold on to whatever it is given.
        counted = range(len(constants.values)) if program.live else escapes.constants
        words, self._kept = constants.frame(counted)
        live = [
            machine_code.address_of(part.code.name)
            if isinstance(part, Fresh)
            else self._call(
                self._ports(part.inputs), self._ports(part.outputs), {Call.PYTHON: id(part)}
            )
            for part in program.live
        ]
        self.table = self._words([*words, *live])
        self.driver = machine_code.address_of(program.driver.name)
        self.results = program.driver.results

    def _words(self, words: Sequence[object]) -> int:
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
                port |= {Port.CHAR: ord(dtype.char), Port.MASK: mask | ALIGNED}
                port[Port.FLAGS] = flags | ALIGNED
                port[Port.WRITEABLE] = 1
            ports.append([port.get(word, 0) for word in Port][: Port.END])
        return ports

    def _call(
        self, inputs: list[list[int]], outputs: list[list[int]], more: dict[Call, int]
    ) -> int:
        call = {Call.INPUTS: self._words(inputs), Call.N_INPUTS: len(inputs), **more}
        call |= {Call.OUTPUTS: self._words(outputs), Call.N_OUTPUTS: len(outputs)}
        return self._words([call.get(word, 0) for word in Call])

    def for_python(
        self, classes: Sequence[type], writeable: Collection[int], otherwise: Callable[..., object]
    ) -> Callable[..., object]:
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
                port[word] |= WRITEABLE
        more = {
            Call.WORDS: max(offsets(arguments)[-1], offsets(self.results)[-1]),
            Call.DRIVER: self.driver,
            Call.TABLE: self.table,
            Call.PYTHON: id(otherwise),
            Call.RAISE: machine_code.address_of(self.program.raising.name),
        }
        outputs = self._ports(self.results)
        for position in self._escapes.results:  # A view of a constant must not change it.
            outputs[position][Port.WRITEABLE] = 0
        call = self._call(inputs, outputs, more)
        definition = _method_definition()
        return _new_function(definition, (call, self, classes, otherwise, definition), None)
