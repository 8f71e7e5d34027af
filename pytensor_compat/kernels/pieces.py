"""Pieces of machine code: each is compiled once, and then found by the digest of its source."""

from __future__ import annotations

import contextlib
import enum
import functools
import pickle
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from pytensor import config
from pytensor.graph.basic import Apply, Constant
from pytensor.scalar.basic import ScalarOp, get_scalar_type, maximum, minimum
from pytensor.scan.op import Scan
from pytensor.tensor.elemwise import CAReduce

from frozen_graph.nodes import FrozenApply, FrozenConstant, type_of
from frozen_graph.payload import Payload
from pytensor_compat.cache import key, memory, report
from pytensor_compat.cache.lookup import Bypass, look_up
from pytensor_compat.cache.store import Store
from pytensor_compat.conversion.describing import describe
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import data_in, data_payload, op_in, type_payload
from pytensor_compat.conversion.thawing import new_constant, new_variable, revive
from pytensor_compat.kernels import dependencies
from pytensor_compat.kernels.llvm import machine_code
from pytensor_compat.kernels.llvm.assembly import SELF, Module
from pytensor_compat.kernels.llvm.machine_code import Bitcode, Code, Fresh
from pytensor_compat.kernels.llvm.values import Declined
from pytensor_compat.kernels.runtime import arguments, runtime
from pytensor_compat.parameters.kernel_inputs import ROW_SHAPES, is_built_in
from pytensor_compat.parameters.sources import Provenance, is_ready, real_node, state_of
from pytensor_compat.upstream import gates, numba_backend, numba_needs, numba_ops
from pytensor_compat.upstream.numba_backend import Route
from pytensor_compat.upstream.numba_layout import Kind

T = TypeVar("T")


class Verdict(enum.Enum):
    """What is remembered of an op that has no machine code to keep."""

    PERFORM = "it has only its Python method"
    AFRESH = "its code cannot be named, or holds addresses"


@contextlib.contextmanager
def _numba() -> Iterator[Any]:
    with gates.KERNELS.guarding():
        numba_needs.to_compile()
        lowering = import_module("pytensor_compat.upstream.numba_lowering")
    if not gates.KERNELS.is_open():
        raise Bypass(gates.KERNELS.reason)
    with lowering.compiling():
        yield lowering


@functools.cache
def _store_beside_numbas(compiledir: Path) -> Store:
    return Store(compiledir / "numba" / "frozen_graph")


def _beside_numbas(name: str, compute: Callable[[], T]) -> T:
    """Without a folder of ours, keep machine code where stock keeps its own."""
    if memory.store is not None:
        return compute()
    store = _store_beside_numbas(Path(config.base_compiledir))
    if (content := store.read(name)) is not None:
        with contextlib.suppress(Exception):  # Whatever is wrong with an entry, it is a miss.
            return pickle.loads(content)
    entry = compute()
    store.write(name, pickle.dumps(entry))
    return entry


def _thawed(node: FrozenApply) -> Apply:
    inner = (n.op for graph in node.op.graphs for body in graph.nested() for n in body.nodes)
    if any(ROW_SHAPES in state_of(op_in(op)) for op in (node.op, *inner)):
        raise NotImplementedError("Numba's Scan would lack the shape of an output after no step")
    inputs = [new_constant(v) if is_built_in(v) else new_variable(type_of(v)) for v in node.inputs]  # type: ignore[arg-type]
    return Apply(revive(op_in(node.op)), inputs, list(map(new_variable, node.types)))


def _seen_by_a_handler(node: Apply) -> list[Payload]:
    """A real node's op, types and constants."""
    parts = [describe(node.op).payload, *(type_payload(v.type) for v in node.inputs + node.outputs)]
    return parts + [data_payload(v.data) for v in node.inputs if isinstance(v, Constant)]


def _emitted(name: str, lowered: Any) -> Code:
    return machine_code.as_code(name, lowered.module, lowered.environments, lowered.results, 0)


