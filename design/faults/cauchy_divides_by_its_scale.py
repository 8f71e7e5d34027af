"""Numba's Cauchy draw is `(loc + standard) / scale`, and not `loc + scale * standard`."""

import numpy as np
import pytensor
import pytensor.tensor as pt

draws = pt.random.cauchy(100, 5, size=10_000, rng=pytensor.shared(np.random.default_rng(0)))
quartiles = np.quantile(pytensor.function([], draws, "NUMBA")(), [0.25, 0.5, 0.75])
np.testing.assert_allclose(quartiles, [95, 100, 105], atol=1)
