"""Each step's work, counted in calls, grows as the graph does. On stock it grows faster."""

import cProfile

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import MergeFeature

import pytensor_compat as pc
from tests.support import draw


def scalars(count):
    return [pt.dscalar() for _ in range(count)]


def merging(count):
    terms = [pt.exp(given) for given in scalars(count)]
    graph = FunctionGraph(outputs=[pt.stack(terms)], features=[MergeFeature()], clone=False)
    pairs = [(term, pt.sin(*term.owner.inputs)) for term in terms]
    return lambda: graph.replace_all(pairs)


def differentiating(count):
    cost = pt.stack(inputs := scalars(count)).sum()
    return lambda: pytensor.grad(cost, inputs)


def inferring_shapes(count):
    vectors = [pt.dvector(shape=(3,)) for _ in range(count)]
    one = pt.ones_like(pt.add(*(pt.exp(vector).sum() for vector in vectors)))
    unknown = pt.dvector()
    return lambda: [pt.zeros((one * unknown).shape) for _ in vectors]


def overwriting(count):
    states = [pytensor.shared(np.random.default_rng(0)) for _ in range(count)]
    following, draws = zip(*map(draw, states), strict=True)
    mode = Mode("py", None).including("random_make_inplace")
    updates = dict(zip(states, following, strict=True))
    return lambda: pytensor.function([], list(draws), updates=updates, mode=mode)


def square_term(step):
    """The number of calls for each square of the size."""
    step(2)()
    calls = []
    for size in (8, 16, 24):
        work, profile = step(size), cProfile.Profile()
        profile.runcall(work)
        calls.append(sum(entry.callcount for entry in profile.getstats()))
    return (calls[2] - 2 * calls[1] + calls[0]) / 128


@pytest.mark.parametrize("step", [merging, differentiating, inferring_shapes, overwriting])
def test_a_step_has_lost_its_square_term(step):
    with pytensor.config.change_flags(cxx=""):
        stock = square_term(step)
        pc.install()
        assert square_term(step) < stock / 10 and stock > 1


def test_taking_in_a_node_passes_on_only_the_variables_next_to_it(monkeypatch):
    stock, sizes = pytensor.graph.fg.toposort, []

    def toposort(graphs, blockers=None):
        sizes.append(len(blockers))
        return stock(graphs, blockers)

    monkeypatch.setattr(pytensor.graph.fg, "toposort", toposort)
    with pc.installed():
        FunctionGraph(outputs=[pt.exp(given) for given in scalars(50)])
    assert len(sizes) == 50 and max(sizes) <= 1
