"""The first line of a call's error names the variables, and the error keeps its type."""

import gc
import pickle
import weakref

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op
from pytensor.scan.utils import until

import pytensor_compat as pc
from tests.support import PY, loop

pytestmark = pytest.mark.usefixtures("shim")
X, Y, M = pt.dvector("x"), pt.dvector("y"), pt.dmatrix("M")
EFFECTS, GROUPS = pt.dvector("effects"), pt.lvector("groups")


def first_line(error, inputs, outputs, *arguments, mode="NUMBA", **options):
    function = pytensor.function(inputs, outputs, mode, on_unused_input="ignore", **options)
    with pytest.raises(error) as raised:
        function(*arguments)
    assert raised.type is error
    return str(raised.value).splitlines()[0]


MISMATCHES = {
    "elementwise": lambda: ((pt.exp(2 * X) - Y) ** 2).sum(),
    "gradient": lambda: pytensor.grad((pt.tanh(X) * Y).sum(), X),
    "product": lambda: pt.dot(X, Y),
    "subgraph": lambda: OpFromGraph([a := X.type(), b := Y.type()], [pt.exp(a) + b])(X, Y),
    "a shape that only running tells": lambda: pt.unique(pt.cumsum(X)) * Y,
    "a reshaping": lambda: pt.outer(X, X).reshape((-1, X.shape[0]))[0] * Y,
    "join": lambda: pt.concatenate([X[None], Y[None]]),
    "loop": lambda: loop(lambda s, y: pt.sin(s) * y, outputs_info=X, non_sequences=Y, n_steps=2),
}


@pytest.mark.parametrize("case", MISMATCHES)
def test_two_lengths_that_disagree(case):
    line = first_line(ValueError, [X, Y], MISMATCHES[case](), np.ones(5), np.ones(7))
    assert "'x' has length 5" in line and "'y' has length 7" in line


def test_a_length_is_traced_to_the_array_that_it_comes_from():
    line = first_line(ValueError, [M, X, Y], M @ X - Y, np.ones((4, 3)), np.ones(3), np.ones(6))
    assert line == "'M' has length 4, but 'y' has length 6. These lengths must be equal."


def test_a_length_that_no_variable_has():
    line = first_line(ValueError, [X, Y], X[1:] + Y, np.ones(4), np.ones(4))
    assert line.startswith("an array computed from 'x' has length 3, but 'y' has length 4")


INDICES = {
    "read": lambda: pt.exp(EFFECTS[GROUPS]).sum(),
    "gradient": lambda: pytensor.grad(pt.exp(EFFECTS[GROUPS]).sum(), EFFECTS),
    "write": lambda: EFFECTS[GROUPS].inc(1.0),
    "one index": lambda: EFFECTS[GROUPS[2]],
    "in a loop": lambda: loop(
        lambda g, s, e: pt.sin(s + e[g]), sequences=GROUPS, outputs_info=X[0], non_sequences=EFFECTS
    ),
    "a state of a loop": lambda: loop(
        lambda g, at, s, e: (at + g, pt.sin(s + e[at + g - 1])),
        sequences=GROUPS,
        outputs_info=[GROUPS[0], X[0]],
        non_sequences=EFFECTS,
    )[1],
}


@pytest.mark.parametrize("mode", [PY, "NUMBA"], ids=["python", "numba"])
@pytest.mark.parametrize("case", INDICES)
def test_an_index_out_of_range(case, mode):
    given = np.ones(3), np.array([0, 1, 3]), np.ones(1)
    line = first_line(IndexError, [EFFECTS, GROUPS, X], INDICES[case](), *given, mode=mode)
    assert line == (
        "index 3 is out of bounds for axis 0 of 'effects', which has length 3. "
        "Indices go from 0 to 2. The index comes from 'groups'."
    )


def test_what_never_ran_is_not_blamed():
    flag = pt.scalar("flag", dtype="bool")
    branch = pytensor.ifelse(flag, X[GROUPS[2]], X[0])
    stopped = loop(lambda g, x: (x[g], until(g > 0)), sequences=GROUPS, non_sequences=X)
    outputs = [branch, stopped, EFFECTS[GROUPS[2] - 8]]
    given = False, np.ones(2), np.ones(3), [0, 1, 3]
    line = first_line(IndexError, [flag, X, EFFECTS, GROUPS], outputs, *given, mode=PY)
    assert line.startswith("index -5 is out of bounds for axis 0 of 'effects'")


class Counting(Op):
    itypes, otypes, calls = [pt.dvector], [pt.lvector], 0

    def perform(self, node, inputs, outputs):
        Counting.calls += 1
        outputs[0][0] = inputs[0].astype("int64")


def test_a_users_op_does_not_run_again():
    Counting.calls, (index := Counting()(X)).name = 0, "chosen"
    line = first_line(IndexError, [EFFECTS, X], EFFECTS[index[0]], np.ones(3), [7.0])
    assert Counting.calls == 1
    assert line == (
        "an index that comes from 'chosen' is out of bounds for axis 0 of 'effects', "
        "which has length 3."
    )


def test_a_draw_does_not_run_again():
    rng = pytensor.shared(np.random.default_rng(0))
    drawn = pt.random.integers(5, 9, rng=rng, name="drawn")
    before = rng.get_value().bit_generator.state
    line = first_line(IndexError, [EFFECTS], EFFECTS[drawn], np.ones(3))
    assert "'drawn'" in line and rng.get_value().bit_generator.state == before


def test_an_index_that_the_call_overwrote_is_not_quoted():
    at = pytensor.shared(np.array([1, 1]), "at")
    line = first_line(IndexError, [X], X[(at + 2)[0]], np.ones(3), updates={at: at + 2}, mode=PY)
    assert "index 5" not in line and "'at'" in line


def test_an_error_with_another_cause_is_left_alone():
    checked = pytensor.raise_op.Assert("too large")(X, pt.all(X < 1))
    assert first_line(AssertionError, [X, Y], checked + Y, np.ones(2), np.ones(2)) == "too large"


def test_an_unpickled_function():
    function = pickle.loads(pickle.dumps(pytensor.function([X, Y], pt.exp(X) * Y, "NUMBA")))
    with pytest.raises(ValueError, match=r"(?=.*'x' has length 2)(?=.*'y' has length 3)"):
        function(np.ones(2), np.ones(3))


def test_a_dropped_function_is_freed():
    fgraph = weakref.ref(pytensor.function([X], pt.exp(X), PY).maker.fgraph)
    pc.uninstall()
    gc.collect()
    assert fgraph() is None
