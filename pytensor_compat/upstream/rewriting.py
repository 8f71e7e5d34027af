"""The private parts of PyTensor's rewriting that the cache and its parameters rely on."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor import config
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable
from pytensor.graph.features import Feature
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.db import RewriteDatabase
from pytensor.tensor import subtensor
from pytensor.tensor.rewriting import math as math_rewrites
from pytensor.tensor.rewriting import subtensor as subtensor_rewrites
from pytensor.tensor.rewriting import subtensor_lift

SPLIT_DIMS: tuple[type, ...] = tuple(
    filter(None, [getattr(sys.modules.get(pt.split_dims.__module__), "SplitDims", None)])
)
#: An op that has any of these counts on the inputs that it has.
FIXED_INPUTS = ("_connection_pattern", "shared_inputs")

_POSITIVE, _UNIQUE = "_is_provably_positive", "_constant_has_unique_indices"
_ASSUMPTIONS = "pytensor.assumptions.core"


def readers_of_constants() -> Iterator[tuple[str, str, str]]:
    """Target, attribute and our replacement, for each place where a fact can be supplied."""
    basic, math = "pytensor.tensor.rewriting.basic", math_rewrites.__name__
    yield f"{basic}:topo_constant_folding", "apply", "constant_folding"
    yield f"{math}:AlgebraicCanonizer", "simplify_constants", "simplify_constants"
    yield f"{math}:local_grad_log_erfc_neg", "fn", "gradient_of_log_erfc"
    merge = "local_subtensor_merge_slice"
    merge = merge if hasattr(subtensor_rewrites, merge) else "local_subtensor_merge"
    yield f"{subtensor_rewrites.__name__}:{merge}", "fn", "merged_slices"
    if not hasattr(pt.TensorVariable, "owner_op"):
        # Before 3.0, no other rewrite asks for more than a number. Two wrong ones match more here.
        yield "pytensor.tensor.rewriting.special:local_logsoftmax_grad", "fn", "with_full_weights"
        yield f"{math}:local_sqrt_sqr", "fn", "root_of_square"
        return
    yield f"{math}:local_log_div", "fn", "log_of_quotient"
    yield f"{math}:local_sign_div", "fn", "sign_of_quotient"
    yield _ASSUMPTIONS, "infer_assumption_for_node", "assumption"
    if hasattr(subtensor_rewrites, "local_add_of_sparse_write"):
        sparse_write = f"{subtensor_rewrites.__name__}:local_add_of_sparse_write"
        yield sparse_write, "fn", "without_new_broadcasts"
    few = "_index_provably_smaller"
    few = few if hasattr(subtensor_lift, few) else "_index_provably_not_larger"
    yield subtensor_lift.__name__, few, "few_indices"
    for home, name, ours in (
        (subtensor, _POSITIVE, "provably_positive"),
        (subtensor_rewrites, _UNIQUE, "unique_indices"),
    ):
        stock = getattr(home, name)
        modules = [m for path, m in list(sys.modules.items()) if path.startswith("pytensor.")]
        for module in [module for module in modules if vars(module).get(name) is stock]:
            yield module.__name__, name, ours


def has_unique_indices(constant: Variable) -> bool:
    return getattr(subtensor_rewrites, _UNIQUE)(constant)


def assumption_of(constant: Variable, name: str) -> object:
    """What PyTensor infers of a constant matrix, or None if it infers no such thing."""
    rules = sys.modules[_ASSUMPTIONS].CONSTANT_INFER_REGISTRY
    return next((infer(constant) for key, infer in rules.items() if key.name == name), None)


def flag_names() -> list[str]:
    return list(config._config_var_dict)


def query_of(mode: Mode) -> Any:
    return mode._optimizer


def features_of(fgraph: FunctionGraph) -> Sequence[Feature]:
    return fgraph._features


def active_mode(fgraph: FunctionGraph) -> Mode | None:
    """From 3.1 on, the passes that rewrite inner graphs read the mode from the graph."""
    return vars(fgraph).get("_compile_mode")


def set_active_mode(fgraph: FunctionGraph, mode: Mode | None) -> None:
    if mode is None:
        vars(fgraph).pop("_compile_mode", None)
    else:
        vars(fgraph)["_compile_mode"] = mode


def protected(fgraph: FunctionGraph) -> list[Variable] | None:
    """What in-place ops must leave alone, if anything watches over that."""
    return fgraph._supervisor.protected if hasattr(fgraph, "_supervisor") else None


def protect(fgraph: FunctionGraph, given: Variable) -> None:
    if (watched := protected(fgraph)) is not None:
        watched.append(given)
    else:
        given.tag.indestructible = True


def tagged(database: RewriteDatabase) -> list[tuple[str, tuple[Any, ...]]]:
    """A table's members by name and tag. Queries add empty rows to it, from any thread."""
    rows = vars(database).get("__db__", {})
    return [(tag, tuple(members)) for tag, members in rows.copy().items() if members]


def positions(database: RewriteDatabase) -> dict[str, float]:
    return dict(vars(database).get("__position__", {}))


def registrations(database: RewriteDatabase) -> Iterator[tuple[str, Any, object]]:
    """Each member's name, the member, and its tags and place."""
    rows, tags = dict(tagged(database)), defaultdict(list)
    for tag, members in rows.items():
        for member in members:
            tags[id(member)].append(tag)
    tables = [vars(database).get(t, {}) for t in ("__position__", "__final__", "__cleanup__")]
    for name in list(vars(database).get("_names", ())):
        for member in rows.get(name, ()):
            yield name, member, (sorted(tags[id(member)]), [table.get(name) for table in tables])
