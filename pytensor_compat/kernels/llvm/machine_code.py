"""From LLVM modules to object files, and from those into this process."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple

import llvmlite.binding as llvm

from pytensor_compat.kernels.llvm.object_files import undefined_symbols
from pytensor_compat.locks import Lock
from pytensor_compat.upstream import numba_runtime
from pytensor_compat.upstream.numba_layout import Kind

#: What the names of our own symbols start with.
_OURS = "frozen."
#: The time and memory of LLVM's good register allocator grow with the square of a function's size.
#: A module of more lines, as for a model of 1,000 variables, gets the quick one.
_MOST_LINES = 150_000
_INTEGER_POWERS = """
declare double @llvm.pow.f64(double, double)
define double @__powidf2(double %base, i32 %exponent) nounwind {
  %real = sitofp i32 %exponent to double
  %power = call double @llvm.pow.f64(double %base, double %real)
  ret double %power
}
define float @__powisf2(float %base, i32 %exponent) nounwind {
  %wide = fpext float %base to double
  %power = call double @__powidf2(double %wide, i32 %exponent)
  %narrow = fptrunc double %power to float
  ret float %narrow
}
"""


class Bitcode(NamedTuple):
    """A scalar op, to be inlined. ``environments`` has pickled constants, by their global."""

    name: str
    content: bytes
    environments: dict[str, bytes]
    results: tuple[Kind, ...]
    may_fail: bool


class Code(NamedTuple):
    """An object file. It exports ``name``, or names that start with it.

    Attributes
    ----------
    imports
        The symbols that it leaves undefined.
    environments, slots
        The globals to fill in on loading: with pickled constants, and with SciPy's functions.
    """

    name: str
    content: bytes
    imports: tuple[str, ...]
    environments: dict[str, bytes]
    slots: dict[str, str]
    results: tuple[Kind, ...]


class Fresh(NamedTuple):
    """Code for one function alone, and the Numba function whose addresses it may hold."""

    code: Code
    source: object


def _isolate(
    module: llvm.ModuleRef, name: str, environments: Mapping[str, bytes]
) -> dict[str, bytes]:
    """Hide all but the entry points: another process gives Numba's names to other functions."""
    renamed: dict[str, bytes] = {}
    for function in module.functions:
        if not function.is_declaration and not function.name.startswith(name):
            function.linkage = "internal"
    for variable in module.global_variables:
        if variable.name in environments:
            own = f"{name}.environment{len(renamed)}"
            renamed[own] = environments[variable.name]
            # It is dropped if unused, yet not taken to be always null.
            variable.name, variable.linkage = own, "linkonce_any"
        elif not variable.is_declaration and not variable.name.startswith("llvm."):
            variable.linkage = "internal"
    return renamed


def _optimize(module: llvm.ModuleRef, machine: llvm.TargetMachine, effort: int) -> None:
    """With an effort of 0, only drop what is unused."""
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    settings = numba_runtime.settings()
    tuning = llvm.create_pipeline_tuning_options(speed_level=min(effort, settings["OPT"]))
    tuning.loop_vectorization = effort == 3 and bool(settings["LOOP_VECTORIZE"])
    tuning.slp_vectorization = effort == 3 and bool(settings["SLP_VECTORIZE"])
    builder = llvm.create_pass_builder(machine, tuning)
    passes = builder.getModulePassManager() if effort else llvm.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    passes.run(module, builder)


@functools.cache
def _machine(processor: tuple[str, ...], effort: int) -> llvm.TargetMachine:
    return numba_runtime.target_machine(effort)


def _current_machine(effort: int) -> llvm.TargetMachine:
    return _machine(tuple(numba_runtime.processor().values()), effort)


def _surviving(module: llvm.ModuleRef, environments: Mapping[str, bytes]) -> dict[str, bytes]:
    names = {variable.name for variable in module.global_variables}
    return {name: constants for name, constants in environments.items() if name in names}


def _define_integer_powers(module: llvm.ModuleRef) -> None:
    """The backend calls the C compiler's own library for these, which Python may not have."""
    if not any(function.name.startswith("llvm.powi.") for function in module.functions):
        return
    powers = llvm.parse_assembly(_INTEGER_POWERS)
    powers.triple, powers.data_layout = module.triple, module.data_layout
    module.link_in(powers)
    for name in ("__powidf2", "__powisf2"):
        module.get_function(name).linkage = "internal"


