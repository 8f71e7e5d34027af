"""Every example in the README, the manual and the design document runs."""

import contextlib
import json
import re

import pytest

from frozen_graph import FrozenGraphError
from pytensor_compat.upstream import lines
from tests.support import ROOT, python

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("design/*.md")])
BLOCK = re.compile(r"^```python(?: (raises|fails))?\n(.*?)^```", re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name
)
def test_the_code_on_a_page_runs_in_order(page):
    """A block that ``raises`` edits a frozen graph. One that ``fails`` has its error quoted."""
    scope, text = {}, page.read_text()
    for package in {"pymc", "nutpie"} & set(re.findall(r'(?:import |sampler=")(\w+)', text)):
        pytest.importorskip(package)
    for kind, code in BLOCK.findall(text):
        error = {"raises": FrozenGraphError, "fails": Exception}.get(kind)
        with pytest.raises(error) if error else contextlib.nullcontext() as raised:
            exec(compile(code, str(page), "exec"), scope)
        if kind == "fails":
            assert f"\n{raised.typename}: {str(raised.value).splitlines()[0]}\n" in text


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_and_named_tests_exist(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    tests = "".join(file.read_text() for file in ROOT.glob("tests/**/test_*.py"))
    for name in re.findall(r"`(test_\w+)`", text):
        assert f"def {name}(" in tests


def test_the_fault_shows_on_stock_and_not_under_the_shim():
    rows = [line.split()[:2] for line in python(ROOT / "examples/fault.py").stdout.splitlines()]
    assert rows.count(["stock", "FAULT"]) == 1 + lines.LEGACY
    assert rows.count(["shim", "right"]) == 2


@pytest.mark.client
@pytest.mark.slow
def test_the_cluster_example():
    for package in ("distributed", "nutpie"):
        pytest.importorskip(package)
    output = python(ROOT / "examples/many_data_sets.py", "--data-sets", 3).stdout
    assert json.loads(output.splitlines()[-1])["slopes"] == pytest.approx([0, 0.1, 0.2], abs=0.1)


@pytest.mark.client
@pytest.mark.slow
@pytest.mark.skipif(lines.LEGACY, reason="scripts/example runs it on the newest line")
def test_the_refit_example_finds_the_same_slopes_on_both_sides():
    pytest.importorskip("nutpie")
    rows = python(ROOT / "examples/refit.py").stdout.splitlines()[1:]
    assert [float(row.split()[-1]) for row in rows] == pytest.approx([1, 2, 1, 2], abs=0.15)
