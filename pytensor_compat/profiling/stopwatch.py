"""A kernel whose calls are timed step by step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenInput
from pytensor_compat.cache import report
from pytensor_compat.kernels.data.keeping import Keeping
from pytensor_compat.kernels.kernel import Kernel
from pytensor_compat.kernels.linking import BoundKernel
from pytensor_compat.kernels.llvm.values import INDEX
from pytensor_compat.kernels.loops.body import INDEX_TYPE
from pytensor_compat.kernels.lowering import driver
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.runtime.arguments import Signature
from pytensor_compat.kernels.runtime.binding import Constants
from pytensor_compat.kernels.runtime.program import Program
from pytensor_compat.profiling.laps import BY_STEP, CALLS, Lap, TimingDriver
from pytensor_compat.upstream import clock


class Reading(NamedTuple):
    """``seconds`` is the mean time of a lap. Reading the clock took ``overhead`` of that."""

    lap: Lap
    seconds: float
    overhead: float
    shapes: list[list[int]]


def least(readings: Sequence[Reading]) -> float:
    """A lap's own time, from the least of its readings. Other programs only ever add to one."""
    return max(min(r.seconds for r in readings) - min(r.overhead for r in readings), 0)


def at_each_call(bound: BoundKernel) -> BoundKernel:
    """The part of a function that is not kept from one call to the next."""
    return bound.func.rest if isinstance(bound.func, Keeping) else bound  # type: ignore[return-value]


class Stopwatch(Kernel):
    """It gives the results of the kernel that it is made from, by the same loops.

    Attributes
    ----------
    by_step
        If false, the calls after the next reading are timed only as a whole.
    """

    def __init__(self, kernel: Kernel, returned: int | None = None) -> None:
        """Only the first ``returned`` outputs are made. The others tell what each step is for."""
        graph, count = kernel.graph, len(kernel.graph.inputs)
        inputs = [*graph.inputs, *(FrozenInput(count + i, INDEX_TYPE) for i in range(2))]
        graph = FrozenFunctionGraph(inputs, graph.outputs, graph.nodes)
        super().__init__(kernel.fgraph, graph, kernel.constants, report.Record("a profile"))
        self.flags, self._own = kernel.flags, kernel.constants
        self.by_step, self._returned = True, returned
        #: One for each layout of the arguments.
        self._sheets: list[tuple[TimingDriver, np.ndarray]] = []

    def _program(self, signature: Signature) -> Program | None:
        drivers: list[TimingDriver] = []

        def new_driver(library: Library, table_words: int) -> TimingDriver:
            drivers.append(TimingDriver(library, table_words, returned=self._returned))
            return drivers[0]

        kinds = [*self._own.kinds, INDEX, INDEX]
        try:
            program = driver.program_for(self.graph, signature, kinds, Library(), new_driver)
        except Exception as error:  # As the kernel itself would.
            self._fall_back("it could not be built from pieces", error)
            return None
        self._sheets.append((drivers[0], sheet := np.zeros(drivers[0].slots, np.int64)))
        sheet[BY_STEP] = self.by_step
        self.constants = Constants([*self._own.values, clock.ADDRESS, sheet.ctypes.data], kinds)
        return program

    def read(self) -> list[Reading]:
        """The laps of the calls since the last reading."""
        readings = []
        for written, sheet in self._sheets:
            noted, sheet[:], sheet[BY_STEP] = sheet.tolist(), 0, self.by_step
            for lap in (written.laps if noted[BY_STEP] else [written.rest]) if noted[CALLS] else ():
                idle = noted[written.idle.time] * (lap.readings if noted[BY_STEP] else 1)
                seconds, overhead = (ns / noted[CALLS] / 1e9 for ns in (noted[lap.time], idle))
                shapes = [[noted[slot] for slot in shape] for shape in lap.shapes]
                readings.append(Reading(lap, seconds, overhead, shapes))
        return readings
