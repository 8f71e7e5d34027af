"""Immutable, hash-consed computation graphs that are named by a content digest.

This package knows nothing of PyTensor: ops, types and constant values are opaque
payloads. ``pytensor_compat`` converts between the two.
"""

import frozen_graph.pickling  # noqa: F401  # Registers the format with copyreg.
from frozen_graph.errors import FormatVersionError, FrozenGraphError
from frozen_graph.graph import FrozenFunctionGraph

__all__ = ["FormatVersionError", "FrozenFunctionGraph", "FrozenGraphError"]
