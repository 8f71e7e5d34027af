"""Rows of constants become few weighted ones if they end only in sums, and stay if they do not."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pytensor_compat as pc
from pytensor_compat.kernels.data import merges_rows, summaries
from pytensor_compat.options import stock_path
from pytensor_compat.shim.verifying import VerificationError
from tests.data.calling import assert_right, compiled, said
from tests.support import quick

pytestmark = pytest.mark.usefixtures("shim")
N, RNG = 600, np.random.default_rng(0)
G, LEVEL, FLAG = (RNG.integers(count, size=N) for count in (5, 3, 2))
X, Y, MATRIX = RNG.normal(size=N), RNG.normal(size=N), RNG.normal(size=(N, 3))
A, B, POINT = pt.dvector("a", shape=(5,)), pt.dvector("b", shape=(3,)), RNG.normal(size=8)
VALUES = POINT[:5], POINT[5:]


def with_gradient(cost):
    return [cost, *pt.grad(cost, [A, B], disconnected_inputs="ignore")]


def ordinal():
    below = pt.sigmoid(pt.cumsum(pt.exp(B[:2])) - A[G][:, None])
    padded = pt.concatenate([np.zeros((N, 1)), below, np.ones((N, 1))], axis=1)
    return pt.log((padded[:, 1:] - padded[:, :-1])[np.arange(N), LEVEL]).sum()


def correlated():
    factor = pt.tril(pt.outer(B, B)) + np.eye(3)
    return (pt.linalg.solve_triangular(factor, (MATRIX - B).T, lower=True) ** 2).sum()


#: Each with the most rows left. Stock may fold a column into two, which takes a row more.
MERGED = {
    "equal rows": (lambda: pt.softplus(A[G] * (2.0 * FLAG - 1)).sum(), 10),
    "a mean alone": (lambda: (pt.exp(A[G]) * Y).sum(), 5),
    "a regression": (lambda: ((Y - MATRIX @ B) ** 2).sum(), 5),
    "slopes by group": (lambda: ((Y - A[G] * X - B[0]) ** 2 / pt.exp(A[G])).sum(), 20),
    "weights with few values": (lambda: ((FLAG + 0.5) * (Y - A[0]) ** 2).sum(), 4),
    "a check of all rows": (
        lambda: pt.switch(pt.all(A[G] < 9), (Y - A[G]) ** 2, -np.inf).sum(),
        10,
    ),
    "a total that returns": (lambda: ((Y * A[G] - (Y * A[G]).mean()) ** 2).sum(), 15),
    "ordinal": (ordinal, 15),
    "categorical": (
        lambda: pt.special.log_softmax(A[G, None] * B, 1)[np.arange(N), LEVEL].sum(),
        15,
    ),
    "correlated outcomes": (correlated, 4),
    "an index that repeats along an axis": (
        lambda: (A[G, None] * B)[np.arange(N)[:, None], LEVEL[:, None]].sum() ** 2,
        15,
    ),
    "all alike": (lambda: pt.softplus(A[np.full(N, 2)] + B[np.full(N, 1)]).sum(), 2),
}


@pytest.mark.parametrize("name", MERGED)
def test_few_rows_give_the_same_sums(name):
    cost, count = MERGED[name]
    run = compiled([A, B], outputs := with_gradient(cost()))
    (line,) = said(run)
    assert int(line.removeprefix("600 rows became ")) <= count
    assert_right(run, [A, B], outputs, *VALUES)


def test_each_likelihood_has_its_own_rows_even_at_one_length():
    terms = (Y - A[G]) ** 2, pt.exp(B[LEVEL]), (X[:250] - B[0]) ** 2, pt.cumsum(X * A[0]) ** 2 / N
    run = compiled([A, B], outputs := with_gradient(sum(term.sum() for term in terms)))
    assert {"600 rows became 10", "600 rows became 3", "250 rows became 2"} < set(said(run))
    assert_right(run, [A, B], outputs, *VALUES)


def test_a_step_that_stock_fuses_is_merged_and_still_overwrites_its_state():
    a = pytensor.shared(state := VALUES[0].copy(), borrow=True, shape=(5,))
    cost = ((Y - a[G] * X) ** 2).sum()
    run = compiled([], cost, updates={a: a - pt.grad(cost, a) / N})
    assert "became" in said(run)[0]
    assert_allclose(run(), ((residuals := Y - VALUES[0][G] * X) ** 2).sum())
    assert_allclose(a.get_value(), VALUES[0] + 2 * np.bincount(G, residuals * X) / N)
    with stock_path():
        b = pytensor.shared(control := VALUES[0].copy(), borrow=True, shape=(5,))
        compiled([], [], updates={b: b - pt.grad(((Y - b[G] * X) ** 2).sum(), b) / N})()
    assert_allclose(state, control)


KEPT = {
    "a result has a value for each": lambda: pt.exp(A[G]),
    "needs each of them in its place": lambda: (A[G] + pt.exp(A[G])[3]).sum(),
    "rows meet other rows": lambda: pt.tanh(pt.exp(A[G])[:, None] - pt.exp(A[G])).sum(),
    "is not of floats": lambda: (A[G] > B[LEVEL]).sum(),
    "too few are alike": lambda: ((Y - A[0]) ** 3).sum(),
    "sorted by group": lambda: pt.grad(pt.tanh(A[G] * X).sum(), A),
}


@pytest.mark.parametrize("reason", KEPT)
def test_other_uses_keep_their_rows_and_say_why(reason):
    run = compiled([A, B], outputs := [KEPT[reason]()])
    assert any(reason in line for line in said(run)) and "became" not in str(said(run))
    assert_right(run, [A, B], outputs, *VALUES)


def test_an_argument_with_a_value_for_each_row_keeps_them():
    effects = pt.dvector("effects")
    run = compiled([effects], outputs := [((FLAG - effects) ** 2).sum()])
    assert "effects has them too" in said(run)[0]
    assert_right(run, [effects], outputs, X)


def test_an_argument_that_has_as_many_elements_by_chance_is_no_obstacle():
    effects = pt.dvector("effects", shape=(N,))
    cost = ((Y - effects[G]) ** 2).sum() + (effects**2).sum()
    run = compiled([effects], outputs := [cost, pt.grad(cost, effects)])
    assert said(run) == ["600 rows became 10"]
    assert_right(run, [effects], outputs, X)


def test_without_fastmath_the_rows_keep_their_order():
    with pytensor.config.change_flags(numba__fastmath=False):
        run = compiled([A], pt.zeros(5)[G].inc(A[G] * Y))
    assert said(run) == ["600 rows were not merged: numba__fastmath is off"]
    np.add.at(in_order := np.zeros(5), G, VALUES[0][G] * Y)
    assert_array_equal(run(VALUES[0]), in_order)


@pytest.mark.parametrize("number", [np.nan, np.inf, -np.inf, 1e200])
def test_a_number_that_is_not_finite_spoils_its_own_group_alone(number):
    spoilt = np.where(np.arange(N) == 7, number, Y)
    run = compiled([A, B], outputs := with_gradient(((spoilt - A[G]) ** 2).sum()))
    assert said(run) == [f"600 rows became {8 + np.sum(G == G[7])}"]
    assert_right(run, [A, B], outputs, *VALUES)


def test_one_row_outside_the_support_counts():
    shifted = np.where(np.arange(N) == 7, -9.0, FLAG) - A[G] / 9 + 1
    run = compiled([A], pt.switch(shifted > 0, -shifted, -np.inf).sum())
    assert said(run) == ["600 rows became 11"] and run(VALUES[0]) == -np.inf


def hard_data(kind, n=5_000):
    """Columns, groups, the true coefficients and effects, and the noise."""
    rng = np.random.default_rng(1)
    x, g, noise = rng.normal(size=(n, 3)), rng.integers(4, size=n), rng.normal(size=n)
    b, a = np.array([0.7, -1.3, 2.1]), rng.normal(size=5)
    if kind == "an offset in the outcome":
        a += 1e7
    elif kind == "an offset in a column":
        x[:, 0], a = x[:, 0] + 1e7, a - 0.7e7
    elif kind == "collinear columns":
        x[:, 2] = x[:, 0] - 3 * x[:, 1]
    elif kind == "nearly collinear columns":
        x[:, 1], b = x[:, 0] + 1e-7 * x[:, 1], np.array([1e7, -1e7, 2.1])
    elif kind == "columns 20 orders apart":
        x, b = x * [1e10, 1, 1e-10], b / [1e10, 1, 1e-10]
    elif kind == "a nearly perfect fit":
        noise *= 1e-9
    elif kind == "a group of one row":
        g[0] = 4
    return x, g, b, a, x @ b + a[g] + noise


HARD = {
    "plain": True,
    "collinear columns": True,
    "columns 20 orders apart": True,
    "a group of one row": True,
    "an offset in the outcome": False,
    "an offset in a column": False,
    "nearly collinear columns": False,
    "a nearly perfect fit": False,
}


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="there is no wider float")
@pytest.mark.parametrize("kind", quick(HARD, *list(HARD)[1:]))
def test_no_more_digits_are_lost_than_on_all_rows(kind):
    x, g, b, a, y = hard_data(kind)

    own = x.astype(np.longdouble)
    residuals = y - (own @ b + a[g])
    np.add.at(by_group := np.zeros(5, np.longdouble), g, residuals)
    right = np.array([total := residuals @ residuals, *(-2 * by_group), *(-2 * residuals @ own)])
    scale = np.sqrt(total) * np.sqrt([total, *[len(y)] * 5, *(x**2).sum(0)])

    def error(run):
        return np.max(np.abs(np.hstack(run(a, b)) - right) / scale)

    merged = compiled([A, B], outputs := with_gradient(((y - (x @ B + A[g])) ** 2).sum()))
    assert ("became" in said(merged)[0]) == HARD[kind]
    reset = merges_rows.set(False)
    whole = compiled([A, B], outputs)
    merges_rows.reset(reset)
    # Stock adds the rows one by one, and its error on these data reaches 5e-15.
    assert error(merged) <= max(2 * error(whole), 1e-14)


def test_a_refit_on_other_rows_compiles_nothing_and_stores_no_data(folder):
    pc.uninstall()
    pc.install(cache=folder)

    def fit(count, values):
        rng = np.random.default_rng(count)
        y, g = rng.choice(values, count), rng.integers(5, size=count)
        run = compiled([A, B], with_gradient(((y - A[g]) ** 2).sum()))
        assert_allclose(run(*VALUES)[0], ((y - VALUES[0][g]) ** 2).sum())
        return run.vm.jit_fn.kernel

    first = fit(300, X)
    for count, values in [(7_000, Y), (400, X[:2]), (14, X), (500, X + 1e7)]:
        assert fit(count, values).record.reused
    stored = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    floats = [array for array in first.constants.values if array.ndim and array.dtype == float]
    numbers = [n for array in floats for n in array.ravel() if n * 2 % 1]
    assert stored and numbers and not any(number.tobytes() in stored for number in numbers)


def test_verify_compares_with_all_rows(monkeypatch):
    pc.uninstall()
    pc.install(verify=True)
    compiled([A], cost := ((Y - A[G]) ** 2).sum())(VALUES[0])
    right = summaries.summarised
    monkeypatch.setattr(
        summaries, "summarised", lambda *a: (s := right(*a)) and s._replace(weights=s.weights + 1)
    )
    with pytest.raises(VerificationError):
        compiled([A], cost)(VALUES[0])


def test_explain_says_what_was_done():
    compiled([A], ((Y - A[G]) ** 2).sum())(VALUES[0])
    assert "600 rows became 10" in str(pc.explain())
