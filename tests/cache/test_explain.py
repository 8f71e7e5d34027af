import logging
import pickle
import sys
import types

import pytensor
import pytensor.tensor as pt
import pytest

import pytensor_compat as pc
from pytensor_compat.cache import explanation, lookup, report
from tests.support import PY, function, last_steps

pytestmark = pytest.mark.usefixtures("shim")


def test_cache_info_is_still_a_tuple_of_four_and_counts_kernels_by_name():
    x = pt.dvector("x")
    for _ in range(3):
        function([x], pt.exp(x), "NUMBA")([1.0])
    hits, disk_hits, misses, bypasses = info = pickle.loads(pickle.dumps(pc.cache_info()))
    assert info == (hits, disk_hits, misses, bypasses) == (2, 0, 1, 0)
    assert list(info._asdict()) == ["hits", "disk_hits", "misses", "bypasses"]
    assert (info.kernel_hits, info.kernel_misses) == (2, 1)


def test_the_time_saved_is_counted_once_and_without_the_cost_of_the_hit(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(lookup, "time", clock)

    def find(name, seconds, inner=None):
        def compute():
            clock.now += seconds
            return inner and find(*inner)

        return lookup.look_up(name, compute, lambda entry: 0)

    find("a.kernel", 1, ("a.piece", 10))
    assert pc.cache_info().seconds_saved == 0
    find("a.kernel", 1, ("a.piece", 10))
    assert pc.cache_info().seconds_saved == 11
    find("b.kernel", 1, ("a.piece", 10))
    info = pc.cache_info()
    assert (info.seconds_saved, info.piece_hits, info.piece_misses) == (21, 1, 1)
    with report.compiling("") as (record, _):
        report.looked_up("a.graph", report.DISK_HIT, once_took=5, took=2)
    assert record.seconds_saved == 3


def test_the_summary_comes_first_and_each_call_has_its_line():
    x, line = pt.dvector("x"), sys._getframe().f_lineno
    pytensor.function([x], pt.exp(x), mode=PY)
    pytensor.function([x], pt.exp(x), mode=PY)
    summary, first, why, advice, second = str(pickle.loads(pickle.dumps(pc.explain()))).splitlines()
    assert summary.startswith("Reused 1 of 2 compiles")
    assert first.startswith(f"test_explain.py:{line + 1} function(x) -> _: reused 0 of 1")
    assert "first time" in why and "What to do" in advice and "--cache" in advice
    assert second.startswith(f"test_explain.py:{line + 2} function(x) -> _: reused 1 of 1")


def test_a_miss_is_compared_only_with_a_function_like_it():
    x, y = pt.dvector("x"), pt.dvector("y")
    reasons = []
    for given, out in [
        (x, pt.exp(x) * x),
        (x, pt.sort(x).cumsum()),
        (y, pt.sin(y) * y),
        (x, pt.tanh(x) * x),
    ]:
        function([given], out)
        reasons.append(last_steps()["rewriting"].reason.split(" for ")[0])
    assert reasons == ["first time"] * 3 + ["the op Tanh is new"]


def test_the_closing_line_counts_compiles_whose_records_are_gone(monkeypatch):
    monkeypatch.setattr(report, "_KEPT", 2)
    for _ in range(5):
        function([x := pt.dvector("x")], pt.exp(x))
    assert len(pc.explain()) == 2
    assert explanation.closing_line(verifying=False).startswith("reused 4 of 5 compiles")


def test_each_step_is_logged_as_it_happens(caplog):
    x = pt.dvector("x\n%s")
    with caplog.at_level(logging.INFO, "pytensor_compat"):
        for outcome in ("new: first time", "reused"):
            caplog.clear()
            pytensor.function([x], pt.exp(x), mode=PY)
            (message,) = caplog.messages
            assert message.startswith("test_explain.py:")
            assert f"function(x?%s) -> _, rewriting: {outcome}" in message


def test_a_name_stays_text_in_the_notebooks_table():
    function([x := pt.dvector("<script>&")], pt.exp(x))
    page = pc.explain()._repr_html_()
    assert "<table" in page and "&lt;script&gt;&amp;" in page and "<script" not in page
