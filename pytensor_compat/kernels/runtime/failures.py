"""Errors of machine code that a sampler calls. The sampler itself takes only a status."""

from __future__ import annotations

import ctypes
from typing import NamedTuple

import numpy as np

from pytensor_compat.kernels.llvm import machine_code
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.runtime import runtime
from pytensor_compat.kernels.runtime.program import Program
from pytensor_compat.upstream import nutpie_protocol as protocol
from pytensor_compat.upstream.numba_layout import PYTHON_ERROR

_ADDRESS = ctypes.c_void_p
_POINT = ctypes.POINTER(ctypes.c_double)
_Raising = ctypes.PYFUNCTYPE(None, _ADDRESS)
_Handler = ctypes.CFUNCTYPE(ctypes.c_int64, _ADDRESS, _POINT, _ADDRESS, ctypes.c_int64)


class Failure(NamedTuple):
    error: Exception
    point: np.ndarray


class Failures(dict[int, Failure]):
    """The error that last stopped one callback, by the address of the sampler's record of data.

    The sampler takes most errors for a point outside the model's support, and goes on. An
    IndexError is a mistake in the model, so it gets a status that stops the sampler.
    """

    def __init__(self, program: Program, size: int) -> None:
        raising = _Raising(machine_code.address_of(program.raising.name))

        def handle(error: int, point: ctypes._Pointer, record: int, status: int) -> int:
            try:
                raising(error)
            except Exception as raised:
                status = protocol.LOGP_STOPPED if isinstance(raised, IndexError) else status
                if status < protocol.FINE:
                    self[record] = Failure(raised.with_traceback(None), np.array(point[:size]))
            return status

        self._handler = _Handler(handle)

    def leave_on_error(self, code: Function, error: str, status: int) -> None:
        """Write the return from a callback, which has a ``%point`` and a ``%record``.

        ``error`` is the address at which a driver has left its error, or null.
        """
        found = code.load("ptr", error)
        with code.when(code.let(f"icmp ne ptr {found}, null"), f"ret i64 {status}"):
            # An error that Python raised went with the state of its thread.
            with code.when(code.let(f"icmp ne ptr {found}, inttoptr (i64 {PYTHON_ERROR} to ptr)")):
                address = ctypes.cast(self._handler, _ADDRESS).value
                handler = code.let(f"inttoptr i64 {address} to ptr")
                arguments = f"ptr {found}", "ptr %point", "ptr %record", f"i64 {status}"
                code.do(f"ret i64 {code.call(handler, *arguments, returns='i64')}")
                code.start("handled")
            code.call(runtime.FORGET, f"ptr {found}")
