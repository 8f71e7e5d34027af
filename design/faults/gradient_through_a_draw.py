"""`grad` fails on an op that takes a generator, though not on the same graph written out."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph

a, rng = pt.dscalar("a"), pytensor.shared(np.random.default_rng(1))
following, noise = pt.random.normal(rng=(inner := rng.type())).owner.outputs
noisy, _ = OpFromGraph([a, inner], [a * noise, following])(a, rng)
found = pytensor.function([a], pt.grad(noisy, a), pytensor.Mode("py", "fast_run"))(3)
np.testing.assert_allclose(found, np.random.default_rng(1).normal())
