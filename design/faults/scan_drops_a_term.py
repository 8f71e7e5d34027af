"""`scan_push_out_add` takes a sum to have two terms, and drops the third."""

import numpy as np
import pytensor
import pytensor.tensor as pt


def step(given, state, total):
    state = pt.tanh(state + given)
    return state, pt.add(total, pt.dot(state, given), state * given)


steps = pt.dtensor3("steps")
_, totals = pytensor.scan(step, [steps], [pt.zeros((2, 2))] * 2, return_updates=False)
last = totals.owner.inputs[0][-1]  # As a gradient indexes it.
found = pytensor.function([steps], last, pytensor.Mode("py", "fast_run"))(np.ones((1, 2, 2)))
np.testing.assert_allclose(found, np.full((2, 2), 3 * np.tanh(1)))
