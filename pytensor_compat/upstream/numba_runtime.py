"""What Numba's machine code needs in order to run, which is far less than Numba.

Importing the package and starting its runtime take a third of a second. The code calls only
into three C extensions, and those can be loaded alone.
"""

from __future__ import annotations

import builtins
import ctypes
import functools
import importlib.machinery
import importlib.util
import os
import pickle
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from pytensor import config

from pytensor_compat.upstream import versions

#: Numba's settings that change its code, and what they are unless someone sets them.
_DEFAULTS = {
    "BOUNDSCHECK": None,
    "CPU_FEATURES": None,
    "CPU_NAME": None,
    "DEBUGINFO_DEFAULT": 0,
    "DEBUG_NRT": 0,
    "DISABLE_JIT": 0,
    "LLVM_REFPRUNE_PASS": 1,
    "LOOP_VECTORIZE": 1,
    "NRT_STATS": 0,
    "OPT": 3,
    "SLP_VECTORIZE": 0,
    "USING_SVML": 0,
}
#: Numba does without AVX on these, unless it is asked to use it.
_WITHOUT_AVX = ("core-avx-i", "corei7-avx", "ivybridge", "nocona", "sandybridge")
#: What Numba asks an unknown object for.
TYPE_ATTRIBUTE = "_numba_type_"
_LIBM = "exp log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh".split()
_LIBM += "fabs floor ceil sqrt pow fmod trunc atan2".split()

# PyTensor keeps a SciPy function's address in a private global, which the first call fills in
# by compiling an object-mode block. We export those globals, and fill them on loading.
SCIPY_SLOT = re.compile(r"_ptr_cache_(scipy\..*?)(\.\d+)*")
#: Before 3.1 it bakes the address in; ``scipy_symbols`` puts a name of this form in its place.
SCIPY_PREFIX = "frozen_graph:"
_SCIPY_LINEAR_ALGEBRA = (f"{SCIPY_PREFIX}scipy.blas.", f"{SCIPY_PREFIX}scipy.lapack.")
_SCIPY_MODULES = {
    "scipy.lapack": "scipy.linalg.cython_lapack",
    "scipy.blas": "scipy.linalg.cython_blas",
    "scipy.special.cython_special": "scipy.special.cython_special",
}


@functools.cache
def _extension(name: str) -> ModuleType:
    """A C extension, without running the Python code of the package that it is in."""
    root, *between, _ = name.split(".")
    if name.rpartition(".")[0] in sys.modules or name in sys.modules:
        return importlib.import_module(name)
    package: Any = importlib.util.find_spec(root)
    folder = Path(package.origin).parent.joinpath(*between)
    spec: Any = importlib.machinery.PathFinder.find_spec(name, [str(folder)])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # A later import then binds it to its package. It is not initialized twice.
    sys.modules.pop(name, None)
    return module


@functools.cache
def _extensions() -> tuple[ModuleType, ...]:
    """Load the extensions, and give their functions the names that Numba would give them."""
    names = ("numba._helperlib", "numba._dynfunc", "numba.core.runtime._nrt_python")
    helpers, functions, memory = map(_extension, names)
    memory.memsys_use_cpython_allocator()
    symbols = {f"numba_{k}": v for k, v in (helpers.c_helpers | functions.c_helpers).items()}
    symbols |= {k if k[0] == "_" else f"NRT_{k}": v for k, v in memory.c_helpers.items()}
    libm = (name + width for name in _LIBM for width in ("", "f"))
    symbols |= {name: helpers.c_helpers[name] for name in libm if name in helpers.c_helpers}
    for value in vars(builtins).values():
        if isinstance(value, type) and issubclass(value, BaseException):
            symbols[f"PyExc_{value.__name__}"] = id(value)
    for name, address in {**symbols, "_Py_NoneStruct": id(None)}.items():
        llvm.add_symbol(name, address)
    return helpers, functions, memory


def start() -> None:
    """Make ready to compile and load machine code. Raises if this Numba does not allow that."""
    if ctypes.sizeof(ctypes.c_void_p) != 8:
        raise NotImplementedError("the machine code is written for 64-bit pointers")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    _extensions()


def _config() -> object | None:
    """Numba's configuration. It is imported only if something may have changed a default."""
    asked = any(name.startswith("NUMBA_") and name != "NUMBA_CACHE_DIR" for name in os.environ)
    if asked or "numba" in sys.modules or os.path.exists(".numba_config.yaml"):
        return importlib.import_module("numba").config
    return None


def settings() -> dict[str, Any]:
    """Numba's settings, which are the same before and after it is imported."""
    config = _config()
    found = {name: getattr(config, name, default) for name, default in _DEFAULTS.items()}
    return {k: int(v) if isinstance(v, int) else v for k, v in found.items()}