def as_bitcode(
    name: str, module: llvm.ModuleRef, environments: Mapping[str, bytes], results: Sequence[Kind]
) -> Bitcode:
    environments = _isolate(module, name, environments)
    _optimize(module, _current_machine(3), 2)
    error = next(iter(module.get_function(name).arguments))
    may_fail = b"readnone" not in b" ".join(error.attributes)
    kept = _surviving(module, environments)
    return Bitcode(name, module.as_bitcode(), kept, tuple(results), may_fail)


def as_code(
    name: str,
    module: llvm.ModuleRef,
    environments: Mapping[str, bytes],
    results: Sequence[Kind],
    effort: int,
    is_huge: bool = False,
) -> Code:
    """Emit a module. ``effort`` is 0 if Numba has optimized it, 1 for glue, and 3 for loops."""
    environments = _isolate(module, name, environments)
    machine = _current_machine(min(effort or 3, numba_runtime.settings()["OPT"]))
    _optimize(module, machine, effort)
    environments = _surviving(module, environments)
    slots: dict[str, str] = {}
    for variable in module.global_variables:
        if found := numba_runtime.SCIPY_SLOT.fullmatch(variable.name):
            variable.name = f"{name}.slot{len(slots)}"
            slots[variable.name] = found[1]
        if variable.name in slots or variable.name in environments:
            variable.linkage = "external"
    _define_integer_powers(module)
    content = (_current_machine(0) if is_huge else machine).emit_object(module)
    return Code(name, content, undefined_symbols(content), environments, slots, tuple(results))


def compiled(
    name: str, text: str, inlined: Iterable[Bitcode], results: Sequence[Kind], effort: int
) -> Code:
    module, environments = llvm.parse_assembly(text), {}
    module.verify()
    for scalar in inlined:
        module.link_in(llvm.parse_bitcode(scalar.content))
        environments.update(scalar.environments)
    return as_code(name, module, environments, results, effort, text.count("\n") > _MOST_LINES)


class _Process:
    """The machine code in this process. As with Numba's, none is ever unloaded."""

    def __init__(self) -> None:
        machine = numba_runtime.target_machine(0)
        self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        self.loaded: dict[str, list[object]] = {}
        self.lock = Lock()


_process = functools.cache(_Process)
_creation = Lock()


def _this_process() -> _Process:
    with _creation:
        return _process()


def _foreign_imports(codes: Iterable[Code], loaded: Container[str]) -> set[str]:
    """What these need from other libraries. Raises if a piece that one calls is not before it."""
    earlier, found = set(), set()
    for code in codes:
        for symbol in code.imports:
            piece = ".".join(symbol.split(".")[:2])
            if not symbol.startswith(_OURS):
                found.add(symbol)
            elif piece not in earlier and piece not in loaded:
                raise LookupError(f"the machine code needs the unknown symbol {symbol}")
        earlier.add(code.name)
    return found


def load(codes: Iterable[Code]) -> None:
    """Load object files, each of which may call only those before it, or loaded earlier.

    Any `address_of` links what has been added so far, be it in another thread or after a
    Ctrl-C, and LLVM ends the process over a callee that is still to come.
    """
    process = _this_process()
    new = {code.name: code for code in codes if code.name not in process.loaded}
    # Outside the lock, since these may import modules, and those may compile.
    numba_runtime.require(_foreign_imports(new.values(), process.loaded))
    kept, contents = {}, {}
    for name, code in new.items():
        made = {k: numba_runtime.environment(v) for k, v in code.environments.items()}
        kept[name], contents[name] = list(made.values()), {k: id(v) for k, v in made.items()}
        # A slot that stays empty still fills itself, the slow way.
        contents[name] |= {k: numba_runtime.scipy_address(v) or 0 for k, v in code.slots.items()}
    with process.lock:
        names = [name for name in new if name not in process.loaded]
        for name in names:
            process.engine.add_object_file(llvm.ObjectFileRef.from_data(new[name].content))
        process.engine.finalize_object()
        for name in names:
            for variable, value in contents[name].items():
                address = process.engine.get_global_value_address(variable)
                ctypes.c_void_p.from_address(address).value = value
            process.loaded[name] = kept[name]


def address_of(symbol: str) -> int:
    if address := _this_process().engine.get_function_address(symbol):
        return address
    raise LookupError(f"{symbol} is not loaded")
