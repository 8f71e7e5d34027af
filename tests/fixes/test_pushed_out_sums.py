"""A Scan that accumulates a matrix product keeps all the other terms of its sum."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.scan.op import Scan
from pytensor.tensor.math import Dot

from tests.support import PY, function, loop

pytestmark = pytest.mark.usefixtures("shim")
STEPS = np.random.default_rng(0).normal(size=(3, 2, 2))


def accumulated(terms):
    """The last total, indexed in the one way that the rewrite matches."""
    inputs = pt.dtensor3("inputs")

    def step(given, state, total):
        state = pt.tanh(state + given)
        return state, pt.add(*terms(total, pt.dot(state, given), state * given))

    totals = loop(step, sequences=[inputs], outputs_info=[pt.zeros((2, 2))] * 2)[1]
    return inputs, totals.owner.inputs[0][-1]


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2), (2, 1, 0), (0, 2, 1)])
def test_a_sum_of_three_keeps_every_term(order):
    inputs, last = accumulated(lambda *terms: [terms[at] for at in order])
    state = total = np.zeros((2, 2))
    for given in STEPS:
        state = np.tanh(state + given)
        total = total + state @ given + state * given
    assert_allclose(function([inputs], last)(STEPS), total)


def test_the_product_of_a_sum_of_two_still_leaves_the_loop():
    inputs, last = accumulated(lambda *terms: terms[:2])
    loops = [op for op in function([inputs], last, PY.excluding("BlasOpt")).ops if type(op) is Scan]
    inside = [node.op for op in loops for node in op.fgraph.apply_nodes]
    assert inside and not any(isinstance(op, Dot) for op in inside)


def test_the_gradient_of_a_kalman_filter_matches_its_differences():
    a, sensors = pt.dscalar("a"), np.array([[1.0, 0], [1, 0.5]])
    moves = pt.as_tensor(np.array([[1.0, 1], [0, 0]]))[1, 1].set(a)

    def step(reading, mean, cov, moves, noise):
        error, gain = reading - sensors @ mean, cov @ sensors.T * 0.3
        cov = moves @ (cov - gain @ sensors @ cov) @ moves.T + noise
        return moves @ (mean + gain @ error), 0.5 * (cov + cov.T), error @ error

    cost = loop(
        step,
        sequences=[pt.as_tensor(np.linspace(0, 1, 8).reshape(4, 2))],
        outputs_info=[pt.zeros(2), pt.eye(2), None],
        non_sequences=[moves, pt.eye(2) * a],
    )[-1].sum()
    value, gradient = (function([a], v) for v in (cost, pytensor.grad(cost, a)))
    assert_allclose(gradient(0.7), (value(0.7 + 1e-6) - value(0.7 - 1e-6)) / 2e-6, rtol=1e-6)
