"""Numba's backend rewrites the graph of a Blockwise's core op in place."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor.blockwise import Blockwise

rows = pt.dmatrix("rows")
diagonals = Blockwise(pt.diag(pt.dvector()).owner.op, signature="(n)->(n,n)")
out = OpFromGraph([rows], [diagonals(rows)])(rows)
with pytensor.config.change_flags(mode="FAST_COMPILE"):
    pytensor.function([rows], out, "NUMBA")
    np.testing.assert_array_equal(pytensor.function([rows], out)([[1, 1]]), [np.eye(2)])
