"""Numba's compiler, asked for LLVM modules with plain entry points. Importing this is slow.

An entry point takes the address at which to leave an error, and then its arguments: numbers
by value, and the rest by address. It borrows its arguments, and its caller owns its results.
"""

from __future__ import annotations

import contextlib
import inspect
import pickle
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import callconv, cgutils, environment, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.dispatcher import Dispatcher
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from pytensor_compat.upstream.numba_layout import PYTHON_ERROR, WORD, Kind

_POINTER = cgutils.voidptr_t
_PACKED = (types.StarArgTuple, types.StarArgUniTuple)
_context = cpu_target.target_context.subtarget(enable_nrt=True)


class Lowered(NamedTuple):
    """A module, with the pickled constants of each environment that it names."""

    module: llvm.ModuleRef
    environments: dict[str, bytes]
    results: tuple[Kind, ...] = ()
    holds_addresses: bool = False


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Hold Numba's lock, and keep the functions that this thread makes out of its disk cache.

    PyTensor's keys for that cache lack the op's source and Numba's settings.
    """
    with global_compiler_lock:
        cpu_target.target_context.refresh()
        stock, thread = Dispatcher.enable_caching, threading.get_ident()

        def enable_caching(dispatcher: Dispatcher) -> None:
            if threading.get_ident() != thread:
                stock(dispatcher)

        Dispatcher.enable_caching = enable_caching
        try:
            yield
        finally:
            Dispatcher.enable_caching = stock


def _identity(part: object) -> str:
    """What Numba compares to tell two types apart, as text."""
    if isinstance(part, types.Type):
        return f"{type(part).__module__}.{type(part).__qualname__} {_identity(part.key)}"
    return f"({', '.join(map(_identity, part))})" if isinstance(part, tuple) else repr(part)


def kind_of(type_: types.Type) -> Kind:
    type_ = types.unliteral(type_)
    if type(type_) is types.Array and type_.aligned:
        return Kind(str(type_.dtype), type_.ndim, type_.layout if type_.ndim else "C")
    if isinstance(type_, types.Number | types.Boolean):
        return Kind(str(type_))
    size = _context.get_abi_sizeof(_context.get_data_type(type_))
    return Kind(str(type_), 0, "other", size, _identity(type_), serialize.dumps(type_))


def kind_of_value(value: object) -> Kind:
    return kind_of(numba.typeof(value))


def _type_of(kind: Kind) -> types.Type:
    if kind.layout == "other":
        return pickle.loads(kind.other_type)
    element = numba.from_dtype(np.dtype(kind.dtype))
    return types.Array(element, kind.ndim, kind.layout) if kind.is_array else element


def _load(builder: ir.IRBuilder, type_: types.Type, address: ir.Value) -> ir.Value:
    model = _context.data_model_manager[type_]
    data = builder.load(builder.bitcast(address, model.get_data_type().as_pointer()))
    return model.from_data(builder, data)


def _store(builder: ir.IRBuilder, type_: types.Type, value: ir.Value, address: ir.Value) -> None:
    data = _context.data_model_manager[type_].as_data(builder, value)
    builder.store(data, builder.bitcast(address, data.type.as_pointer()))


class _Unit:
    """A module that is being written, and the functions of Numba's that it calls."""

    def __init__(self, name: str) -> None:
        cpu_target.target_context.refresh()
        self.library = _context.codegen().create_library(name)
        self.library.add_linking_library(rtsys.library)
        self.module = self.library.create_ir_module(name)

    @contextlib.contextmanager
    def function(
        self, name: str, returned: ir.Type, parameters: Sequence[ir.Type]
    ) -> Iterator[tuple[ir.IRBuilder, Sequence[ir.Value]]]:
        function = ir.Function(self.module, ir.FunctionType(returned, parameters), name)
        with _context.push_code_library(self.library):
            yield ir.IRBuilder(function.append_basic_block()), function.args

    def finish(self, results: Sequence[Kind] = ()) -> Lowered:
        module = llvm.parse_assembly(cgutils.normalize_ir_text(str(self.module)))
        for library in dict.fromkeys(self.library._linking_libraries):
            module.link_in(library._get_module_for_linking(), preserve=True)
        names = [variable.name for variable in module.global_variables]
        found = {name: environment.lookup_environment(name) for name in names}
        constants = {k: serialize.dumps(list(v.consts)) for k, v in found.items() if v is not None}
        holds_addresses = any(name.startswith("numba.dynamic.globals") for name in names)
        return Lowered(module, constants, tuple(results), holds_addresses)


def _unpacking(function: Any, n_inputs: int, n_outputs: int, jit: Callable[..., Any]) -> Any:
    """A function that calls another as the function of a whole graph would."""
    inputs = ", ".join(f"x{i}" for i in range(n_inputs))
    outputs = ", ".join(f"y{i}" for i in range(n_outputs))
    scope = {"function": function, "__name__": __name__}
    exec(f"def piece({inputs}):\n {outputs} = function({inputs})\n return {outputs}", scope)
    return jit(scope["piece"])


