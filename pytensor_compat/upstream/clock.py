"""The C function behind ``time.perf_counter_ns``, for machine code to call without the GIL."""

from __future__ import annotations

import ctypes

#: From Python 3.13 on, it writes the nanoseconds to an address. Before, it returns them.
TAKES_ADDRESS = hasattr(ctypes.pythonapi, "PyTime_PerfCounterRaw")
_NAME = "PyTime_PerfCounterRaw" if TAKES_ADDRESS else "_PyTime_GetPerfCounter"
ADDRESS = ctypes.cast(getattr(ctypes.pythonapi, _NAME), ctypes.c_void_p).value
