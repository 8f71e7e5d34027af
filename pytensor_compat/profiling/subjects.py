"""The profile of a PyMC model's gradient, and that of a compiled function."""

from __future__ import annotations

import copy
import functools
import itertools
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.graph.rewriting.utils import rewrite_graph

from pytensor_compat.cache import report
from pytensor_compat.diagnosis import calls
from pytensor_compat.diagnosis.names import listed
from pytensor_compat.kernels.data import preparing
from pytensor_compat.kernels.data.keeping import Keeping
from pytensor_compat.kernels.linking import BoundKernel, for_fixed_data
from pytensor_compat.kernels.runtime.arguments import written_inputs
from pytensor_compat.profiling import words
from pytensor_compat.profiling.stopwatch import Reading, Stopwatch, at_each_call, least
from pytensor_compat.profiling.table import Profile, Row
from pytensor_compat.upstream import pymc_calls

#: Batches of calls go on for this long. Each takes a call, or else about `_BATCH` seconds.
_SECONDS, _BATCH, _LEAST_BATCHES = 0.4, 0.001, 6
_NOT_OURS = (
    "only this library's machine code can be profiled. Compile the function for Numba with the "
    "library on, and without `reuse=False`; `explain()` says why else a function is left to Numba."
)
_as_tensor = functools.partial(pt.as_tensor, allow_xtensor_conversion=True)


class _Label(NamedTuple):
    """What an output is called in the table."""

    name: str
    is_gradient: bool


def _bound(function: Any) -> BoundKernel:
    if not isinstance(bound := getattr(function.vm, "jit_fn", None), BoundKernel):
        raise ValueError(_NOT_OURS)
    return bound


def _repeated(call: Callable[[], object], read: Callable[[float], Any]) -> list[Any]:
    """What ``read`` gives after each batch of calls. It is told how long one of them took."""
    timer, results = timeit.Timer(call), list[Any]()
    count = 1 + int(_BATCH / min(timer.repeat(2, 1)))  # The first call compiles.
    read(0)
    end = time.perf_counter() + _SECONDS
    while len(results) < _LEAST_BATCHES or time.perf_counter() < end:
        results.append(read(timer.timeit(count) / count))
    return results


def _rows(stopwatch: Stopwatch, given: Sequence[object], labels: Mapping[int, _Label]) -> list[Row]:
    """A row for each step of a call.

    Reading the clock slows a short step. So every other batch of calls is timed only as a whole,
    and the steps' times are scaled down to that.
    """
    arguments, written = list(given), written_inputs(stopwatch.fgraph)

    def call() -> None:
        for position in written:
            arguments[position] = copy.deepcopy(given[position])
        stopwatch(*arguments)

    def read(_: float) -> list[Reading]:
        stopwatch.by_step = not stopwatch.by_step
        return stopwatch.read()

    if not all(batches := _repeated(call, read)):
        raise ValueError(_NOT_OURS)
    whole = least([reading for (reading,) in batches[::2]])
    steps = list(zip(*batches[1::2], strict=True))
    times = list(map(least, steps))
    rows = []
    for ((lap, *_, shapes), *_), seconds in zip(steps, times, strict=True):
        own = [labels[position] for position in lap.outputs if position in labels]
        served = [tuple(name for name, kind in own if kind == wanted) for wanted in (False, True)]
        scaled = seconds and seconds * min(whole / sum(times), 1)
        rows.append(Row(0, scaled, words.describe(lap.step, shapes), *served))
    return rows


def _profile(subject: str, rows: Sequence[Row], record: report.Record) -> Profile:
    total = sum(row.seconds for row in rows)
    ordered = sorted(rows, key=lambda row: -row.seconds)
    shares = tuple(row._replace(share=total and row.seconds / total) for row in ordered)
    told = (step.reason for step in record.steps if step.stage in (preparing.STAGE, "inner loops"))
    return Profile(subject, total, shares, tuple(dict.fromkeys(told)))


