"""The rewrite that uses `facts`: masks become comparisons, and cubic work is cut down.

With ``U`` the upper factor, the gradient of a Cholesky factor is ``inv(U) @ M @ inv(U).T``, where
the symmetric ``M`` has the lower triangle of ``U @ cotangent``. Stock takes ``4 n**3`` operations
for that. It needs ``n**3`` if the cotangent has thin parts, and two thirds of that if ``M`` is
then a multiple of the identity plus symmetric products, as for any normal or Student density.

What is not finite in an operand stays so in the result, since each factor of a product also meets
the diagonal.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from numpy.lib.stride_tricks import sliding_window_view
from pytensor import config
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.tensor.basic import ExtractDiag
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape_i, SpecifyShape

from pytensor_compat.conversion.describing import stock_class
from pytensor_compat.conversion.freezing import capture, node_order
from pytensor_compat.conversion.thawing import instantiate
from pytensor_compat.kernels.data.columns import MOST_COLUMNS
from pytensor_compat.kernels.data.groups import are_equal
from pytensor_compat.kernels.linalg import facts
from pytensor_compat.kernels.linalg.facts import Parts, Tensor, core_of, multiple_of, unshuffled
from pytensor_compat.kernels.linalg.ops import Congruence, InverseByFactor
from pytensor_compat.matching import op_of, scalar_op_of
from pytensor_compat.parameters.short_axes import MOST_SHORT
from pytensor_compat.upstream import lines, numba_ops

_CHEAP = (ps.Add, ps.Sub, ps.Mul, ps.Switch, ps.Cast, ps.LogicalComparison)


def _is_large(x: Tensor) -> bool:
    shape = getattr(x.type, "shape", ())
    is_matrix = type(x.type) is pt.TensorType and len(shape) == 2
    return is_matrix and all(n is None or n > MOST_SHORT for n in shape)


def _solved(x: Tensor, upper: Tensor = None) -> Sequence[Tensor]:
    """The operands, if a value is the solution of an upper triangular system."""
    op = core_of(x)
    if not isinstance(core_of(x), numba_ops.SolveTriangular) or op.lower or op.unit_diagonal:
        return ()
    return (
        x.owner.inputs
        if upper is None or unshuffled(x.owner.inputs[0]) == unshuffled(upper)
        else ()
    )


def _diagonal_base(x: Tensor) -> Tensor | None:
    is_main = isinstance(op := op_of(x), ExtractDiag) and x.ndim == 1 and op.offset == 0
    return unshuffled(x.owner.inputs[0])[0] if is_main else None


def _halved_triangle(x: Tensor) -> Tensor | None:
    """The ``y`` for which a matrix or its transpose is ``tril(y) - diag(y) / 2``."""
    if not isinstance(scalar_op_of(x := unshuffled(x)[0]), ps.Sub):
        return None
    masked, halves = x.owner.inputs[0], facts.entries_of(x.owner.inputs[1])
    if halves is None or not all(isinstance(scalar_op_of(v), ps.Mul) for v in (masked, halves)):
        return None
    others = [factor for factor in masked.owner.inputs if not facts.mask_of(factor)]
    masks = list(filter(None, map(facts.mask_of, masked.owner.inputs)))
    half, *diagonal = sorted(halves.owner.inputs, key=lambda factor: not facts.is_(factor, 0.5))
    if len(others) != 1 or not facts.is_(half, 0.5) or len(diagonal) != 1:
        return None
    if _diagonal_base(diagonal[0]) is not unshuffled(others[0])[0]:
        return None
    if masks == [facts.Mask(0, math.inf)]:
        return facts.shuffled(others[0], 1, 0)
    return others[0] if masks == [facts.Mask(-math.inf, 0)] else None


def _times_upper(upper: Tensor, parts: Parts) -> Parts | None:
    """The lower triangle of ``upper @ x`` depends on that of ``x`` alone."""
    products, diagonals, size = [], [], upper.type.shape[0]
    for left, right in parts.products:
        base, axis, power, of = multiple_of(left)
        if (axis, power) == (0, 1) and (system := _solved(base, upper)):
            products.append((of(system[1]), right))
        else:
            products.append((Dot()(upper, left), right))
    for vector in parts.diagonals:
        base, _, power, of = multiple_of(vector)
        if power == -1 and _diagonal_base(base) is unshuffled(upper)[0]:
            diagonals.append(of(pt.constant(np.ones(1, base.dtype))))
        elif size and vector.type.shape == (size,):
            diagonals.append(vector * pt.diagonal(upper))
        else:
            return None
    return Parts(products, diagonals)


def _sum(terms: Sequence[Tensor]) -> Tensor:
    return pt.add(*terms) if len(terms) > 1 else terms[0]


def _product(left: Tensor, right: Tensor) -> Tensor:
    return (
        left * right.T if left.type.shape[1] == right.type.shape[1] == 1 else Dot()(left, right.T)
    )


def _band(like: Sequence[Tensor], low: float, high: float) -> Tensor:
    """Where ``low <= column - row <= high``. One bound is infinite, or they are equal.

    The lengths are read from arrays ``like`` the mask, so that it is never computed ahead.
    """
    counts = []
    for axis in (0, 1):
        full = [x for x in like if not x.type.broadcastable[axis]]
        x = min(full, key=lambda x: isinstance(x, Constant))
        counts.append(
            pt.arange(x.data.shape[axis] if isinstance(x, Constant) else Shape_i(axis)(x))
        )
    rows, columns = counts[0].astype("int64")[:, None], counts[1].astype("int64")[None, :]
    compare, bound = (pt.eq if low == high else pt.le, high) if high < math.inf else (pt.ge, low)
    return compare(columns, rows + np.int64(bound) if bound else rows)


def _is_symmetric(left: Tensor, right: Tensor) -> bool:
    return multiple_of(left)[:3] == multiple_of(right)[:3]


def _congruence(upper: Tensor, half: Tensor) -> Tensor:
    """``inv(upper) @ (half + half.T) @ inv(upper).T``."""
    parts = None
    if (lower := _halved_triangle(half)) is not None:
        lower, order = unshuffled(lower)
        if order == [0, 1] and isinstance(core_of(lower), Dot) and facts.is_upper(upper):
            if unshuffled(lower.owner.inputs[0]) == unshuffled(upper):
                parts = facts.lower_parts(lower.owner.inputs[1])
                parts = parts and _times_upper(upper, parts)
        if order == [0, 1] and parts is None:
            parts = facts.lower_parts(lower)
            parts = None if parts is None or parts.diagonals else parts
    if parts is None or not any(parts):
        return Blockwise(Congruence())(upper, half + half.T)
    diagonal = _sum(parts.diagonals) if parts.diagonals else None
    is_uniform = diagonal is None or diagonal.type.shape == (1,)
    if is_uniform and all(_is_symmetric(*pair) for pair in parts.products):
        solve = Blockwise(numba_ops.SolveTriangular(lower=False, b_ndim=2))
        terms = [
            _product(solve(upper, left), solve(upper, right)) for left, right in parts.products
        ]
        terms += [] if diagonal is None else [diagonal * Blockwise(InverseByFactor())(upper)]
        return _sum(terms)
    terms = [_product(*pair) for pair in parts.products]
    terms += [] if diagonal is None else [pt.switch(_band([upper], 0, 0), diagonal[:, None], 0)]
    return Blockwise(Congruence())(upper, _sum(terms).astype(upper.dtype))


def _symmetrized(fgraph: FunctionGraph, node: Apply) -> dict[Tensor, Tensor]:
    """For two solves of which only ``s + s.T`` and the diagonal of ``s`` are used."""
    solution: Tensor = node.outputs[0]
    if not _is_large(solution) or not (outer := _solved(solution)):
        return {}
    upper, (first, order) = outer[0], unshuffled(outer[1])
    if order != [1, 0] or not (inner := _solved(first, upper)):
        return {}
    if {upper.dtype, inner[1].dtype, solution.dtype} not in ({"float32"}, {"float64"}):
        return {}
    views, sums, diagonals = [solution], [], []
    for view in views:
        for client, _ in fgraph.clients[view]:
            if not isinstance(client.op, DimShuffle | SpecifyShape | ExtractDiag | Elemwise):
                return {}
            if _is_large(result := client.outputs[0]) and unshuffled(result)[0] is solution:
                views.append(result)
            elif _diagonal_base(result) is solution:
                diagonals.append(result)
            elif isinstance(scalar_op_of(result), ps.Add):
                if sorted(
                    unshuffled(v)[1] for v in client.inputs if unshuffled(v)[0] is solution
                ) != [[0, 1], [1, 0]]:
                    return {}
                sums.append(result)
            else:
                return {}
    if not sums or len(fgraph.clients[first]) > 1:
        return {}
    total = _congruence(upper, inner[1]).astype(solution.dtype)
    diagonal = _picked(total, [pt.arange(Shape_i(0)(upper))] * 2)
    new = dict.fromkeys(diagonals, diagonal * np.asarray(0.5, total.dtype))
    for old in sums:
        new[old] = _sum([total, *(v for v in old.owner.inputs if unshuffled(v)[0] is not solution)])
    return new


def _picked(x: Tensor, indices: Sequence[Tensor], depth: int = 5) -> Tensor:
    """``x[*indices]``, for two vectors. The other elements of cheap arithmetic are not stored."""
    if isinstance(scalar_op_of(x), _CHEAP) and depth and not any(x.type.broadcastable):
        return x.owner.op(*(_picked(operand, indices, depth - 1) for operand in x.owner.inputs))
    own = [index for index, is_one in zip(indices, x.type.broadcastable, strict=True) if not is_one]
    return x.squeeze()[tuple(own)] if own else x.squeeze(0)


def _without_masks(fgraph: FunctionGraph, node: Apply) -> dict[Tensor, Tensor]:
    """Give an elementwise op comparisons, in place of arrays that are mostly zeros."""
    if not isinstance(node.op, Elemwise) or not _is_large(node.outputs[0]):
        return {}
    operands: list[Any] = list(node.inputs)
    masks = [facts.mask_of(x) if isinstance(x, Constant) else None for x in operands]
    entries = [facts.entries_of(x) if _is_large(x) else None for x in operands]
    for i, (x, mask, vector) in enumerate(zip(node.inputs, masks, entries, strict=True)):
        if vector is not None:
            sides = vector[:, None], vector[None, :]
            operands[i] = pt.switch(_band(sides, 0, 0), sides[0], np.zeros((), x.type.dtype))
        elif mask:
            like = [v for v, own in zip(node.inputs, entries, strict=True) if own is None]
            ones = _band(like, mask.low, mask.high).astype(x.type.dtype)
            operands[i] = ones if mask.value == 1 else ones * np.asarray(mask.value, x.type.dtype)
    if operands == node.inputs:
        return {}
    return dict(zip(node.outputs, node.op.make_node(*operands).outputs, strict=True))


def _inlined_read(fgraph: FunctionGraph, node: Apply) -> dict[Tensor, Tensor]:
    """The gradient of ``diag(x)`` only reads a diagonal, yet its op takes that matrix too."""
    op: Any = node.op
    if stock_class(type(op)) is not OpFromGraph or not any(map(_is_large, node.inputs)):
        return {}
    output, *others = op.inner_outputs
    if others or not isinstance(op_of(output), lines.ARRAY_READS) or output.owner.inputs[0].owner:
        return {}
    read: Tensor = instantiate(capture(op.inner_inputs, [output]).graph, node.inputs).outputs[0]
    x, *indices = read.owner.inputs
    if not _is_large(x) or [getattr(index.type, "ndim", 0) for index in indices] != [1, 1]:
        return {}
    return (
        {node.outputs[0]: _picked(x, indices)}
        if all("int" in v.type.dtype for v in indices)
        else {}
    )


def _hold_once(fgraph: FunctionGraph) -> None:
    """A gradient multiplies by ``X`` and by ``X.T``. Two arrays would take twice the cache."""
    products = (
        node for node in node_order(fgraph.outputs, ()) if isinstance(core_of(node.outputs[0]), Dot)
    )
    factors = dict.fromkeys(x for node in products for x in node.inputs if isinstance(x, Constant))
    kept: list[Tensor] = []
    for x in (x for x in factors if min(x.data.shape) > MOST_COLUMNS):  # `columns` has the others.
        if (twin := next((own for own in kept if are_equal(own.data.T, x.data)), None)) is None:
            kept.append(x)
        else:
            fgraph.replace(x, twin.T, reason="use_structure")


def _shrink(mask: Tensor) -> None:
    """Give a constant the same elements in one row's memory: each diagonal has only one value."""
    border = np.concatenate([mask.data[:0:-1, 0], mask.data[0]])
    mask.data = sliding_window_view(border, mask.data.shape[1])[::-1]


class UseStructure(GraphRewriter):
    """For one rewriting. It must come after the last pass that folds constants."""

    name = "use_structure"
    _given: Collection[Tensor] | None = None

    def add_requirements(self, fgraph: FunctionGraph) -> None:
        if self._given is None:  # That is before any pass has run.
            self._given = {x for x in fgraph.variables if isinstance(x, Constant)}

    def apply(self, fgraph: FunctionGraph) -> None:
        if not config.numba__fastmath or not any(map(_is_large, fgraph.variables)):
            return
        _hold_once(fgraph)
        for rule in (_symmetrized, _without_masks, _inlined_read):
            for node in node_order(fgraph.outputs, ()):
                if node in fgraph.apply_nodes:
                    fgraph.replace_all(list(rule(fgraph, node).items()), reason=self.name)
        # A graph and its features hold on to the constants that folding made, used or not.
        for x, clients in fgraph.clients.items():
            if isinstance(x, Constant) and not clients and x not in (self._given or ()):
                if _is_large(x) and facts.mask_of(x):
                    _shrink(x)
