"""A kernel, which many functions share, and its binding to one function's constants."""

from __future__ import annotations

import functools
import pickle
import warnings
import weakref
from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import numba
from numba.core import cgutils
from numba.core.caching import NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.cache import report
from pytensor_compat.cache.store import Store
from pytensor_compat.collector import collecting_less
from pytensor_compat.conversion.model import Body
from pytensor_compat.conversion.thawing import mutable_graph
from pytensor_compat.kernels import hidden_arguments, machine_code
from pytensor_compat.ops import outer_mode


def _function(
    name: str, parameters: Sequence[str], body: Sequence[str], scope: dict[str, Any]
) -> Any:
    scope["__name__"] = __name__
    exec("\n    ".join([f"def {name}({', '.join(parameters)}):", *body]), scope)
    return scope.pop(name)


def _names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]


class _StoredCode(NullCache):
    """The cache that Numba's dispatcher asks: one entry, with code for each signature."""

    def __init__(self, kernel: Kernel, store: Store, name: str, code: dict[str, bytes]) -> None:
        self.kernel, self.store, self.name, self.code = weakref.proxy(kernel), store, name, code

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            if (content := self.code.get(repr(signature))) is not None:
                if (result := machine_code.loads(content, context)) is not None:
                    return result
        except Exception:
            pass  # Whatever is wrong with an entry, it is only a miss.
        if self.code:
            self.kernel.note(report.MISS, "no stored code fits these arguments' memory layout")
        self.kernel.generate()
        return None

    def save_overload(self, signature: Any, result: Any) -> None:
        machine_code.fill_slots(result)
        try:
            content = machine_code.dumps(result)
        except (pickle.PicklingError, TypeError, AttributeError):
            content = None
        if content is None:
            self.kernel.note(report.BYPASS, "not stored: the code holds an address or an object")
            return
        self.code[repr(signature)] = content
        self.store.write(self.name, pickle.dumps(self.code))


class Kernel(CPUDispatcher):
    """The dispatcher for a general graph. It takes a table's address, and the inputs.

    Source is generated only when a signature has no stored machine code.
    """

    def __init__(self, graph: FrozenFunctionGraph, hidden_types: Sequence[Any]) -> None:
        self.graph, self.hidden_types = graph, hidden_types
        self.record: report.Record | None = None
        self.stock_key: str | None = None
        self._named_rewrites = outer_mode.current()
        self.parameters = _names("x", len(graph.inputs) - len(hidden_types))
        hidden = _names("c", len(hidden_types))
        # Numba finds the types of one tuple sooner than those of as many arguments.
        body = [f"{', '.join(['table', *self.parameters])}, = arguments"]
        body += [f"{', '.join(hidden)}, = read_constants(table)"] if hidden else []
        body.append(f"return body({', '.join(self.parameters + hidden)})")
        function = _function("frozen_kernel", ["*arguments"], body, {})
        options = {"nopython": True, "no_cfunc_wrapper": True}
        super().__init__(function, {}, options, machine_code.Compiler)

    def generate(self) -> list[warnings.WarningMessage]:
        """Generate the source, by stock's own means, once. Returns what that warned of."""
        from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

        scope = self.py_func.__globals__
        if "body" in scope:
            return []
        with (
            warnings.catch_warnings(record=True) as caught,
            outer_mode.inherited(self._named_rewrites),
        ):
            body, self.stock_key = numba_funcify_and_cache_key(mutable_graph(Body(self.graph)))
        scope.update(body=body, read_constants=hidden_arguments.reader(self.hidden_types))
        return caught

    def __reduce__(self) -> tuple[Any, ...]:
        return _generated, (self.graph, self.hidden_types)

    def keep_in(self, store: Store, name: str, code: dict[str, bytes]) -> None:
        self._cache = _StoredCode(self, store, name, code)

    def is_kept_in(self, store: Store) -> bool:
        """Whether new code would go to this folder. Asking counts as a use of the entry."""
        cache = self._cache
        if not isinstance(cache, _StoredCode) or cache.store.folder != store.folder:
            return False
        if cache.code and not store.touch(cache.name):
            store.write(cache.name, pickle.dumps(cache.code))
        return True

    def keep_in_stock_cache(self) -> None:
        """Without a folder of ours, be no worse than stock: use Numba's cache."""
        from pytensor import config
        from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS

        parts = (
            self.stock_key,
            self.hidden_types,
            config.numba__fastmath,
            hidden_arguments.VERSION,
        )
        CACHED_SRC_FUNCTIONS[self.py_func] = sha256(repr(parts).encode()).hexdigest()
        self.enable_caching()

    def note(self, outcome: str, reason: str) -> None:
        if self.record is not None:
            self.record.steps.append(report.Step("kernel", outcome, reason))

    def _compilation_chain_init_hook(self) -> None:
        """Compiling loads Numba's extensions anyway, and running stored code needs none."""

    def compile(self, signature: Any) -> Any:
        with report.compiling("a kernel", self.record) as (record, _), collecting_less():
            with record.timing("Numba"):
                return super().compile(signature)


def _generated(graph: FrozenFunctionGraph, hidden_types: Sequence[Any]) -> Kernel:
    kernel = Kernel(graph, hidden_types)
    kernel.generate()
    return kernel


class BoundKernel(functools.partial[Any]):
    """What ``fn.vm.jit_fn`` is: callable with the stock signature, from Python and from Numba."""

    table: hidden_arguments.Table
    func: Kernel

    @classmethod
    def of(cls, kernel: Kernel, table: hidden_arguments.Table) -> BoundKernel:
        bound = cls(kernel, table.address)
        bound.table = table
        return bound

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundKernel.of, (self.func, self.table)

    @functools.cached_property
    def dispatcher(self) -> Any:
        """An ordinary Numba function that calls the kernel by its address.

        Linking the kernel in would have LLVM optimize all of it again.
        """
        kernel, table = self.func, self.table

        def call(typing_context: Any, arguments: Any) -> Any:
            own = list(map(numba.types.unliteral, arguments))
            types = (numba.types.BaseTuple.from_types([numba.types.intp, *own]),)
            with global_compiler_lock:
                kernel.compile(types)
            result = kernel.overloads[types]
            returned = result.signature.return_type

            def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                convention = context.call_conv
                code = result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
                # Dynamic addresses: Numba must never cache the caller.
                pointer = context.add_dynamic_addr(builder, code, "frozen kernel")
                callee = builder.bitcast(
                    pointer, convention.get_function_type(returned, types).as_pointer()
                )
                given = [cgutils.intp_t(table.address), *cgutils.unpack_tuple(builder, values[0])]
                packed = [context.make_tuple(builder, types[0], given)]
                status, value = convention.call_function(builder, callee, returned, types, packed)
                with cgutils.if_unlikely(builder, status.is_error):
                    convention.return_status_propagate(builder, status)
                return value

            return returned(numba.types.Tuple(own)), generate

        packed = "".join(f"{name}, " for name in kernel.parameters)
        scope = {"call": numba.extending.intrinsic(call)}
        function = _function(
            "call_frozen_kernel", kernel.parameters, [f"return call(({packed}))"], scope
        )
        return numba.njit(function, no_cfunc_wrapper=True)

    @property
    def _numba_type_(self) -> Any:
        return self.dispatcher._numba_type_

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "table":
            raise AttributeError(name)
        return getattr(self.dispatcher, name)
