"""What is stored: between them, these name every class and function that a pickle can name."""

from fractions import Fraction

import numpy as np
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.link.c.type import Generic
from pytensor.tensor.elemwise import Elemwise

import pytensor_compat as pc


def running_sum(x):
    """The running sum of ``[2, 3] * x``, through an OpFromGraph's subclass and a Scan."""
    return pytensor.scan(
        pt.add,
        sequences=[pt.diag(x * np.array([2.0, 3.0])).sum(0)],
        outputs_info=[pt.zeros(())],
        mode="FAST_COMPILE",
        return_updates=False,
    )


def many_kinds():
    """A graph with a gradient, a Composite, a Blockwise and a draw, for its digest."""
    x, a, rng = pt.dvector(), ps.float64(), pt.random.type.random_generator_type()
    inner = OpFromGraph([x], [running_sum(x)])
    slope = pt.grad(OpFromGraph([x], [pt.exp(inner(x))])(x).sum(), x)
    fused = Elemwise(ps.Composite([a], [a * -0.0 + 1]))(x)
    batched = pc.Blockwise(inner, signature="(n)->(m)")(pt.stack([x, x]))
    return pc.freeze([x, rng], [slope, fused, batched, *pt.random.normal(x, rng=rng).owner.outputs])


def parts():
    x = pt.dvector("x")
    holder = pc.OpFromGraph([x], [running_sum(x)])
    with pc.installed():
        kinds = many_kinds()
    return {
        "many kinds": kinds,
        "view": holder.fgraph,
        "node": pc.inner_graph(holder).outputs[0],
        "variant": pc.thaw(pc.freeze([x], [pt.diag(x)])).outputs[0].owner.op,
        "token": pc.freeze([], [Constant(Generic(), Fraction(1, 3))]),
    }