def _overload(function: Dispatcher, given: tuple[types.Type, ...]) -> Any:
    function.compile(given)
    return function.overloads[given]


def _compiled(function: Any, given: Sequence[Any], n_outputs: int, jit: Callable[..., Any]) -> Any:
    """The result of compiling an op's function. Each wrapper would be optimized anew."""
    if isinstance(function, Dispatcher):
        parameters = inspect.signature(function.py_func).parameters.values()
        plain = sum(parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters)
        if plain == len(parameters) == len(given) or plain + 1 == len(parameters) <= len(given):
            packed = [types.StarArgTuple(given[plain:])] if plain < len(parameters) else []
            result = _overload(function, (*given[:plain], *packed))
            returned = result.signature.return_type
            if n_outputs == 1 or (
                isinstance(returned, types.BaseTuple) and len(returned) == n_outputs
            ):
                return result
    return _overload(_unpacking(function, len(given), n_outputs, jit), tuple(given))


def lower(
    name: str,
    function: Any,
    arguments: Sequence[Kind],
    constants: Mapping[int, object],
    n_outputs: int,
    jit: Callable[..., Any],
    returns_numbers: bool = False,
) -> Lowered:
    """Compile the function of one op.

    Parameters
    ----------
    constants
        The values, by position among the op's inputs, that are built in and are no arguments.
    returns_numbers
        Whether to return the results as a struct, and not at addresses after the arguments.
    """
    unit, kinds = _Unit(name), iter(arguments)
    given = [
        numba.typeof(constants[i]) if i in constants else _type_of(next(kinds))
        for i in range(len(arguments) + len(constants))
    ]
    compiled = _compiled(function, given, n_outputs, jit)
    signature = compiled.signature
    returned = [signature.return_type] if n_outputs == 1 else list(signature.return_type)
    results = [kind_of(type_) for type_ in returned]
    if returns_numbers and any(kind.layout != "scalar" for kind in results):
        raise TypeError(f"a scalar op returns {signature.return_type}")
    stored = [_type_of(kind) for kind in results]
    parameters = [
        _context.get_data_type(_type_of(kind)) if kind.layout == "scalar" else _POINTER
        for kind in arguments
    ]
    if returns_numbers:
        whole = ir.LiteralStructType([_context.get_data_type(type_) for type_ in stored])
    else:
        whole, parameters = ir.VoidType(), parameters + [_POINTER] * n_outputs
    with unit.function(name, whole, [_POINTER, *parameters]) as (builder, (error, *rest)):
        values, passed = [], iter(rest)
        for i, type_ in enumerate(given):
            if i in constants:
                values.append(_context.get_constant_generic(builder, type_, constants[i]))
            elif isinstance(type_, types.Number | types.Boolean):
                values.append(_context.data_model_manager[type_].from_data(builder, next(passed)))
            else:
                values.append(_load(builder, type_, next(passed)))
        if signature.args and isinstance(signature.args[-1], _PACKED):
            first = len(signature.args) - 1
            values[first:] = [_context.make_tuple(builder, signature.args[-1], values[first:])]
        unit.library.add_linking_library(compiled.library)
        status, value = _context.call_internal_no_propagate(
            builder, compiled.fndesc, signature, values
        )
        with cgutils.if_unlikely(builder, status.is_error):
            raised = builder.inttoptr(cgutils.intp_t(PYTHON_ERROR), _POINTER)
            described = builder.bitcast(status.excinfoptr, _POINTER)
            found = builder.select(status.is_user_exc, described, raised)
            _store(builder, types.voidptr, found, error)
            builder.ret(whole(None)) if returns_numbers else builder.ret_void()
        parts = [value] if n_outputs == 1 else cgutils.unpack_tuple(builder, value, n_outputs)
        numbers = []
        for part, type_, kept in zip(parts, returned, stored, strict=True):
            if isinstance(type_, types.Literal):
                part = _context.cast(builder, part, type_, kept)
            if returns_numbers:
                numbers.append(_context.data_model_manager[kept].as_data(builder, part))
            else:
                _store(builder, kept, part, next(passed))
        builder.ret(cgutils.pack_struct(builder, numbers)) if numbers else builder.ret_void()
    return unit.finish(results)


def lower_cast(name: str, source: Kind, target: Kind) -> Lowered:
    """The conversion that Numba makes when it stores a number in an array."""
    unit, before, after = _Unit(name), _type_of(source), _type_of(target)
    whole = ir.LiteralStructType([_context.get_data_type(after)])
    parameters = [_POINTER, _context.get_data_type(before)]
    with unit.function(name, whole, parameters) as (builder, (_, data)):
        value = _context.data_model_manager[before].from_data(builder, data)
        value = _context.cast(builder, value, before, after)
        data = _context.data_model_manager[after].as_data(builder, value)
        builder.ret(cgutils.pack_struct(builder, [data]))
    return unit.finish([target])


