"""Give one rewritten graph to our kernels and to stock's linkers, and compare what they do.

    python -m tests.kernels.differential --seed 0 --count 5000
    python -m tests.kernels.differential --seed 17 --count 1 --family scan --show

Graphs are numbered from ``--seed`` on. Stock's Numba code is slow to compile, so the Python
linker judges first, and Numba is asked where the two disagree. The graphs run in a process of
their own, so that a crash is reported and the search goes on. The exit status is 1 on a fault.
"""

import argparse
import contextlib
import copy
import faulthandler
import gc
import json
import logging
import random
import subprocess
import sys
import time
import warnings
from collections import Counter
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytensor
import scipy.sparse
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.traversal import ancestors
from pytensor.link.basic import PerformLinker

import pytensor_compat as pc
from pytensor_compat.kernels.linking import BoundKernel
from pytensor_compat.shim import inner_graphs
from tests.kernels import differential_graphs as graphs
from tests.support import PY, ROOT, last_steps

AGREES, FAULT = "agrees with the Python linker", "FAULT"
AGREES_WITH_NUMBA = "agrees with stock's Numba code"
OURS = "our kernel"
SECONDS_FOR_ONE_GRAPH = 300
#: Elements on each side of an argument, which nothing may write to.
MARGIN = 16


class Call(NamedTuple):
    """What one call did. ``aliases`` has a pair for each result and argument that share memory."""

    results: list
    error: Exception | None = None
    aliases: frozenset = frozenset()
    changed: frozenset = frozenset()


def laid_out(value, layout):
    """A copy in some layout, and the larger array that it lies in."""
    if not isinstance(value, np.ndarray):
        return copy.deepcopy(value), None
    step = {"strided": 2, "reversed": -1}.get(layout, 1)
    memory = np.full(value.size * abs(step) + 2 * MARGIN, 77).astype(value.dtype)
    flat = memory[MARGIN : len(memory) - MARGIN][::step]
    array = flat.reshape(value.shape, order="F" if layout == "F" else "C")
    array[...] = value
    return array, memory


def snapshot(result):
    if isinstance(result, np.random.Generator):
        return result.bit_generator.state
    return result.copy() if scipy.sparse.issparse(result) else np.array(result)


def call(function, values, layouts):
    """Returns what the call did, and the results themselves."""
    arguments, memories = zip(*map(laid_out, values, layouts), strict=True) if values else ((), ())
    before = copy.deepcopy(memories)
    try:
        results = list(function(*arguments))
    except Exception as error:
        return Call([], error.with_traceback(None)), []
    aliases, changed = set(), set()
    for i, (old, new) in enumerate(zip(before, memories, strict=True)):
        if old is None:
            continue
        if old.tobytes() != new.tobytes():
            changed.add(i)
        if any(old[end].tobytes() != new[end].tobytes() for end in np.s_[:MARGIN, -MARGIN:]):
            return Call([], MemoryError(f"it wrote beside argument {i}")), []
        arrays = [(j, r) for j, r in enumerate(results) if isinstance(r, np.ndarray)]
        aliases |= {(j, i) for j, result in arrays if np.may_share_memory(result, new)}
    return Call(list(map(snapshot, results)), None, frozenset(aliases), frozenset(changed)), results


def unequal(ours, theirs, tolerance):
    """How two results differ, or None."""
    if type(ours) is not type(theirs):
        return f"a {type(ours).__name__} for a {type(theirs).__name__}"
    if isinstance(ours, dict):
        return None if ours == theirs else "a generator in another state"
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{ours.dtype}{ours.shape} for {theirs.dtype}{theirs.shape}"
    if scipy.sparse.issparse(ours):
        ours, theirs = ours.toarray(), theirs.toarray()
    if ours.dtype.kind in "biu":
        close = ours == theirs
    else:
        sizes = abs(theirs[np.isfinite(theirs)])
        typical = max(np.median(sizes), 1) if sizes.size else 1
        close = np.isclose(ours, theirs, tolerance, tolerance * typical, equal_nan=True)
    if np.all(close):
        return None
    at = tuple(np.argwhere(~close)[0].tolist())
    return f"{ours[at]} for {theirs[at]} at {at}, and {np.sum(~close) - 1} more of {ours.size}"


def destroyed(fgraph):
    """The positions of the arguments that a graph may overwrite."""
    destroyers = getattr(fgraph, "destroyers", lambda given: ())
    return {i for i, given in enumerate(fgraph.inputs) if destroyers(given)}


