"""A long compile says what it is doing in a terminal, and nowhere else."""

import contextlib
import os
import subprocess
import sys

import pytest

from tests.support import ROOT, python

#: A rewrite that takes as long as a large model would.
SLOW = """
import threading, time, pytensor, pytensor.tensor as pt, pytensor_compat as pc
from pytensor.compile.mode import Mode
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor_compat import progress
progress.QUIET_SECONDS = {quiet}
mode = Mode("py", "fast_compile").register((graph_rewriter(lambda graph: time.sleep(1.5)), 1))
threads = threading.active_count()
{call}
assert threading.active_count() == threads
"""
FUNCTION = "pytensor.function([x := pt.dscalar()], x + 1, mode=mode)"
SAMPLE = """import pymc as pm
with pm.Model():
    pm.Normal("x")
    options = dict(nuts_sampler="pymc", progressbar={}, compile_kwargs=dict(mode=mode))
    pm.sample(1, tune=1, chains=1, **options)
"""
TEXT = "s: simplifying"


def in_terminal(*flags, quiet=0.05, call=FUNCTION):
    ours, theirs = pytest.importorskip("pty").openpty()
    code = SLOW.format(quiet=quiet, call=call)
    command = [sys.executable, "-m", "pytensor_compat", "run", *flags, "-"]
    environment, shown = {**os.environ, "TERM": "xterm"}, b""
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=theirs, env=environment, cwd=ROOT
    ) as process:
        os.close(theirs)
        process.stdin.write(code.encode())
        process.stdin.close()
        with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while part := terminal.read(4096):  # It raises once the process has gone.
                shown += part
    assert process.returncode == 0, shown
    return shown.decode()


def test_a_terminal_shows_the_activity_and_then_erases_it():
    shown = in_terminal()
    assert TEXT in shown and "\x1b[2K" in shown.rpartition(TEXT)[2]


def test_a_quick_compile_shows_nothing():
    assert TEXT not in in_terminal(quiet=60)


def test_it_can_be_turned_off():
    assert TEXT not in in_terminal("--no-progress")


def test_a_pipe_gets_nothing():
    code = SLOW.format(quiet=0.05, call=f"pc.install(); {FUNCTION}")
    result = python("-c", code, env={"FORCE_COLOR": "1"})
    assert result.stdout == result.stderr == ""


@pytest.mark.client
@pytest.mark.slow
@pytest.mark.parametrize("progressbar", [True, False])
def test_it_follows_pymcs_progressbar(progressbar):
    pytest.importorskip("pymc")
    assert (TEXT in in_terminal(call=SAMPLE.format(progressbar))) == progressbar


@pytest.mark.client
def test_a_notebook_shows_it_under_the_cell_and_then_empties_it():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    updates = []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *arguments):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, *arguments)

    code = SLOW.format(quiet=0.05, call=f"pc.install(); {FUNCTION}")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    Client(notebook).execute()
    assert any(TEXT in text for text in updates)
    assert [output.data for output in notebook.cells[0].outputs] == [{"text/plain": ""}]
