"""The private attributes of PyTensor's ops, graphs and modes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any

from pytensor.compile.mode import Mode
from pytensor.graph import fg
from pytensor.graph.basic import Apply
from pytensor.tensor.blockwise import Blockwise

from pytensor_compat.upstream import lines

#: Where an op keeps: its compiled function; a user's or a derived connection pattern; on 3.0, a
#: frozen graph beside the mutable one; on 2.38, the hash of a Scan's graph.
FUNCTION = "_fn"
CONNECTION_PATTERN = "_connection_pattern"
SECOND_GRAPH = "_frozen_fgraph"
SCAN_HASH = "_hash_inner_graph"

#: Caches that PyTensor reads without a check, so that a copy needs the empty value.
RESET_IN_A_COPY: dict[str, object] = {
    **dict.fromkeys((FUNCTION, "_fn_wrapped", "_frozen_lop", "_frozen_rop", "_rop_op_cache")),
    **dict.fromkeys(("nfunc", "ufunc")),
    "_lop_op_cache": {},
}
#: Filled lazily or derived from the graph.
DROPPED_FROM_A_COPY = frozenset(
    {SECOND_GRAPH, SCAN_HASH, "_cmodule_key", "_inner_shape_frozen", "_inner_shape_template"}
    | {"fgraph", "t_call", "t_fn"}
)
#: No part of what an op that holds a graph computes. Shared variables reach a node as inputs.
HOLDER_COSMETICS = frozenset(
    {"_init_kwargs", "name", "shared_inputs", "strict", "vector_outs", "vector_seqs"}
)
#: What a scalar op's constructor derives from its graph.
SCALAR_GRAPH_STATE = frozenset(
    "_c_code _fgraph _name _py_perform_fn fgraph inner_float16 inputs inputs_type nin nodenames "
    "nout outputs outputs_type prepare_node_called".split()
)
#: What a linker holds beside its settings.
LINKER_STATE = ("_scheduler", "fgraph", "no_recycling", "profile", "updated_vars")


def rewrites_of(mode: Mode | None) -> object:
    """A mode's query of the rewrite database, or the rewriter that it was given."""
    return getattr(mode, "_optimizer", None)


def batched_loop(op: Blockwise, node: Apply, impl: str | None) -> Callable[..., Sequence[object]]:
    """The function that runs a Blockwise node in Python."""
    return op._create_node_gufunc(node, impl=impl)


_InnerGraph: Any = fg.FunctionGraph if lines.LEGACY else fg.FrozenFunctionGraph


class InnerGraphBase(_InnerGraph):
    """This line's class of inner graphs, for a subclass with ``nodes`` and ``output_nodes``."""

    _features = ()
    _feature_methods = execute_callbacks_times = MappingProxyType[str, object]({})
    execute_callbacks_time = 0.0
    profile = update_mapping = None
    _toposort = property(lambda self: self.nodes)
    _output_nodes = property(lambda self: self.output_nodes)
