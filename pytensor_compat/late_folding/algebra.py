"""Rewrites that use the structure of identities, uniform arrays and ranges."""

from __future__ import annotations

from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import copy_stack_trace, node_rewriter
from pytensor.graph.traversal import graph_inputs
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import ExtractDiag
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Dot, Sum
from pytensor.tensor.subtensor import indices_from_subtensor
from pytensor.tensor.type_other import NoneConst, SliceType
from pytensor.tensor.variable import TensorVariable

from pytensor_compat.late_folding.structure import (
    Diagonal,
    diagonal_of,
    range_of,
    tensors,
    uniform_value,
    with_length,
)
from pytensor_compat.matching import scalar_op_of
from pytensor_compat.upstream import lines

Replacements = list[Variable] | dict[Variable, Variable] | None
_OPS = "Cholesky CholeskySolve Det MatrixInverse SLogDet Solve SolveTriangular"
Cholesky, CholeskySolve, Det, MatrixInverse, SLogDet, Solve, SolveTriangular = map(
    lines.linalg_op, _OPS.split()
)
CUBIC = (Solve, SolveTriangular, CholeskySolve)
_in_bounds = CheckAndRaise(IndexError, "index is out of bounds")


def _core(node: Apply) -> Op:
    return node.op.core_op if isinstance(node.op, Blockwise) else node.op


def _as(old: Variable, new: TensorVariable) -> Variable:
    new = new.astype(old.type.dtype)
    copy_stack_trace(old, new)
    return new


def _batch_of(x: TensorVariable) -> tuple[TensorVariable | int, ...]:
    return tuple(x.shape[axis] if n is None else n for axis, n in enumerate(x.type.shape[:-2]))


@node_rewriter([Dot, Blockwise])
def diagonal_product(fgraph: FunctionGraph, node: Apply) -> Replacements:
    """``eye @ X`` scales rows, and ``X @ eye`` columns."""
    if not isinstance(_core(node), Dot) or any(v.type.ndim < 2 for v in node.inputs):
        return None
    (left, right), (out,) = tensors(node.inputs), node.outputs
    if d := diagonal_of(left):
        return [_as(out, d.entries[..., None] * with_length(right, (-2,), d.n))]
    if d := diagonal_of(right):
        return [_as(out, with_length(left, (-1,), d.n) * d.entries[..., None, :])]
    return None


@node_rewriter([Dot, Blockwise])
def uniform_product(fgraph: FunctionGraph, node: Apply) -> Replacements:
    """``ones @ v`` is one sum, repeated."""
    if not isinstance(_core(node), Dot) or any(v.type.ndim < 2 for v in node.inputs):
        return None
    (left, right), (out,) = tensors(node.inputs), node.outputs
    for uniform, other, axis in ((left, right, -2), (right, left, -1)):
        value = uniform_value(uniform)
        if value is None or out.type.dtype == "bool":
            continue
        other = with_length(other, (axis,), uniform.shape[-3 - axis])
        total = (other * value).sum(axis, keepdims=True, dtype=out.type.dtype)
        batch = pt.broadcast_shape(_batch_of(left), _batch_of(right), arrays_are_shapes=True)
        return [_as(out, pt.as_tensor(pt.alloc(total, *batch, left.shape[-2], right.shape[-1])))]
    return None


@node_rewriter([Sum])
def diagonal_sum(fgraph: FunctionGraph, node: Apply) -> Replacements:
    """``sum(X * eye)`` reads the diagonal only."""
    (x,), (out,) = tensors(node.inputs), node.outputs
    last = x.type.ndim - 1
    axes = set(range(x.type.ndim) if node.op.axis is None else node.op.axis)
    if axes.isdisjoint({last - 1, last}) or not (d := diagonal_of(x)):
        return None
    summed = [axis for axis in axes if axis < last - 1] + [last - 1] * (axes >= {last - 1, last})
    entries = d.vector().astype(out.type.dtype)
    return [_as(out, entries.sum(summed, acc_dtype=node.op.acc_dtype) if summed else entries)]


@node_rewriter([ExtractDiag])
def diagonal_entries(fgraph: FunctionGraph, node: Apply) -> Replacements:
    (x,), op = tensors(node.inputs), node.op
    if op.offset or {op.axis1, op.axis2} != {x.type.ndim - 2, x.type.ndim - 1}:
        return None
    return [_as(node.outputs[0], d.vector())] if (d := diagonal_of(x)) else None


def _determinant(
    fgraph: FunctionGraph, out: Variable, entries: TensorVariable
) -> dict[Variable, Variable]:
    # Stock turns log(det) into slogdet. The product itself soon overflows.
    sign, log_size = pt.sign(entries).prod(-1), pt.log(abs(entries)).sum(-1)

    def uses(variable: Variable, kind: type) -> list[Variable]:
        results = [result for client, _ in fgraph.clients[variable] for result in client.outputs]
        return [result for result in results if isinstance(scalar_op_of(result), kind)]

    new = {log: log_size for size in uses(out, ps.Abs) for log in uses(size, ps.Log)}
    new |= {log: log_size + pt.log(sign) for log in uses(out, ps.Log)}
    new |= dict.fromkeys(uses(out, ps.Sign), sign)
    return {old: _as(old, value) for old, value in {**new, out: entries.prod(-1)}.items()}


