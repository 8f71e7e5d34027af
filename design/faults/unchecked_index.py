"""Numba's code reads past the end of an array, where the Python linker raises."""

import numpy as np
import pytensor
import pytensor.tensor as pt

effects, groups = pt.dvector("effects"), pt.lvector("groups")
function = pytensor.function([effects, groups], pt.exp(effects[groups]), "NUMBA")
memory = np.zeros(4)  # So that the read stays in memory that is ours.
np.testing.assert_raises(IndexError, function, memory[:3], [1, 2, 3])
