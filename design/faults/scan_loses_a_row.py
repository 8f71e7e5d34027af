"""`scan_push_out_non_seq` loses a row of a state that is the same at every step."""

import numpy as np
import pytensor
import pytensor.tensor as pt

a = pt.dscalar("a")
states = pytensor.scan(
    lambda old, a: 2 * a,
    outputs_info=[pt.zeros(())],
    non_sequences=[a],
    n_steps=3,
    return_updates=False,
)
found = pytensor.function([a], states, pytensor.Mode("py", "fast_run"))(1.5)
np.testing.assert_array_equal(found, [3, 3, 3])
