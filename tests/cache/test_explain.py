import logging
import pickle
import re
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import Apply, Op

import pytensor_compat as pc
from pytensor_compat.cache import explanation, memory, misses, report
from pytensor_compat.cache.key import Key
from tests.support import PY, function, last_steps

pytestmark = pytest.mark.usefixtures("shim")


def compiled(given, output):
    """Machine code is made at the first call."""
    pytensor.function([given], output, mode="NUMBA")(np.ones([2] * given.ndim))


def test_cache_info_counts_machine_code_alone():
    x = pt.dvector("x")
    for mode in (PY, PY, "NUMBA", "NUMBA", "NUMBA"):
        function([x], pt.exp(x), mode)([1.0])
    info = pickle.loads(pickle.dumps(pc.cache_info()))
    assert info[:4] == (2, 0, 1, 0) and info.piece_hits + info.piece_misses
    assert [record.reused for record in pc.explain()] == [False, False, False, True, True]


def test_a_compile_for_another_backend_is_told_as_such():
    function([x := pt.dvector("x")], pt.exp(x))
    assert str(pc.explain()).startswith("1 compile needed no machine code from Numba; compiling")


def test_the_summary_comes_first_and_each_call_has_its_line():
    x, line = pt.dvector("x"), sys._getframe().f_lineno
    pytensor.function([x], pt.exp(x), mode="NUMBA")([1.0])
    pytensor.function([x], pt.exp(x), mode="NUMBA")([1.0])
    summary, first, why, pieces, advice, second = str(
        pickle.loads(pickle.dumps(pc.explain()))
    ).splitlines()
    assert summary.startswith("Reused 1 of 2 compiles")
    assert first.startswith(f"test_explain.py:{line + 1} function(x) -> _: reused 0 of 1")
    assert (
        "pieces" in pieces
        and "first time" in why
        and "What to do" in advice
        and "--cache" in advice
    )
    assert second.startswith(f"test_explain.py:{line + 2} function(x) -> _: reused 1 of 1")


def test_a_miss_is_compared_only_with_a_function_like_it():
    x, y = pt.dvector("x"), pt.dmatrix("y")
    reasons = []
    for given, out in [
        (x, pt.exp(x) * x),
        (x, pt.sort(x).cumsum()),
        (y, pt.sin(y) * y),
        (x, pt.tanh(x) * x),
    ]:
        compiled(given, out)
        reasons.append(last_steps()["kernel"].reason.split(" for ")[0])
    assert reasons == ["first time"] * 3 + ["the op Tanh is new"]


def test_the_closing_line_counts_compiles_whose_records_are_gone(monkeypatch):
    monkeypatch.setattr(report, "_KEPT", 2)
    for _ in range(5):
        compiled(x := pt.dvector("x"), pt.exp(x))
    assert len(pc.explain()) == 2
    assert explanation.summary(report.history.totals()).startswith("reused 4 of 5 compiles")


def test_each_step_is_logged_as_it_happens(caplog):
    x = pt.dvector("x\n%s")
    with caplog.at_level(logging.INFO, "pytensor_compat"):
        for outcome in ("new: first time", "reused"):
            caplog.clear()
            compiled(x, pt.exp(x))
            message = caplog.messages[0]
            assert message.startswith("test_explain.py:")
            assert f"function(x?%s) -> _, machine code: {outcome}" in message


def test_a_name_stays_text_in_the_notebooks_table():
    compiled(x := pt.dvector("<script>&"), pt.exp(x))
    page = pc.explain()._repr_html_()
    assert "<table" in page and "&lt;script&gt;&amp;" in page and "<script" not in page


def test_no_time_is_claimed_as_saved():
    for _ in range(2):
        function([x := pt.dvector("x")], pt.exp(x), "NUMBA")([1.0])
    assert re.match(r"Reused 1 of 2 compiles.*; compiling took \d+\.\d s\.\n", str(pc.explain()))
    assert "saved" not in str(pc.explain()) + pc.explain()._repr_html_()


def test_a_function_that_was_never_called_has_lost_no_entry(folder):
    pc.install(cache=folder)
    for _ in range(2):
        memory.clear_memory()
        run = function([x := pt.dvector("x")], x[::2], "NUMBA")
    assert last_steps()["kernel"].reason == "first time for this function"
    assert not pc.explain()[-1].verdict and "gone" not in str(pc.explain())
    run([1.0])
    assert not last_steps()["kernel"].is_pending


class Unnamed(Op):
    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = inputs[0].copy()


@pytest.mark.parametrize("is_own", [True, False])
def test_advice_names_the_op_and_is_only_for_its_author(folder, monkeypatch, is_own):
    pc.install(cache=folder)
    monkeypatch.setattr(misses, "is_users", misses.is_users if is_own else lambda op: False)
    graph = pc.freeze([x := pt.dvector("x")], [Unnamed()(x)])
    reason, advice = misses.explain_miss("kernel", Key.of(None, {}), graph)
    assert "could not recognise the op Unnamed" in reason
    assert advice.startswith("Give Unnamed `__props__`") if is_own else not advice


@pytest.mark.parametrize("is_bypassed", [False, True])
def test_compiling_at_the_first_call_is_counted(folder, is_bypassed):
    pc.install(cache=folder)
    with pytensor.config.change_flags(numba__cache=not is_bypassed):
        run = function([x := pt.dvector("x")], pt.sinh(x), "NUMBA")
    assert (last_steps()["kernel"].outcome == "bypass") == is_bypassed
    before = report.history.totals().seconds
    run([1.0])
    first = report.history.totals().seconds
    run([1.0])
    assert before < first == report.history.totals().seconds


def test_a_step_counts_its_pieces_and_gives_advice():
    compiled(x := pt.dvector("x"), pt.tanh(x) * x)
    steps = pickle.loads(pickle.dumps(last_steps()))
    pieces = steps["pieces"]
    assert pieces.reason == f"{pieces.reused} of {pieces.reused + pieces.made} reused"
    assert "--cache" in steps["kernel"].advice


def test_work_on_the_data_is_told_and_is_no_miss():
    for _ in range(2):
        compiled(x := pt.dvector("x"), pt.exp(x))
    pc.explain()[-1].steps.append(report.Step("data", "prepared", "90 rows became 3"))
    *_, call, why = str(explanation.Report(pc.explain()[-1:])).splitlines()
    assert "reused 1 of 1" in call and why == "    90 rows became 3"
