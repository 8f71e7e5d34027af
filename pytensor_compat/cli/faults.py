"""The known faults that ``check`` tries. Each uses the stock API, and says whether all is well.

Run as a module, it prints one line of JSON for each.
"""

from __future__ import annotations

import json
import logging
import pickle
import sys
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.replace import vectorize_graph
from pytensor.link.vm import VMLinker
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.signal import convolve1d

import pytensor_compat

#: Its result is true if all is well.
Case = Callable[[], object]
FAULTS: dict[str, Case] = {}
PYTHON = Mode(VMLinker(use_cloop=False, c_thunks=False), "fast_run")


def fault(title: str) -> Callable[[Case], Case]:
    return lambda case: FAULTS.setdefault(title, case)


def _function(inputs: list[Any], outputs: Any, **options: Any) -> Any:
    return pytensor.function(inputs, outputs, mode=PYTHON, **options)


def _op(inputs: list[Variable], outputs: list[Any]) -> Callable[..., Any]:
    return OpFromGraph(inputs, outputs)


@fault("a NUMBA compile breaks the next compile")
def _second_compile() -> object:
    v, rows = pt.dvector("v"), pt.dmatrix("rows")
    diag = Blockwise(pt.diag(v).owner.op, signature="(n)->(n,n)")
    out = _op([rows], [diag(rows)])(rows)
    pytensor.function([rows], out, mode="NUMBA")
    return np.array_equal(
        pytensor.function([rows], out, mode="FAST_COMPILE")([[1, 1]]), [np.eye(2)]
    )


@fault("a compile changes the caller's graph")
def _graph_changes() -> object:
    v, rows = pt.dvector("v"), pt.dmatrix("rows")
    core = OpFromGraph([v], [pt.exp(v).cumsum() * 2 + 1])
    before = pytensor.dprint(core(v), file="str")
    pytensor.function([rows], Blockwise(core, signature="(n)->(n)")(rows), mode="NUMBA")
    return pytensor.dprint(core(v), file="str") == before


@fault("an inner node can be assigned to")
def _assignment() -> object:
    a = pt.dscalar("a")
    op = OpFromGraph([a], [pt.cosh(a)])
    try:
        op.fgraph.outputs[0].owner.op = pt.sinh(a).owner.op
    except AttributeError:
        return True
    return False


@fault("a constant aliases the caller's array")
def _aliasing() -> object:
    weights, v = np.array([1.5, 2.5]), pt.dvector("v")
    op = OpFromGraph([v], [v * pt.constant(weights)])
    weights[:] = 0
    return np.array_equal(_function([v], op(v))([2, 2]), [3, 5])


@fault("0.0 and -0.0 are taken for each other")
def _signed_zero() -> object:
    a = pt.dscalar("a")
    ops = [OpFromGraph([a], [pt.arctan2(np.float64(zero), a)]) for zero in (0.0, -0.0)]
    return np.allclose(_function([a], [op(a) for op in ops])(-1), [np.pi, -np.pi])


@fault("a subclass's ops with different bodies are merged")
def _subclass() -> object:
    class Labelled(OpFromGraph):
        __props__ = ()

    a = pt.dscalar("a")
    return np.array_equal(
        _function([a], [Labelled([a], [b])(a) for b in (a + 5, a * 5)])(2), [7, 10]
    )


@fault("Scans with different modes are equal")
def _scan_mode() -> object:
    v = pt.dvector("v")
    first, second = (
        pytensor.scan(pt.sin, sequences=[v], mode=mode, return_updates=False).owner.op
        for mode in ("FAST_RUN", "FAST_COMPILE")
    )
    return first != second


@fault("a function does not pickle once it has run")
def _pickle_after_run() -> object:
    matrices = pt.dtensor3("matrices")
    function = _function([matrices], pt.linalg.det(matrices))
    function([np.eye(2)])
    return np.allclose(pickle.loads(pickle.dumps(function))([2 * np.eye(2)]), [4])


@fault("a deep inner graph does not pickle")
def _deep() -> object:
    a = out = pt.dscalar("a")
    for _ in range(3000):
        out = pt.sin(out)
    return len(pickle.loads(pickle.dumps(OpFromGraph([a], [out]))).fgraph.apply_nodes) == 3000


@fault("an unused output is computed")
def _unused_output() -> object:
    v = pt.dvector("v")
    wanted, _ = _op([v], [v + 1, v[5]])(v)
    return np.array_equal(_function([v], wanted)([1]), [2])  # v[5] would raise.


@fault("a loop over constants runs on every call")
def _constant_loop() -> object:
    a = pt.dscalar("a")
    steps = pytensor.scan(pt.cos, outputs_info=[pt.ones(())], n_steps=9, return_updates=False)
    nodes = _function([a], a * steps[-1]).maker.fgraph.apply_nodes
    return not any("Scan" in type(node.op).__name__ for node in nodes)


@fault("a rewrite named in the mode misses inner graphs")
def _named_rewrite() -> object:
    a = pt.dscalar("a")
    op = _op([a], [pt.mul(pytensor.raise_op.assert_op(a, a > 0), 2)])
    return pytensor.function([a], op(a), mode=PYTHON.including("local_remove_all_assert"))(-1) == -2


@fault("chained batched convolutions run in object mode")
def _convolutions() -> object:
    signal, taps = pt.dvector("signal", shape=(7,)), pt.dvector("taps", shape=(3,))
    many = pt.dmatrix("many", shape=(2, 3))
    smooth = convolve1d(convolve1d(signal, taps, mode="full"), taps, mode="valid")
    gradient = pt.grad(pt.sqr(vectorize_graph(smooth, {taps: many})).sum(), signal)
    nodes = pytensor.function([signal, many], gradient, mode="NUMBA").maker.fgraph.apply_nodes
    return not any(isinstance(node.op, Blockwise) for node in nodes)


def _noisy_op() -> tuple[Variable, Variable]:
    rng = pytensor.shared(np.random.default_rng(1))
    a, inner = pt.dscalar("a"), rng.type()
    following, noise = pt.random.normal(0.0, 1.0, rng=inner).owner.outputs
    return a, _op([a, inner], [a * noise, following])(a, rng)[0]


@fault("grad fails on an op with a generator")
def _random_gradient() -> object:
    a, noisy = _noisy_op()
    return np.allclose(_function([a], pt.grad(noisy, a))(3), np.random.default_rng(1).normal())


@fault("vectorize_graph fails on an op with a generator")
def _random_batch() -> object:
    (a, noisy), v = _noisy_op(), pt.dvector("v")
    draws = _function([v], vectorize_graph(noisy, {a: v}))([1, 2])
    return np.allclose(draws, np.random.default_rng(1).normal() * np.array([1, 2]))


def outcome(case: Case) -> str:
    """``ok``, ``wrong`` or the name of an error."""
    try:
        return "ok" if case() else "wrong"
    except Exception as error:
        return type(error).__name__


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.ERROR)
    if sys.argv[1:] == ["shim"]:
        pytensor_compat.install()
    # Where an inner graph is compiled in the default mode, it need not wait for a C compiler.
    with pytensor.config.change_flags(mode=PYTHON):
        for name, run in FAULTS.items():
            print(json.dumps([name, outcome(run)]), flush=True)
