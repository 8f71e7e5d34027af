"""The C callbacks that nutpie's sampler calls, written around a model's drivers.

nutpie has Numba compile its own, which takes seconds in every process.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import uuid
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pytensor_compat.cache import report
from pytensor_compat.kernels.linking import BoundKernel, for_fixed_data
from pytensor_compat.kernels.llvm import machine_code
from pytensor_compat.kernels.llvm.assembly import Function, Module
from pytensor_compat.kernels.llvm.values import Array, View, offsets
from pytensor_compat.kernels.runtime import runtime
from pytensor_compat.kernels.runtime.binding import Binding
from pytensor_compat.kernels.runtime.failures import Failures
from pytensor_compat.upstream import nutpie_protocol as protocol
from pytensor_compat.upstream.numba_layout import Kind

_VECTOR, _SCALAR = Kind("float64", 1, "C"), Kind("float64", 0, "C")


class _Model(NamedTuple):
    """A function of nutpie's: it takes a point, and then shared data that are in a record."""

    size: int
    function: BoundKernel
    record: np.ndarray
    keys: Sequence[str]
    shared: Mapping[str, np.ndarray]

    def binding(self, results: Sequence[Kind], record: report.Record) -> Binding | None:
        """Code for these very data. None if nutpie's own callback has to serve."""
        arrays, kernel = [self.shared[key] for key in self.keys], self.function.kernel
        kinds = (_VECTOR, *(Kind(array.dtype.name, array.ndim, "C") for array in arrays))
        if not kernel.fits(kinds):
            return None
        values = dict(zip(kernel.fgraph.inputs[1:], arrays, strict=True))
        binding = for_fixed_data(kernel, values, record).binding(kinds)
        found = (
            [kind._replace(layout="C") for kind in binding.results if kind.is_array]
            if binding
            else []
        )
        return binding if found == list(results) else None


class Callback(NamedTuple):
    """Stands in for what ``numba.cfunc`` returns. It serves only the data of ``model``."""

    address: int
    ctypes: Callable[..., int]
    binding: Binding
    failures: Failures
    model: _Model
    write: Callable[[_Model, report.Record], Callback | None]

    def for_data(self, shared: Mapping[str, np.ndarray], record: report.Record) -> Callback:
        if all(shared[key] is self.model.shared[key] for key in self.model.keys):
            return self
        if (made := self.write(self.model._replace(shared=dict(shared)), record)) is None:
            raise RuntimeError("no machine code could be made for these data. Compile anew.")
        return made


class _Writer:
    def __init__(self, model: _Model, binding: Binding, parameters: Sequence[str]) -> None:
        self.model, self.binding, self.name = model, binding, f"frozen.{uuid.uuid4().hex}"
        self.code = Function(Module(), self.name, parameters, "i64")
        self.status = self.code.alloca("i64")
        self.results: list[Array] = []
        self.failures = Failures(binding.program, model.size)

    def require(self, given: str, size: int) -> None:
        with self.code.when(
            self.code.let(f"icmp ne i64 {given}, {size}"), f"ret i64 {protocol.WRONG_SIZE}"
        ):
            pass

    def _argument(self, kind: Kind, data: str, shape: Sequence[str]) -> View:
        strides = View.dense_strides(self.code, shape, kind)
        return View(self.code, kind, data, shape, strides)

    def evaluate(self, on_error: int) -> list[Array]:
        code, (_, *kinds) = self.code, self.binding.program.arguments
        arguments = [self._argument(_VECTOR, "%point", [str(self.model.size)])]
        for key, kind in zip(self.model.keys, kinds, strict=True):
            data, _, shape = (
                code.let(f"getelementptr i8, ptr %record, i64 {offset}")
                for offset in protocol.offsets(self.model.record, key)
            )
            lengths = [code.load("i64", shape, axis) for axis in range(kind.ndim)]
            self.require(code.load("i64", data), self.model.shared[key].ctypes.data)
            arguments.append(self._argument(kind, code.load("ptr", data), lengths))
        starts, ends = offsets(array.kind for array in arguments), offsets(self.binding.results)
        given, results = code.alloca(f"[{starts[-1]} x i64]"), code.alloca(f"[{ends[-1]} x i64]")
        for array, start in zip(arguments, starts, strict=False):
            array.describe_at(code.word(given, start))
        code.store("ptr null", error := code.alloca("ptr"))
        driver, table = (
            code.let(f"inttoptr i64 {a} to ptr") for a in (self.binding.driver, self.binding.table)
        )
        code.call(driver, *(f"ptr {address}" for address in (error, table, given, results)))
        self.failures.leave_on_error(code, error, on_error)
        pairs = zip(self.binding.results, ends, strict=False)
        self.results = [Array(code, kind, code.word(results, end)) for kind, end in pairs]
        code.store(f"i64 {protocol.FINE}", self.status)
        return self.results

    def require_finite(self, number: str, status: int) -> None:
        code = self.code
        size = code.call("llvm.fabs.f64", f"double {number}", returns="double")
        with code.when(code.let(f"fcmp ueq double {size}, 0x7FF0000000000000")):
            code.store(f"i64 {status}", self.status)

    def hand_over(self, vector: Array, size: int, on_error: int, if_not_finite: int | None) -> None:
        code = self.code
        vector.prepare()
        with code.when(code.let(f"icmp ne i64 {vector.shape[0]}, {size}"), "br label %exit"):
            code.store(f"i64 {on_error}", self.status)
        with code.counting(str(size)) as i:
            number = vector.read([i])
            code.store(number.argument, "%out", i)
            if if_not_finite is not None:
                self.require_finite(number.operand, if_not_finite)

    def callback(self, write: Callable[[_Model, report.Record], Callback | None]) -> Callback:
        code = self.code
        code.go_to("exit")
        for array in self.results:
            code.call(runtime.RELEASE, array.argument)
        code.do(f"ret i64 {code.load('i64', self.status)}")
        machine_code.load([machine_code.compiled(self.name, str(code.module), (), (), effort=1)])
        types = [
            ctypes.c_uint64 if p.startswith("i64") else ctypes.c_void_p for p in code.parameters
        ]
        address = machine_code.address_of(self.name)
        function = ctypes.CFUNCTYPE(ctypes.c_int64, *types)(address)
        return Callback(address, function, self.binding, self.failures, self.model, write)


