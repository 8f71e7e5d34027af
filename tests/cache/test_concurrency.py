"""Threads, forks, and processes that share a folder."""

import multiprocessing
import os
import pkgutil
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose

import pytensor_compat as pc
from pytensor_compat.cache import usage
from pytensor_compat.cache.store import Store
from tests.cache.test_store import compile_afresh
from tests.support import PY, run_code

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def fit(seed, mode=PY):
    x, data = pt.dscalar("x"), np.random.default_rng(seed).normal(size=20 + seed)
    ours, numpys = [(pt.sin, np.sin), (pt.tanh, np.tanh), (pt.exp, np.exp)][seed % 3]
    compiled = pytensor.function([x], ours(x * data).sum(), mode=mode)
    assert_allclose(compiled(0.5), numpys(0.5 * data).sum())


@pytest.mark.parametrize("mode", [PY, "NUMBA"], ids=["Python", "Numba"])
def test_threads_get_their_own_results_and_each_compile_is_counted(folder, mode):
    pc.install(cache=folder)
    # PyTensor changes these while it compiles, and threads may restore them out of order.
    flags = {flag: getattr(pytensor.config, flag) for flag in ("mode", "traceback__limit")}
    with pytensor.config.change_flags(**flags), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda seed: fit(seed, mode), range(24)))
    info = pc.cache_info()
    assert len(pc.explain()) == 24
    assert mode is PY or (info.hits + info.misses == 24 and info.hits >= 12)


@pytest.mark.parametrize("meanwhile", ["another_thread_links", "ctrl_c"])
def test_machine_code_that_is_half_loaded_cannot_end_the_process(folder, meanwhile):
    code = """
        import contextlib, itertools, sys, threading
        import numpy as np, pytensor, pytensor.tensor as pt, pytensor_compat as pc
        from pytensor_compat.kernels.llvm import machine_code
        from pytensor_compat.kernels.runtime import runtime

        def another_thread_links():
            thread = threading.Thread(target=machine_code.address_of, args=[runtime.ENTER])
            thread.start(), thread.join()

        def ctrl_c():
            raise KeyboardInterrupt

        def trace(frame, event, argument):
            if frame.f_code is machine_code.load.__code__:
                if next(lines) == stop:
                    globals()[sys.argv[2]]()
                return trace

        pc.install(cache=sys.argv[1])
        x, point = pt.dvector(), np.linspace(0, 1, 3)
        first = pytensor.function([x], pt.sin(x), mode="NUMBA")
        first(point)
        for stop in itertools.count():
            # Each has a new driver, which calls a new loop.
            y, expected, lines = x, point, itertools.count()
            for bit in f"{stop + 2:b}":
                name = "cos" if bit == "1" else "sin"
                y, expected = getattr(pt, name)(y), getattr(np, name)(expected)
            compiled = pytensor.function([x], y, mode="NUMBA")
            with contextlib.suppress(KeyboardInterrupt):
                sys.settrace(trace), compiled(point)
            sys.settrace(None)
            another_thread_links()
            np.testing.assert_allclose(compiled(point), expected)
            if next(lines) <= stop:
                break
        print(stop)
    """
    assert int(run_code(code, folder, meanwhile)) > 20


@needs_fork
@pytest.mark.parametrize(
    "lock",
    [
        "pytensor_compat.cache.memory:entries._lock",
        "pytensor_compat.cache.report:history._lock",
        "pytensor_compat.collector:_lock",
        "pytensor_compat.shim.verifying:turn",
        "pytensor_compat.shim.switch:_shim.lock",
        "frozen_graph.interning:_lock",
    ],
)
def test_a_child_compiles_though_a_thread_held_a_lock_at_the_fork(folder, lock):
    pc.install(cache=folder)
    fit(0)
    held, forked, lock = threading.Event(), threading.Event(), pkgutil.resolve_name(lock)

    def hold():
        with lock:
            held.set()
            forked.wait(2)  # A fork may also wait for the lock.

    def work():
        pc.install(cache=folder)
        fit(1)

    holder = threading.Thread(target=hold)
    child = multiprocessing.get_context("fork").Process(target=work)
    holder.start(), held.wait(), child.start(), forked.set(), holder.join()
    child.join(20)
    child.kill()
    assert child.exitcode == 0


