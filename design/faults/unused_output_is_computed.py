"""An OpFromGraph computes an output that nobody uses. Here that one raises."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph

x = pt.dvector("x")
wanted, _ = OpFromGraph([x], [x + 1, x[5]])(x)
found = pytensor.function([x], wanted, pytensor.Mode("py", "fast_run"))([1])
np.testing.assert_array_equal(found, [2])
