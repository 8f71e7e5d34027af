import errno
import os
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pytensor_compat as pc
from pytensor_compat.cache import memory
from pytensor_compat.cache.store import Store
from tests.conversion.test_identity import Unnamed, scaled
from tests.support import function, last_steps


def name(number):
    return f"{number:064x}.graph"


def compile_afresh(mode="NUMBA", seed=0):
    """Compile with nothing in memory. Returns the outcome of each stage."""
    memory.clear_memory()
    x, data = pt.dscalar("x"), np.random.default_rng(seed).normal(size=30)
    assert_allclose(function([x], pt.exp(x * data), mode)(2.0), np.exp(2 * data))
    return [step.outcome for step in last_steps().values()]


def flip_a_bit(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize(
    "damage",
    [
        lambda c: c[: len(c) // 2],
        lambda c: b"",
        flip_a_bit,
        lambda c: c.replace(b"cache 1", b"cache 0"),
    ],
    ids=["truncated", "empty", "bit flipped", "other version"],
)
def test_a_damaged_entry_is_a_miss_and_is_written_again(folder, damage):
    pc.install(cache=folder)
    compile_afresh()
    for file in folder.iterdir():
        file.write_bytes(damage(file.read_bytes()))
    assert compile_afresh() == ["miss", "miss"]
    assert compile_afresh() == ["disk hit", "disk hit"]


def test_the_folder_works_when_copied_and_holds_none_of_the_data(folder, tmp_path):
    pc.install(cache=folder)
    compile_afresh()
    secret = np.random.default_rng(0).normal(size=30)[7].tobytes()
    assert not any(secret in file.read_bytes() for file in folder.iterdir())
    pc.install(cache=folder.rename(tmp_path / "elsewhere"))
    assert compile_afresh(seed=1) == ["disk hit", "disk hit"]


def test_an_op_with_no_canonical_form_never_reaches_disk(folder):
    pc.install(cache=folder)
    x, op = pt.dvector("x"), Unnamed()
    function([x], op(x))
    assert "memory only" in last_steps()["rewriting"].reason and not folder.exists()


def test_an_op_with_a_lambda_for_its_gradient_does(folder):
    pc.install(cache=folder)
    x = pt.dvector("x")
    for outcome in ("miss", "disk hit"):
        memory.clear_memory()
        run = function([x], pc.OpFromGraph([x], [pt.exp(x) * 2 + 1], **scaled(3.0))(x))
        assert last_steps()["rewriting"].outcome == outcome
        assert run([0.0]) == 3


@pytest.mark.parametrize("variable, limit", [("FILES", "3"), ("BYTES", "3500")])
def test_the_least_recently_used_entries_go_first(folder, monkeypatch, variable, limit):
    monkeypatch.setenv(f"PYTENSOR_COMPAT_CACHE_{variable}", limit)
    store = Store(folder)
    for number in range(3):
        store.write(name(number), bytes(1000))
        os.utime(folder / name(number), (number, number))
    (folder / "notes.txt").write_text("not ours")
    store.read(name(0))
    store.write(name(3), bytes(1000))
    assert {f.name for f in folder.iterdir()} == {name(0), name(2), name(3), "notes.txt"}
    assert store.clear() == 3 and (folder / "notes.txt").exists()


def test_a_bad_limit_is_named(folder, monkeypatch):
    monkeypatch.setenv("PYTENSOR_COMPAT_CACHE_FILES", "many")
    with pytest.raises(ValueError, match=r"PYTENSOR_COMPAT_CACHE_FILES.*'many'"):
        pc.install(cache=folder)


@pytest.mark.parametrize("mode", [0o777, 0o770])
def test_a_folder_that_others_can_write_is_refused(folder, mode):
    folder.mkdir()
    folder.chmod(mode)
    with pytest.raises(PermissionError, match=str(folder)):
        pc.install(cache=folder)


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_folder_warns_once_and_is_still_read(folder, monkeypatch, code):
    pc.install(cache=folder)
    compile_afresh("FAST_COMPILE")

    def refuse(*arguments):  # Permissions do not stop root, who may be running this.
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "replace", refuse)
    monkeypatch.setattr(os, "utime", refuse)
    x = pt.dscalar("x")
    with pytest.warns(RuntimeWarning, match="cannot write to the compile cache") as caught:
        assert [function([x], f(x))(0.0) for f in (pt.sin, pt.cos)] == [0, 1]
    assert len(caught) == 1 and not list(folder.glob("*.writing"))
    assert compile_afresh("FAST_COMPILE") == ["disk hit"]


def start(code, *arguments, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.Popen(command, env={**os.environ, **environment}, stderr=subprocess.PIPE)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_process_stopped_while_it_writes_leaves_the_cache_sound(folder, how):
    code = """
        import os, signal, sys, time
        signal.signal(signal.SIGINT, signal.default_int_handler)
        from pytensor_compat.cache.store import Store
        os.replace = lambda *paths: time.sleep(60)
        Store(sys.argv[1]).write("0" * 64 + ".graph", bytes(10**6))
    """
    with start(code, folder) as writer:
        while not any(f.stat().st_size > 10**6 for f in folder.glob("*.writing")):
            assert writer.poll() is None
            time.sleep(0.01)
        writer.send_signal(how)
    store = Store(folder)
    assert store.read(name(0)) is None
    for file in folder.iterdir():
        os.utime(file, (0, 0))
    store.write(name(0), b"whole")
    assert store.read(name(0)) == b"whole" and len(list(folder.iterdir())) == 1


def test_eight_processes_race_while_the_cache_is_cleared(folder):
    code = """
        import sys, warnings, pytensor_compat as pc
        warnings.simplefilter("error", RuntimeWarning)
        pc.install(cache=sys.argv[1])
        from tests.cache.test_store import *
        x = pt.dscalar()
        for turn in range(12):
            compile_afresh("NUMBA" if turn % 6 == 0 else "FAST_COMPILE", turn)
            assert function([x], x + np.float64(turn))(1.0) == turn + 1
    """
    racers = [start(code, folder, PYTENSOR_COMPAT_CACHE_FILES="6") for _ in range(8)]
    while any(racer.poll() is None for racer in racers):
        Store(folder).clear()
        time.sleep(0.5)
    assert [racer.communicate()[1] for racer in racers if racer.returncode] == []
    pc.install(cache=folder)
    compile_afresh()
    assert compile_afresh() == ["disk hit", "disk hit"]