def _solution(op: Any, d: Diagonal, entries: TensorVariable, b: TensorVariable) -> TensorVariable:
    if isinstance(op, CholeskySolve):
        entries = entries**2
    elif getattr(op, "unit_diagonal", False):
        entries = pt.ones_like(entries)
    return with_length(b, (-op.b_ndim,), d.n) / (entries if op.b_ndim == 1 else entries[..., None])


@node_rewriter(
    [Blockwise, Cholesky, CholeskySolve, Det, MatrixInverse, SLogDet, Solve, SolveTriangular]
)
def diagonal_linear_algebra(fgraph: FunctionGraph, node: Apply) -> Replacements:
    """``inv``, ``det``, ``cholesky`` and ``solve`` of a diagonal act entry by entry."""
    op, out, given = _core(node), tensors(node.outputs)[0], tensors(node.inputs)
    if not isinstance(op, tuple(diagonal_linear_algebra.tracks()[1:])) or "complex" in out.dtype:
        return None
    if getattr(op, "on_error", "nan") == "raise" or not (d := diagonal_of(given[0])):
        return None
    entries = d.entries.astype(out.type.dtype)
    if isinstance(op, MatrixInverse):
        return [_as(out, d.matrix(1 / entries))]
    if isinstance(op, Cholesky):
        valid = (entries > 0).all(-1, keepdims=True)
        return [_as(out, d.matrix(pt.switch(valid, pt.sqrt(entries), np.nan).astype(out.dtype)))]
    if isinstance(op, Det | SLogDet):
        entries = Diagonal(entries, d.n).vector()
        if isinstance(op, Det):
            return _determinant(fgraph, out, entries)
        parts = pt.sign(entries).prod(-1), pt.log(abs(entries)).sum(-1)
        return [_as(old, new) for old, new in zip(node.outputs, parts, strict=True)]
    return [_as(out, _solution(op, d, entries, given[1]))]


def _is_whole_axis(index: Any) -> bool:
    """2.38 gives a slice as a variable."""
    if not isinstance(getattr(index, "type", None), SliceType):
        return False
    if isinstance(index, Constant):
        return index.data == slice(None)
    return index.owner is not None and all(NoneConst.equals(v) for v in index.owner.inputs)


@node_rewriter([*lines.ARRAY_READS, *lines.ARRAY_WRITES])
def range_index(fgraph: FunctionGraph, node: Apply) -> Replacements:
    """``X[arange(n)]`` is a slice."""
    op, writes = node.op, isinstance(node.op, lines.ARRAY_WRITES)
    x = tensors(node.inputs)[0]
    indices: list[Any] = node.inputs[1:]
    value = indices.pop(0) if writes else None
    if getattr(op, "idx_list", None) is not None:
        indices = list(indices_from_subtensor(indices, op.idx_list))
    indices = [slice(None) if _is_whole_axis(index) else index for index in indices]
    arrays = [axis for axis, index in enumerate(indices) if not isinstance(index, slice)]
    if len(arrays) != 1 or (values := range_of(indices[arrays[0]])) is None:
        return None
    (axis,) = arrays
    highest = max(values[0], values[-1])
    if x.type.shape[axis] is None:
        # A slice would clip in silence.
        x = _in_bounds.make_node(x, x.shape[axis] > highest).out
    elif x.type.shape[axis] <= highest:
        return None
    indices[axis] = slice(values.start, values.stop if values.stop >= 0 else None, values.step)
    part = x[tuple(indices)]
    if writes:
        part = part.set(value) if op.set_instead_of_inc else part.inc(value)
    return [_as(node.outputs[0], part)]


def _add_to_diagonal(flat: TensorVariable, d: Diagonal) -> TensorVariable:
    """Matrices, from their entries in one row. A strided slice needs no index array."""
    updated = flat[..., :: d.n + 1].inc(d.entries.astype(flat.dtype))
    return updated.reshape((*tuple(flat.shape)[:-1], d.n, d.n))


@node_rewriter([Elemwise])
def diagonal_update(fgraph: FunctionGraph, node: Apply) -> Replacements:
    """``X + eye * s`` and ``X * eye`` write ``n`` entries. This one runs last: it hides the eye."""
    out, terms = tensors(node.outputs)[0], tensors(node.inputs)
    if out.type.ndim < 2 or out.type.dtype == "bool" or None in out.type.shape[-2:]:
        return None
    if d := diagonal_of(out):
        fuses = any(isinstance(client.op, Elemwise) for client, _ in fgraph.clients[out])
        if fuses or all(isinstance(root, Constant) for root in graph_inputs([d.entries])):
            return None
        zeros = pt.zeros((*tuple(d.entries.shape)[:-1], d.n * d.n), out.type.dtype)
        return [_as(out, _add_to_diagonal(zeros, d))]
    if not isinstance(node.op.scalar_op, ps.Add):
        return None
    for position, term in enumerate(terms):
        if d := diagonal_of(term):
            rest = terms[:position] + terms[position + 1 :]
            total = (pt.add(*rest) if len(rest) > 1 else rest[0]).astype(out.type.dtype)
            if total.type.broadcastable == out.type.broadcastable:
                flat = with_length(total, (-2, -1), d.n).reshape((*_batch_of(total), d.n * d.n))
                return [_as(out, _add_to_diagonal(flat, d))]
    return None


#: Exact for any data.
EXACT = (uniform_product, range_index)
#: These take ``0 * inf`` for 0. Exclude them by this tag.
ASSUME_FINITE_TAG = "assume_finite"
ASSUME_FINITE = (diagonal_product, diagonal_sum, diagonal_entries, diagonal_linear_algebra)
