import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import NullTypeGradError
from pytensor.graph.replace import vectorize_graph

from tests.support import draw, function, loop

pytestmark = pytest.mark.usefixtures("shim")


def noisy(a, nesting):
    """``a`` times the sum of three draws, as one number."""
    rng = pytensor.shared(np.random.default_rng(3))

    def step(total, state, factor):
        following, noise = draw(state)
        return total + factor * noise, following

    def stepper():
        inputs = [pt.dscalar(), rng.type(), pt.dscalar()]
        return OpFromGraph(inputs, list(step(*inputs)))

    def looped(factor, state, step=step):
        totals, following = loop(
            step, outputs_info=[pt.zeros(()), state], non_sequences=[factor], n_steps=3
        )
        return totals[-1], following

    def unrolled(factor, state):
        total = pt.zeros(())
        for _ in range(3):
            total, state = stepper()(total, state, factor)
        return total, state

    if nesting == "op in scan":
        return looped(a, rng, stepper())[0]
    if nesting == "scan":
        return looped(a, rng)[0]
    inputs = [pt.dscalar(), rng.type()]
    body = looped if nesting == "scan in op" else unrolled
    return OpFromGraph(inputs, list(body(*inputs)))(a, rng)[0]


NESTINGS = ["scan", "scan in op", "op in op", "op in scan"]
TOTAL = np.random.default_rng(3).normal(size=3).sum()


@pytest.mark.parametrize("nesting", NESTINGS)
def test_the_gradient_uses_the_draws_of_the_forward_pass(nesting):
    a = pt.dscalar("a")
    out = noisy(a, nesting)
    assert_allclose(function([a], [out, pt.grad(out, a)])(2.0), [2 * TOTAL, TOTAL])


@pytest.mark.parametrize("nesting", NESTINGS)
def test_vectorizing_equals_vectorizing_the_written_out_graph(nesting):
    a, many = pt.dscalar("a"), pt.dvector("many")
    out = vectorize_graph(noisy(a, nesting), {a: many})
    assert_allclose(function([many], out)([1.0, 2.0]), [TOTAL, 2 * TOTAL])


def walk(start):
    rng = pytensor.shared(np.random.default_rng(4))
    return loop(lambda x, state: draw(state, x)[::-1], outputs_info=[start, rng], n_steps=3)[0]


def test_a_batched_walk_draws_once_for_each_row():
    start, starts = pt.dscalar("start"), pt.dvector("starts")
    paths = function([starts], vectorize_graph(walk(start), {start: starts}))([0.0, 100.0])
    steps = np.random.default_rng(4).normal(size=(3, 2))
    assert_allclose(paths, (steps.cumsum(0) + np.array([0, 100])).T)


def test_a_draw_still_has_no_derivative_in_its_parameters():
    start = pt.dscalar("start")
    with pytest.raises(NullTypeGradError):
        pt.grad(walk(start).sum(), start)
