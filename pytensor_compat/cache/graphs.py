"""Remembering what is done to a graph: take out its parameters, look it up, and bind them."""

from __future__ import annotations

import contextlib
import contextvars
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op

from frozen_graph.nodes import Node
from frozen_graph.payload import Payload
from pytensor_compat.cache import report
from pytensor_compat.cache.key import INGREDIENTS, Key, Request, Setting
from pytensor_compat.cache.lookup import Bypass, look_up
from pytensor_compat.cache.misses import explain_miss
from pytensor_compat.cache.names import Origins, relevant
from pytensor_compat.cache.user_code import (
    UnkeyableError,
    needs_stand_ins,
    refuse_own_gradients,
)
from pytensor_compat.conversion.freezing import capture, node_order
from pytensor_compat.conversion.model import Body, Mark
from pytensor_compat.conversion.nesting import nested_ops
from pytensor_compat.conversion.payloads import ArrayData, tags_of
from pytensor_compat.conversion.thawing import instantiate, new_variable
from pytensor_compat.parameters import bodies
from pytensor_compat.parameters.broadcasting import BroadcastWatch
from pytensor_compat.parameters.extraction import Extraction, Hiding, take_out
from pytensor_compat.parameters.facts import Facts
from pytensor_compat.parameters.stand_ins import with_stand_ins
from pytensor_compat.parameters.trace import Parameter, Prologue, Trace
from pytensor_compat.parameters.values import DataError, Values, is_array_constant

#: Changes a private graph in place. It must end with `folding.release`.
Transform = Callable[[FunctionGraph, Trace], None]


class Entry(NamedTuple):
    """``body`` takes the caller's inputs, and then the prologue's results.

    It is None if the transformation failed without the graph's lengths.
    """

    body: Body | None
    prologue: Prologue


class Recalled(NamedTuple):
    outputs: list[Variable]
    outcome: str
    reason: str


_is_private = contextvars.ContextVar("rewriting a private graph", default=False)


class _Abandoned(BaseException):
    """No Exception, which PyTensor would swallow. After a failure, rewriting may never end."""


class FailureLog(logging.LoggerAdapter):
    """The rewriters' logger. PyTensor swallows a rewrite's error, and only this sees it."""

    def error(self, msg: object, *args: object, **kwargs: Any) -> None:
        if _is_private.get():
            raise _Abandoned(msg)  # If the stock path fails too, it says so.
        self.logger.error(msg, *args, **kwargs)


@contextlib.contextmanager
def _noting_failures() -> Iterator[list[str]]:
    failures: list[str] = []
    reset = _is_private.set(True)
    try:
        yield failures
    except _Abandoned as failure:
        failures.append(str(failure))
    except Exception as error:
        failures.append(f"{type(error).__name__} was raised")
    finally:
        _is_private.reset(reset)


def _size(entry: Entry) -> int:
    graphs = [entry.prologue.graph, *(entry.body.graph.nested() if entry.body else ())]
    arrays = [constant.data.value.thing for graph in graphs for constant in graph.constants]
    held = sum(len(array.buffer) for array in arrays if isinstance(array, ArrayData))
    return held + 1000 * sum(len(graph.nodes) for graph in graphs)


