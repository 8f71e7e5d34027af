"""Samplers that Numba's backend gets wrong. Those that it gets right keep their draws."""

from __future__ import annotations

import numpy as np
import pytensor.tensor as pt
import pytensor.tensor.random.basic as rv
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.raise_op import CheckAndRaise

from pytensor_compat.upstream import lines

Parameters = dict[type, tuple[int, ...]]
#: The parameters that reach the rejection loop of a gamma draw, which never accepts a NaN.
_GAMMA_SHAPES: Parameters = {
    rv.BetaRV: (0, 1), rv.DirichletRV: (0,), rv.GammaRV: (0,), rv.InvGammaRV: (0,),
    rv.StudentTRV: (0,),
}  # fmt: skip
#: The parameters for whose NaN an integer draw hangs or gives nonsense, where NumPy raises.
_OF_COUNTS: Parameters = {
    rv.BinomialRV: (1,), rv.ChoiceWithoutReplacement: (1,), rv.GeometricRV: (0,),
    rv.MultinomialRV: (1,), rv.NegBinomialRV: (0, 1), rv.PoissonRV: (0,),
}  # fmt: skip
#: A draw's inputs are its generator, its size and then its parameters.
_FIRST = 2


def _may_be_nan(node: Apply, table: Parameters) -> dict[int, Variable]:
    """The parameters in a table that may be NaN, by their position among the inputs."""
    indices = next((table[cls] for cls in type(node.op).__mro__ if cls in table), ())
    given = {_FIRST + index: node.inputs[_FIRST + index] for index in indices}
    return {
        at: value
        for at, value in given.items()
        if value.type.dtype.startswith("float")
        and (not isinstance(value, Constant) or np.isnan(value.data).any())
    }


def _redraw(fgraph: FunctionGraph, node: Apply, inputs: dict[int, Variable], new: Variable) -> None:
    """Give a node other inputs, and give its clients ``new``, which is made from its draws."""
    draws = node.outputs[1]
    new = draws.type.filter_variable(pt.cast(new, draws.type.dtype))
    for client, at in list(fgraph.clients[draws]):
        fgraph.change_node_input(client, at, new, reason="mend_samplers")
    for at, value in inputs.items():
        fgraph.change_node_input(node, at, value, reason="mend_samplers")


def _pass_on_nan(fgraph: FunctionGraph, node: Apply, shapes: dict[int, Variable]) -> None:
    draws, core = node.outputs[1], tuple(range(-node.op.ndim_supp, 0))
    for value in shapes.values():
        is_nan = pt.isnan(value).any(core, keepdims=True) if core else pt.isnan(value)
        draws = pt.switch(is_nan, np.float32("nan"), draws)
    _redraw(fgraph, node, {at: pt.switch(pt.isnan(v), 1, v) for at, v in shapes.items()}, draws)


def _scale_cauchy(fgraph: FunctionGraph, node: Apply) -> None:
    """Numba's is ``(loc + draw) / scale``, which is right only for 0 and 1."""
    loc, scale = node.inputs[_FIRST:]
    standard = {_FIRST: pt.zeros_like(loc), _FIRST + 1: pt.ones_like(scale)}
    _redraw(fgraph, node, standard, pt.add(loc, pt.mul(scale, node.outputs[1])))


def _choose_among_all(fgraph: FunctionGraph, node: Apply) -> None:
    """Numba's takes ``k`` items out of the first ``k``. Take the start of a permutation."""
    rng, size, items, shape = node.inputs
    axes, batch = (
        ",".join(f"a{n}" for n in range(node.op.ndims_params[0])),
        node.op.batch_ndim(node),
    )
    op = rv.PermutationRV(signature=f"({axes})->({axes or 'a'})", dtype=node.op.dtype)
    following, mixed = op.make_node(rng, size, items).outputs
    shape = pt.as_tensor(shape)[(0,) * batch]
    lengths = tuple(mixed.shape)
    chosen = mixed[(*[slice(None)] * batch, slice(shape.prod()))]
    chosen = chosen.reshape((*lengths[:batch], *shape, *lengths[batch + 1 :]))
    fgraph.replace_all(zip(node.outputs, (following, chosen), strict=True), reason="mend_samplers")


@graph_rewriter
def mend_samplers(fgraph: FunctionGraph) -> None:
    """A NaN parameter gives NaN, or an error if the draws are integers."""
    for node in fgraph.toposort():
        if shapes := _may_be_nan(node, _GAMMA_SHAPES):
            _pass_on_nan(fgraph, node, shapes)
        for at, value in _may_be_nan(node, _OF_COUNTS).items():
            check = CheckAndRaise(ValueError, f"a parameter of a {node.op.name} draw is NaN")
            checked = check.make_node(value, ~pt.isnan(value).any()).outputs[0]
            fgraph.change_node_input(node, at, checked, reason="mend_samplers")
        if lines.HAS_OLD_SAMPLERS and isinstance(node.op, rv.CauchyRV):
            _scale_cauchy(fgraph, node)
        if lines.HAS_OLD_SAMPLERS and isinstance(node.op, rv.ChoiceWithoutReplacement):
            if not node.op.has_p_param:
                _choose_among_all(fgraph, node)