@needs_fork
@pytest.mark.parametrize("how", ["SIGKILL", "SIGINT"])
def test_a_writer_stopped_at_any_line_leaves_the_cache_sound(tmp_path, how):
    code = """
        import itertools, os, signal, sys
        from pytensor_compat.cache import memory, store, usage
        signal.signal(signal.SIGINT, signal.default_int_handler)
        usage._MERGED_EVERY_BYTES, names = 1, [f"{n:064x}.kernel" for n in range(3)]

        def write(folder):
            folder.write(names[2], b"new" * 10**4)
            memory.use_store(folder)
            usage.log(usage.Usage("model", hits=1, entries={"0"}))

        for stop in itertools.count():
            folder, lines = store.Store(f"{sys.argv[1]}/{stop}"), itertools.count()
            folder.write(names[0], b"old"), folder.write(names[1], b"old")

            def trace(frame, event, argument):
                if frame.f_code.co_filename in (store.__file__, usage.__file__):
                    if next(lines) == stop:
                        os.kill(os.getpid(), getattr(signal, sys.argv[2]))
                    return trace

            if os.fork() == 0:
                try:
                    sys.settrace(trace), write(folder), sys.settrace(None), os._exit(0)
                finally:
                    os._exit(1)
            finished = os.wait()[1] == 0
            assert folder.read(names[2]) in (None, b"new" * 10**4)
            assert all(folder.read(file.path.name) for file in folder.files())
            for file in folder.folder.glob("*.writing"):
                os.utime(file, (0, 0))
            write(folder)
            assert folder.read(names[2]) and usage.by_model(folder)[0].hits in (1, 2)
            assert len(os.listdir(folder.folder)) == 3  # Two entries, and the log.
            if finished:
                break
        print(stop)
    """
    assert int(run_code(code, tmp_path, how, env={"PYTENSOR_COMPAT_CACHE_FILES": "2"})) > 50


def start(count, code, folder, **environment):
    prelude = """
        import sys, warnings, pytensor_compat as pc
        warnings.simplefilter("error", RuntimeWarning)
        pc.install(cache=sys.argv[1])
        from tests.cache.test_store import *
    """
    command = [sys.executable, "-c", textwrap.dedent(prelude) + textwrap.dedent(code), folder]
    options = {"env": {**os.environ, **environment}, "stderr": subprocess.PIPE}
    return [subprocess.Popen(command, **options) for _ in range(count)]


def errors(processes):
    ended = [(process.communicate()[1], process.returncode) for process in processes]
    return [error for error, status in ended if status]


@pytest.mark.slow
def test_eight_processes_fill_one_empty_folder(folder):
    assert errors(start(8, "compile_afresh()", folder)) == []
    store = Store(folder)
    assert all(store.read(file.path.name) for file in store.files())
    assert not list(folder.glob("*.writing"))
    (total,) = usage.by_model(store)
    assert total.hits + total.misses >= 16
    # In a process like theirs: this one has other flags, and so other keys.
    ninth = start(1, 'assert compile_afresh(seed=1) == "disk hit"', folder)
    assert errors(ninth) == []


@pytest.mark.slow
def test_eight_processes_race_while_the_cache_is_cleared(folder):
    code = """
        x = pt.dscalar()
        for turn in range(12):
            compile_afresh(turn)
            assert function([x], x + np.float64(turn))(1.0) == turn + 1
    """
    racers = start(8, code, folder, PYTENSOR_COMPAT_CACHE_FILES="6")
    while any(racer.poll() is None for racer in racers):
        Store(folder).clear()
        time.sleep(0.5)
    assert errors(racers) == []
    pc.install(cache=folder)
    compile_afresh()
    assert compile_afresh() == "disk hit"
