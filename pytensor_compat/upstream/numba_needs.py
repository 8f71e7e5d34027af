"""What kernels rely on in Numba. Each function raises if something is missing."""

from __future__ import annotations

import ctypes
import pkgutil
from importlib import import_module

import numpy as np

from pytensor_compat.upstream import numba_layout, object_layout, versions

TO_COMPILE = (
    "numba.core.base:BaseContext.call_internal_no_propagate",
    "numba.core.base:BaseContext.push_code_library",
    "numba.core.callconv:CPUCallConv._get_return_status",
    "numba.core.callconv:CPUCallConv.raise_error",
    "numba.core.codegen:CPUCodeLibrary._get_module_for_linking",
    "numba.core.cpu:CPUContext.declare_env_global",
    "numba.core.dispatcher:Dispatcher.enable_caching",
    "numba.core.environment:Environment._memo",
    "numba.core.environment:lookup_environment",
)


def to_run() -> None:
    """Stored code runs without importing Numba, so this imports it only if that is free."""
    runtime = import_module("pytensor_compat.upstream.numba_runtime")
    versions.require_oldest(runtime.releases())
    runtime.start()
    object_layout.check()
    array = np.zeros(3)
    meminfo, _reference = runtime.reference_to(array)
    for field, word, value in (
        ("a reference count", numba_layout.REFERENCES, 1),
        ("an allocation's address", numba_layout.ALLOCATION, array.ctypes.data),
    ):
        object_layout.require(field, ctypes.c_uint64, meminfo + word * numba_layout.WORD, value)
    if runtime.is_imported():
        to_compile()


def to_compile() -> None:
    for name in TO_COMPILE:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            raise ImportError(f"{name} is missing") from None
    check_layouts()


def check_layouts() -> None:
    """Our own code reads and writes Numba's arrays and errors, word by word."""
    from numba import types
    from numba.core import callconv, datamodel

    fields = datamodel.default_manager[types.float64[:]]._fields
    if fields != ("meminfo", "parent", "nitems", "itemsize", "data", "shape", "strides"):
        raise NotImplementedError(f"Numba's arrays have the fields {fields}")
    if len(callconv.excinfo_t.elements) != 5:
        raise NotImplementedError(f"Numba describes an error as {callconv.excinfo_t}")
