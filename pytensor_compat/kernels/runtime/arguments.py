"""Which kind of value each of a function's arguments is, told without importing Numba."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.type import Type
from pytensor.scalar.basic import ScalarType
from pytensor.tensor.random.type import RandomGeneratorType
from pytensor.tensor.type import TensorType

from pytensor_compat.upstream import lines
from pytensor_compat.upstream.numba_layout import GENERATOR, Kind

Signature = tuple[Kind, ...]
_SPARSE_CLASSES = {"csr": "csr_matrix", "csc": "csc_matrix"}


def is_sparse_type(type_: Type) -> bool:
    return isinstance(type_, TensorType) and getattr(type_, "format", None) in _SPARSE_CLASSES


def likely_kind(type_: Any, value: object = None) -> Kind | None:
    """The kind of an input, given its value if that is known. None for a type that has none."""
    if type(lines.unnamed(type_)) is TensorType:
        flags = getattr(value, "flags", None)
        if flags is None or flags.c_contiguous:
            return Kind(type_.dtype, type_.ndim, "C")
        return Kind(type_.dtype, type_.ndim, "F" if flags.f_contiguous else "A")
    if type(type_) is ScalarType:
        return Kind(type_.dtype)
    if is_sparse_type(type_):
        return Kind(f"{_SPARSE_CLASSES[type_.format]} {type_.dtype}", 0, "other")
    return GENERATOR if type(type_) is RandomGeneratorType else None


def example_of(kind: Kind) -> object:
    """A value from which Numba can tell the rest of a kind that `likely_kind` only named."""
    if kind == GENERATOR:
        return np.random.default_rng(0)
    name, dtype = kind.dtype.split()
    return getattr(import_module("scipy.sparse"), name)(np.eye(2, dtype=dtype))


def _is_plain_sparse(type_: Any, value: Any) -> bool:
    if type(value).__name__ != _SPARSE_CLASSES[type_.format] or value.dtype != type_.dtype:
        return False
    parts = value.data, value.indices, value.indptr
    narrow = value.indices.dtype == value.indptr.dtype == np.int32
    return narrow and all(part.flags.carray for part in parts)


def prepared(type_: Any, value: Any, is_written: bool) -> tuple[Any, Kind | None]:
    """An argument as machine code takes it, and its kind. None if it is not of its type.

    With ``trust_input`` anything may come, and stock compiles for whatever does.
    """
    kind = likely_kind(type_)
    assert kind is not None
    if kind == GENERATOR:
        return value, kind if isinstance(value, np.random.Generator) else None
    if kind.layout == "other":
        return value, kind if _is_plain_sparse(type_, value) else None
    array = np.asarray(value)
    if array.dtype.name != kind.dtype or array.ndim != kind.ndim:
        return value, None
    array = np.require(array, kind.dtype, ("A", "W") if is_written else ("A",))
    if array.dtype.char != np.dtype(kind.dtype).char:  # C has two names for one width.
        array = array.view(kind.dtype)
    return array if kind.is_array else array[()], likely_kind(type_, array)


def protected(results: Any, read_only: Sequence[np.ndarray]) -> Any:
    """The results, of which each view of a read-only argument is made read-only too."""
    for result in results:
        if isinstance(result, np.ndarray) and any(
            np.may_share_memory(result, a) for a in read_only
        ):
            result.flags.writeable = False
    return results


def written_inputs(fgraph: FunctionGraph) -> set[int]:
    """The inputs that are overwritten."""
    pairs = ((node, at) for node in fgraph.apply_nodes for at in node.op.destroy_map.values())
    return inputs_under(fgraph, [node.inputs[i] for node, positions in pairs for i in positions])


def inputs_under(fgraph: FunctionGraph, variables: Iterable[Variable]) -> set[int]:
    """The inputs that some variables are, or are views of."""
    found, roots = list(variables), set()
    while found:
        if (variable := found.pop()) not in roots and (node := variable.owner):
            found += [node.inputs[i] for i in node.op.view_map.get(variable.index, ())]
        roots.add(variable)
    return {position for position, given in enumerate(fgraph.inputs) if given in roots}
