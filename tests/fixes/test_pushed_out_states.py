"""A Scan whose steps are all the same keeps its rows."""

import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_array_equal
from pytensor.compile.mode import Mode
from pytensor.scan.op import Scan
from pytensor.scan.utils import until

from tests.support import PY, function, loop

pytestmark = pytest.mark.usefixtures("shim")
ZERO, TWO_TAPS = pt.zeros(()), {"initial": pt.ones(2), "taps": [-2, -1]}
LOOPS = {
    "a state": (lambda old, a: 2 * a, [ZERO]),
    "two taps": (lambda older, old, a: 2 * a, [TWO_TAPS]),
    "a state and an output": (lambda old, a: (2 * a, 3 * a), [ZERO, None]),
    "a state beside one that stays": (lambda old, kept, a: (2 * a, kept), [ZERO, ZERO + 5]),
    "until": (lambda a: (2 * a, until(a > 1)), [None]),
}


@pytest.mark.parametrize("name", LOOPS)
def test_each_output_has_the_rows_of_the_loop_as_written(name):
    step, starts = LOOPS[name]
    a = pt.dscalar("a")
    rows = pt.as_tensor(loop(step, outputs_info=starts, non_sequences=[a], n_steps=3))
    written = function([a], rows, Mode("py", None))(1.5)
    assert_array_equal(function([a], rows)(1.5), written, strict=True)
    assert written.ravel()[0] == 3


def test_the_gradient_counts_every_step():
    a = pt.dscalar("a")
    states = loop(lambda old, a: 2 * a, outputs_info=[ZERO], non_sequences=[a], n_steps=3)
    assert function([a], pytensor.grad((states**2).sum(), a))(1.5) == 36


def test_a_plain_map_still_needs_no_loop():
    a = pt.dscalar("a")
    run = function([a], loop(lambda a: 2 * a, non_sequences=[a], n_steps=3), PY)
    assert run(1.5).tolist() == [3, 3, 3] and not any(isinstance(op, Scan) for op in run.ops)
