"""Stock's rewrites that read a constant, taught to ask about a parameter.

Each is a replacement for the shim's table. A few mend a rewrite that parameters would expose.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.tensor.rewriting.basic import topo_constant_folding
from pytensor.tensor.subtensor import Subtensor
from pytensor.tensor.variable import TensorConstant

from pytensor_compat.matching import op_of, scalar_op_of
from pytensor_compat.parameters import folding
from pytensor_compat.parameters.trace import Parameter, is_single, parameter_of

Rule = Callable[[FunctionGraph, Apply], Any]


def _holds(variable: Variable, question: str) -> bool:
    parameter = parameter_of(variable)
    if parameter is None or parameter.formula in parameter.trace.not_yet_folded:
        return False
    return parameter.trace.ask(question, parameter.formula)


def constant_folding(stock: Callable[..., Any]) -> Callable[..., Any]:
    def apply(fgraph: FunctionGraph, *arguments: object, **keywords: object) -> object:
        profile = stock(topo_constant_folding, fgraph, *arguments, **keywords)
        # Rewrites also simplify small graphs of their own, such as a shape.
        others = (node.op.trace for node in fgraph.apply_nodes if type(node.op) is Parameter)
        if trace := vars(fgraph).get("parameter_trace") or next(others, None):
            folding.fold(fgraph, trace)
        return profile

    return apply


class Combined(Op):
    """The single numbers of a sum or product: the first ``above``, less or over the rest."""

    __props__ = ("adds", "above", "dtype")

    def __init__(self, adds: bool, above: int, dtype: str) -> None:
        self.adds, self.above, self.dtype = adds, above, dtype

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [pt.scalar(dtype=self.dtype)])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[Any]]) -> None:
        join, undo = (np.add, np.subtract) if self.adds else (np.multiply, np.divide)
        numbers, start = [v.flat[0] for v in inputs], np.asarray(not self.adds, self.dtype)
        above, below = numbers[: self.above], []
        for number in numbers[self.above :]:
            # Stock first cancels equal constants, whose product may be out of range.
            if number in above and number and np.isfinite(number):
                above.remove(number)
            else:
                below.append(number)
        total = functools.reduce(join, above, start)
        if below:
            total = undo(total, functools.reduce(join, below, start))
        outputs[0][0] = np.asarray(total).astype(self.dtype)


def _is_number(variable: Variable) -> bool:
    if isinstance(variable, TensorConstant):
        return variable.unique_value is not None
    return parameter_of(variable) is not None and is_single(variable)


def simplify_constants(stock: Callable[..., Any]) -> Callable[..., Any]:
    """``x + 0.3 + 0.7`` has to become ``1 + x`` before anything can make it ``log1p``."""

    def simplify(
        self: Any, num: list[Variable], denum: list[Variable], out_type: Any = None
    ) -> Any:
        above, below = ([v for v in side if _is_number(v)] for side in (num, denum))
        if not (parameters := [p for v in (*above, *below) if (p := parameter_of(v))]):
            return stock(self, num, denum, out_type)
        # Stock widens a number as it first meets it, and so makes `2.5 - x` of `2.5 + -x`.
        regroups = denum and parameters[0].formula in parameters[0].trace.not_yet_folded
        if len(above) == 1 and not below and above[0] is num[0] and not regroups:
            return num, denum
        dtype = out_type.dtype if out_type else ps.upcast(*(v.type.dtype for v in (*above, *below)))
        combined = Combined(self.main == pt.add, len(above), dtype)
        number = parameters[0].trace.fold(combined.make_node(*above, *below).outputs[0])
        num, denum = ([v for v in side if not _is_number(v)] for side in (num, denum))
        if isinstance(number, Constant):
            return stock(self, [number, *num], denum, out_type)
        return [number, *num], denum

    return simplify


def _sides(node: Apply) -> Sequence[Variable]:
    (quotient,) = node.inputs
    real = not quotient.type.dtype.startswith("complex")
    return quotient.owner.inputs if real and isinstance(scalar_op_of(quotient), ps.TrueDiv) else ()


def log_of_quotient(stock: Rule) -> Rule:
    def rule(fgraph: FunctionGraph, node: Apply) -> Any:
        if not any(_holds(side, "is_positive") for side in _sides(node)):
            return stock(fgraph, node)
        above, below = (pt.log(pt.cast(side, node.outputs[0].type.dtype)) for side in _sides(node))
        return [above - below]

    return rule


def sign_of_quotient(stock: Rule) -> Rule:
    """Stock takes the sign of ``exp(x)`` for that of ``1 / exp(x)``, though it may underflow."""

    def rule(fgraph: FunctionGraph, node: Apply) -> Any:
        if (sides := _sides(node)) and isinstance(scalar_op_of(sides[1]), ps.Exp):
            power = pt.cast(sides[1].owner.inputs[0], node.outputs[0].type.dtype)
            return [pt.sign(sides[0] * pt.switch(power < np.inf, 1, pt.exp(-power)))]
        if not (result := stock(fgraph, node)):
            for side, other in zip(sides, reversed(sides), strict=True):
                if _holds(side, "is_negative"):
                    return [-pt.sign(other)]
        return result

    return rule


def _factors(variable: Variable) -> list[Variable]:
    is_product = isinstance(scalar_op_of(variable), ps.Mul)
    return variable.owner.inputs if is_product else [variable]


def _is_bell_curve(curve: Variable, argument: Variable) -> bool:
    """Whether ``curve`` is ``exp(-argument**2)``, with the argument's scale multiplied out."""
    if not isinstance(scalar_op_of(curve), ps.Exp):
        return False
    (square, *twice), (scale, *rest) = _factors(curve.owner.inputs[0]), _factors(argument)
    parameter = parameter_of(scale)
    if not (parameter and is_single(scale) and _is_number(square) and twice == 2 * rest):
        return False
    gap = parameter.trace.fold(pt.add(square, pt.mul(scale, scale)))
    return isinstance(gap, Constant) and not gap.data.any()


