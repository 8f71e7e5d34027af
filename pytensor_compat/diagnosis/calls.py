"""Putting the names of the variables in the error of a call. A call that succeeds pays nothing."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph

from pytensor_compat.cache import origin
from pytensor_compat.upstream import gates

if TYPE_CHECKING:
    from pytensor.link.basic import Container

#: What a wrong length or index raises. A subclass, such as LinAlgError, has another cause.
_EXPLAINED = (IndexError, ValueError, AssertionError)
_PLAIN = "plain_message"


class Written(NamedTuple):
    """A graph before it was rewritten, when it still had its names and its plain ops.

    Rewriting changes nodes in place, but only their lists of operands.
    """

    outputs: Sequence[Variable]
    operands: Mapping[Apply, Sequence[Variable]]
    origin: origin.Origin


_written = weakref.WeakKeyDictionary[FunctionGraph, Written]()
_cells = weakref.WeakKeyDictionary[FunctionGraph, "Sequence[Container]"]()


def note_graph(fgraph: FunctionGraph, where: origin.Origin) -> None:
    """Call this before rewriting. A copy of a function has only the rewritten graph."""
    if fgraph not in _written:
        operands = {node: tuple(node.inputs) for node in fgraph.apply_nodes}
        _written[fgraph] = Written(tuple(fgraph.outputs), operands, where)


def note_arguments(fgraph: FunctionGraph, cells: Sequence[Container]) -> None:
    _cells[fgraph] = cells


def written(fgraph: FunctionGraph) -> Written | None:
    return _written.get(fgraph)


def explain(error: Exception, fgraph: FunctionGraph, arguments: Mapping[Variable, Any]) -> None:
    """Start an error's message with the fault that a function's graph has for these arguments."""
    if type(error) not in _EXPLAINED or fgraph not in _written:
        return
    if (finding := gates.DIAGNOSIS.load("pytensor_compat.diagnosis.finding")) is None:
        return
    destroyers = getattr(fgraph, "destroyers", lambda given: ())
    overwritten = set(filter(destroyers, fgraph.inputs))
    try:
        cause = finding.cause(type(error), _written[fgraph], fgraph.inputs, arguments, overwritten)
    except Exception as other:  # The user's own error matters more.
        error.add_note(f"pytensor_compat could not look for the cause: {other!r}")
        return
    if cause:  # An outer function knows more names than an inner one, so its words replace those.
        error.args = (f"{cause}\n{vars(error).setdefault(_PLAIN, str(error))}",)


def raise_with_op(stock: Callable[..., None]) -> Callable[..., None]:
    """Each of PyTensor's linkers calls this to raise the error of a call."""

    def wrapper(fgraph: FunctionGraph, *rest: object, **keywords: object) -> None:
        if isinstance(error := sys.exception(), Exception) and fgraph in _cells:
            pairs = zip(fgraph.inputs, _cells[fgraph], strict=True)
            explain(error, fgraph, {given: cell.storage[0] for given, cell in pairs})
        stock(fgraph, *rest, **keywords)

    return wrapper
