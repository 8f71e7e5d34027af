"""The real values of parameters, and of all that is computed from them alone."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TypeAlias, TypeGuard

import numpy as np
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.scalar.basic import ScalarType
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.type import TensorType

from frozen_graph.nodes import FrozenApply, FrozenConstant, FrozenOutput, Node, type_of
from frozen_graph.payload import Payload
from frozen_graph.traversal import postorder
from pytensor_compat.conversion.payloads import data_in, type_in
from pytensor_compat.conversion.thawing import revive
from pytensor_compat.evaluation import runner

Value: TypeAlias = np.ndarray | np.generic


class DataError(Exception):
    """Work on the data alone failed, or its result may depend on the order of the rewrites."""


def is_dense(type_: object) -> bool:
    return type(type_) in (TensorType, ScalarType)


def constant_value(constant: FrozenConstant) -> np.ndarray | None:
    """A constant's numbers, or None if it is a slice, a sparse matrix or the like."""
    if not is_dense(type_in(constant.type)):
        return None
    data = data_in(constant.data)
    return np.asarray(data) if type(data) is np.ndarray or np.isscalar(data) else None


def constant_of(like: TensorType | ScalarType, value: Value) -> Constant:
    """A constant with its whole shape in its type, as stock's folding makes them."""
    if isinstance(like, ScalarType):
        return like.make_constant(np.asarray(value, like.dtype)[()])
    return TensorType(like.dtype, value.shape).make_constant(np.asarray(value, like.dtype))


def _node(op: Op, inputs: Sequence[Payload], outputs: Sequence[Payload]) -> Apply:
    given, made = ([type_in(type_)() for type_ in side] for side in (inputs, outputs))
    return Apply(op, given, made)


@functools.lru_cache(maxsize=512)
def _runner(
    op: Payload, inputs: tuple[Payload, ...], outputs: tuple[Payload, ...]
) -> Callable[[Sequence[Value]], list[Value]]:
    return runner(_node(revive(op.value.thing), inputs, outputs))


class Values:
    """Evaluates frozen nodes, each once. ``ops`` has the real op behind each stand-in.

    A result that stock may not share is a `DataError`.
    """

    def __init__(
        self, roots: Mapping[Node, Value], ops: Mapping[Payload, Op] = MappingProxyType({})
    ) -> None:
        self._known, self.ops = dict(roots), ops
        self._results: dict[Node, Sequence[Value]] = {}

    def of(self, wanted: Node) -> Value:
        known = self._known
        if wanted not in known:
            for node in postorder([wanted], lambda n: () if n in known else n.inputs):
                if node not in known:
                    known[node] = self._compute(node)
        return known[wanted]

    def _compute(self, node: Node) -> Value:
        if isinstance(node, FrozenConstant):
            return data_in(node.data)
        if isinstance(node, FrozenOutput):
            return self._results[node.owner][node.index]
        assert isinstance(node, FrozenApply)
        types = tuple(map(type_of, node.inputs)), node.types
        operands = [self._known[operand] for operand in node.inputs]
        try:
            real = self.ops.get(node.op)
            run = _runner(node.op, *types) if real is None else runner(_node(real, *types))
            with np.errstate(all="ignore"):
                self._results[node] = run(operands)
        except Exception as error:
            raise DataError(f"work on the data alone raised {type(error).__name__}") from error
        result = self._results[node][0]
        if doubt := _doubt(node, operands, result):
            raise DataError(f"work on the data alone gave {doubt}")
        return result


def _has_nan(value: Value) -> bool:
    return bool(np.isnan(value).any())


def _doubt(node: FrozenApply, operands: Sequence[Value], result: Value) -> str:
    declared = type_in(node.types[0])
    if type(declared) is not TensorType:
        return ""
    # In another order of rewrites, a 0 may remove what it multiplies before that is infinite.
    if isinstance(node.op.value.thing, Elemwise) and _has_nan(result):
        return "" if any(map(_has_nan, operands)) else "NaN"
    # `cumsum` of int8 says int8 and returns int64. Stock then cannot fold it.
    return "" if np.can_cast(result.dtype, declared.dtype) else "values too wide for their type"


def is_array_constant(variable: Variable) -> TypeGuard[Constant]:
    return (
        isinstance(variable, Constant)
        and type(variable.type) is TensorType
        and type(variable.data) in (np.ndarray, np.memmap)
        and variable.data.size > 1
    )
