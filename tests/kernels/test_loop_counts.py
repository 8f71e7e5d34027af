"""How many loops each benchmark model makes over its rows, so that a lost fusion needs no clock."""

import functools
import re

import pytest

from pytensor_compat.kernels.data import merges_rows
from pytensor_compat.upstream import numba_runtime
from tests.support import RELEASE, quick

pytest.importorskip("pymc")
pytestmark = [
    pytest.mark.client,
    pytest.mark.skipif(numba_runtime.lanes() == 1, reason="this processor gets no lanes"),
    pytest.mark.skipif(RELEASE < (3, 4), reason="each release simplifies to other graphs"),
]

import pytensor_compat as pc  # noqa: E402
from benchmarks.category_models import MODELS  # noqa: E402
from benchmarks.likelihood_models import LIKELIHOODS, model_of  # noqa: E402

ROWS = 660
BUILDERS = {
    **{f"likelihood {name}": functools.partial(model_of, name) for name in LIKELIHOODS},
    **MODELS,
}
#: A walk has its first step, and its differences' two shares in the gradient. A hazard is
#: computed for each row, spread over the intervals, and added up again.
SEVERAL = {"random_walk": 5, "survival": 3}


@pytest.mark.parametrize("name", quick(BUILDERS, "softmax", "ordinal", "counts"))
def test_a_model_makes_one_loop_over_its_rows(name, shim):
    reset = merges_rows.set(False)
    try:
        steps = [row.what for row in pc.profile(BUILDERS[name](ROWS)).rows]
    finally:
        merges_rows.reset(reset)
    over_rows = [what for what in steps if re.match(rf"loop over ({ROWS}|{ROWS - 1}) ", what)]
    assert len(over_rows) == SEVERAL.get(name, 1), steps
    if name not in SEVERAL:
        assert not [what for what in steps if str(ROWS) in what and what not in over_rows]