def lower_conversions(name: str, kind: Kind) -> Lowered:
    """``name.unbox``, ``.box``, ``.retain`` and ``.release``, as our runtime calls them."""
    unit, type_ = _Unit(name), _type_of(kind)
    constants = environment.Environment({"__name__": __name__})
    environment.Environment._memo[f"{name}.environment"] = constants
    with unit.function(f"{name}.unbox", cgutils.int32_t, [_POINTER] * 3) as (builder, given):
        native = _context.get_python_api(builder).to_native_value(type_, given[1])
        _store(builder, type_, native.value, given[2])
        builder.ret(builder.zext(native.is_error, cgutils.int32_t))
    with unit.function(f"{name}.box", _POINTER, [_POINTER] * 2) as (builder, given):
        python = _context.get_python_api(builder)
        address = builder.load(_context.declare_env_global(unit.module, f"{name}.environment"))
        body = _context.get_env_body(builder, address)
        manager = python.get_env_manager(constants, body, address)
        builder.ret(python.from_native_value(type_, _load(builder, type_, given[1]), manager))
    for action, count in (("retain", _context.nrt.incref), ("release", _context.nrt.decref)):
        with unit.function(f"{name}.{action}", ir.VoidType(), [_POINTER] * 2) as (builder, given):
            count(builder, type_, _load(builder, type_, given[1]))
            builder.ret_void()
    return unit.finish()


def _status(builder: ir.IRBuilder, error: ir.Value) -> Any:
    is_raised = builder.icmp_unsigned(
        "==", builder.ptrtoint(error, cgutils.intp_t), cgutils.intp_t(PYTHON_ERROR)
    )
    code = builder.select(is_raised, callconv.RETCODE_EXC, callconv.RETCODE_USEREXC)
    description = builder.bitcast(error, callconv.excinfo_ptr_t)
    return _context.call_conv._get_return_status(builder, code, description)


def lower_raise(name: str) -> Lowered:
    """The function that raises, in Python, the error that an entry point left."""
    unit = _Unit(name)
    with unit.function(name, ir.VoidType(), [_POINTER]) as (builder, (error,)):
        python = _context.get_python_api(builder)
        _context.call_conv.raise_error(builder, python, _status(builder, error))
        builder.ret_void()
    return unit.finish()


class Callee(NamedTuple):
    """A driver's address, the address of its table, and its results."""

    driver: int
    table: int
    results: Sequence[Kind]


def _frame(builder: ir.IRBuilder, kinds: Sequence[Kind]) -> list[ir.Value]:
    """Room for values, one after another: the address of each, and of the end."""
    starts = np.cumsum([0, *(kind.words for kind in kinds)]).tolist()
    frame = cgutils.alloca_once(builder, ir.IntType(8 * WORD), starts[-1] + 1)
    return [builder.bitcast(builder.gep(frame, [cgutils.intp_t(i)]), _POINTER) for i in starts]


def calling(n_inputs: int, find: Callable[[tuple[Kind, ...]], Callee | Dispatcher]) -> Dispatcher:
    """An ordinary Numba function that calls whatever ``find`` gives for its arguments' kinds."""

    def call(*arguments: Any) -> Any:
        raise NotImplementedError

    @numba.extending.overload(call, strict=False)
    def choose(*arguments: Any) -> Any:
        kinds = tuple(map(kind_of, arguments))
        callee = find(kinds)
        if isinstance(callee, Dispatcher):
            return lambda *arguments: callee(*arguments)
        by_address = _by_address(kinds, callee)
        return lambda *arguments: by_address(arguments)

    inputs = ", ".join(f"x{i}" for i in range(n_inputs))
    scope = {"call": call, "__name__": __name__}
    exec(f"def frozen_kernel({inputs}): return call({inputs})", scope)
    return numba.njit(scope["frozen_kernel"], no_cfunc_wrapper=True)


def _by_address(kinds: Sequence[Kind], callee: Callee) -> Any:
    returned = [_type_of(kind) for kind in callee.results]

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, given: Any) -> ir.Value:
        inputs, outputs = _frame(builder, kinds), _frame(builder, callee.results)
        values = cgutils.unpack_tuple(builder, given[0], len(kinds))
        for value, type_, address in zip(values, signature.args[0], inputs, strict=False):
            plain = types.unliteral(type_)
            _store(builder, plain, context.cast(builder, value, type_, plain), address)
        # Dynamic addresses: Numba must never cache the caller.
        code, table = (context.add_dynamic_addr(builder, a, "frozen kernel") for a in callee[:2])
        driver = builder.bitcast(code, ir.FunctionType(ir.VoidType(), [_POINTER] * 4).as_pointer())
        error = cgutils.alloca_once_value(builder, _POINTER(None))
        builder.call(driver, [builder.bitcast(error, _POINTER), table, inputs[0], outputs[0]])
        with cgutils.if_unlikely(builder, cgutils.is_not_null(builder, builder.load(error))):
            status = _status(builder, builder.load(error))
            context.call_conv.return_status_propagate(builder, status)
        results = [_load(builder, *pair) for pair in zip(returned, outputs, strict=False)]
        return context.make_tuple(builder, signature.return_type, results)

    return numba.extending.intrinsic(lambda _, given: (types.Tuple(returned)(given), generate))