def _logp(model: _Model, record: report.Record) -> Callback | None:
    if (binding := model.binding([_SCALAR, _VECTOR], record)) is None:
        return None
    parameters = ["i64 %size", "ptr %point", "ptr %out", "ptr %logp", "ptr %record"]
    writer = _Writer(model, binding, parameters)
    writer.require("%size", model.size)
    logp, gradient = writer.evaluate(protocol.LOGP_RAISED)
    writer.code.store((number := logp.read()).argument, "%logp")
    writer.require_finite(number.operand, protocol.LOGP_NOT_FINITE)
    writer.hand_over(gradient, model.size, protocol.LOGP_RAISED, protocol.GRADIENT_NOT_FINITE)
    return writer.callback(_logp)


def _expansion(expanded_size: int, model: _Model, record: report.Record) -> Callback | None:
    if (binding := model.binding([_VECTOR], record)) is None:
        return None
    parameters = ["i64 %size", "i64 %expanded", "ptr %point", "ptr %out", "ptr %record"]
    writer = _Writer(model, binding, parameters)
    writer.require("%size", model.size)
    writer.require("%expanded", expanded_size)
    (values,) = writer.evaluate(protocol.EXPANSION_RAISED)
    writer.hand_over(values, expanded_size, protocol.EXPANSION_RAISED, None)
    return writer.callback(functools.partial(_expansion, expanded_size))


def _replacing(ours: Callable[..., Callback | None], stock: Any) -> Any:
    def make(*arguments: Any) -> tuple[Any, Any]:
        callback, signature = stock(*arguments)  # This compiles nothing yet.
        size, *sizes, function, data, keys, shared = arguments
        if not isinstance(function, BoundKernel):
            return callback, signature
        model, record = _Model(size, function, data, keys, dict(shared)), function.kernel.record
        with record.timing("Numba"):
            return ours(*sizes, model, record) or callback, signature

    return make


make_logp = functools.partial(_replacing, _logp)
make_expansion = functools.partial(_replacing, _expansion)


@functools.cache
def _preparing(stock: Any) -> type:
    """A subclass and not a patch, since a model may outlive the shim."""

    def with_data(self: Any, **updates: object) -> object:
        model = stock.with_data(self, **updates)
        with report.compiling("with_data") as (record, _), record.timing("Numba"):
            callbacks = {
                name: callback.for_data(model.shared_data, record)
                for name in ("compiled_logp_func", "compiled_expand_func")
                if isinstance(callback := getattr(model, name), Callback)
            }
        return dataclasses.replace(model, **callbacks)

    return type(stock.__name__, (stock,), {"with_data": with_data, "__module__": __name__})


def compile_model(stock: Callable[..., Any]) -> Callable[..., object]:
    """nutpie's compiled model, whose ``with_data`` prepares the new data."""

    def wrapper(*arguments: object, **keywords: object) -> object:
        model = stock(*arguments, **keywords)
        fields = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
        return _preparing(model.__class__)(**fields)

    return wrapper


def cfunc(stock: Any) -> Any:
    """``numba.cfunc``, which nutpie applies to the callbacks."""

    def decorator(*arguments: Any, **options: Any) -> Any:
        compiling = stock(*arguments, **options)
        return lambda function: function if isinstance(function, Callback) else compiling(function)

    return decorator
