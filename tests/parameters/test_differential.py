"""Never a worse number than stock's, on random graphs; and the search can tell."""

from collections import Counter

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.rewriting.basic import node_rewriter, out2in

from pytensor_compat.options import in_force
from tests.parameters import differential
from tests.parameters import differential_graphs as graphs
from tests.support import PY

#: The seed and number of each case that still breaks the promise, the lines where it does, and why.
KNOWN = {
    (100, 1888): (("3.4",), "freezing merges two equal parts, which changes the gradient"),
}


def known(key):
    lines, reason = KNOWN[key]
    fails = pytensor.__version__.startswith(lines)
    return pytest.param(*key, marks=pytest.mark.xfail(fails, reason=reason, strict=True))


@pytest.mark.parametrize(("seed", "number"), [known(key) for key in KNOWN])
def test_a_known_case_keeps_the_promise(seed, number):
    assert list(differential.search(seed, [number], Counter(), shrink=False)) == []


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_keep_the_promise(seed):
    counts = Counter()
    numbers = [number for number in range(1, 61) if (seed, number) not in KNOWN]
    assert list(differential.search(seed, numbers, counts, numba_every=40)) == []
    assert counts["graphs"] > 50 and counts["warm runs that reused something"] > 15


def kinds_of_failure(text):
    with differential.quiet():
        return set(*differential.compare([(graphs.plain_case(text), PY, False)], Counter()))


def as_written(op):
    """The function, hidden from the rewrites that would match it."""
    return lambda value: graphs.inner(op, value)


@pytest.mark.parametrize(
    ("text", "op", "fault"),
    [
        ("pt.expm1(x)", pt.expm1, lambda v: as_written(pt.exp)(v) - 1),
        ("pt.softplus(x)", pt.softplus, lambda v: pt.log1p(as_written(pt.exp)(v))),
        ("pt.sin(x)", pt.sin, lambda v: pt.cos(v - np.pi / 2 + 1e-8)),
    ],
    ids=["small result", "overflow", "ninth digit"],
)
def test_a_worse_number_is_found(register, text, op, fault):
    @node_rewriter([op])
    def faulty(fgraph, node):
        return None if in_force() is None else [fault(*node.inputs)]

    register(out2in(faulty))
    assert kinds_of_failure(text) == {"value"}


def test_the_judge_accepts_only_what_is_promised():
    case = graphs.plain_case("pt.log(inner(pt.exp,x))")
    with differential.quiet():
        stock = differential.Run(case, PY)

        def verdict(want, got, at=1e-12, length=5):
            point = np.full((2, length), at)
            want, got = (v if differential.failed(v) else np.full(length, v) for v in (want, got))
            return differential.broken_promise(stock, want, got, point)

        rounded = np.log(np.exp(1e-12))
        assert verdict(rounded, 1e-12) is None
        assert verdict(1e-12, 0.0) == "value"
        assert verdict(np.inf, 800.0, at=800.0) is None
        assert verdict(1.0, np.float32(1.0), at=1.0) == "dtype"
        assert verdict(1.0, ValueError(), at=1.0) == "new error"
        stock = differential.Run(graphs.plain_case("pt.log(x)"), PY)
        assert verdict(-np.inf, 0.0, at=0.0) == "-inf lost"
        stock = differential.Run(graphs.plain_case("x+d-d"), PY)
        assert verdict(ValueError(), 1.0, length=6) == "error lost"
    assert not differential.same(np.array(1.0), np.array(1 + 1e-11))
