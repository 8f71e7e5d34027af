"""Helpers that several test modules share."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import strategies as st
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.mode import Mode
from pytensor.link.vm import VMLinker
from pytensor.tensor.blockwise import Blockwise

import pytensor_compat as pc
from pytensor_compat.upstream.lines import LEGACY

RELEASE = tuple(map(int, pytensor.__version__.split(".")[:2]))
ROOT = Path(__file__).parent.parent
PY = Mode(VMLinker(use_cloop=False, c_thunks=False), "fast_run")


def function(inputs, outputs, mode=PY, **options):
    """Compile for Python, inner graphs too, which on some lines take the default mode."""
    # Stock would also fold constants and run inner graphs through C, at seconds for each op.
    flags = {"cxx": ""} if mode is PY else {}
    with pytensor.config.change_flags(**flags):
        compiled = pytensor.function(
            inputs, outputs, mode=mode, on_unused_input="ignore", **options
        )

    def call(*arguments):
        with pytensor.config.change_flags(mode=PY, **flags):
            return compiled(*arguments)

    call.compiled = compiled
    call.ops = [node.op for node in compiled.maker.fgraph.toposort()]
    return call


def loop(step, **options):
    """A Scan. Before 3.1 it needs a mode of its own, or it waits for a C compiler."""
    return pytensor.scan(step, return_updates=False, **{"mode": PY if LEGACY else None, **options})


def quick(cases, *kept):
    """Cases for ``parametrize``, of which a bare ``scripts/test`` runs only some."""
    return [pytest.param(case, marks=() if case in kept else pytest.mark.slow) for case in cases]


def printed(thing):
    return pytensor.dprint(thing, file="str", print_destroy_map=True, print_type=True)


def draw(rng, loc=0.0, size=None):
    """The next generator, and a normal draw."""
    return pt.random.normal(loc, 1.0, size=size, rng=rng).owner.outputs


def last_steps():
    """The outcome of each stage of the latest compile."""
    return {step.stage: step for step in pc.explain()[-1].steps}


def python(*arguments, env=None, check=True, **options):
    """Run Python in a new process."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTENSOR_COMPAT"}
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env={**environment, **(env or {})},
        capture_output=True,
        text=True,
        timeout=900,
        **{"cwd": ROOT, **options},
    )
    assert not check or result.returncode == 0, result.stderr
    return result


def run_code(code, *arguments, **options):
    return python("-c", textwrap.dedent(code), *arguments, **options).stdout.strip()


# A recipe is a tree of tuples, so that one can be built twice, or changed in one place.
UNARY = {"sin": pt.sin, "tanh": pt.tanh, "neg": pt.neg, "cumsum": pt.cumsum}
BINARY = {"add": pt.add, "mul": pt.mul, "sub": pt.sub}
NESTINGS = ("ofg", "inline", "scan", "blockwise")

leaves = st.one_of(
    st.just(("x",)),
    st.just(("y",)),
    st.tuples(st.just("number"), st.sampled_from([0.5, 2.0, -1.5, 0.123456789])),
    st.tuples(st.just("data"), st.integers(0, 2)),
)
recipes = st.recursive(
    leaves,
    lambda part: st.one_of(
        st.tuples(st.sampled_from(sorted(UNARY)), part),
        st.tuples(st.sampled_from(sorted(BINARY)), part, part),
        st.tuples(st.sampled_from(NESTINGS), part, part),
    ),
    max_leaves=6,
)
VALUES = np.array([0.3, -0.7, 1.1]), np.array([1.3, 0.2, -0.4])


def vectors():
    return pt.dvector("x", shape=(3,)), pt.dvector("y", shape=(3,))


def build(recipe, x, y, ofg=OpFromGraph, blockwise=Blockwise):
    """A vector of length 3. A nesting applies its first part to its second and ``y``."""
    kind, *parts = recipe
    if kind in ("x", "y"):
        return x if kind == "x" else y
    if kind == "number":
        return x * np.float64(parts[0])
    if kind == "data":
        return y + np.random.default_rng(parts[0]).normal(size=3)
    if kind in UNARY or kind in BINARY:
        return {**UNARY, **BINARY}[kind](*(build(p, x, y, ofg, blockwise) for p in parts))

    def body(a, b):
        return pt.specify_shape(pt.sin(build(parts[0], a, b, ofg, blockwise)) + a * b, (3,))

    start = pt.specify_shape(build(parts[1], x, y, ofg, blockwise), (3,))
    if kind == "scan":
        return loop(body, outputs_info=[start], non_sequences=[y], n_steps=2)[-1]
    a, b = vectors()
    op = ofg([a, b], [body(a, b)], inline=kind == "inline")
    if kind == "blockwise":
        return blockwise(op, signature="(n),(n)->(n)")(pt.stack([start, y]), y).sum(0)
    return op(start, y)
