"""Two faults of ops that run in Python, which an input exposes and a constant does not."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op


def on_numpy_floats(stock: Callable[..., Any]) -> Callable[..., Any]:
    """A fused op gets Python's floats, which raise on ``3.0 % 0.0`` and yield to a float32."""

    def impl(op: Op, *inputs: object) -> object:
        return stock(op, *[np.float64(v) if type(v) is float else v for v in inputs])

    return impl


def with_writeable_result(stock: Callable[..., None]) -> Callable[..., None]:
    """SciPy's ``solve`` returns what it overwrote as read-only. The next op may work in place."""

    def perform(op: Op, node: Apply, inputs: Sequence[Any], outputs: list[list[Any]]) -> None:
        stock(op, node, inputs, outputs)
        outputs[0][0] = np.require(outputs[0][0], requirements="W")

    return perform