@functools.cache
def releases() -> dict[str, str]:
    found = {name: versions.installed(name) for name in ("numba", "scipy")}
    llvm_version = ".".join(map(str, llvm.llvm_version_info))
    return {**found, "llvmlite": llvmlite.__version__, "LLVM": llvm_version}


def interfaces() -> dict[str, object]:
    """The binary interfaces that machine code relies on, which no version tells.

    Numba compares the two widths of BLAS's integers only when it compiles.
    """
    return {
        "Python ABI": importlib.machinery.EXTENSION_SUFFIXES[0],
        "SciPy is ILP64": scipy_is_ilp64(),
        "Numba is ILP64": bool(getattr(_extensions()[0], "LAPACK_BUILD_ILP64", False)),
    }


@functools.cache
def _host(avx: int | None) -> tuple[str, str]:
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features()
    if not (cpu not in _WITHOUT_AVX if avx is None else avx):
        features.update({name: False for name in features if name.startswith("avx")})
    return cpu, features.flatten()


def processor() -> dict[str, str]:
    """The machine that Numba compiles for."""
    given = settings()
    name, features = _host(getattr(_config(), "ENABLE_AVX", None))
    return {
        "target": llvm.get_process_triple(),
        "CPU": name if given["CPU_NAME"] is None else given["CPU_NAME"],
        "CPU features": features if given["CPU_FEATURES"] is None else given["CPU_FEATURES"],
    }


def lanes() -> int:
    """The fewest doubles that a vector loop takes at once. 1 if there can be no such loop."""
    machine, given = processor(), settings()
    features = machine["CPU features"].split(",")
    if not (config.numba__fastmath and given["LOOP_VECTORIZE"] and given["OPT"]):
        return 1
    # The vector functions need a fused multiply-add, which every 64-bit ARM has.
    if machine["target"].startswith(("aarch64", "arm64")):
        return 4
    if "+avx2" in features and "+fma" in features:
        return 8 if "+avx512f" in features else 4
    return 1


def converts_wide_integers() -> bool:
    """Whether one instruction turns a vector of 64-bit integers into doubles."""
    features = processor()["CPU features"].split(",")
    return "+avx512dq" in features or "+avx2" not in features


def target_machine(effort: int) -> llvm.TargetMachine:
    triple, name, features = processor().values()
    target = llvm.Target.from_triple(triple)
    relocation = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(name, features, effort, relocation, jit=True)


def environment(pickled_constants: bytes) -> object:
    """The object through which a compiled function reaches its Python constants."""
    made = _extensions()[1].Environment({"__name__": __name__})
    made.consts.extend(pickle.loads(pickled_constants))
    return made


def reference_to(array: np.ndarray) -> tuple[int, object]:
    """The address of a meminfo for an array's memory, and the object that releases it."""
    memory = _extensions()[2]
    address = memory.meminfo_new(array.ctypes.data, array)
    return address, memory._MemInfo(address)


def scipy_is_ilp64() -> bool:
    """Whether SciPy's BLAS and LAPACK take integers of 64 bits, and not of 32."""
    built = getattr(importlib.import_module("scipy.__config__"), "CONFIG", {})
    return bool(built.get("Build Dependencies", {}).get("blas", {}).get("cython blas ilp64"))


def is_imported() -> bool:
    return "numba" in sys.modules


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def scipy_address(name: str) -> int | None:
    """The address of a function, given as PyTensor names it: ``scipy.lapack.dpotrf``."""
    short, _, function = name.rpartition(".")
    if (module := _SCIPY_MODULES.get(short)) is None:
        return None
    importlib.import_module("scipy")  # It may have to find its BLAS first.
    # The special functions need the rest of their package.
    load = _extension if module.startswith("scipy.linalg") else importlib.import_module
    capsule = load(module).__pyx_capi__.get(function)
    return capsule and _capsule_address(capsule, _capsule_name(capsule))


def is_defined(symbol: str) -> bool:
    """Whether the linker knows a symbol. One of SciPy's is made known to it now."""
    if llvm.address_of_symbol(symbol):
        return True
    if symbol.startswith(_SCIPY_LINEAR_ALGEBRA) and scipy_is_ilp64():
        return False  # Our calls pass integers of 32 bits.
    address = symbol.startswith(SCIPY_PREFIX) and scipy_address(symbol.removeprefix(SCIPY_PREFIX))
    if address:
        llvm.add_symbol(symbol, address)
    return bool(address)


def require(symbols: Iterable[str]) -> None:
    """LLVM ends the process over a symbol that it cannot find, so look first."""
    if missing := [symbol for symbol in symbols if not is_defined(symbol)]:
        from numba.core.registry import cpu_target

        cpu_target.target_context.refresh()  # Some of its modules define symbols on import.
        if missing := [symbol for symbol in missing if not is_defined(symbol)]:
            raise LookupError(f"the machine code needs the unknown symbol {missing[0]}")
