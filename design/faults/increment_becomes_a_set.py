"""A set and an increment by one index are fused into two sets."""

import numpy as np
import pytensor
import pytensor.tensor as pt

x, at = pt.dvector("x"), pt.lvector("at")
outputs = [x[at].inc(pt.exp(x)), x[at].set(pt.tanh(x))]
added, _ = pytensor.function([x, at], outputs, "NUMBA")([1.0, 2.0], [0, 1])
np.testing.assert_allclose(added, np.array([1, 2]) + np.exp([1, 2]))
