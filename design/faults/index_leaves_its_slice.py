"""`x[:3][i]` becomes `x[i]`. Under a sampler, that reads the next variable of the model."""

import numpy as np
import pytensor
import pytensor.tensor as pt

x, i = pt.dvector("x"), pt.lscalar("i")
function = pytensor.function([x, i], x[:3][i], pytensor.Mode("py", "fast_run"))
np.testing.assert_raises(IndexError, function, [10, 20, 30, 99], 3)