def _arguments(function: Any, given: Sequence[object], named: Mapping[str, object]) -> list[object]:
    """What a call would pass to the machine code."""
    cells, specs = function.input_storage, function.maker.inputs
    explicit = [spec for spec in specs if not spec.implicit]
    passed = dict(zip(explicit, given, strict=False))
    passed |= {spec: named[spec.name] for spec in explicit[len(given) :] if spec.name in named}
    missing = [spec.variable for spec in explicit if spec not in passed and spec.value is None]
    if missing or len(passed) != len(given) + len(named):
        wanted = ", ".join(str(spec.variable) for spec in explicit)
        raise TypeError(f"profile needs the arguments of one call, which are: {wanted}")
    return [
        cell.type.filter(passed[spec], allow_downcast=spec.allow_downcast)
        if spec in passed
        else cell.storage[0]
        for spec, cell in zip(specs, cells, strict=True)
    ]


def _explaining(function: Any, given: Sequence[object], run: Callable[[], Profile]) -> Profile:
    try:
        return run()
    except Exception as error:
        fgraph = function.maker.fgraph
        calls.explain(error, fgraph, dict(zip(fgraph.inputs, given, strict=True)))
        raise


def of_function(function: Any, given: Sequence[object], named: Mapping[str, object]) -> Profile:
    bound, arguments = _bound(function), _arguments(function, given, named)
    outputs = enumerate(spec.variable for spec in function.maker.outputs)
    labels = {i: _Label(output.name or f"output {i}", False) for i, output in outputs}

    def run() -> Profile:
        kept, rows = list[object](), []
        if isinstance(keeping := bound.func, Keeping):
            kept += keeping.kept(arguments)
            seconds = min(_repeated(lambda: keeping.kept(arguments), float))
            rows.append(Row(0, seconds, "checking whether the data have changed"))
        rows += _rows(Stopwatch(at_each_call(bound).kernel), [*arguments, *kept], labels)
        return _profile("One call", rows, bound.kernel.record)

    return _explaining(function, arguments, run)


def _joined(moved: Sequence[Any], point: Mapping[str, Any]) -> tuple[Any, np.ndarray, dict]:
    """One vector for all that a sampler moves, its value, and the part for each variable."""
    values = [np.asarray(point[variable.name], float) for variable in moved]
    ends = list(itertools.accumulate(value.size for value in values))
    vector, parts = pt.tensor(pymc_calls.JOINED[0], dtype="float64", shape=(ends[-1],)), {}
    for variable, value, end in zip(moved, values, ends, strict=True):
        part = vector[end - value.size : end].reshape(value.shape).astype(variable.dtype)
        parts[variable] = variable.type.filter_variable(part)
    return vector, np.concatenate([value.ravel() for value in values]), parts


def of_model(model: Any, point: Mapping[str, object] | None = None) -> Profile:
    """The function that nutpie compiles. More outputs show which steps each variable needs."""
    variables, moved = [*model.basic_RVs, *model.potentials], model.continuous_value_vars
    if not moved:
        raise ValueError("the model has no continuous free variable, and so no gradient to profile")
    start = model.initial_point(0)
    if unknown := sorted(set(point or ()) - set(start)):
        raise ValueError(f"a point has values for {listed(list(start))}, not for {listed(unknown)}")
    start |= point or {}
    terms: Any = [_as_tensor(term.sum()) for term in model.logp(variables, sum=False)]
    unchecked = [] if model.check_bounds else ["local_remove_check_parameter"]
    terms = rewrite_graph(terms, include=["canonicalize", "stabilize", *unchecked])
    total = pt.add(*terms)
    found: Any = pt.grad(total, moved, disconnected_inputs="ignore")
    gradients = list(map(_as_tensor, found))
    outputs = [total, pt.concatenate([g.ravel() for g in gradients]), *terms, *gradients]
    vector, value, parts = _joined(moved, start)
    held = [variable for variable in model.value_vars if variable not in parts]
    function = model.compile_fn(
        clone_replace(outputs, parts),
        inputs=[vector, *held],
        point_fn=False,
        mode="NUMBA",
        on_unused_input="ignore",
    )
    kernel = _bound(function).kernel
    arguments = _arguments(function, [value, *(start[variable.name] for variable in held)], {})
    labels = [_Label(v.name, False) for v in variables]
    labels += [_Label(model.values_to_rvs[v].name, True) for v in moved]

    def run() -> Profile:
        values = dict(zip(kernel.fgraph.inputs, arguments, strict=True))
        fixed = for_fixed_data(kernel, values, kernel.record)
        rows = _rows(Stopwatch(fixed, returned=2), arguments, dict(enumerate(labels, 2)))
        return _profile("One gradient", rows, fixed.record)

    return _explaining(function, arguments, run)
