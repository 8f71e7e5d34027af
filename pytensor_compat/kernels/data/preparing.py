"""The passes over a graph and its data. Each tells the compile's record what it did."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.traversal import ancestors
from pytensor.scalar.basic import ScalarType
from pytensor.tensor.type import TensorType

from pytensor_compat.cache.report import Record, Step
from pytensor_compat.kernels.data import costs, folding, graphs, merging, opening, split
from pytensor_compat.kernels.data.costs import Data
from pytensor_compat.kernels.data.unsigned import unsigned

STAGE, PREPARED, UNPREPARED = "data", "prepared", "not prepared"
#: Fewer rows take a microsecond or so either way, and are not worth a line.
_FEWEST_TOLD = 200
#: Makes a graph callable.
Compile = Callable[[FunctionGraph], Callable[..., Any]]


@contextlib.contextmanager
def _attempt(record: Record) -> Iterator[None]:
    """Data that make a pass fail stay as they are, so each call raises what it would have."""
    with record.timing("preparing the data"):
        try:
            yield
        except Exception as error:
            reason = f"the data were not prepared: {type(error).__name__}: {error}"
            record.steps.append(Step(STAGE, UNPREPARED, reason[:300]))


def _sources(variables: Sequence[Variable], data: Data) -> list[Variable]:
    found = set(ancestors(variables))
    return [given for given in data if given in found]


def _named(data: Sequence[Variable]) -> str:
    names = [repr(given.name) for given in data if given.name]
    return ", ".join([*names[:4], "..."] if len(names) > 4 else names) or "the data"


def opened(outputs: Sequence[Variable], record: Record) -> Sequence[Variable]:
    with _attempt(record):
        outputs = opening.opened(outputs)
    return outputs


def in_parts(
    inputs: Sequence[Variable], outputs: Sequence[Variable], data: Data, record: Record
) -> tuple[FunctionGraph, FunctionGraph] | None:
    """For data that may change: a graph of some of them, and one that takes its results too."""
    with _attempt(record) if data else contextlib.nullcontext():
        if data and (kept := costs.worth_keeping(outputs, data)):
            sources, stand_ins = _sources(kept, data), {old: old.type(old.name) for old in kept}
            rest = graphs.rebuilt(outputs, graphs.protected(outputs, stand_ins))
            first = graphs.function_graph(sources, split.ahead(kept))
            second = graphs.function_graph([*inputs, *stand_ins.values()], rest)
            reason = f"what depends only on {_named(sources)} is kept until the data change"
            record.steps.append(Step(STAGE, PREPARED, reason))
            return first, second
    return None


def with_fixed(
    outputs: Sequence[Variable], data: Data, compile_: Compile, record: Record
) -> Sequence[Variable]:
    """For data that cannot change: they, and all that follows from them alone, are constants."""
    with _attempt(record):
        ahead = costs.affordable(outputs, data, [TensorType, ScalarType])
        values = {old: new.data for old, new in ahead.items() if isinstance(new, Constant)}
        if rest := {old: new for old, new in ahead.items() if old not in values}:
            inputs = _sources(list(rest.values()), data)
            run = compile_(graphs.function_graph(inputs, list(rest.values())))
            values |= zip(rest, run(*(data[given] for given in inputs)), strict=True)
        outputs = unsigned(folding.with_values(outputs, {**data, **values}))
        if sources := _sources([old for old in rest if np.size(values[old]) > 1], data):
            reason = f"what depends only on {_named(sources)} was computed once"
            record.steps.append(Step(STAGE, PREPARED, reason))
    return outputs


def with_fewer_rows(outputs: Sequence[Variable], record: Record) -> Sequence[Variable]:
    """For constants: as few rows as give the same sums."""
    with _attempt(record):
        outputs, verdicts = merging.merge(outputs)
        told = (verdict for verdict in reversed(verdicts) if verdict.before >= _FEWEST_TOLD)
        for verdict in {(verdict.before, verdict.after): verdict for verdict in told}.values():
            outcome = UNPREPARED if verdict.obstacle else PREPARED
            record.steps.append(Step(STAGE, outcome, str(verdict)))
    return outputs
