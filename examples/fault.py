"""A fault of the installed PyTensor, and its absence under the shim."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.tensor.blockwise import Blockwise

import pytensor_compat as pc


def compile_twice() -> str:
    """Before PyTensor 3.1, the NUMBA compile rewrites AllocDiag's graph in place."""
    rows = pt.dmatrix("rows")
    diagonals = Blockwise(pt.diag(pt.dvector()).owner.op, signature="(n)->(n,n)")
    out = OpFromGraph([rows], [diagonals(rows)])(rows)
    pytensor.function([rows], out, mode="NUMBA")
    try:
        return str(pytensor.function([rows], out, mode="FAST_COMPILE")([[1.0, 2.0]]).tolist())
    except TypeError as error:
        return f"TypeError: {str(error).splitlines()[0][:45]}"


def reuse_a_buffer() -> str:
    """On every line, an op's constant is the caller's own array."""
    x, weights = pt.dvector("x"), np.array([1.5, 2.5])
    weigh = OpFromGraph([x], [x * pt.constant(weights)])
    weights[:] = 0
    return str(pytensor.function([x], weigh(x), mode="FAST_COMPILE")([2.0, 2.0]).tolist())


pytensor.config.mode = "FAST_COMPILE"  # For the inner graphs too.
print(f"PyTensor {pytensor.__version__}")
for case, right in ((compile_twice, "[[[1.0, 0.0], [0.0, 2.0]]]"), (reuse_a_buffer, "[3.0, 5.0]")):
    stock = case()
    with pc.installed():
        shim = case()
    print(f"\n{case.__doc__}")
    for side, result in (("stock", stock), ("shim", shim)):
        print(f"  {side:5}  {'right' if result == right else 'FAULT'}  {result}")
