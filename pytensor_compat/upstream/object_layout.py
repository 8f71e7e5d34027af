"""Where machine code finds the fields of CPython's and NumPy's objects, and a test of that."""

from __future__ import annotations

import ctypes

import numpy as np

from pytensor_compat.upstream.numba_layout import WORD

_HEAD = object.__basicsize__ // WORD
#: The word of any object that has its class, and the words of an array.
CLASS, NDIM, DTYPE, FLAGS = _HEAD - 1, _HEAD + 1, _HEAD + 5, _HEAD + 6
#: The bytes of a dtype.
CHAR, BYTE_ORDER = (_HEAD + 1) * WORD + 1, (_HEAD + 1) * WORD + 2
#: The byte order that is not the machine's.
SWAPPED = ord(np.dtype(float).newbyteorder().byteorder)
#: The first word of a tuple's items.
ITEMS = tuple.__basicsize__ // WORD
#: The bits of an array's flags.
C_CONTIGUOUS, F_CONTIGUOUS, ALIGNED, WRITEABLE = 0x1, 0x2, 0x100, 0x400


def require(what: str, field: type[ctypes._SimpleCData[int]], address: int, value: int) -> None:
    """Raise unless memory has ``value`` at ``address``."""
    if field.from_address(address).value != value:
        raise NotImplementedError(f"{what} is not where the machine code looks for it")


def check() -> None:
    """Raise unless each field of some real objects is where it is said to be."""
    word, half, byte = ctypes.c_uint64, ctypes.c_uint32, ctypes.c_uint8
    plain = np.zeros((2, 3, 4), "int16")
    swapped = np.frombuffer(bytes(48), np.dtype(float).newbyteorder()).reshape(2, 3).T
    unaligned = np.frombuffer(bytearray(33), float, offset=1)[::2]
    for array in (plain, swapped, unaligned):
        start, dtype = id(array), array.dtype
        require("an object's class", word, start + CLASS * WORD, id(np.ndarray))
        require("an array's number of axes", half, start + NDIM * WORD, array.ndim)
        require("an array's dtype", word, start + DTYPE * WORD, id(dtype))
        require("an array's flags", half, start + FLAGS * WORD, array.flags.num)
        require("a dtype's character", byte, id(dtype) + CHAR, ord(dtype.char))
        require("a dtype's byte order", byte, id(dtype) + BYTE_ORDER, ord(dtype.byteorder))
        bits = {"C": C_CONTIGUOUS, "F": F_CONTIGUOUS, "A": ALIGNED, "W": WRITEABLE}
        if any(array.flags.num & bit != bit * array.flags[name] for name, bit in bits.items()):  # type: ignore[index]
            raise NotImplementedError("the bits of an array's flags have other meanings")
    pair = (plain, swapped)
    for i, item in enumerate(pair):
        require("a tuple's item", word, id(pair) + (ITEMS + i) * WORD, id(item))
