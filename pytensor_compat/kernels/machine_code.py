"""A compiled function as bytes, and back, without Numba's compiler.

Numba's own cache first imports and registers every implementation that it has, and then
parses the function's bitcode. Running the code needs neither.
"""

from __future__ import annotations

import ctypes
import pickle
import re
import uuid
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir
from numba.core import compiler, serialize
from numba.core.codegen import JITCodeLibrary
from numba.core.environment import Environment, lookup_environment
from numba.core.runtime import rtsys

from pytensor_compat.kernels import scipy_symbols

# PyTensor keeps a SciPy function's address in a private global, and fills it in on the first
# call by compiling an object-mode block. We export those globals, and fill them on loading.
_PRIVATE_SLOT = re.compile(r"_ptr_cache_(scipy\..*?)(\.\d+)*")
_EXPORTED_SLOT = re.compile(r"frozen_graph_slot\|(.*)\|.*")


class _Library(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        for variable in self._final_module.global_variables:
            if found := _PRIVATE_SLOT.fullmatch(variable.name):
                variable.name = f"frozen_graph_slot|{found[1]}|{uuid.uuid4().hex}"
                variable.linkage = "external"
        super()._optimize_final_module()


class Compiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__name__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Stored(NamedTuple):
    name: str
    code: bytes
    description: Any
    signature: Any
    environments: list[tuple[str, list[Any]]]
    imports: list[str]
    slots: list[str]
    initializers: list[Any]


def _globals(result: Any) -> list[Any]:
    module = result.library._final_module
    return [*module.functions, *module.global_variables]


def _slots(result: Any) -> list[str]:
    variables = result.library._final_module.global_variables
    return [v.name for v in variables if _EXPORTED_SLOT.fullmatch(v.name)]


def fill_slots(result: Any, slots: list[str] | None = None) -> None:
    for slot in _slots(result) if slots is None else slots:
        target = scipy_symbols.address_of(slot.split("|")[1])
        address = result.codegen._engine.get_global_value_address(slot)
        if target and address:  # An empty slot still fills itself, the slow way.
            ctypes.c_void_p.from_address(address).value = target


def dumps(result: Any) -> bytes | None:
    """None if the code holds an address, which would mean nothing to another process."""
    library = result.library
    if library.has_dynamic_globals or result.objectmode or result.lifted:
        return None
    result.fndesc.typemap = result.fndesc.calltypes = None
    symbols = _globals(result)
    environments = [lookup_environment(symbol.name) for symbol in symbols]
    stored = _Stored(
        library.name,
        library._get_compiled_object(),
        result.fndesc,
        result.signature,
        [(e.env_name, list(e.consts)) for e in environments if e is not None],
        [s.name for s in symbols if s.is_declaration and not s.name.startswith("llvm.")],
        _slots(result),
        list(result.reload_init or ()),
    )
    return serialize.dumps(tuple(stored))


# Machine code is never unloaded, and other code may come to share its functions.
_environments: dict[str, Environment] = {}


def _environment(name: str, constants: list[Any]) -> Environment:
    environment = lookup_environment(name)
    if environment is None:
        # Only object mode reads a function's globals, so its module need not be imported.
        environment = Environment({"__name__": __name__})
        environment.consts[:], environment.env_name = constants, name
        Environment._memo[name] = environment
    return _environments.setdefault(name, environment)


def _can_link(stored: _Stored, context: Any) -> bool:
    """LLVM ends the process over a symbol that it cannot find, so look first."""

    def missing() -> list[str]:
        engine = context.codegen()._engine
        unknown = [s for s in stored.imports if not engine.is_symbol_defined(s)]
        return [s for s in unknown if not (llvm.address_of_symbol(s) or scipy_symbols.define(s))]

    if missing():
        context.refresh()
    return not missing()


def _exports(description: Any) -> bytes:
    """Bitcode that tells Numba's engine which names the machine code defines."""
    module = ir.Module()
    for name in (description.llvm_func_name, description.llvm_cpython_wrapper_name):
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), []), name)
        ir.IRBuilder(function.append_basic_block()).ret_void()
    return llvm.parse_assembly(str(module)).as_bitcode()


def loads(content: bytes, context: Any) -> Any:
    """The compiled function, or None if this process cannot link it."""
    stored = _Stored(*pickle.loads(content))
    rtsys.initialize(context)
    for initialize in stored.initializers:
        initialize()
    if not _can_link(stored, context):
        return None
    environments = {name: _environment(name, constants) for name, constants in stored.environments}
    description = stored.description
    library = (stored.name, "object", (stored.code, _exports(description)))
    own, others = environments[description.env_name], list(environments.values())
    result = compiler.CompileResult._rebuild(
        context, library, description, own, stored.signature, False, (), "", [], others
    )
    fill_slots(result, stored.slots)
    return result
