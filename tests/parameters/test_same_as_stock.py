"""Taking the parameters out changes none of stock's numbers, and none of its errors."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from pytensor.compile.builders import OpFromGraph
from pytensor.raise_op import assert_op
from scipy.special import erfcx

import pytensor_compat as pc
from pytensor_compat.cache import memory
from pytensor_compat.upstream.lines import IfElse
from tests.support import PY, draw, function, loop

d = np.linspace(1, 2, 12)
tiny = d * 1e-20
ages = pt.as_tensor((d * 20).astype("int8"))
heavy = pt.as_tensor((d * 120).astype("uint8"))
rows = np.random.default_rng(0).normal(size=100)


def result(build, value, mode=PY):
    x = pt.dvector("x")
    return function([x], build(x), mode)(value)


def in_op(body, x):
    return OpFromGraph([v := pt.dvector(shape=(12,))], [body(v)])(x)


STABLE = {
    "reciprocal": (lambda x: pt.log(pt.exp(x) * (1 / pt.as_tensor(d))), 800),
    "abs": (lambda x: pt.log(abs(pt.exp(x) / d)), 800),
    "slice": (lambda x: pt.log((pt.exp(x) / d)[:3]), 800),
    "reversed twice": (lambda x: pt.log((pt.exp(x) / d)[::-1][::-1]), 800),
    "the gradient of that": (
        lambda x: pt.grad(pt.log((pt.exp(pt.specify_shape(x, (12,))) / d)[::-1][::-1]).sum(), x),
        800,
    ),
    "the gradient of a whole slice": (
        lambda x: pt.grad(pt.log(pt.exp(pt.specify_shape(x, (12,)))[:12]).sum(), x),
        800,
    ),
    "an op that ends up not using its input": (
        lambda x: in_op(lambda v: (pt.as_tensor(d) - d)[::-1][::-1] * pt.log(v), x),
        2,
    ),
    "in an op": (lambda x: OpFromGraph([v := x.type()], [pt.log(pt.exp(v) / d)])(x), 800),
    "in a loop": (
        lambda x: loop(lambda v: pt.log(pt.exp(v) / d), outputs_info=[x], n_steps=2),
        800,
    ),
    "an index in an op": (
        lambda x: in_op(lambda v: pt.log(pt.exp(v)[np.arange(12) // 2]), x),
        800,
    ),
    "ones in an op that keeps its lengths": (
        lambda x: in_op(lambda v: pt.log(np.ones(12) + v) * pt.cos(v)[::-1], x),
        1e-20,
    ),
    "a check that holds": (lambda x: assert_op(pt.switch(d > 1.5, 0, d), 3.0) * pt.log(x), 0),
    "expm1 of data": (lambda x: x * (pt.exp(tiny) - 1), 1),
    "expm1 of a number": (lambda x: x * (pt.exp(np.float64(1e-20)) - 1), 1),
    "log of exp": (lambda x: x * pt.log(pt.exp(tiny)), 1),
    "numbers that add up to one": (lambda x: pt.log(0.25 + x + 0.75), 1e-20),
    "numbers that cancel": (lambda x: (x + 3e10) - 3e10, 1e-20),
    "equal data that cancel": (lambda x: (x + d) - d.copy(), 1e-20),
    "an array of ones": (lambda x: pt.log(np.ones(12) + x), 1e-20),
    "a mask that is all true": (lambda x: pt.log(pt.exp(x) * (pt.as_tensor(d) > 0)), 800),
    "the gradient of a logit's Jacobian": (
        lambda x: pt.grad(pt.log1p(-pt.sigmoid(x)).sum(), x),
        800,
    ),
    "a difference spelled in two ways": (lambda x: (2.5 - x) / (2.5 + -x), 2.5),
    "a function of booleans": (lambda x: x * pt.softplus(d > 1.5), 1),
    "data that overflow": (lambda x: pt.switch(3, pt.exp(-800 * d), x) * pt.exp(800 * d), 1),
    "an infinity that cancels": (lambda x: x + (lambda a: a / a)(pt.constant(np.inf)), 1),
    "data in a buffer": (lambda x: x * (1 - pt.sigmoid(pt.concatenate([ages, ages])[1:13])), 1),
    "data that make 0 meet infinity": (
        lambda x: x + (pt.as_tensor(d) - d) * pt.log(pt.zeros(12)[np.arange(12) // 2].inc(d)),
        1,
    ),
    "narrow data twice in a loop": (
        lambda x: loop(
            lambda v: (
                (pt.specify_shape(v, (12,)) * d - heavy)[np.arange(12)] - heavy + pt.zeros_like(v)
            ),
            outputs_info=[pt.specify_shape(x, (12,))],
            n_steps=2,
        ),
        1,
    ),
    "the gradient of a log of shares": (
        lambda x: pt.grad(
            pt.log(pt.special.softmax(pt.specify_shape(x, (12,)), axis=0)[:12]).sum(), x
        ),
        1,
    ),
    "a check that holds, in an op": (
        lambda x: in_op(lambda v: assert_op(pt.switch(d > 1.5, 0, d), True) * pt.log(v), x),
        -1,
    ),
    "small numbers that cancel": (
        lambda x: (lambda a: a * (x * a) / a / 97)(pt.constant(1e-170)),
        1,
    ),
    "a number as a condition": (lambda x: pt.log(pt.switch(3, pt.exp(x), x)), 800),
}


@pytest.mark.parametrize("build, at", STABLE.values(), ids=STABLE)
def test_a_finite_result_of_stock_is_kept(build, at):
    value = np.full(12, float(at))
    stock = result(build, value)
    if not (finite := np.isfinite(stock)).any():
        pytest.skip("this PyTensor overflows here")
    with pc.installed():
        assert_allclose(result(build, value)[finite], stock[finite], rtol=1e-9)


@pytest.mark.parametrize("mode", [PY, "NUMBA"], ids=["python", "numba"])
@pytest.mark.parametrize(
    "build",
    [
        lambda x: x + rows - rows,
        lambda x: x + np.zeros(100),
        lambda x: 1 - pt.logaddexp(x, np.full(100, 3.0)),
        lambda x: pt.stack([x, np.full(100, 3.0)]).prod(0),
        lambda x: pt.exp(x).reshape(rows.shape).sum(),
        lambda x: pt.broadcast_to(pt.exp(x), (100,)).sum(),
        lambda x: pt.broadcast_to(x + 2.5, (100,)) - 2.5,
        lambda x: pt.broadcast_to(x[:100], (100,)),
        lambda x: pt.log(pt.broadcast_to(pt.special.softmax(x, axis=0), (100,))),
    ],
)
def test_an_input_of_the_wrong_length_raises(build, mode, shim):
    assert np.isfinite(result(build, np.ones(100), mode)).all()
    with pytest.raises((AssertionError, TypeError, ValueError)):
        result(build, np.ones(7), mode)


def test_a_wrong_length_raises_in_the_gradient_of_a_loop(shim):
    def step(v):
        return (pt.exp(v) - pt.exp(y)) * pt.exp(0 * pt.as_tensor(d))

    x, y = pt.dvectors("x", "y")
    steps = loop(step, sequences=[pt.stack([x, x[::-1]])])
    slope = function([x, y], pt.grad(steps[0].sum(), x), PY)
    assert_allclose(slope(d, d), np.exp(d))
    with pytest.raises((AssertionError, ValueError)):
        slope(np.ones(13), np.ones(13))


@pytest.mark.parametrize(
    "step",
    [lambda v: v + d, lambda v: (v + d)[:12] - d**2, lambda v: pt.log((pt.exp(v) / d)[::-1][::-1])],
    ids=["sum", "slice", "reversed twice"],
)
def test_a_wrong_length_raises_as_on_stock_where_a_loop_is_simplified_away(step):
    def slope(x):
        steps = loop(lambda v: step(v) + pt.zeros_like(v), outputs_info=[x], n_steps=2)
        return pt.grad(steps[0].sum(), x)

    def outcome():
        try:
            return result(slope, np.ones(13)).tolist()
        except (AssertionError, ValueError) as error:
            return type(error)

    stock = outcome()
    pc.install()
    assert_allclose(result(slope, d), np.ones(12))
    assert outcome() == stock


def test_a_wrong_length_of_a_sequence_raises_there_too(shim):
    def slope(x):
        steps = loop(lambda v: pt.sign((d / pt.exp(v))[:12]), sequences=[pt.stack([x, x[::-1]])])
        return pt.grad(steps[0].sum(), x)

    assert_allclose(result(slope, d), np.zeros(12))
    with pytest.raises((AssertionError, ValueError)):
        result(slope, np.ones(13))


@pytest.mark.parametrize(
    "place",
    [lambda body, x: body(x), in_op, lambda body, x: loop(body, sequences=[x[None]])[0]],
    ids=["alone", "in an op", "in a loop"],
)
def test_a_rewrite_that_drops_the_data_keeps_their_shape(place, shim):
    with pytensor.config.change_flags(on_opt_error="warn"):
        found = result(lambda x: place(lambda v: pt.sign(v.sum() / d), x), -d)
    assert found.tolist() == [-1] * 12


def test_an_index_past_the_end_of_uniform_data_raises(shim):
    with pytensor.config.change_flags(on_opt_error="warn"), pytest.raises(IndexError):
        result(
            lambda x: x[0] * pt.as_tensor(np.ones(12))[np.arange(1, 13)[::-1] + pt.as_tensor(0)], d
        )


@pytest.mark.parametrize("index", [np.arange(1, 13), -np.arange(2, 14)], ids=["high", "low"])
def test_an_index_out_of_range_raises_though_the_read_undoes_the_write(index, shim):
    with pytensor.config.change_flags(on_opt_error="warn"):
        with pytest.raises(IndexError):
            result(lambda x: pt.log1p(pt.as_tensor(np.zeros(12))[index].inc(x)[index]), d)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: pt.specify_shape(x.sum(keepdims=True), (12,)),
        lambda x: pt.specify_shape(x * d, (7,)).sum(),
        lambda x: pt.specify_shape(x * d, (pt.as_tensor(6) + 1,)).sum(),
        lambda x: (x * d)[:].set(d[:7]),
        lambda x: pt.linalg.solve(np.eye(7), (x * d)[:5]),
        lambda x: pt.reshape(x * d, (pt.as_tensor(6) + 1,)).sum(),
        lambda x: pt.alloc(x * d, pt.as_tensor(6) + 1).sum(),
    ],
)
def test_a_shape_that_contradicts_a_known_length_raises(build, shim):
    with pytensor.config.change_flags(on_opt_error="warn", on_shape_error="warn"):
        with pytest.raises((AssertionError, ValueError)):
            result(build, d)


def test_an_index_in_range_is_taken_on_any_axis(shim):
    table, far = np.outer(d, [1, 2, 3]), np.array([-12, 11, 5])
    for index in (np.s_[far], np.s_[:, [-3, 2]], np.s_[far, [0, 1, 2]], np.s_[table > 2]):
        assert_allclose(
            result(lambda x, i=index: (x[:, None] * table)[i], d), (d * table.T).T[index]
        )


def test_arrays_of_two_lengths_may_be_joined(shim):
    assert_allclose(result(lambda x: pt.concatenate([x * d, d[:5]]), d), np.r_[d * d, d[:5]])


def test_only_a_branch_that_may_not_run_is_spared_the_check_of_lengths(shim):
    def beside(x):
        return x + rows - rows + IfElse(1)(x[0] > 0, x.sum(), x.prod())

    assert_allclose(result(beside, np.ones(100)), np.full(100, 101))
    with pytest.raises((AssertionError, ValueError)):
        result(beside, np.ones(7))
    assert result(lambda x: IfElse(1)(x[0] > 0, x.sum(), (x * rows).sum()), np.ones(7)) == 7


def test_the_sign_of_a_quotient_that_underflows_is_stocks():
    """The releases disagree on it, since 3.0 takes the signs of its parts."""
    at = np.repeat([-np.inf, -800, 1, np.inf], 3)
    builds = [lambda x, a=a: pt.sign(a * (d / pt.exp(x)) / 2.5) for a in (1.5, -1.5)]
    expected = [result(build, at).tolist() for build in builds]
    assert [signs[6] for signs in expected] == [1, -1]
    pc.install()
    assert [result(build, at).tolist() for build in builds] == expected


@pytest.mark.parametrize(
    "build, at",
    [
        (lambda x: pt.switch(x > 0, 3.0 % x, 0), 0),
        (lambda x: pt.switch(x > 0, 3.0 // x, 0), 0),
        (lambda x: 1 / np.float64(115) ** x, 800),
        (lambda x: np.float64(0.56179) - x.astype("float32"), 0.5618),
        (lambda x: pt.maximum(d, pt.linalg.solve(np.eye(12) + np.outer(d, d), x * 2.5)).max(), 1),
    ],
    ids=["remainder", "floor", "power", "float32", "solve"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_step_in_python_treats_a_parameter_as_stock_does_a_constant(build, at):
    stock = result(build, value := np.full(12, float(at)))
    with pc.installed():
        assert_allclose(result(build, value), stock, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_gradient_of_a_normal_tail_is_stocks_for_any_scale():
    """Stock's stabilization matches only some of these scales."""
    scales, at = np.array([2, 3, 0.7, 2]), np.array([-1.0, 0.5, 800.0])

    def gradients():
        tails = (lambda x, a=a: pt.grad(pt.log(pt.erfc(a * x)).sum(), x) for a in scales.tolist())
        return np.array([result(tail, at) for tail in tails])

    stock = gradients()
    pc.install()
    assert_allclose(ours := gradients(), stock, rtol=1e-12)
    exact = -2 * scales[:, None] / np.sqrt(np.pi) / erfcx(np.outer(scales, at))
    assert_allclose(ours[:, :2], exact[:, :2], rtol=1e-9)


