"""An op's constant is the caller's own array, so a later write changes the op."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph

x, weights = pt.dvector("x"), np.array([1.5, 2.5])
weigh = OpFromGraph([x], [x * pt.constant(weights)])
weights[:] = 0
found = pytensor.function([x], weigh(x), pytensor.Mode("py", "fast_run"))([2, 2])
np.testing.assert_array_equal(found, [3, 5])