def difference(ours, theirs, tolerance, given_up=frozenset()):
    """An argument that is ``given_up`` to the graph may hold a result, or may be left alone."""
    if ours.error or theirs.error:
        same = type(ours.error) is type(theirs.error)
        return None if same else f"the error {ours.error!r:.300} for {theirs.error!r:.300}"
    for i, pair in enumerate(zip(ours.results, theirs.results, strict=True)):
        if found := unequal(*pair, tolerance):
            return f"result {i} is {found}"
    if {i for _, i in ours.aliases ^ theirs.aliases} - given_up:
        return f"(result, argument) share memory: {set(ours.aliases)} for {set(theirs.aliases)}"
    return None


def live_allocations():
    from numba.core.runtime import _nrt_python as runtime

    runtime.memsys_enable_stats()
    return runtime.memsys_get_stats_mi_alloc() - runtime.memsys_get_stats_mi_free()


def misbehaviour(function, fgraph, values, layouts, first, results):
    """What is wrong with a call that gave results, whatever the right numbers are."""
    for i in first.changed - destroyed(fgraph):
        return f"argument {i} was overwritten"
    arrays = [result for result in results if isinstance(result, np.ndarray)]
    arrays = [array for array in arrays if array.flags.writeable]
    for array in arrays:
        array[...] = 1
    live = live_allocations()
    second = call(function, values, layouts)[0]
    if found := difference(second, first, 0):
        return f"in a second call, {found}"
    if not all((array == 1).all() for array in arrays):
        return "a second call changed the results of the first"
    if live_allocations() > live and (gc.collect(), live_allocations() > live)[1]:
        return f"a call leaks {live_allocations() - live} arrays"
    return None


def python_linked(fgraph):
    """Stock's Python code for a graph that is rewritten already."""
    run, inputs, outputs = PerformLinker(allow_gc=False).accept(fgraph).make_thunk()

    def function(*arguments):
        for container, argument in zip(inputs, arguments, strict=True):
            container.storage[0] = argument
        run()
        return [container.storage[0] for container in outputs]

    return function


def by_python(fgraph, values, layouts):
    """Also tells whether it divided by zero, where only Numba's code raises."""
    divisions = []
    with pytensor.config.change_flags(mode=Mode(PY.linker, None)):
        with np.errstate(divide="call", call=lambda kind, flag: divisions.append(kind)):
            found = call(lambda *given: python_linked(fgraph)(*given), values, layouts)[0]
    return found, bool(divisions)


@contextlib.contextmanager
def before_linking():
    """Before 3.1, linking gives inner graphs in-place ops, which Python's linker refuses."""
    clones, rewrite_all = {}, inner_graphs.rewrite_all

    def cloning(fgraph):
        clones[fgraph] = fgraph.clone()
        rewrite_all(fgraph)

    with mock.patch.object(inner_graphs, "rewrite_all", cloning):
        yield clones


def function_of(case, mode="NUMBA"):
    return pytensor.function(
        case.inputs, case.outputs, mode, case.updates, on_unused_input="ignore"
    )


def without_structure(seed, family):
    """The function whose matrices are all taken for general ones, as they are on stock."""
    return function_of(graphs.case(seed, family), get_mode("NUMBA").excluding("use_structure"))