def gradient_of_log_erfc(stock: Rule) -> Rule:
    """Stock finds the square in ``exp(-4 * x * x) / erfc(2 * x)`` by reading both numbers."""

    def rule(fgraph: FunctionGraph, node: Apply) -> Any:
        above, below = node.inputs
        if isinstance(scalar_op_of(below), ps.Erfc):
            (argument,), factors = below.owner.inputs, _factors(above)
            if curves := [v for v in factors if _is_bell_curve(v, argument)]:
                plain = pt.exp(-pt.sqr(argument))
                factors = [plain if v in curves else v for v in factors]
                above = pt.mul(*factors) if factors[1:] else plain
                node = node.clone_with_new_inputs([above, below], strict=False)
        return stock(fgraph, node)

    return rule


def _reversed_axes(variable: Variable) -> object:
    """The indices of a node that only reverses axes, or None."""
    if type(op := op_of(variable)) is not Subtensor:
        return None
    whole = all(isinstance(at, slice) and at.start is at.stop is None for at in op.idx_list)
    steps = variable.owner.inputs[1:]
    return op.idx_list if whole and all(getattr(v, "data", 0) == -1 for v in steps) else None


def merged_slices(stock: Rule) -> Rule:
    """Stock needs an array's length to see that ``x[::-1][::-1]`` is ``x``."""

    def rule(fgraph: FunctionGraph, node: Apply) -> Any:
        if (axes := _reversed_axes(node.outputs[0])) and axes == _reversed_axes(node.inputs[0]):
            return node.inputs[0].owner.inputs[:1]
        return stock(fgraph, node)

    return rule


def without_new_broadcasts(stock: Rule) -> Rule:
    """For a rewrite that may lose an axis. On stock, the static length makes PyTensor refuse."""

    def rule(fgraph: FunctionGraph, node: Apply) -> Any:
        result, old = stock(fgraph, node), node.outputs[0]
        return result if result and result[0].type.broadcastable == old.type.broadcastable else None

    return rule


def with_full_weights(stock: Rule) -> Rule:
    """The gradient of ``log(softmax(x))`` sums its weights, of which one may stand for all."""

    def rule(fgraph: FunctionGraph, node: Apply) -> Any:
        quotient, softmax = node.inputs
        if isinstance(scalar_op_of(quotient), ps.TrueDiv):
            weights, below = quotient.owner.inputs
            if weights.type.broadcastable != quotient.type.broadcastable:
                node = node.op.make_node(pt.second(below, weights) / below, softmax)
        return stock(fgraph, node)

    return rule


def root_of_square(stock: Rule) -> Rule:
    """Stock's ``sqrt(sqr(x))`` is NaN for a negative ``x``."""

    def rule(fgraph: FunctionGraph, node: Apply) -> Any:
        result, old = stock(fgraph, node), node.outputs[0]
        if result and isinstance(scalar_op_of(old), ps.Sqrt):
            return [abs(pt.cast(node.inputs[0].owner.inputs[0], old.type.dtype))]
        return result

    return rule


def provably_positive(stock: Callable[..., bool]) -> Callable[..., bool]:
    def ask(var: Variable, strict: bool = True) -> bool:
        return _holds(var, "is_positive" if strict else "is_non_negative") or stock(var, strict)

    return ask


def unique_indices(stock: Callable[[Variable], bool]) -> Callable[[Variable], bool]:
    return lambda idx: _holds(idx, "has_unique_indices") or stock(idx)


def few_indices(stock: Callable[..., bool]) -> Callable[..., bool]:
    """Such an index is moved into an elementwise op, where it may uncover ``log(exp(x))``."""

    def ask(idx: Variable, *arguments: object) -> bool:
        return bool((parameter := parameter_of(idx)) and parameter.picks_few) or stock(
            idx, *arguments
        )

    return ask


def assumption(stock: Callable[..., Any]) -> Callable[..., Any]:
    def infer(key: Any, op: Op, *arguments: Any, **keywords: Any) -> Any:
        if type(op) is Parameter and op.variable.type.ndim > 1:
            if (state := op.trace.ask("assumption", op.formula, name=key.name)) is not None:
                return [state]
        return stock(key, op, *arguments, **keywords)

    return infer
