"""A seeded share of the search for graphs that prepared data get wrong."""

import pytest

from tests.data import differential
from tests.support import quick


@pytest.mark.parametrize("first", quick(range(0, 80, 16), 0))
def test_random_graphs_give_the_values_of_all_their_rows(first):
    found = list(differential.search(first, 16))
    assert [row for row in found if row[1] == differential.FAULT] == []
    assert sum(done == "merged" for _, _, done in found) >= 8
