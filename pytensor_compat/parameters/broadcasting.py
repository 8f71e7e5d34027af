"""The check that static lengths give stock: no rewrite may make a long axis broadcast."""

from __future__ import annotations

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.features import Feature
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.basic import infer_static_shape
from pytensor.tensor.variable import TensorVariable

from pytensor_compat.parameters.trace import REASON


class BroadcastWatch(Feature):
    """Notes in ``failures`` a faulty rewrite, such as 3.0's ``local_add_of_sparse_write``."""

    def __init__(self, failures: list[str]) -> None:
        self.failures = failures

    def on_change_input(
        self,
        fgraph: FunctionGraph,
        node: Apply,
        i: int,
        var: Variable,
        new_var: Variable,
        reason: object = None,
    ) -> None:
        if not isinstance(var, TensorVariable) or reason == REASON:
            return
        pairs = enumerate(zip(var.type.broadcastable, new_var.type.broadcastable, strict=True))
        if changed := [var.shape[axis] for axis, (before, after) in pairs if before != after]:
            if set(infer_static_shape(changed)[1]) != {1}:
                self.failures.append(f"{reason} made an axis broadcast")
