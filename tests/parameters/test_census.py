"""The census lists every reader of a constant, and its cases give stock's results."""

import functools
from collections import Counter

import pytensor.tensor as pt
import pytest
from pytensor.graph.rewriting.basic import (
    FromFunctionNodeRewriter,
    PatternNodeRewriter,
    in2out,
    node_rewriter,
)
from pytensor.graph.rewriting.db import EquilibriumDB, SequenceDB
from pytensor.tensor.rewriting.math import AlgebraicCanonizer

from tests.parameters import census, differential
from tests.parameters import differential_graphs as graphs
from tests.support import PY, python

CASES = census.CENSUS["structure"] | census.CENSUS["fact"]


def test_upstream_has_no_reader_that_the_census_lacks():
    # In a process of its own, since it imports, and so registers, every rewrite.
    result = python("-m", "tests.parameters.census", check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_name_has_one_verdict():
    assert [name for name, n in Counter(census.names_in(census.CENSUS)).items() if n > 1] == []


@node_rewriter([pt.exp])
def reads_data(fgraph, node):
    return node.inputs if node.inputs[0].data > 3 else None


@node_rewriter([pt.exp])
def reads_a_length(fgraph, node):
    return node.inputs if node.inputs[0].type.shape == (3,) else None


@node_rewriter([pt.exp])
def asks_a_helper(fgraph, node):
    return node.inputs if pt.get_scalar_constant_value(node.inputs[0]) == 3 else None


@node_rewriter([pt.exp])
def reads_nothing(fgraph, node):
    return [pt.alloc(node.inputs[0], 3)]


def test_the_detector_finds_new_readers_and_only_those():
    database, inner = SequenceDB(), EquilibriumDB()
    database.register("inner", inner, position=0)
    database.register("wrapped", in2out(reads_data, reads_nothing), position=1)
    for rewriter in (
        reads_a_length,
        asks_a_helper,
        PatternNodeRewriter((pt.exp, (pt.add, 3, "x")), "x", name="has_a_number"),
        PatternNodeRewriter((pt.exp, (pt.log, "x")), "x", name="has_none"),
    ):
        inner.register(census.name_of(rewriter), rewriter)
    missing = census.missing(census.readers(database))
    assert missing == ["asks_a_helper", "has_a_number", "reads_a_length", "reads_data"]


@pytest.fixture
def used(monkeypatch):
    """The names of the rewrites that have changed a graph."""
    names = set()

    def noting(stock):
        @functools.wraps(stock)
        def transform(rewriter, *arguments, **keywords):
            if result := stock(rewriter, *arguments, **keywords):
                names.add(census.name_of(rewriter))
            return result

        return transform

    for cls in (FromFunctionNodeRewriter, PatternNodeRewriter, AlgebraicCanonizer):
        monkeypatch.setattr(cls, "transform", noting(cls.transform))
    return names


#: On 3.0 another rewrite comes first, and takes every node that this one would.
SHADOWED = {"local_useless_AdvancedSubtensor1": "local_adv_idx_to_slice"}


@pytest.mark.parametrize("name", CASES)
def test_a_case_uses_its_rewrite_and_gives_stocks_result(name, used):
    job = graphs.plain_case(CASES[name]), PY, False
    with differential.quiet():
        stock = differential.Run(*job[:2])
        is_rewrite = "." not in name
        if is_rewrite and name not in census.readers():
            pytest.skip("on this line it is absent, or reads nothing")
        assert not differential.failed(stock.results[0]), stock.results[0]
        assert not is_rewrite or used & {name, SHADOWED.get(name)}, sorted(used)
        (found,) = differential.compare([job], Counter())
    assert not found, [differential.described(0, job, failure) for failure in found.values()]
