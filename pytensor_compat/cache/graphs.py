"""Look up the result of a transformation, or compute and remember it."""

from __future__ import annotations

import contextlib
import contextvars
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pytensor.graph.basic import Variable
from pytensor.graph.features import Feature

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.cache import report
from pytensor_compat.cache.fingerprint import UnkeyableError
from pytensor_compat.cache.key import INGREDIENTS, Key, Request
from pytensor_compat.cache.lookup import Bypass, look_up
from pytensor_compat.cache.misses import explain_miss
from pytensor_compat.cache.names import Origins, relevant
from pytensor_compat.conversion.freezing import capture
from pytensor_compat.conversion.model import Body, Labels, Mark
from pytensor_compat.conversion.payloads import ArrayData, tags_of
from pytensor_compat.conversion.thawing import instantiate, new_variable
from pytensor_compat.evaluation import evaluate
from pytensor_compat.late_folding.upcasts import with_upcasts
from pytensor_compat.parameters import facts, lengths
from pytensor_compat.parameters.constants import Hidden
from pytensor_compat.parameters.policy import IS_DATA_TAG


class Entry(NamedTuple):
    """``graph`` takes the caller's inputs, the hidden data, and then the prologue's results."""

    graph: FrozenFunctionGraph
    labels: Labels
    prologue: FrozenFunctionGraph | None


class Result(NamedTuple):
    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    prologue: FrozenFunctionGraph | None = None


#: Transforms a private copy of the request's graph, given its inputs, its outputs, and features
#: that are to watch any rewriting.
Transform = Callable[[list[Variable], list[Variable], list[Feature]], Result]
_Step = Callable[[list[Variable], list[Variable]], Result]


_failures = contextvars.ContextVar[list[str] | None]("failures", default=None)


class FailureLog(logging.LoggerAdapter):
    """The rewriters' logger. PyTensor swallows a rewrite's error, and only this sees it."""

    def error(self, msg: object, *args: Any, **kwargs: Any) -> None:
        if (failures := _failures.get()) is None:
            self.logger.error(msg, *args, **kwargs)
        else:
            failures.append(str(msg))  # The stock path will fail again, and say so.


@contextlib.contextmanager
def _must_not_fail() -> Iterator[None]:
    failures: list[str] = []
    reset = _failures.set(failures)
    try:
        yield
    except Exception as error:
        raise Bypass(f"rewriting raised {type(error).__name__}") from error
    finally:
        _failures.reset(reset)
    if failures:
        raise Bypass(f"a rewrite failed: {failures[0]}")


def _compute(request: Request, origins: Origins, transform: _Step) -> Entry:
    marks = [Mark(None, tags) for tags in request.input_tags]
    inputs = [new_variable(i.type, m) for i, m in zip(request.graph.inputs, marks, strict=True)]
    outputs = instantiate(request.graph, inputs, origins.marked()).outputs
    hidden = inputs[len(inputs) - len(request.unsigned) :]
    with _must_not_fail():
        if any(facts.TAG in tags for tags in request.input_tags):
            outputs = facts.with_split_logs(outputs)
        if any(given.type.dtype != "float64" for given in hidden):
            outputs = with_upcasts(outputs)
        result = transform(inputs, outputs)
        graph, labels = capture(result.inputs, result.outputs, keep_duplicates=True)
    assert labels is not None
    return Entry(graph, origins.stored(graph, labels), result.prologue)


def _size(entry: Entry) -> int:
    bodies = entry.graph.nested()
    arrays = [constant.data.value.thing for body in bodies for constant in body.constants]
    held = sum(len(array.buffer) for array in arrays if isinstance(array, ArrayData))
    return held + 1000 * sum(len(body.nodes) for body in bodies)


