"""A subclass with `__props__` is compared without its graph, so two of its ops are merged."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph


class Labelled(OpFromGraph):
    __props__ = ()


a = pt.dscalar("a")
outputs = [Labelled([a], [body])(a) for body in (a + 5, a * 5)]
found = pytensor.function([a], outputs, pytensor.Mode("py", "fast_run"))(2)
np.testing.assert_array_equal(found, [7, 10])