class Library:
    """The pieces of one function, under the settings of one moment.

    Attributes
    ----------
    foreign_ops
        The ops that were given their real nodes.
    """

    def __init__(self) -> None:
        self.surroundings = key.Key.of(None, dependencies.SURROUNDINGS)
        self.provenance = Provenance()
        self.outcomes: dict[str, str] = {}
        self.foreign_ops: set[str] = set()
        #: The code of each loop that has been written, by all that decides it.
        self.loops: dict[object, Code] = {}
        self._found: dict[str, Any] = {}
        self._writable: dict[Payload, bool] = {}

    def may_write(self, node: FrozenApply) -> bool:
        """Whether we may write a node's code ourselves, in place of Numba's.

        We must know its class and its properties, and nobody else may have a say in its code.
        For a Scan that says nothing of the step, whose nodes are judged one by one.
        """
        if node.op not in self._writable:
            self._writable[node.op] = self._may_write(node.op)
        return self._writable[node.op]

    def _may_write(self, op: Payload) -> bool:
        cls = class_of(thing := op_in(op))
        if issubclass(cls, Scan):
            is_stock = is_ready(thing) and not self.provenance.of_class(cls).is_foreign
        else:
            is_stock = not self.provenance.of_op(op).is_foreign
        if issubclass(cls, CAReduce) and state_of(thing)["scalar_op"] in (maximum, minimum):
            is_stock &= numba_backend.extremes_skip_nan() is not None
        # The code of a scalar op is Numba's in any case.
        return is_stock and (issubclass(cls, ScalarOp) or numba_ops.is_known(cls))

    def summary(self) -> report.Step:
        found = list(self.outcomes.values())
        made = found.count(report.MISS)
        outcome = report.DISK_HIT if report.DISK_HIT in found else report.HIT
        cause = report.Cause(f"{len(found) - made} of {len(found)} reused")
        outcome = report.MISS if made else outcome
        return report.Step.of("pieces", outcome, cause, reused=len(found) - made, made=made)

    def _find(self, source: str, compute: Callable[[str], T], portable: bool = True) -> T:
        """``compute`` gets the name under which to export the piece."""
        if source in self._found:
            return self._found[source]
        digest = sha256(f"{self.surroundings.digest} {source}".encode()).hexdigest()
        name, file, made = f"frozen.{digest[:32]}", f"{digest}.piece", []

        def make() -> T:
            made.append(name)
            return compute(name)

        found = look_up(
            file,
            functools.partial(_beside_numbas, file, make) if portable else make,
            lambda entry: len(getattr(entry, "content", b"")),
            portable,
        )
        if isinstance(found.entry, Code | Bitcode):
            beside = found.outcome == report.MISS and not made
            self.outcomes[found.entry.name] = report.DISK_HIT if beside else found.outcome
        return self._found.setdefault(source, found.entry)

    def assembled(self, module: Module, results: Sequence[Kind], effort: int) -> Code:
        """The code for a module that we wrote. Its text has the digests of all that it uses."""
        text = str(module)

        def compute(name: str) -> Code:
            named = text.replace(f'@"{SELF}"', f'@"{name}"')
            return machine_code.compiled(name, named, module.inlined.values(), results, effort)

        return self._find(f"{results} {effort} {text}", compute)

    def runtime(self) -> list[Code]:
        """What every kernel needs. The last raises an error in Python."""

        def shared(_: str) -> Code:
            return machine_code.compiled(runtime.NAME, str(runtime.module()), (), (), 2)

        def raising(name: str) -> Code:
            with _numba() as numba:
                return _emitted(name, numba.lower_raise(name))

        return [self._find("runtime", shared), self._find("raise", raising)]

    def complete(self, kind: Kind) -> Kind:
        """With the size and the type of an argument that is neither an array nor a number."""

        def compute(_: str) -> Kind:
            with _numba() as numba:
                return numba.kind_of_value(numba_backend.typified(arguments.example_of(kind)))

        return self._find(f"kind {kind}", compute) if kind.layout == "other" else kind

    def conversions(self, kind: Kind) -> Code:
        """To and from Python, for a value that is not an array."""

        def compute(name: str) -> Code:
            with _numba() as numba:
                return _emitted(name, numba.lower_conversions(name, kind))

        return self._find(f"conversions {kind}", compute)

    def cast(self, source: Kind, target: Kind) -> Bitcode:
        def compute(name: str) -> Bitcode:
            with _numba() as numba:
                return machine_code.as_bitcode(name, *numba.lower_cast(name, source, target)[:3])

        return self._find(f"cast {source} {target}", compute)

    def scalar(
        self, op: Payload, inputs: Sequence[str], outputs: Sequence[str], given: Sequence[Kind]
    ) -> Bitcode:
        """A scalar op, for the dtypes that the graph declares and the kinds that it is given."""

        def compute(name: str) -> Bitcode | Verdict:
            variables = ([get_scalar_type(d)() for d in dtypes] for dtypes in (inputs, outputs))
            with _numba() as numba:
                # If the op has to run in Python, the node that has it will say so.
                with warnings.catch_warnings(action="ignore"):
                    found = numba_backend.function_of(Apply(revive(op_in(op)), *variables))
                if found.key is None or getattr(found.function, "handles_out", False):
                    return Verdict.AFRESH
                lowered = numba.lower(
                    name, found.function, given, {}, len(outputs), numba_backend.jit, True
                )
            return (
                Verdict.AFRESH
                if lowered.holds_addresses
                else machine_code.as_bitcode(name, *lowered[:3])
            )

        sources = self.provenance.of_op(op)
        if not sources.is_foreign:
            versions = dependencies.versions_of(sources)
            source = f"scalar {op.digest.hex()} {inputs} {outputs} {given} {versions}"
            if isinstance(found := self._find(source, compute, op.portable), Bitcode):
                return found
        raise Declined

    def route(self, op: Payload) -> Route:
        """How the backend treats an op's class. Asking it means importing it, which is slow."""
        cls = class_of(op_in(op))
        sources = self.provenance.of_class(cls)
        if sources.is_foreign:
            return numba_backend.route_of(cls)
        source = f"route {cls.__module__} {cls.__qualname__} {dependencies.versions_of(sources)}"
        return self._find(source, lambda _: numba_backend.route_of(cls))

    def mutable_node(self, node: FrozenApply) -> Apply:
        """Foreign code gets its real node, with its lengths, constants and ancestors."""
        if (real := real_node(node.op)) is None:
            return _thawed(node)
        self.foreign_ops.add(str(real.op))
        return real

    def node(
        self,
        node: FrozenApply,
        given: Sequence[Kind],
        built_in: Mapping[int, FrozenConstant],
        may_perform: bool,
    ) -> Code | Fresh | Verdict:
        """Numba's code for a node, or `Verdict.PERFORM`. ``built_in`` inputs are not passed."""
        fresh: list[Fresh | Verdict] = []

        @functools.cache
        def implementation() -> numba_backend.Implementation:
            with _numba(), import_module("pytensor_compat.upstream.numba_indexing").checking():
                return numba_backend.function_of(self.mutable_node(node))

        def compute(name: str) -> Code | Verdict:
            with _numba() as numba:
                found = implementation()
                if found.only_performs and may_perform:
                    fresh.append(Verdict.PERFORM)
                    return Verdict.PERFORM
                values = {i: numba_backend.typified(data_in(c.data)) for i, c in built_in.items()}
                lowered = numba.lower(
                    name, found.function, given, values, len(node.types), numba_backend.jit
                )
            if found.key is not None and not lowered.holds_addresses:
                return _emitted(name, lowered)
            # A name that lasts is only for code that is the same each time.
            unique = lowered.module.get_function(name).name = f"frozen.{uuid.uuid4().hex}"
            fresh.append(Fresh(_emitted(unique, lowered), found.function))
            return Verdict.AFRESH

        sources = self.provenance.of_op(node.op)
        found: Code | Verdict = Verdict.AFRESH
        if sources.is_foreign and may_perform and self.route(node.op) is Route.PERFORM:
            found = Verdict.PERFORM
        elif not sources.is_users:
            parts = [node.op, *map(type_of, node.inputs), *node.types]
            parts += [constant.data for constant in built_in.values()]
            # As on stock, a package's handler runs at every compile, and its own key counts.
            own_key = implementation().key if sources.is_foreign else ""
            if sources.is_foreign and own_key is not None:
                parts = _seen_by_a_handler(self.mutable_node(node))
            digests = b"".join(part.digest for part in parts).hex()
            versions = dependencies.versions_of(sources)
            source = f"node {digests} {list(built_in)} {given} {versions} {own_key}"
            if own_key is not None:
                found = self._find(source, compute, all(part.portable for part in parts))
        if found is Verdict.PERFORM and not implementation.cache_info().currsize:
            op = self.mutable_node(node).op
            warnings.warn(numba_backend.OBJECT_MODE.format(op=op), UserWarning, stacklevel=1)
        if found is not Verdict.AFRESH:
            return found
        if not fresh and isinstance(code := compute(f"frozen.{uuid.uuid4().hex}"), Code):
            fresh.append(Fresh(code, None))
        if isinstance(fresh[0], Fresh):
            self.outcomes[fresh[0].code.name] = report.MISS
        return fresh[0]
