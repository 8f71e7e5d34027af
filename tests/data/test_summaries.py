"""Grouping and summarising, on arrays alone."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pytensor_compat.kernels.data import groups, summaries


def members(found):
    return sorted(sorted(found.order[i : i + n]) for i, n in zip(*found[1:], strict=True))


def test_rows_are_equal_if_their_bits_are():
    column = np.array([[0.0], [np.nan], [-0.0], [0.0], [np.nan]])
    assert members(groups.grouped([column], 5)) == [[0, 3], [1, 4], [2]]


def test_rows_with_one_hash_stay_apart(monkeypatch):
    monkeypatch.setattr(groups, "_hashes", lambda table, count: np.zeros(count, np.uint64))
    assert members(groups.grouped([np.array([[1], [1], [2], [1]])], 4)) == [[0, 1], [2], [3]]


def test_a_sample_tells_whether_rows_repeat():
    rows = np.arange(100_000.0)[:, None]
    assert groups.share_distinct([rows], len(rows)) == 1 > groups.share_distinct([rows // 2], 10**5)


@given(st.lists(st.sampled_from([1, 2, 5, 6, 40, 63, 30_000]), min_size=1, max_size=5), st.data())
def test_each_group_keeps_its_count_and_its_sums(sizes, data):
    rng = np.random.default_rng(0)
    key = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))[:, None]
    squared, linear = (
        [
            rng.normal(3, 2, (len(key), width))
            for width in data.draw(st.lists(st.integers(1, 3), max_size=2))
        ]
        for _ in range(2)
    )
    summary = summaries.summarised(groups.grouped([key], len(key)), squared, linear, len(key))
    m = sum(array.shape[1] for array in squared)
    assert len(summary.weights) <= sum(n if n < 40 else m + 1 for n in sizes)
    before = np.hstack([np.ones(key.shape), *squared, *linear])
    after = np.hstack([np.ones((len(summary.weights), 1)), *summary.values])
    for group in range(len(sizes)):
        old, is_in = before[key[:, 0] == group], key[summary.taken, 0] == group
        weighted = after[is_in].T * summary.weights[is_in]
        assert_allclose(weighted.sum(1), old.sum(0), rtol=1e-11)
        products = weighted[: m + 1] @ after[is_in, : m + 1]
        assert_allclose(products, old[:, : m + 1].T @ old[:, : m + 1], rtol=1e-11)
