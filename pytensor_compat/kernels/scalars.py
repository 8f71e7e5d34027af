"""Scalar graphs, as calls of Numba's own code for each op, which LLVM then inlines."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.scalar.basic import Add, Composite, Mul, ScalarOp

from frozen_graph.nodes import FrozenConstant, Node, type_of
from frozen_graph.payload import Payload
from pytensor_compat.conversion.describing import describe, record_payload
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import data_in, op_in, type_in
from pytensor_compat.kernels.llvm.assembly import Function
from pytensor_compat.kernels.llvm.machine_code import Bitcode
from pytensor_compat.kernels.llvm.values import Number
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.upstream.numba_layout import Kind

#: A scalar op, its record or its payload.
AnyScalarOp = ScalarOp | OpRecord | Payload


def dtype_of(node: Node) -> str:
    return type_in(type_of(node)).dtype


class Arithmetic:
    """Writes scalar ops into one function."""

    def __init__(self, code: Function, library: Library) -> None:
        self.code, self.library = code, library

    def constant(self, dtype: str, value: object) -> Number:
        return Number(Kind(dtype), self.code.number(Kind(dtype), value))

    def cast(self, number: Number, dtype: str) -> Number:
        if number.kind.dtype == dtype:
            return number
        return self.call(self.library.cast(number.kind, Kind(dtype)), [number])[0]

    def combine(self, op: AnyScalarOp, total: Number, number: Number) -> Number:
        """One step of a reduction."""
        dtypes = [total.kind.dtype, number.kind.dtype]
        (result,) = self.apply(op, dtypes, dtypes[:1], [total, number])
        return self.cast(result, total.kind.dtype)

    def apply(
        self,
        op: AnyScalarOp,
        inputs: Sequence[str],
        outputs: Sequence[str],
        numbers: Sequence[Number],
    ) -> list[Number]:
        """Apply an op. As in Numba, a result may be wider than declared.

        Parameters
        ----------
        inputs, outputs
            The dtypes that the graph declares.
        """
        thing = op_in(op) if isinstance(op, Payload) else op
        if isinstance(thing, OpRecord) and class_of(thing) is Composite:
            return self._composite(thing, numbers)
        if not isinstance(op, Payload):
            op = record_payload(op) if isinstance(op, OpRecord) else describe(op).payload
        if class_of(thing) in (Add, Mul) and len(numbers) > 2:
            # Numba goes from left to right too, and this way any count shares one piece.
            total, *rest = numbers
            for number in rest:
                dtypes = [total.kind.dtype, number.kind.dtype]
                (total,) = self.apply(op, dtypes, outputs, [total, number])
            return [total]
        piece = self.library.scalar(op, inputs, outputs, [number.kind for number in numbers])
        return self.call(piece, numbers, class_of(thing))

    def _composite(self, record: OpRecord, numbers: Sequence[Number]) -> list[Number]:
        assert record.body is not None
        graph = record.body.graph
        known: dict[Node, Number] = dict(zip(graph.inputs, numbers, strict=True))

        def value(node: Node) -> Number:
            if isinstance(node, FrozenConstant):
                return self.constant(dtype_of(node), data_in(node.data))
            return known[node]

        for node in graph.nodes:
            declared = [dtype_of(given) for given in node.inputs]
            outputs = [type_in(type_).dtype for type_ in node.types]
            results = self.apply(node.op, declared, outputs, list(map(value, node.inputs)))
            known.update(zip(node.outputs, results, strict=True))
        return list(map(value, graph.outputs))

    def call(
        self, piece: Bitcode, numbers: Sequence[Number], op: type | None = None
    ) -> list[Number]:
        """Call the code of a cast, or of an op of the class ``op``."""
        code, whole = self.code, f"{{{','.join(kind.element for kind in piece.results)}}}"
        code.module.inlined[piece.name] = piece
        found = code.call(piece.name, "ptr %error", *(n.argument for n in numbers), returns=whole)
        if piece.may_fail:
            code.stop_on_error()
        return [
            Number(kind, code.let(f"extractvalue {whole} {found}, {position}"))
            for position, kind in enumerate(piece.results)
        ]
