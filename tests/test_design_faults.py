"""Each script in ``design/faults`` fails on the releases that a design document lists for it.

It passes on the others, and with the shim.
"""

import json
import re

import pytensor
import pytest

from tests.support import ROOT, run_code

SCRIPTS = sorted(ROOT.glob("design/faults/*.py"))
RELEASES = ("2.38.3", "3.0.7", "3.3.8", "3.4.1")
#: A row of a table links to the script, and has the releases in its next cell.
ROW = re.compile(r"\]\(faults/(\w+)\.py\)[^|\n]*\| ([^|]+) \|")
RUN_EACH = """
    import json, runpy, sys, traceback
    if sys.argv[1] == "ours":
        __import__("pytensor_compat").install()
    errors = {}
    for script in sys.argv[2:]:
        try:
            runpy.run_path(script)
        except Exception:
            errors[script] = traceback.format_exc()
    print(json.dumps(errors))
"""


def listed():
    rows = [row for page in ROOT.glob("design/*.md") for row in ROW.findall(page.read_text())]
    return {name: RELEASES if cell == "all" else cell.split(", ") for name, cell in rows}


def failing(side):
    printed = run_code(RUN_EACH, side, *SCRIPTS, env={"PYTENSOR_FLAGS": "cxx="})
    errors = json.loads(printed.splitlines()[-1])
    return {script.stem: errors[str(script)] for script in SCRIPTS if str(script) in errors}


def test_each_script_is_listed_and_uses_nothing_of_ours():
    assert set(listed()) == {script.stem for script in SCRIPTS}
    assert all(set(releases) <= set(RELEASES) for releases in listed().values())
    assert not any("pytensor_compat" in script.read_text() for script in SCRIPTS)


@pytest.mark.skipif(pytensor.__version__ not in RELEASES, reason="the tables do not list it")
def test_the_faults_show_on_stock_where_the_documents_say():
    expected = {name for name, releases in listed().items() if pytensor.__version__ in releases}
    assert set(failing("stock")) == expected


def test_no_fault_shows_with_the_shim():
    assert failing("ours") == {}
