"""Errors of machine code that a sampler calls. The sampler itself takes only a status."""

from __future__ import annotations

import ctypes
import threading
import weakref
from typing import Any

import numpy as np

from pytensor_compat.kernels.llvm import machine_code
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.runtime import runtime
from pytensor_compat.kernels.runtime.program import Program, unseen_errors
from pytensor_compat.upstream import nutpie_protocol as protocol
from pytensor_compat.upstream.numba_layout import PYTHON_ERROR

_ADDRESS = ctypes.c_void_p
_IN_PYTHON = _ADDRESS(PYTHON_ERROR).value
_POINT = ctypes.POINTER(ctypes.c_double)
_Raising = ctypes.PYFUNCTYPE(None, _ADDRESS)
_Handler = ctypes.CFUNCTYPE(ctypes.c_int64, _ADDRESS, _POINT, _ADDRESS, ctypes.c_int64)


class Watch:
    """The first error of one callback in one run of the sampler, and the point that gave it."""

    def __init__(self, record: int) -> None:
        self.record = record
        self.failure: tuple[Exception, np.ndarray] | None = None


class Failures:
    """The errors of one callback that must end a run.

    The sampler takes an error in the log density for a point outside the model's support, and
    goes on. That is wrong for an IndexError. At any error in a draw's values it panics. So
    whoever holds a `Watch` gets those errors, and has to stop the sampler and drop its draws.
    """

    def __init__(self, program: Program, size: int) -> None:
        raising = _Raising(machine_code.address_of(program.raising.name))
        self._watches = watches = weakref.WeakSet[Watch]()

        def raised(error: int) -> Exception | None:
            try:
                if error != _IN_PYTHON:
                    raising(error)
            except Exception as found:
                return found
            return unseen_errors.pop(threading.get_ident(), None)

        def handle(error: int, point: Any, record: int, status: int) -> int:
            fatal = IndexError if status == protocol.LOGP_RAISED else Exception
            if not isinstance(found := raised(error), fatal):
                return status
            failure = found, np.array(point[:size])
            for watch in watches.copy():
                if watch.record == record:
                    watch.failure, status = watch.failure or failure, max(status, protocol.FINE)
            return status

        self._handler = _Handler(handle)

    def watch(self, record: int) -> Watch:
        """For the run whose data are at the address ``record``, while the result is held."""
        self._watches.add(watch := Watch(record))
        return watch

    def leave_on_error(self, code: Function, error: str, status: int) -> None:
        """Write the return from a callback, which has a ``%point`` and a ``%record``.

        ``error`` is the address at which a driver has left its error, or null.
        """
        found = code.load("ptr", error)
        with code.when(code.let(f"icmp ne ptr {found}, null"), "unreachable"):
            code.call(runtime.FORGET, f"ptr {found}")
            handler = code.let(f"inttoptr i64 {ctypes.cast(self._handler, _ADDRESS).value} to ptr")
            arguments = f"ptr {found}", "ptr %point", "ptr %record", f"i64 {status}"
            code.do(f"ret i64 {code.call(handler, *arguments, returns='i64')}")
            code.start("handled")