def test_a_curve_of_another_width_is_not_taken_for_that_slope(shim):
    for square in (-9, -8):
        got = result(lambda x, b=square: pt.exp(b * x * x) / pt.erfc(3 * x), d)
        assert_allclose(got, np.exp((square + 9) * d * d) / erfcx(3 * d), rtol=1e-9)


def test_the_root_of_a_square_is_the_magnitude(shim):
    assert_allclose(result(lambda x: pt.sqrt(pt.sqr(x)[::-1][::-1]), -d), d)


def test_a_running_sum_of_narrow_data_does_not_wrap_around(shim):
    with pytensor.config.change_flags(on_opt_error="warn"):
        assert_allclose(result(lambda x: pt.cumsum(ages), d), np.cumsum(ages.data))


def test_a_rewrite_that_fails_on_a_parameter_alone_does_not_loop(shim):
    counts = np.arange(1, 13, dtype="uint8")
    with pytensor.config.change_flags(on_opt_error="warn"):
        found = result(lambda x: x * pt.log(-pt.as_tensor(counts)), d)
    assert_allclose(found, d * np.log(-counts), rtol=1e-3)


def test_an_entry_is_used_only_for_data_with_its_facts(folder):
    def results():
        datasets = (d, d - 1.5, np.ones(12), np.zeros(12), d + 1, -d)
        with np.errstate(all="ignore"):
            for data in datasets:
                memory.clear_memory()
                yield result(lambda x, data=data: pt.log(x / data) + x * data, -3 * d, "NUMBA")

    expected = list(results())
    pc.install(cache=folder)
    assert_allclose(list(results()), expected)
    misses = pc.cache_info().misses
    assert 3 <= misses < 6
    assert_allclose(list(results()), expected)
    assert pc.cache_info().misses == misses


