"""A graph's driver: the one function that calls its pieces in order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.scalar.basic import ScalarType
from pytensor.scan.op import Scan
from pytensor.tensor.basic import (
    AllocEmpty,
    ARange,
    ExtractDiag,
    Eye,
    Join,
    MakeVector,
    Nonzero,
    Split,
)
from pytensor.tensor.blas import BatchedDot
from pytensor.tensor.blockwise import BlockwiseWithCoreShape
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Reshape, Shape
from pytensor.tensor.signal.conv import Convolve1d
from pytensor.tensor.subtensor import IncSubtensor, Subtensor
from pytensor.tensor.type import TensorType

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply, FrozenConstant, Node
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import data_in, op_in, type_in
from pytensor_compat.kernels.emitter import Emitter, Writer
from pytensor_compat.kernels.linalg import convolution, matrix_products, ops, symmetric, triangular
from pytensor_compat.kernels.llvm.machine_code import Code, Fresh
from pytensor_compat.kernels.llvm.values import Array, Declined, Value, View, offsets, value_at
from pytensor_compat.kernels.lowering import (
    batch_loop,
    constructors,
    passes,
    scan_loop,
    steps,
    views,
)
from pytensor_compat.kernels.lowering.fuse import Single
from pytensor_compat.kernels.lowering.stages import Plan, Stage
from pytensor_compat.kernels.pieces import Library, Verdict
from pytensor_compat.kernels.runtime import runtime
from pytensor_compat.kernels.runtime.program import Perform, Program
from pytensor_compat.parameters.kernel_inputs import is_built_in
from pytensor_compat.parameters.sources import is_ready, real_node
from pytensor_compat.upstream import numba_ops
from pytensor_compat.upstream.numba_backend import Route
from pytensor_compat.upstream.numba_layout import GENERATOR, Kind

#: The ops that we write on whole arrays. Any other, and any that is declined, is left to Numba.
WRITERS: dict[type, Writer] = {
    DimShuffle: views.dimshuffle,
    Subtensor: views.subtensor,
    TypeCastingOp: views.identity,
    Reshape: views.reshape,
    Split: views.split,
    ExtractDiag: views.diagonal,
    AllocEmpty: constructors.empty,
    ARange: constructors.arange,
    DeepCopyOp: constructors.deep_copy,
    Eye: constructors.eye,
    Nonzero: constructors.nonzero,
    Shape: constructors.shape_vector,
    MakeVector: constructors.vector,
    Join: constructors.join,
    IncSubtensor: views.update,
    Dot: matrix_products.dot,
    BatchedDot: matrix_products.dot,
    numba_ops.Cholesky: triangular.cholesky,
    numba_ops.CholeskySolve: triangular.cholesky_solve,
    numba_ops.SolveTriangular: triangular.solve_triangular,
    ops.Congruence: symmetric.congruence,
    ops.InverseByFactor: symmetric.inverse,
    Convolve1d: convolution.convolve,
    Scan: scan_loop.scan,
    BlockwiseWithCoreShape: batch_loop.blockwise,
}
#: `explain` tells when one of these is left to Numba.
_LOOPS = {scan_loop.scan: "a Scan", batch_loop.blockwise: "a Blockwise"}
_UNKNOWN = "this release of PyTensor gives it a property that is unknown here"


def _writer_of(cls: type) -> Writer | None:
    return next((WRITERS[base] for base in cls.__mro__ if base in WRITERS), None)


def _is_body(node: FrozenApply, library: Library) -> bool:
    """Whether a node is an OpFromGraph whose code is that of its inner graph."""
    if not issubclass(class_of(thing := op_in(node.op)), OpFromGraph) or not is_ready(thing):
        return False
    return not any(map(is_built_in, node.inputs)) and library.route(node.op) is Route.BODY


def _may_hold_arrays(kind: Kind) -> bool:
    return kind.layout == "other" and kind.dtype != GENERATOR.dtype


class Driver(Emitter):
    """Writes a graph by its plan, one step after another."""

    def _constant(self, node: FrozenConstant) -> Value:
        type_, data = type_in(node.type), data_in(node.data)
        if isinstance(type_, ScalarType):
            return self.arithmetic.constant(type_.dtype, data)
        array = np.asarray(data, type_.dtype, order="C")
        shape, strides = (list(map(str, counts)) for counts in (array.shape, array.strides))
        data_at = self.module.constant(array.tobytes())
        return View(self.code, Kind(type_.dtype, array.ndim, "C"), data_at, shape, strides)

    def graph(
        self,
        graph: FrozenFunctionGraph,
        inputs: Sequence[Callable[[], Value]],
        thin: Collection[Node] = (),
    ) -> list[Value]:
        known: dict[Node, Value] = {}
        sources = dict(zip(graph.inputs, inputs, strict=True))

        def value(node: Node) -> Value:
            if node not in known:
                is_constant = isinstance(node, FrozenConstant)
                known[node] = self._constant(node) if is_constant else sources[node]()  # type: ignore[arg-type, index]
            return known[node]

        plan = self.plan(graph, thin)
        for step in plan.steps:
            given = [None if is_built_in(v) else value(v) for v in steps.inputs_of(step)]
            known.update(zip(steps.outputs_of(step), self.write(step, given), strict=True))
        return list(map(value, plan.outputs))

    def plan(self, graph: FrozenFunctionGraph, thin: Collection[Node]) -> Plan:
        return passes.planned(graph, self.library, thin)

    def write(self, step: Single | Stage, given: Sequence[Value | None]) -> list[Value]:
        return steps.write(self, step, given)

    def _inlined(self, node: FrozenApply, given: Sequence[Value]) -> list[Value]:
        return self.graph(op_in(node.op).body.graph, [lambda v=v: v for v in given])

    def node(self, node: FrozenApply, given: Sequence[Value]) -> list[Value]:
        thing, library = op_in(node.op), self.library
        cls = class_of(thing)
        built_in = {i: c for i, c in enumerate(node.inputs) if is_built_in(c)}
        if writer := _writer_of(cls):
            try:
                if not library.may_write(node):
                    is_foreign = library.provenance.of_op(node.op).is_foreign
                    raise Declined("it holds code of your own" if is_foreign else _UNKNOWN)
                return writer(self, node, given)
            except Declined as reason:
                if writer in _LOOPS:
                    why = str(reason) or "one of its values is not an array"
                    self.notes.append(f"{_LOOPS[writer]} is left to Numba: {why}")
        elif _is_body(node, library):
            # Inlining bodies within bodies would write each one once for every path to it.
            if any(_is_body(inner, library) for inner in thing.body.graph.nodes):
                return self.subroutine(thing.body.graph, given)
            return self._inlined(node, given)
        if (real := real_node(node.op)) is not None:
            given = given[: len(real.inputs) - len(built_in)]
        types = [type_in(type_) for type_ in node.types]
        may_perform = all(type(type_) is TensorType for type_ in types)
        found = library.node(node, [value.kind for value in given], built_in, may_perform)  # type: ignore[arg-type]
        if isinstance(found, Code) and not any(map(_may_hold_arrays, found.results)):
            return self.call(found, given, foreign=True)
        # Python code or a sparse matrix may hold on to an array, so it gets none from the stack.
        kinds = [value.kind for value in given]
        if found is Verdict.PERFORM:
            outputs = [Kind(type_.dtype, type_.ndim, "C") for type_ in types]
            mutable = library.mutable_node(node)
            return self._perform(Perform(mutable, tuple(built_in), kinds, outputs), given)
        assert not isinstance(found, Verdict)
        slots = self.reserve(kinds, foreign=True)
        for value, slot in zip(given, slots, strict=True):
            self.keep(value, slot)
        kept = self.received(kinds, slots)
        if isinstance(found, Fresh):
            return self.call(found.code, kept, self.address_of(found), foreign=True)
        return self.call(found, kept, foreign=True)

    def _perform(self, perform: Perform, given: Sequence[Value]) -> list[Value]:
        code, starts = self.code, offsets(perform.inputs)
        frame = code.alloca(f"[{starts[-1]} x i64]")
        for value, start in zip(given, starts, strict=False):
            self.keep(value, code.word(frame, start))
        slots = self.reserve(perform.outputs, foreign=True)
        call = self.address_of(perform)
        code.call(runtime.PERFORM, "ptr %error", f"ptr {call}", f"ptr {frame}", f"ptr {slots[0]}")
        return self.received(perform.outputs, slots)


def program_for(
    graph: FrozenFunctionGraph,
    arguments: Sequence[Kind],
    hidden: Sequence[Kind],
    library: Library,
    new_driver: Callable[[Library, int], Driver] = Driver,
) -> Program:
    """The machine code for a graph whose last inputs are in the table."""
    arguments = tuple(map(library.complete, arguments))
    driver = new_driver(library, offsets(hidden)[-1])
    code = driver.code

    def source(
        frame: str, kind: Kind, offset: int, static: Sequence[int | None]
    ) -> Callable[[], Value]:
        def read() -> Value:
            value = value_at(code, kind, code.word(frame, offset))
            if isinstance(value, Array) and 1 in static:
                value.shape = ["1" if n == 1 else value.shape[i] for i, n in enumerate(static)]
            return value

        return read

    # A constant's shape is what its type says. An argument's need not be.
    shapes = [getattr(type_in(given.type), "shape", ()) for given in graph.inputs[len(arguments) :]]
    inputs = [
        source("%arguments", *pair, ()) for pair in zip(arguments, offsets(arguments), strict=False)
    ]
    inputs += [
        source("%table", *triple) for triple in zip(hidden, offsets(hidden), shapes, strict=False)
    ]
    constants = zip(graph.inputs[len(arguments) :], hidden, strict=True)
    thin = [node for node, kind in constants if kind.layout in ("F", "A")]
    outputs = driver.graph(graph, inputs, thin)
    driver.finish(outputs)
    own = library.assembled(driver.module, [value.kind for value in outputs], effort=1)
    passed = [*arguments, *own.results]
    passed += [kind for part in driver.live if isinstance(part, Perform) for kind in part.inputs]
    conversions = {kind: library.conversions(kind) for kind in passed if not kind.is_array}
    shared, raising = library.runtime()
    called = (shared, *driver.module.called.values())
    live, notes = tuple(driver.live), tuple(dict.fromkeys(driver.notes))
    return Program(own, raising, called, conversions, arguments, live, notes)
