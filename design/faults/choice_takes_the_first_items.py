"""Numba's choice without replacement takes `k` items out of the first `k`."""

import numpy as np
import pytensor
import pytensor.tensor as pt

rng = pytensor.shared(np.random.default_rng(0))
chosen = pt.random.choice(np.arange(1000), size=10, replace=False, rng=rng)
assert pytensor.function([], chosen, "NUMBA")().max() >= 10
