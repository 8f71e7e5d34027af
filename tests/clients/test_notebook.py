"""Notebooks, in a real kernel."""

import ast
import os
import re

import pytest

from tests.support import ROOT

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
pytestmark = pytest.mark.client


@pytest.fixture
def results(tmp_path):
    def run(notebook):
        flags = f"{os.environ.get('PYTENSOR_FLAGS', '')},base_compiledir={tmp_path}".lstrip(",")
        nbclient.NotebookClient(notebook).execute(env={**os.environ, "PYTENSOR_FLAGS": flags})
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
        return [output.data for output in outputs if output.output_type == "execute_result"]

    return run


def test_the_extension_turns_the_shim_on_and_off_in_a_running_kernel(results, tmp_path):
    cells = [
        "import pytensor.tensor as pt, pytensor_compat as pc; x = pt.dscalar(); pc.is_installed()",
        "%load_ext pytensor_compat",
        "for _ in 1, 2: (x + 1).eval({x: 1}, mode='NUMBA')\npc.cache_info().hits",
        "%unload_ext pytensor_compat\npc.is_installed()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    assert [shown["text/plain"] for shown in results(notebook)] == ["False", "1", "False"]
    assert list(tmp_path.glob("frozen_graph/*.kernel"))


@pytest.mark.slow
def test_the_tutorial_does_what_it_says(results):
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    assert "`per_income` is new" in notebook.cells[-3].outputs[0].data["text/html"]
    *_, edited, explained, profiled = results(notebook)
    assert ast.literal_eval(edited["text/plain"])["per_income"] == pytest.approx(-1, abs=0.15)
    _, first, refit, edit = explained["text/plain"].split("\nIn[2], line ")
    assert "first time for this model" in first and "`per_income` is new" in edit
    assert re.search(r"pm.sample: reused (\d+) of \1 compiles; compiling took", refit)
    assert explained["text/html"].count("<tr>") == 4
    assert "100,000 rows became 4." in profiled["text/html"]
