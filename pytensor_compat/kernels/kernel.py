"""One function's machine code: found or made for each memory layout of its arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from importlib import import_module

import numpy as np
from pytensor.graph.fg import FunctionGraph

from frozen_graph.graph import FrozenFunctionGraph
from pytensor_compat.cache import environment, key, report
from pytensor_compat.cache.lookup import Found, look_up
from pytensor_compat.cache.misses import explain_miss
from pytensor_compat.cache.report import Cause
from pytensor_compat.collector import collecting_less
from pytensor_compat.conversion.payloads import type_in
from pytensor_compat.kernels import dependencies, fallback
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.runtime import arguments
from pytensor_compat.kernels.runtime.arguments import Signature
from pytensor_compat.kernels.runtime.binding import Binding, Constants
from pytensor_compat.kernels.runtime.escapes import Escapes, escapes_of
from pytensor_compat.kernels.runtime.program import Program
from pytensor_compat.upstream import numba_backend
from pytensor_compat.upstream.numba_layout import Kind


def _size(program: Program | None) -> int:
    return sum(len(code.content) for code in program.codes) if program else 0


def _afresh(library: Library) -> str:
    names = ", ".join(sorted(map(str, library.foreign_ops))) or "an op in it"
    return f"{names} is run in Python or compiled afresh each time"


@functools.cache
def _keep_freed_memory() -> None:
    """Have glibc keep a call's temporary arrays for the next, which else faults each page in anew.

    It keeps up to twice the largest block, of at most 32 MiB, that was ever freed.
    """
    np.empty(2**25 - 2**16, np.uint8)


class _Absent(Exception):
    """The cache has no such entry, and it is too soon to make one."""


def _absent() -> None:
    raise _Absent


class Kernel:
    """Code is made when it is first needed, under the flags of the moment of linking.

    Parameters
    ----------
    graph
        The general form of ``fgraph``. Its last inputs stand for ``constants``.
    """

    def __init__(
        self,
        fgraph: FunctionGraph,
        graph: FrozenFunctionGraph,
        constants: Constants,
        record: report.Record,
    ) -> None:
        self.fgraph, self.graph, self.constants, self.record = fgraph, graph, constants, record
        self.types = [type_in(given.type) for given in graph.inputs[: len(fgraph.inputs)]]
        self.flags = environment.flags()
        #: Told of the function that suits the latest arguments.
        self.on_choice: Callable[[Callable[..., object]], None] = lambda function: None
        self._programs: dict[Signature, Program | None] = {}
        self._bindings: dict[Signature, Binding] = {}
        self._functions: dict[tuple[object, ...], Callable[..., object]] = {}
        self._step: report.Step | None = None

    def _key(self, signature: Signature, library: Library) -> key.Key | None:
        """None if the graph has foreign code, which is asked anew at every compile."""
        sources = library.provenance.of_graph(self.graph)
        if sources.is_foreign:
            return None
        kinds = tuple(signature), tuple(self.constants.kinds)
        spec = dependencies.KernelSpec(self.graph, *kinds, sources, library.surroundings)
        return key.Key.of(spec, dependencies.INGREDIENTS)

    def _look_up(
        self, name: key.Key, compute: Callable[[], Program | None]
    ) -> Found[Program | None]:
        """The entry is None for a graph whose program has live parts."""
        return look_up(f"{name.digest}.kernel", compute, _size, self.graph.portable)

    def announce(self, signature: Signature) -> None:
        """Report whether there is code for the likely arguments, without compiling any.

        Foreign code is the exception: stock runs that while it links, and so do we.
        """
        name = self._key(signature, Library())
        found = None
        if name is not None:
            try:
                found = self._look_up(name, _absent)
            except _Absent:
                cause = explain_miss("kernel", name, self.graph, is_made=False)
                return self._note(report.MISS, cause, is_pending=True)
        if found and found.entry is not None:
            self._note(found.outcome)
            self._take_up(signature, found.entry)
        else:
            self._take_up(signature, self._program(signature))

    def _take_up(self, signature: Signature, program: Program | None) -> None:
        self._programs[signature] = program
        if program is not None and program.notes:
            step = report.Step("inner loops", report.BYPASS, "; ".join(program.notes))
            if step not in self.record.steps:
                self.record.steps.append(step)

    def _note(self, outcome: str, cause: Cause | None = None, **fields: int) -> None:
        """A function has one step, which tells of the latest code that it needed."""
        steps = self.record.steps
        steps[:] = [step for step in steps if step is not self._step]
        self._step = report.Step.of("kernel", outcome, cause or Cause(), **fields)
        steps.append(self._step)

    def _fall_back(self, cause: str, error: Exception) -> None:
        self._note(report.BYPASS, Cause(fallback.announced(cause, repr(error))))

    def _program(self, signature: Signature) -> Program | None:
        """None if the function has to take the stock path."""
        made: list[Program] = []

        def build() -> Program | None:
            driver = import_module(
                "pytensor_compat.kernels.lowering.driver"
            )  # A hit needs none of it.
            made.append(driver.program_for(self.graph, signature, self.constants.kinds, library))
            return None if made[0].live else made[0]

        try:
            library = Library()
            name = self._key(signature, library)
            found = self._look_up(name, build) if name else None
            if found and found.entry is not None and not made:
                self._note(found.outcome)
                return found.entry
            if not made:
                build()
        except Exception as error:
            self._fall_back("it could not be built from pieces", error)
            return None
        if name and found and found.outcome == report.MISS:
            self._note(report.MISS, explain_miss("kernel", name, self.graph))
        else:
            self._note(library.outcomes[made[0].driver.name], Cause(_afresh(library)))
        self.record.steps.append(library.summary())
        return made[0]

    def binding(self, signature: Signature) -> Binding | None:
        if signature not in self._bindings:
            with report.compiling("a kernel", self.record) as (record, _), collecting_less():
                with record.timing("Numba"), environment.with_flags(self.flags):
                    if signature not in self._programs:
                        self._take_up(signature, self._program(signature))
                    if (program := self._programs[signature]) is None:
                        return None
                    try:
                        binding = Binding(program, self.constants, self._escapes)
                    except LookupError as error:
                        self._programs[signature] = None
                        self._fall_back("its machine code cannot be loaded", error)
                        return None
                    self._bindings.setdefault(signature, binding)
                    _keep_freed_memory()
        return self._bindings[signature]

    @functools.cached_property
    def stock(self) -> Callable[..., object]:
        with environment.with_flags(self.flags):
            with self.record.timing("Numba"):
                function = numba_backend.stock_function(self.fgraph)
        return numba_backend.timed(function, self.record.timing("Numba"))

    @functools.cached_property
    def _escapes(self) -> Escapes:
        return escapes_of(self.graph, len(self.types))

    @functools.cached_property
    def _written(self) -> set[int]:
        return arguments.written_inputs(self.fgraph)

    @functools.cached_property
    def _viewed(self) -> set[int]:
        return arguments.inputs_under(self.fgraph, self.fgraph.outputs)

    def fits(self, signature: Sequence[Kind]) -> bool:
        """Whether values of these kinds are of the inputs' types."""

        def outline(kind: Kind | None) -> Kind | None:
            return kind._replace(layout="C") if kind and kind.is_array else kind

        return list(map(outline, signature)) == list(map(arguments.likely_kind, self.types))

    def __call__(self, *given: object) -> object:
        """The slow way in, for arguments unlike the latest."""
        if len(given) != len(self.types):
            return self.stock(*given)
        prepared = [
            arguments.prepared(self.types[i], v, i in self._written) for i, v in enumerate(given)
        ]
        values, kinds = [value for value, _ in prepared], tuple(kind for _, kind in prepared)
        if None in kinds:
            return self.stock(*given)
        if (binding := self.binding(kinds)) is None:  # type: ignore[arg-type]
            self.on_choice(self.stock)
            return self.stock(*given)
        classes = tuple(map(type, values))
        arrays = (values[i] for i in self._viewed if isinstance(values[i], np.ndarray))
        read_only = [array for array in arrays if not array.flags.writeable]
        if (function := self._functions.get(form := (kinds, classes, not read_only))) is None:
            writeable = self._written if read_only else self._written | self._viewed
            function = self._functions.setdefault(
                form, binding.for_python(classes, writeable, self)
            )
        if read_only:
            return arguments.protected(function(*values), read_only)
        # The class of a sparse matrix does not tell its kind, so it always comes this way.
        if not any(map(arguments.is_sparse_type, self.types)):
            self.on_choice(function)
        return function(*values)
