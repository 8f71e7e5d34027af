"""An inner node can be assigned to. Where nodes are interned, that changes every equal op."""

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph

a = pt.dscalar("a")
mine, yours = (OpFromGraph([a], [pt.cosh(a)]) for _ in range(2))
with np.testing.assert_raises(AttributeError):
    mine.fgraph.outputs[0].owner.op = pt.sinh
assert yours.fgraph.outputs[0].owner.op == pt.cosh
