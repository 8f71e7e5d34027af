"""Whether a kernel can serve a graph. That is known before the graph is rewritten."""

from __future__ import annotations

from pytensor import config
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.type import Type

from pytensor_compat.kernels.runtime.arguments import likely_kind
from pytensor_compat.parameters.sources import Provenance
from pytensor_compat.upstream import numba_backend, numba_runtime


def type_without_code(fgraph: FunctionGraph) -> Type | None:
    return next((given.type for given in fgraph.inputs if likely_kind(given.type) is None), None)


def obstacle(fgraph: FunctionGraph) -> str | None:
    """Why the user's settings or the graph leave a function to stock's linker."""
    if numba_runtime.settings()["DISABLE_JIT"] or not config.numba__cache:
        return "Numba's JIT or its cache is turned off"
    if not fgraph.outputs:
        return "it has no outputs"
    if Provenance().of_class(FunctionGraph).is_users or numba_backend.is_replaced():
        return "the way in which Numba's backend compiles a graph has been replaced"
    return None


def serves(fgraph: FunctionGraph) -> bool:
    return obstacle(fgraph) is None and type_without_code(fgraph) is None
