"""The identity of a gradient override: the graph that it builds, not the function object."""

from __future__ import annotations

import contextvars
import warnings
from collections.abc import Callable, Sequence
from types import FunctionType

from pytensor.gradient import DisconnectedType
from pytensor.graph.basic import Variable
from pytensor.graph.null_type import NullType
from pytensor.graph.op import Op

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import type_of
from pytensor_compat.conversion import freezing
from pytensor_compat.conversion.encoding import Encoder
from pytensor_compat.conversion.model import OpRecord
from pytensor_compat.conversion.op_state import OVERRIDES
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.conversion.provenance import code_digest

Override = Callable[..., Variable | Sequence[Variable]]
# The bodies whose overrides are being traced: an override may use its own op.
_tracing = contextvars.ContextVar[tuple[tuple[FrozenFunctionGraph, Override], ...]](
    "tracing", default=()
)
_DEEPEST = 3


def encode(encoder: Encoder, record: OpRecord, name: str, op: Op | None) -> bytes:
    """Canonical bytes for the override in one attribute of a record."""
    override = record.state[name]
    entries = override if isinstance(override, list) else [override]
    parts = []
    for entry in entries:
        if isinstance(entry, Variable):
            parts.append(encoder.encode(entry.type))
        elif entry is None or isinstance(entry, Op):
            parts.append(_encode_op(encoder, entry))
        else:
            parts.append(_encode_callable(encoder, record, entry, OVERRIDES[name], op))
    return encoder.sequence(b"each" if override is entries else b"all", parts)


def _encode_op(encoder: Encoder, op: Op | None) -> bytes:
    """Encode an op that serves as an override; its graph is not one that the holder runs."""
    listed = len(encoder.graphs)
    content = encoder.encode(op)
    del encoder.graphs[listed:]
    return content


def _encode_callable(
    encoder: Encoder, record: OpRecord, function: Override, arguments: str, op: Op | None
) -> bytes:
    assert record.body is not None
    graph, active = record.body.graph, _tracing.get()
    if (graph, function) in active:
        return b"recursion %d" % active.index((graph, function))
    if len(active) >= _DEEPEST:
        return encoder.opaque(function)
    # What a trace gives inside another trace is not what it gives on its own.
    cache = vars(op).setdefault("_traced_overrides", {}) if op is not None and not active else {}
    key = (id(function), arguments, graph)
    if key not in cache:
        cache[key] = (function, _trace(graph, function, arguments))
    if (traced := cache[key][1]) is None:
        return encoder.opaque(function)
    content = encoder.encode(traced[0]) + encoder.unlisted_graph(traced[1])
    # The trace connects every output. With several, the function has other paths too.
    plain = getattr(function, "__func__", function)
    if len(graph.outputs) > 1:
        is_plain = isinstance(plain, FunctionType)
        content += code_digest(plain.__code__) if is_plain else encoder.opaque(function)
    return content


def _trace(
    graph: FrozenFunctionGraph, function: Override, arguments: str
) -> tuple[Sequence[object], FrozenFunctionGraph] | None:
    sides = {"i": graph.inputs, "o": graph.outputs}
    groups = [[type_in(type_of(node))() for node in sides[side]] for side in arguments]
    reset = _tracing.set((*_tracing.get(), (graph, function)))
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            given = function(*groups)
        results = list(given) if isinstance(given, Sequence) else [given]
        absent = [isinstance(r.type, DisconnectedType | NullType) and r.type for r in results]
        present = [result for result, gap in zip(results, absent, strict=True) if not gap]
        inputs = [variable for group in groups for variable in group]
        return absent, freezing.capture(inputs, present, labelled=False).graph
    except Exception:
        # It may need its real arguments, or be wrong: `grad` will say so if it is ever used.
        return None
    finally:
        _tracing.reset(reset)
