"""A seeded share of the search for graphs on which our kernels and stock's linkers differ."""

import pytest

from tests.kernels import differential
from tests.kernels.differential_graphs import NAMES
from tests.support import quick


@pytest.mark.parametrize("family", quick(NAMES, "plain", "scan_gradient"))
def test_random_graphs_run_as_stock_runs_them(family):
    found = list(differential.search(0, 4, family))
    assert [row for row in found if row[2] == differential.FAULT] == []
    assert sum(verdict.startswith("agrees") for _, _, verdict, _ in found) >= 2
