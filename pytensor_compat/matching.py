"""What a variable is the result of, for rewrites that match patterns."""

from __future__ import annotations

from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.scalar.basic import ScalarOp
from pytensor.tensor.elemwise import Elemwise


def op_of(variable: Variable) -> Op | None:
    return variable.owner.op if variable.owner else None


def scalar_op_of(variable: Variable) -> ScalarOp | None:
    return variable.owner.op.scalar_op if isinstance(op_of(variable), Elemwise) else None
