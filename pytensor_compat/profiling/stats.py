"""Times for PyTensor's own ``profile=True``, which gets none from Numba's backend.

One loop does the work of many nodes. So the statistics get a graph with a node for each step.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.tensor.type import TensorType

from pytensor_compat.kernels.linking import BoundKernel
from pytensor_compat.profiling import words
from pytensor_compat.profiling.laps import Lap
from pytensor_compat.profiling.stopwatch import Stopwatch, at_each_call, least


class TimedStep(Op):
    """Stands for a step that is no single op of PyTensor's. It cannot be run."""

    def __init__(self, what: str) -> None:
        self.what = what

    def __str__(self) -> str:
        return self.what

    def perform(self, *arguments: object) -> None:
        raise TypeError(f"{self} only stands for a step in a profile")


def _stand_in(lap: Lap, shapes: Sequence[Sequence[int]]) -> tuple[FunctionGraph, Apply]:
    if not isinstance(op := words.op_called(lap.step), Op):
        op, shapes = TimedStep(words.describe(lap.step, shapes)), []
    inputs = [TensorType("float64", shape)(words.by(shape)) for shape in shapes]
    node = Apply(op, inputs, [TensorType("float64", ())()])
    return FunctionGraph(inputs, node.outputs, clone=False), node


def time_steps(vm: Any) -> None:
    """Send a function's calls through a stopwatch, which its VM reads after each."""
    if not isinstance(bound := getattr(vm, "jit_fn", None), BoundKernel):
        return
    kernel = at_each_call(bound).kernel
    stopwatch, keys = Stopwatch(kernel), dict[Lap, tuple[FunctionGraph, Apply]]()
    stopwatch.on_choice = kernel.on_choice
    stopwatch.on_choice(stopwatch)

    def update_profile(profile: Any) -> None:
        for reading in stopwatch.read():
            lap, shapes = reading.lap, reading.shapes
            key = keys.get(lap) or keys.setdefault(lap, _stand_in(lap, shapes))
            profile.apply_time[key] += least([reading])
            profile.apply_callcount[key] += 1
            profile.apply_cimpl[key[1]] = True

    vm.update_profile = update_profile