class _Lookup:
    """One graph without its parameters, and the real values of those."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        general: Extraction,
        arrays: Mapping[Node, Constant],
        hiding: Hiding | None,
        setting: Setting,
    ) -> None:
        self.inputs, self.general, self.hiding = inputs, general, hiding
        body, real = general.body, dict[Payload, Op]()
        if setting.differentiates:
            refuse_own_gradients(body.graph)
        elif needs_stand_ins(body.graph, setting.rewrites.users):
            body, real = with_stand_ins(body)
        assert body.labels is not None
        self.roots = body.graph.inputs[len(inputs) :]
        self.originals: dict[Node, Constant] = {
            self.roots[at]: arrays[v] for at, v in general.sources.items() if v in arrays
        }
        self.values = Values(dict(zip(self.roots, general.values, strict=True)), real)
        tags = [relevant(tags_of(given)) for given in inputs]
        for root in self.roots:
            own = self.originals.get(root)
            tags.append({} if own is None else relevant(tags_of(own), constant=True))
        places = len(self.roots), general.lengths, general.axes, general.folded, hiding
        self.request = Request(body.graph, body.labels, tags, places, setting)
        self.origins = Origins(body.graph, body.labels)

    def facts(self) -> Facts:
        return Facts(self.values, self.hiding is not None and self.hiding.lengths)

    def private_graph(self, trace: Trace) -> FunctionGraph:
        graph, general = self.request.graph, self.general
        marks = [Mark(None, tags) for tags in self.request.input_tags]
        own = [new_variable(graph.inputs[at].type, marks[at]) for at in range(len(self.inputs))]
        lengths = {at: trace.length(self.roots[at]) for at in general.lengths}
        trace.axes.update({(own[given], axis): lengths[at] for given, axis, at in general.axes})
        trace.not_yet_folded.update(self.roots[at] for at in general.folded)
        parameters = [trace.variable(root) for root in self.roots]
        for parameter, mark in zip(parameters, marks[len(own) :], strict=True):
            tags_of(parameter).update(mark.tags)
        outputs = instantiate(graph, [*own, *parameters], self.origins.marked()).outputs
        return FunctionGraph(own, outputs, clone=False)

    def compute(self, transform: Transform) -> Entry:
        trace = Trace(self.request.graph.inputs, self.facts())
        with _noting_failures() as failures:
            private = self.private_graph(trace)
            if trace.facts.hides_lengths:
                private.attach_feature(BroadcastWatch(failures))
            transform(private, trace)
            graph, labels = capture(private.inputs, private.outputs, keep_duplicates=True)
            if any(isinstance(op, Parameter) for op in nested_ops(graph)):
                failures.append("a parameter was moved into an inner graph")
        if isinstance(trace.error, DataError):
            raise trace.error
        if not failures:
            assert labels is not None
            return Entry(Body(graph, self.origins.stored(graph, labels)), trace.prologue())
        if trace.facts.hides_lengths:
            return Entry(None, trace.prologue())
        raise Bypass(f"a rewrite failed: {failures[0]}")

    def find(self, transform: Transform) -> tuple[Entry, str, str]:
        """The entry whose facts all hold. One that fails on a fact leads on to the next."""
        request, setting = self.request, self.request.setting
        key = Key.of(request, INGREDIENTS)
        # Without parameters, the data are part of the graph, and must stay out of the folder.
        name, portable = key.digest, request.portable and self.hiding is not None
        bindings = self.origins.bindings()
        while True:
            found = look_up(
                f"{name}.graph", lambda: self.compute(transform), _size, portable, bindings
            )
            if found.outcome == report.MISS:
                reason = explain_miss(setting.purpose, key, request.graph, portable, self.inputs)
                if name != key.digest:
                    reason = "its data differ in a way that rewrites use, such as a sign or a zero"
                return found.entry, found.outcome, "; ".join(filter(None, [reason, found.remark]))
            if (objection := found.entry.prologue.objection(self.facts())) is None:
                return found.entry, found.outcome, ""
            report.unused(f"{name}.graph")
            name = sha256(f"{name} {objection}".encode()).hexdigest()

    def bound(self, body: Body, prologue: Prologue) -> list[Variable]:
        assert body.labels is not None
        self.origins.ops.update(self.values.ops)
        given = [*self.inputs, *prologue.constants(self.values, self.originals)]
        return instantiate(
            body.graph, given, self.origins.restored(body.graph, body.labels)
        ).outputs


def recall(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    transform: Transform,
    hiding: Hiding | None,
    setting: Setting,
) -> Recalled:
    """The transformed outputs, built on the caller's inputs and data.

    A miss is bound the same way as a hit. With no ``hiding``, every constant is in the key.
    """
    used = [*(v for node in node_order(outputs, {}) for v in node.inputs), *outputs]
    data = [v for v in dict.fromkeys(used) if hiding and is_array_constant(v)]
    try:
        # As inputs, the data are neither hashed nor copied.
        body = capture([*inputs, *data], outputs).body
    except Exception as error:
        raise Bypass(f"the graph does not freeze: {error}") from error
    arrays: dict[Node, Constant] = dict(zip(body.graph.inputs[len(inputs) :], data, strict=True))
    if hiding and hiding.lengths and bodies.need_lengths(body.graph):
        hiding = hiding._replace(lengths=False)
    missed = None
    try:
        while True:
            general = take_out(body, hiding, [constant.data for constant in data])
            lookup = _Lookup(inputs, general, arrays, hiding, setting)
            entry, outcome, reason = lookup.find(transform)
            missed = missed or (outcome == report.MISS and (outcome, reason))
            if entry.body is not None:
                return Recalled(
                    lookup.bound(entry.body, entry.prologue), *missed or (outcome, reason)
                )
            assert hiding is not None
            hiding = hiding._replace(lengths=False)
    except (Bypass, DataError, UnkeyableError) as error:
        raise Bypass(str(error)) from error
    except Exception as error:  # From a user's infer_shape, say. Stock decides what that means.
        raise Bypass(f"taking out the parameters raised {error!r}") from error


def keep_appearance(before: Sequence[Variable], after: Sequence[Variable]) -> None:
    """Give new outputs the names of the old ones, and the lengths that the caller may rely on."""
    for old, new in zip(before, after, strict=True):
        if new.owner is not None:
            if old.owner is not None and old.name is not None:
                new.name = old.name
            if new.type.is_super(old.type):
                new.type = old.type
