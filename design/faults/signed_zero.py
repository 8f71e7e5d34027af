"""The constants 0.0 and -0.0 are taken for equal, and merged."""

import numpy as np
import pytensor
import pytensor.tensor as pt

a = pt.dscalar("a")
angles = [pt.arctan2(np.float64(zero), a) for zero in (0.0, -0.0)]
found = pytensor.function([a], angles, pytensor.Mode("py", "fast_run"))(-1.0)
np.testing.assert_array_equal(found, [np.pi, -np.pi])