@pytest.mark.parametrize("mode", [PY, "NUMBA"], ids=["python", "numba"])
def test_one_seed_gives_the_same_draws_on_a_hit_and_on_a_miss(mode, shim):
    def draws(data):
        rng = pytensor.shared(np.random.default_rng(1))
        return function([], draw(rng, pt.log(data) * 2.5)[1], mode)()

    on_a_miss = draws(d)
    memory.clear_memory()
    draws(np.linspace(2, 5, 40))
    assert (draws(d) == on_a_miss).all() and pc.explain()[-1].reused == (mode == "NUMBA")


def test_which_of_a_users_data_reach_the_folder(folder):
    """The manual lists them: only numbers that are structure."""
    secrets = np.random.default_rng(0).uniform(2, 3, size=(4, 3))
    few, inside, looped, (prior, *_) = secrets
    counts, triangle = np.array([918273645, 192837465]), np.tril(np.outer(few, inside))
    x = pt.dvector("x")
    outputs = [
        x * few + prior,
        x[0] * counts,
        pt.dot(triangle, x),
        x[0] * np.full(77777, looped[0]),
        OpFromGraph([v := x.type()], [v * inside])(x),
        loop(lambda v: pt.sin(v * looped), outputs_info=[x], n_steps=2, mode=None),
        x**77.5,
    ]
    pc.install(cache=folder)
    function([x], outputs, "NUMBA")(np.ones(3))
    function([x], x * secrets, PY.excluding("constant_folding"))
    content = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    hidden = [*secrets.flat, *counts, triangle[1, 0], np.int64(77777)]
    assert [number for number in hidden if number.tobytes() in content] == []
    assert any(kind(77.5).tobytes() in content for kind in (np.float32, np.float64))
