"""Constants reach a kernel through one pointer, to a table laid out as Numba's own structs.

Passing each as an argument would cost a type check and an unboxing on every call.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from pytensor.tensor.type import TensorType

#: Stock copies a smaller constant into the machine code, and points at a larger one.
_COPIED_UP_TO = 10**6
_HEADER_WORDS = 5  # meminfo, parent, nitems, itemsize, data
#: Change this with the layout: it is in the key of what Numba's own cache keeps.
VERSION = 2


def _stable(value: Any) -> np.ndarray:
    array = np.asarray(value)
    contiguous = array.flags.c_contiguous or array.flags.f_contiguous
    if array.nbytes > _COPIED_UP_TO and contiguous and array.flags.aligned:
        return array
    return np.array(array, order="A")


class Table:
    """One function's constants. ``address`` is valid for as long as this object lives."""

    def __init__(self, values: Sequence[Any], types: Sequence[Any]) -> None:
        self._arrays = [_stable(value) for value in values]
        self.types: list[Any] = []
        words: list[int] = []
        for array, type_ in zip(self._arrays, types, strict=True):
            # No meminfo: Numba then neither counts references to the array nor frees it.
            words += (
                0,
                0,
                array.size,
                array.itemsize,
                array.ctypes.data,
                *array.shape,
                *array.strides,
            )
            element = numba.from_dtype(array.dtype)
            if isinstance(type_, TensorType):
                layout = "C" if array.flags.c_contiguous else "F"
                element = numba.types.Array(element, array.ndim, layout, readonly=True)
            self.types.append(element)
        self._words = np.array(words, dtype=np.intp)
        self.address: int = self._words.ctypes.data
        self._given_types = types

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._arrays, self._given_types)  # Never the addresses.


def reader(types: Sequence[Any]) -> Any:
    """An intrinsic that takes a table's address, and returns its constants as a tuple."""
    result = numba.types.Tuple(types)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        word = cgutils.intp_t
        table, offset, values = builder.inttoptr(arguments[0], word.as_pointer()), 0, []
        for type_ in types:
            is_array = isinstance(type_, numba.types.Array)
            array_type = type_ if is_array else numba.types.Array(type_, 0, "C")
            slot = builder.gep(table, [ir.Constant(word, offset)])
            value = builder.load(
                builder.bitcast(slot, context.get_value_type(array_type).as_pointer())
            )
            array = context.make_array(array_type)(context, builder, value)
            # As constants, these let LLVM drop the reference counting.
            array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
            array.itemsize = word(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))
            values.append(
                array._getvalue() if is_array else context.unpack_value(builder, type_, array.data)
            )
            offset += _HEADER_WORDS + 2 * array_type.ndim
        return context.make_tuple(builder, result, values)

    @numba.extending.intrinsic
    def read_constants(typing_context: Any, address: Any) -> Any:
        return result(address), generate

    return read_constants
