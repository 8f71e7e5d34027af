"""``model.dlogp()`` walks the whole model once for each variable, and builds shared terms anew."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import grad
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.type import TensorType

Gradient = Callable[[Variable, Sequence[Variable] | None], Variable]


def in_one_pass(stock: Gradient) -> Gradient:
    """One ``grad`` gives each variable the terms that its own would, with equal ones shared.

    That holds unless a node has several outputs, as a Scan may: its gradient is built from those
    outputs alone that depend on the variables asked for.
    """

    def gradient(f: Variable, vars: Sequence[Variable] | None = None) -> Variable:
        are_plain = vars and all(type(v.type) is TensorType and not v.owner for v in vars)
        if not (vars and are_plain) or any(v.owner and v.owner.nout > 1 for v in ancestors([f])):
            return stock(f, vars)
        gradients: Any = grad(f, list(vars), disconnected_inputs="warn")
        return pt.concatenate([own.ravel() for own in gradients], axis=0)

    return gradient
