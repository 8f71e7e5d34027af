"""What a step of a driver does, in plain words and with its sizes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import pytensor.scalar.basic as ps
import pytensor.scalar.math as special
from pytensor.scan.op import Scan

from frozen_graph.nodes import FrozenApply
from pytensor_compat.conversion.nesting import class_of
from pytensor_compat.conversion.payloads import op_in
from pytensor_compat.kernels.loops import body
from pytensor_compat.kernels.lowering import arrays
from pytensor_compat.kernels.lowering.fuse import Single
from pytensor_compat.kernels.lowering.stages import Stage
from pytensor_compat.parameters.sources import state_of

REST = "single numbers, checks and allocation"
#: By the name of the op's class. Any other op goes by that name itself.
_OPS = {
    "BatchedDot": "matrix products",
    "Cholesky": "Cholesky factor",
    "CholeskySolve": "solve with a Cholesky factor",
    "Congruence": "gradient of a Cholesky factor",
    "Convolve1d": "convolution",
    "CumOp": "running total",
    "DeepCopyOp": "copy",
    "Dot": "matrix product",
    "IncSubtensor": "update of a slice",
    "InverseByFactor": "inverse from a Cholesky factor",
    "Join": "concatenation",
    "MatrixInverse": "matrix inverse",
    "Solve": "linear solve",
    "SolveTriangular": "triangular solve",
}
_FUNCTIONS = (ps.UnaryScalarOp, ps.Pow)
_ARITHMETIC = (
    ps.Abs, ps.Cast, ps.FixedLogicalComparison, ps.Identity, ps.Invert, ps.Neg, ps.Reciprocal,
    ps.Sign, ps.Sqr,
)  # fmt: skip


def op_called(step: Single | Stage | None) -> Any:
    """The op that a step applies to whole arrays, or the record of one. None if there is none."""
    call = body.op_of(step.node) if isinstance(step, Single) else None
    return op_in(call.node.op) if isinstance(call, arrays.Call) else None


def counts_steps(step: Single) -> bool:
    """Whether the first operand is a number of steps."""
    return issubclass(class_of(op_called(step)), Scan)


def _name(op: Any) -> str:
    name, state = class_of(op).__name__, state_of(op)
    if "core_op" in state:
        return f"batched {_name(state['core_op'])}"
    if (held := state.get("body") or getattr(op, "body", None)) and name.endswith("CoreShape"):
        return _name(op_in(held.graph.nodes[-1].op))
    return _OPS.get(name, name)


def _dear_work(node: FrozenApply) -> Iterator[str]:
    match op := body.op_of(node):
        case body.RowDot() | body.ColumnDot():
            yield "matrix product"
        case body.Load() | body.Store() if _has_looked_up_index(node):
            yield "reads by index" if isinstance(op, body.Load) else "writes by index"
        case body.Compute():
            cls = class_of(op_in(op.op))
            is_special = cls.__module__ == special.__name__
            if is_special or (issubclass(cls, _FUNCTIONS) and not issubclass(cls, _ARITHMETIC)):
                yield cls.__name__.lower()


def _has_looked_up_index(node: FrozenApply) -> bool:
    first = 1 + isinstance(body.op_of(node), body.Store)
    indices = map(body.op_of, body.operands_of(node)[first:])
    return any(op is not None and not isinstance(op, body.Position) for op in indices)


def by(shape: Sequence[int]) -> str:
    return " by ".join(f"{length:,}" for length in shape)


def describe(step: Single | Stage | None, shapes: Sequence[Sequence[int]]) -> str:
    """``shapes`` has a loop's lengths, a Scan's number of steps, or each array's shape."""
    if step is None:
        return REST
    if isinstance(step, Stage):
        work = dict.fromkeys(word for node in step.body.nodes for word in _dear_work(node))
        text = f"loop over {by(shapes[0])} {'rows' if step.rank == 1 else 'elements'}"
        return f"{text} ({', '.join(work)})" if work else text
    if counts_steps(step):
        return f"scan of {by(shapes[0])} steps"
    name = "copy" if (op := op_called(step)) is None else _name(op)
    return ", ".join(filter(None, [name, " with ".join(map(by, shapes[:2]))]))
