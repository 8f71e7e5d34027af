"""A Blockwise keeps a compiled function on its node, so it does not pickle once it has run."""

import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt

matrices = pt.dtensor3("matrices")
det = pytensor.function([matrices], pt.linalg.det(matrices), pytensor.Mode("py", "fast_run"))
det([np.eye(2)])
np.testing.assert_allclose(pickle.loads(pickle.dumps(det))([2 * np.eye(2)]), [4])
