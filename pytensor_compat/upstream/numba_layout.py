"""How Numba lays out values and errors in memory. Nothing here imports it."""

from __future__ import annotations

import pickle
from hashlib import sha1
from typing import Literal, NamedTuple

import numpy as np

WORD = 8
#: The words of an array. Its strides follow its shape.
MEMINFO, PARENT, SIZE, ITEMSIZE, DATA, SHAPE = range(6)
#: The words of a meminfo, which counts the references to an allocation.
REFERENCES, ALLOCATION = 0, 3
#: What our code leaves in place of an error's description, if Python has the error already.
PYTHON_ERROR = 1

_FLOATS = {
    "float32": "float",
    "float64": "double",
    "complex64": "{float,float}",
    "complex128": "{double,double}",
}


class Kind(NamedTuple):
    """What machine code has to know of a value: Numba's type for it, as plain data.

    Attributes
    ----------
    layout
        "C", "F" or "A" (any) for an array. "scalar" for a number. "other" for a value that only
        Numba's own code looks into; ``dtype`` is then the name of its type.
    other_identity
        What tells that type from all others. Its name does not: PyTensor calls every CSR matrix
        "csr_matrix", whatever the dtype and the layout of its arrays.
    """

    dtype: str
    ndim: int = 0
    layout: Literal["C", "F", "A", "scalar", "other"] = "scalar"
    other_size: int = 0
    other_identity: str = ""
    other_type: bytes = b""

    def __repr__(self) -> str:
        """As it stands in the keys of the cache. A pickle differs between processes."""
        return f"{self.other_identity or self.dtype}/{self.ndim}/{self.layout}"

    @property
    def is_array(self) -> bool:
        return self.layout in ("C", "F", "A")

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def element(self) -> str:
        """LLVM's type for one number."""
        return _FLOATS.get(self.dtype) or f"i{8 * self.itemsize}"

    @property
    def words(self) -> int:
        if self.is_array:
            return SHAPE + 2 * self.ndim
        return -(-(self.itemsize if self.layout == "scalar" else self.other_size) // WORD)


#: Its size and its type are left out, since only Numba can tell them.
GENERATOR = Kind("NumPyRandomGeneratorType", 0, "other")


def escaped(content: bytes) -> str:
    """Bytes as a constant of LLVM's, with its type."""
    digits = "\\" + content.hex("\\") if content else ""
    return f'[{len(content)} x i8] c"{digits}"'


def error_description(name: str, error: type[Exception], message: str) -> str:
    """The LLVM globals for an error, in the form in which Numba's functions return one."""
    content = pickle.dumps((error, (message,), None), 4)
    fields = f"ptr {name}.pickle, i32 {len(content)}, ptr {name}.hash, ptr null, i32 0"
    return (
        f"{name}.pickle = private constant {escaped(content)}\n"
        f"{name}.hash = private constant {escaped(sha1(content).digest())}\n"
        f"{name} = private constant {{ptr, i32, ptr, ptr, i32}} {{{fields}}}"
    )
