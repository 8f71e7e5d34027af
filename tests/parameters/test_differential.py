"""Stock's graph, numbers and errors, on random graphs; and the search can tell."""

from collections import Counter

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.graph.rewriting.basic import node_rewriter, out2in

from pytensor_compat.options import in_force
from tests.parameters import cut, differential
from tests.parameters import differential_graphs as graphs
from tests.support import PY, function, quick


@pytest.mark.parametrize("seed", quick(range(4), 0, 1))
def test_random_graphs_are_simplified_and_computed_as_on_stock(seed):
    counts = Counter()
    assert list(differential.search(seed, range(1, 51), counts, numba_every=10)) == []
    assert counts["graphs"] > 40 and counts["hits on entries of other data"] > 0


def kinds_of_failure(text):
    with differential.quiet():
        return set(*differential.compare([(graphs.plain_case(text), PY, "empty")], Counter()))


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
def test_another_number_is_found(register, text, op, fault):
    @node_rewriter([op])
    def faulty(fgraph, node):
        return None if in_force() is None else [fault(*node.inputs)]

    register(out2in(faulty))
    assert kinds_of_failure(text) == {"graph at the cut", "value"}


def test_a_fix_is_named_as_the_cause_of_its_difference():
    def differs():
        a = pt.dscalar()
        angles = [pt.arctan2(np.float64(zero), a) for zero in (0.0, -0.0)]
        return function([a], angles)(-1.0) == [np.pi, -np.pi]

    assert not differs()
    assert cut.fixes_behind(differs) == ["fix: merging constants"]
    assert cut.fixes_behind(lambda: True) is None


def test_the_judge_accepts_only_rounding():
    with differential.quiet():
        stock = differential.Run(graphs.plain_case("pt.exp(x)"), PY)

        def verdict(*results):
            want, got = (v if differential.failed(v) else np.full(5, v) for v in results)
            return differential.difference(stock, want, got, np.zeros((2, 5)))

        assert verdict(1.0, 1 + 1e-15) is verdict(ValueError(), TypeError()) is None
        assert verdict(1.0, 1 + 1e-8) == verdict(np.inf, 800.0) == verdict(1e-12, 0.0) == "value"
        assert verdict(1.0, np.float32(1.0)) == "dtype"
        assert verdict(1.0, ValueError()) == "new error"
        assert verdict(ValueError(), 1.0) == "error lost"
