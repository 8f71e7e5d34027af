"""The ops whose loops we write in place of Numba's: their classes, and their errors' words."""

from __future__ import annotations

from pytensor.tensor import subtensor
from pytensor.tensor.basic import Alloc

from pytensor_compat.upstream import lines

Cholesky, CholeskySolve, SolveTriangular = map(
    lines.linalg_op, ("Cholesky", "CholeskySolve", "SolveTriangular")
)
#: Of the ops that index by arrays, Numba's code checks the indices of these alone.
CHECKED_READS = tuple(op for op in lines.ARRAY_READS if op is not subtensor.AdvancedSubtensor)

NOT_BROADCASTABLE = "operands could not be broadcast together with remapped shapes"
INDICES_DIFFER = "shape mismatch: objects cannot be broadcast to a single shape"
NOT_ALLOCATABLE = "could not broadcast input array into the shape requested by Alloc"
ALLOC_WOULD_BROADCAST: str = Alloc._runtime_broadcast_error_msg
NOT_JOINABLE = "all the input array dimensions except for the concatenation axis must match exactly"
ZERO_STEP = "slice step cannot be zero"
OTHER_SIZE = "total size of new array must be unchanged"
TWO_UNKNOWN_LENGTHS = "multiple negative shape values"
OTHER_SPLIT_COUNT = "Length of splits is not equal to n_splits"
NEGATIVE_SPLIT = "Split sizes cannot be negative"
OTHER_SPLIT_SUM = "Split sizes sum to another length than that of the axis"
NOT_ALIGNED = "gemm: operands have mismatched contraction dimensions"
NOT_SQUARE = "Last 2 dimensions of A must be square"
NOT_CONFORMING = "Dimensions of A and B do not conform"
