"""A fault in a sentence or two."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor_compat.diagnosis.faults import Axis, Lookup, Mismatch
from pytensor_compat.diagnosis.names import Names, listed


def _computed_from(sources: Sequence[str]) -> str:
    return f"an array computed from {listed(sources)}" if sources else "an array"


def _has_length(axis: Axis, result: str | None, names: Names) -> str:
    """``result`` names what the failing op computes, such as a draw whose size is a constant."""
    if not (own := names.with_length(*axis)) and not (sources := names.nearest(axis.holder)):
        own = [result] if result else []
    subject = listed(own) or _computed_from(sources)
    return f"{subject} {'have' if own[1:] else 'has'} length {axis.length}"


def of_mismatch(fault: Mismatch, names: Names) -> str:
    result = names.of(fault.node.outputs[-1])
    first, second = (_has_length(axis, result, names) for axis in (fault.first, fault.second))
    return f"{first}, but {second}. These lengths must be equal."


def _axis(lookup: Lookup, names: Names) -> str:
    name = names.exactly(lookup.array)
    sources = names.with_length(lookup.array, lookup.length) or names.nearest(lookup.array)
    array = repr(name) if name else _computed_from(sources)
    return f"axis {lookup.axis} of {array}, which has length {lookup.length}"


def of_index(lookup: Lookup, names: Names) -> str:
    text = f"index {lookup.beyond} is out of bounds for {_axis(lookup, names)}."
    if lookup.length:
        text += f" Indices go from 0 to {lookup.length - 1}."
    if sources := names.nearest(lookup.indices):
        text += f" The index comes from {listed(sources)}."
    return text


def of_suspects(lookups: Sequence[Lookup], names: Names) -> str:
    """For indices that depend on a draw or on a user's op, which must not run again."""
    places = []
    for lookup in lookups:
        sources = names.nearest(lookup.indices)
        index = f"an index that comes from {listed(sources)}" if sources else "an index"
        places.append(f"{index} is out of bounds for {_axis(lookup, names)}")
    return f"{'; or '.join(dict.fromkeys(places))}."
