"""The ops whose loops we write in place of Numba's: their classes, and their errors' words."""

from __future__ import annotations

import dataclasses
import inspect

from pytensor.scan.op import Scan, ScanInfo
from pytensor.tensor.basic import Alloc

from pytensor_compat.upstream import lines

Cholesky, CholeskySolve, SolveTriangular = map(
    lines.linalg_op, ("Cholesky", "CholeskySolve", "SolveTriangular")
)
#: Whether Numba's Cholesky puts a copy in Fortran's order. LAPACK rounds by another path then.
FACTORS_COPY_BY_COLUMN = lines.LEGACY

_REDUCTION = "scalar_op axis dtype acc_dtype upcast_discrete_output initial no_zeros_in_input"
_GRAPH = (
    "args kwargs inputs outputs inline pullback pushforward lop_overrides rop_overrides "
    "connection_pattern strict name destroy_map fgraph on_unused_input"
)
#: PyTensor's classes whose meaning we know, with every property that any release gives them.
_PROPERTIES = {
    "Alloc BatchedDot Convolve1d DeepCopyOp Dot Nonzero Shape SpecifyShape": "",
    "ScalarFromTensor TensorFromScalar": "",
    "TypeCastingOp ViewOp ZeroGrad UndefinedGrad DisconnectedGrad OutputGuard": "",
    "GradClip GradScale SpecifyAssumptions": (
        "clip_lower_bound clip_upper_bound multiplier assumptions"
    ),
    "AllocEmpty ARange Eye MakeVector": "dtype",
    "Elemwise": "scalar_op inplace_pattern",
    "CAReduce All Any Max Min Prod ProdWithoutZeros Sum": _REDUCTION,
    "DimShuffle": "input_ndim new_order",
    "Shape_i": "i",
    "Reshape": "ndim",
    "Join Split": "axis len_splits",
    "ExtractDiag": "offset axis1 axis2 view",
    "CheckAndRaise Assert": "msg exc_type",
    "Subtensor AdvancedSubtensor AdvancedSubtensor1": "idx_list",
    "IncSubtensor AdvancedIncSubtensor AdvancedIncSubtensor1": (
        "idx_list inplace set_instead_of_inc ignore_duplicates destroyhandler_tolerate_aliased"
    ),
    "Cholesky": "lower overwrite_a",
    "CholeskySolve": "lower b_ndim overwrite_b",
    "SolveTriangular": "lower b_ndim overwrite_b unit_diagonal",
    "Blockwise": "core_op signature",
    "FusedElemwise IndexedElemwise": f"{_GRAPH} indexed_inputs indexed_outputs reduced_outputs",
    "BlockwiseWithCoreShape ScalarCAReduce ScalarSubtensor": _GRAPH,
    "ScalarizedElemwise ScalarizedJoin": _GRAPH,
    "Scan": (
        "inputs outputs info mode typeConstructor truncate_gradient name profile allow_gc strict "
        "n_seqs mit_mot_in_slices mit_mot_out_slices mit_sot_in_slices sit_sot_in_slices "
        "n_nit_sot n_untraced_sit_sot n_non_seqs as_while"
    ),
}
_KNOWN = {name: set(own.split()) for names, own in _PROPERTIES.items() for name in names.split()}


def is_known(cls: type) -> bool:
    """Whether we know the class of PyTensor's that a class is or extends, and all its properties.

    A later release may add a subclass or a property that changes what is computed.
    """
    if cls.__module__ == "pytensor_compat.kernels.linalg.ops":
        return True
    stock = next(base for base in cls.__mro__ if base.__module__.startswith("pytensor."))
    if (known := _KNOWN.get(stock.__name__)) is None:
        return False
    if (properties := getattr(stock, "__props__", None)) is None:
        properties = list(inspect.signature(stock.__init__).parameters)[1:]  # type: ignore[misc]
    if stock is Scan:
        properties = [*properties, *(field.name for field in dataclasses.fields(ScanInfo))]
    return known.issuperset(properties)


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
