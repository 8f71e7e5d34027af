"""The two points at which conversion recurses: a graph holds ops, and ops hold graphs.

Each function is implemented by a module that builds on its callers, and that its package imports.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import singledispatch

from pytensor.graph.op import Op

from pytensor_compat.conversion.model import Body, Description


@singledispatch
def describe(op: object) -> Description:
    """An op's payload and recipe. See ``conversion.describing``."""
    raise TypeError(f"{op!r} is no Op")


@singledispatch
def holder(body: Body, cls: type[Op], state: Mapping[str, object]) -> Op:
    """A new op that holds ``body`` frozen. See ``ops.variants``."""
    raise RuntimeError(f"import pytensor_compat.ops before thawing a {cls.__name__}")
