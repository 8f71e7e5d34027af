import tracemalloc

import numpy as np
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant
from pytensor.graph.fg import FunctionGraph

from pytensor_compat.late_folding import recognition
from tests.support import function

lengths = st.sampled_from([0, 1, 2, 9, 12, 70])
dtypes = st.sampled_from(["bool", "int8", "uint8", "int64", "float32", "float64"])


@st.composite
def patterned(draw):
    n, m, k, dtype = draw(lengths), draw(lengths), draw(st.integers(-3, 3)), draw(dtypes)
    factor = np.array(draw(st.sampled_from([1, 3, -2]))).astype(dtype)
    array = draw(
        st.sampled_from(
            [
                np.eye(n, m, k, dtype) * factor,
                np.tri(n, m, k, dtype) * factor,
                np.tri(n, m, k, dtype).T,
                np.full((n, 2, m), factor),
                np.zeros((n, m), dtype),
                (k + (k or 1) * np.arange(n * m)).astype(dtype),
            ]
        )
    )
    return array[None] if draw(st.booleans()) else array


def rebuilt(array):
    """The array after recognition, and whether it was recognised."""
    fgraph = FunctionGraph([], [pt.constant(array, dtype=array.dtype).copy()])
    recognition.restore_structure(fgraph)
    large = [v for v in fgraph.variables if isinstance(v, Constant) and np.size(v.data) > 3]
    result = function([], fgraph.outputs[0], Mode("py", None))()
    assert (result.dtype, result.shape) == (array.dtype, array.shape)
    assert result.tobytes() == array.tobytes()
    return not large


@settings(max_examples=200)
@given(patterned())
def test_what_is_recognised_is_rebuilt_byte_for_byte(array):
    recognised = rebuilt(array)
    if array.size >= 64 and array.dtype == "float64" and min(array.shape[-2:]) > 2:
        assert recognised


@settings(max_examples=200)
@given(patterned(), st.integers(0, 10**6), st.sampled_from([7.0, np.nan, -0.0, np.inf]))
def test_a_near_miss_keeps_its_bytes(array, position, value):
    array = array.astype("float64")
    if array.size:
        array.flat[position % array.size] = value
    rebuilt(array)


def changed(array, value):
    array[41, 17] = value
    return array


@pytest.mark.parametrize(
    "array",
    [
        changed(np.eye(70), 1e-300),
        changed(np.eye(70), -0.0),
        changed(np.ones((70, 70)), np.nan),
        changed(np.tri(70), 0),
        np.linspace(0, 9.9, 100),
        np.full(100, np.nan),
    ],
)
def test_these_stay_as_they_are(array):
    assert recognition.pattern_of(array) is None


@pytest.mark.parametrize("array", [np.arange(-5, 300, 3), np.arange(200.0, 0, -2), -2 * np.eye(9)])
def test_these_are_recognised(array):
    assert rebuilt(array)


@pytest.mark.parametrize("make", [np.random.default_rng(0).random, np.ones, lambda s: np.eye(*s).T])
def test_a_large_array_is_not_copied(make):
    array = make((2000, 2000))
    tracemalloc.start()
    recognition.pattern_of(array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < array.nbytes / 10


def test_each_constant_is_looked_at_once_unless_it_may_have_changed(monkeypatch):
    looks, look = [], recognition.pattern_of
    monkeypatch.setattr(recognition, "pattern_of", lambda a: looks.append(a) or look(a))
    data, eye = pt.constant(np.random.default_rng(0).random(100)), pt.constant(np.eye(10))
    for _ in range(2):
        recognition.restore_structure(FunctionGraph([], [data + 1]))
    assert len(looks) == 1
    recognition.restore_structure(FunctionGraph([], [eye.copy()]))
    eye.data[0, 1] = 5
    recognition.restore_structure(fgraph := FunctionGraph([], [eye.copy()]))
    assert eye in fgraph.variables