def _entry(request: Request, origins: Origins, transform: _Step) -> tuple[Entry, str, str]:
    try:
        key = Key.of(request, INGREDIENTS)
    except UnkeyableError as error:
        raise Bypass(str(error)) from error
    found = look_up(
        f"{key.digest}.graph",
        lambda: _compute(request, origins, transform),
        _size,
        request.portable,
        origins.bindings(),
    )
    if found.outcome != report.MISS:
        return found.entry, found.outcome, ""
    reason = explain_miss(request.purpose, key, request.graph, request.portable)
    return found.entry, found.outcome, "; ".join(filter(None, [reason, found.remark]))


def _prologue_results(prologue: FrozenFunctionGraph, hidden: Hidden) -> list[Any]:
    wanted = instantiate(prologue, hidden.constants).outputs
    try:
        values = evaluate(wanted)
    except Exception as error:
        raise Bypass(f"work on the data alone raised {type(error).__name__}") from error
    for variable, value in zip(wanted, values, strict=True):
        tags_of(value)[IS_DATA_TAG] = True
        if getattr(variable.type, "broadcastable", 0) != getattr(value.type, "broadcastable", 0):
            raise Bypass("these data give an axis of length one, which would broadcast")
    return values


def _bound(
    inputs: Sequence[Variable], body: Body, hidden: Hidden, transform: _Step, context: Any
) -> tuple[list[Variable], str, str]:
    """Find or compute the entry for a body, and build it on the caller's inputs and data."""
    assert body.labels is not None
    tags = [relevant(tags_of(given)) for given in inputs]
    tags += [relevant(tags_of(constant), constant=True) for constant in hidden.constants]
    for place in facts.positive_in_logs(body.graph, hidden.constants):
        tags[place][facts.TAG] = True
    request = Request(body.graph, body.labels, unsigned=hidden.unsigned, input_tags=tags, **context)
    origins = Origins(body.graph, body.labels)
    entry, outcome, reason = _entry(request, origins, transform)
    computed = _prologue_results(entry.prologue, hidden) if entry.prologue else []
    given = [*inputs, *hidden.constants, *computed]
    results = instantiate(entry.graph, given, origins.restored(entry.graph, entry.labels)).outputs
    return results, outcome, reason


def _for_any_rows(
    inputs: Sequence[Variable], body: Body, hidden: Hidden, transform: Transform, context: Any
) -> tuple[list[Variable], str, str] | None:
    """The same with the rows hidden, or None if this graph needs its lengths."""
    if (loose := lengths.without_rows(body, len(inputs))) is None:
        return None

    def watched(given: list[Variable], outputs: list[Variable]) -> Result:
        result = transform(given, outputs, [watch := lengths.BroadcastWatch()])
        if watch.alarmed:
            raise Bypass("a rewrite made an axis broadcast")
        return result

    hidden = hidden._replace(constants=[*hidden.constants, *loose.counts])
    try:
        return _bound(inputs, loose.body, hidden, watched, context)
    except Bypass:
        return None


def recall(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    hidden: Hidden,
    transform: Transform,
    any_rows: bool,
    **context: Any,
) -> tuple[list[Variable], str, str]:
    """Return the transformed outputs, built on the caller's inputs and data; and what happened.

    A miss is bound the same way as a hit, so that path is always exercised. ``any_rows`` allows
    the number of rows to be hidden too.
    """
    try:
        body = capture([*inputs, *hidden.constants], outputs, aliases=hidden.aliases).body
    except Exception as error:
        raise Bypass(f"the graph does not freeze: {error}") from error
    loose = _for_any_rows(inputs, body, hidden, transform, context) if any_rows else None
    results, outcome, reason = loose or _bound(
        inputs, body, hidden, lambda given, made: transform(given, made, []), context
    )
    if not context["purpose"].startswith("grad"):
        for old, new in zip(outputs, results, strict=True):
            if old.owner is not None and new.owner is not None and old.name is not None:
                new.name = old.name
            if loose and new.owner is not None and new.type.is_super(old.type):
                new.type = old.type  # The caller knows the lengths, and may rely on them.
    return results, outcome, reason