def judge(seed, family, always_numba=False, show=False, begin=lambda stage: None):
    """The verdict on one graph, and its details. ``begin`` is told of each stage."""
    begin("building and rewriting")
    try:
        with before_linking() as unlinked:
            compiled = function_of(case := graphs.case(seed, family))
    except Exception as error:
        return "PyTensor does not build it", f"{error!r:.300}"
    fgraph, kernel = compiled.maker.fgraph, compiled.vm.jit_fn
    values = [case.values[given.variable] for given in compiled.maker.inputs]
    if not isinstance(kernel, BoundKernel):
        return FAULT, f"it has no kernel: {last_steps()['kernel']}"
    record, chooser = pc.explain()[-1], random.Random(seed)
    choices = ["C", "F", "strided", "reversed"] if chooser.random() < 0.35 else ["C"]
    layouts = [chooser.choice(choices) for _ in values]
    dtypes = {getattr(v.type, "dtype", "") for v in ancestors(o.variable for o in case.outputs)}
    dtypes |= {getattr(value, "dtype", "") and value.dtype.name for value in values}
    tolerance = case.tolerance or (2e-3 if dtypes & {"float32", "complex64"} else 1e-9)
    if show:
        pytensor.dprint(fgraph, print_type=True, print_destroy_map=True, file=sys.stderr)
        for given, value, layout in zip(fgraph.inputs, values, layouts, strict=True):
            print(given, layout, np.shape(value), repr(value), file=sys.stderr)

    begin(OURS)
    ours, results = call(kernel, values, layouts)
    if show:
        print(record, ours, sep="\n", file=sys.stderr)
    if declined := [s for s in record.steps if s[:2] == ("kernel", "bypass")]:
        if ours.error:
            return "Numba does not compile it", f"{ours.error!r:.300}"
        return FAULT, f"it fell back on stock: {declined[0].reason:.600}"
    if not ours.error and (found := misbehaviour(kernel, fgraph, values, layouts, ours, results)):
        return FAULT, found

    if family == "covariances":  # The linkers below get the graph that our rewrite has made.
        general = call(without_structure(seed, family).vm.jit_fn, values, layouts)[0]
        if found := difference(ours, general, tolerance, destroyed(fgraph)):
            return FAULT, f"against the graph of general matrices, {found}"

    begin("the Python linker")
    python, has_divided_by_zero = by_python(unlinked.get(fgraph, fgraph), values, layouts)
    from_python = difference(ours, python, tolerance, destroyed(fgraph))
    if not (from_python or has_divided_by_zero or always_numba):
        return AGREES, type(ours.error).__name__ if ours.error else ""
    if isinstance(python.error, IndexError) and not ours.error:  # Numba would read anything.
        return FAULT, f"against Python, {from_python}"

    begin("stock's Numba code")
    # Built anew: on a Scan that was rewritten for Numba, Python may have overwritten a constant.
    fresh = function_of(graphs.case(seed, family)).vm.jit_fn.kernel
    numba = call(lambda *given: fresh.stock(*given), values, layouts)[0]
    from_numba = difference(ours, numba, tolerance, destroyed(fgraph))
    if not from_numba:
        return AGREES_WITH_NUMBA, f"against Python, {from_python}" if from_python else ""
    if not from_python and not isinstance(numba.error, ZeroDivisionError):
        return AGREES, f"against Numba, {from_numba}"
    return FAULT, f"against Numba, {from_numba}; against Python, {from_python}"


def work(options):
    """Judge graphs in this process, and print a line as each stage begins and each graph ends."""

    def say(*message):
        print("\n" + json.dumps(["differential", *message]), flush=True)

    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    np.seterr(all="ignore")
    faulthandler.enable()
    pc.install()
    with pytensor.config.change_flags(cxx=""):
        for seed in range(options.seed, options.seed + options.count):
            faulthandler.dump_traceback_later(SECONDS_FOR_ONE_GRAPH, exit=True)
            always = bool(options.numba_every) and seed % options.numba_every == 0
            family = options.family or graphs.family_of(seed)
            say(*judge(seed, family, always, options.show, say))


def search(seed, count, family=None, *options):
    """Yield the seed, the family, the verdict and the details of each graph."""
    end = seed + count
    while seed < end:
        # Machine code is never unloaded, so a process takes only so many graphs.
        command = [sys.executable, "-m", "tests.kernels.differential", "--in-this-process"]
        command += ["--seed", str(seed), "--count", str(min(end - seed, 500)), *options]
        command += ["--family", family] if family else []
        stage = None
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=ROOT) as process:
            try:
                for line in filter(lambda line: line.startswith('["differ'), process.stdout):
                    _, stage, *details = json.loads(line)
                    if details:
                        yield seed, family or graphs.family_of(seed), stage, details[0]
                        seed, stage = seed + 1, None
            except GeneratorExit:
                process.kill()
                raise
        if process.returncode:
            verdict = "stock crashes" if stage == "stock's Numba code" else FAULT
            details = f"the process ended with {process.returncode} in {stage}"
            yield seed, family or graphs.family_of(seed), verdict, details
            seed += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0, help="the number of the first graph")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--family", choices=graphs.NAMES, help="only graphs of this family")
    parser.add_argument("--numba-every", type=int, default=0, help="ask Numba about these too")
    parser.add_argument("--minutes", type=float, default=np.inf, help="stop after this long")
    parser.add_argument("--show", action="store_true", help="print each graph and its values")
    parser.add_argument("--verbose", action="store_true", help="print every verdict")
    parser.add_argument("--in-this-process", action="store_true", help="as for a debugger")
    options = parser.parse_args()
    if options.in_this_process:
        return work(options)
    passed = ["--numba-every", str(options.numba_every), *["--show"] * options.show]
    verdicts, deadline = Counter(), time.monotonic() + 60 * options.minutes
    for seed, family, verdict, details in search(
        options.seed, options.count, options.family, *passed
    ):
        verdicts[verdict] += 1
        if verdict == FAULT or options.verbose:
            print(f"--seed {seed} --family {family}: {verdict}: {details}", flush=True)
        if time.monotonic() > deadline:
            break
    for verdict, count in verdicts.most_common():
        print(f"{count:6} {verdict}")
    return int(FAULT in verdicts)


if __name__ == "__main__":
    sys.exit(main())
