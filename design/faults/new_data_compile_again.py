"""A constant is part of the key of Numba's cache, so each data set is compiled anew."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core import event


def compiles_for_new_data():
    mean, data = pt.dscalar("mean"), np.random.default_rng().normal(size=100)
    with event.install_recorder("numba:run_pass") as passes:
        pytensor.function([mean], pt.sqr(data - mean).sum(), "NUMBA")(0.5)
    return bool(passes.buffer)


compiles_for_new_data()
assert not compiles_for_new_data()
