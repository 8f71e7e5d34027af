"""A function that calls pieces, while it is being written: the driver, or a part of its work."""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

import numpy as np

from frozen_graph.graph import FrozenFunctionGraph
from frozen_graph.nodes import FrozenApply
from pytensor_compat.kernels.llvm.assembly import SELF, Function, Module
from pytensor_compat.kernels.llvm.machine_code import Code, Fresh
from pytensor_compat.kernels.llvm.values import (
    Array,
    Number,
    Other,
    Value,
    View,
    cell,
    offsets,
    product,
    value_at,
)
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.runtime import runtime
from pytensor_compat.kernels.runtime.program import Perform
from pytensor_compat.kernels.scalars import Arithmetic
from pytensor_compat.upstream.numba_layout import ITEMSIZE, SIZE, WORD, Kind

ZERO = "llvm.memset.p0.i64"
#: A step keeps a temporary array of up to so many bytes for the next, and frees a larger one.
_KEPT_UP_TO = 2**17
_TRIM = "frozen.trim"


Writer = Callable[["Emitter", FrozenApply, Sequence[Value]], list[Value]]


def _trim(module: Module) -> str:
    """The function that releases an array if it is large."""
    if _TRIM not in module.functions:
        code = Function(module, _TRIM, ["ptr %array"])
        size = product(code, [code.load("i64", "%array", word) for word in (SIZE, ITEMSIZE)])
        with code.when(code.let(f"icmp sgt i64 {size}, {_KEPT_UP_TO}")):
            code.call(runtime.RELEASE, "ptr %array")
        code.end()
    return _TRIM


class Emitter(abc.ABC):
    """Calls pieces, and releases what they return: after its last use, or on an error.

    Each result has a *slot* in a frame on the driver's stack, so it belongs to one call. An
    inner function has its slots there too.

    Attributes
    ----------
    repeats
        Whether this is an inner function. That leaves the small arrays of our pieces in their
        slots, where `runtime.allocate` finds them at the next step.
    temporaries
        The slots that are filled within a `step`, and are not needed after their last use there.
    live
        What belongs to one function alone. It is in the table, so that code can be shared.
    notes
        Why each loop that is left to Numba is.
    """

    def __init__(
        self, library: Library, table_words: int, outer: Self | None = None, repeats: bool = False
    ) -> None:
        self.library, self.module, self.repeats = library, Module(), repeats
        self.live: list[Fresh | Perform] = outer.live if outer else []
        self.notes: list[str] = outer.notes if outer else []
        self._subroutines: dict[object, tuple[Code, dict[str, Code]]] = (
            outer._subroutines if outer else {}
        )
        names = ("error", "table", *(("held",) if repeats else ("arguments", "results")))
        self.code = Function(self.module, SELF, [f"ptr noalias %{name}" for name in names])
        self.arithmetic = Arithmetic(self.code, library)
        self._table_words = table_words
        self._taken: list[str] = []
        self._held: dict[str, tuple[Kind, int]] = {}
        self._words = 0
        self._foreign: set[str] = set()
        self.temporaries: set[str] = set()
        self._unmarked: list[str] = []
        self._last_use: dict[str, int] = {}
        self._outer_slots: dict[str, str] = {}

    @abc.abstractmethod
    def graph(
        self, graph: FrozenFunctionGraph, inputs: Sequence[Callable[[], Value]]
    ) -> list[Value]:
        """Write a graph's nodes. Each input is read when it is first needed."""

    @abc.abstractmethod
    def node(self, node: FrozenApply, given: Sequence[Value]) -> list[Value]:
        """Write one node."""

    def reserve(self, kinds: Sequence[Kind], foreign: bool = False) -> list[str]:
        """Places, one after another, for values whose references are ours.

        A ``foreign`` slot is filled by something other than `runtime.allocate`.
        """
        slots = []
        for kind in kinds:
            slots.append(slot := f"%held.{len(self._held)}")
            self._held[slot] = kind, self._words
            self._words += kind.words
            if kind.is_array:
                self._unmarked.append(slot)
        if foreign:
            self._foreign.update(slots)
        return slots

    def allocate(self, kind: Kind, shape: Sequence[str], slot: str = "") -> Array:
        """A dense array whose elements are yet to be written."""
        slot = slot or self.reserve([kind])[0]
        runtime.allocate(self.code, slot, kind, shape)
        array = Array(self.code, kind, slot, owner=slot)
        array.shape, array.strides = list(shape), View.dense_strides(self.code, shape, kind)
        array.prepare()
        return array

    def allocated(self, value: Value) -> bool:
        """Whether a value is the whole of an array that `runtime.allocate` gave this function."""
        return type(value) is Array and value.owner is not None and value.owner not in self._foreign

    def received(self, kinds: Sequence[Kind], slots: Sequence[str]) -> list[Value]:
        self.code.stop_on_error()
        return [value_at(self.code, *pair, owned=True) for pair in zip(kinds, slots, strict=True)]

    def call(
        self, piece: Code, values: Sequence[Value], address: str = "", foreign: bool = False
    ) -> list[Value]:
        """Call a piece by its name, unless there is an operand with its ``address``.

        ``foreign`` must be true for Numba's pieces.
        """
        if not address:
            self.module.called[piece.name] = piece
        slots = self.reserve(piece.results, foreign)
        arguments = [value.argument for value in values] + [f"ptr {slot}" for slot in slots]
        self.code.call(address or piece.name, "ptr %error", *arguments)
        return self.received(piece.results, slots)

    def address_of(self, part: Fresh | Perform) -> str:
        self.live.append(part)
        return self.code.load("ptr", "%table", self._table_words + len(self.live) - 1)

    def used(self, values: Iterable[Value]) -> None:
        """Note that these values were needed until now."""
        mark = self.code.mark()
        self._last_use |= {v.owner: mark for v in values if isinstance(v, Array) and v.owner}

    def done(self, values: Iterable[Value]) -> None:
        """End the work on a node. Its scratch arrays were needed until now, as ``values`` were."""
        self._last_use |= dict.fromkeys(self._unmarked, self.code.mark())
        self._unmarked.clear()
        self.used(values)

    def _count(self, action: str, kind: Kind, address: str) -> None:
        conversions = self.library.conversions(kind)
        self.module.called[conversions.name] = conversions
        self.code.call(f"{conversions.name}.{action}", "ptr null", f"ptr {address}")

    def keep(self, value: Value, slot: str) -> None:
        """Put a value at ``slot``, with a reference of its own that can outlive the call."""
        code, kind = self.code, value.kind
        if isinstance(value, Number):
            code.store(value.argument, slot)
        elif isinstance(value, Array):
            shape = f"i64 {kind.ndim}", f"i1 {int(kind.layout == 'F')}"
            code.call(runtime.KEEP, "ptr %error", f"ptr {slot}", value.argument, *shape)
            code.stop_on_error()
        else:
            code.copy(slot, value.address, kind.other_size)
            self._count("retain", kind, slot)

    def forget(self, slot: str) -> None:
        """Release a value that is not an array, so that its slot can be filled again."""
        kind, _ = self._held[slot]
        self._count("release", kind, slot)
        self.code.store(f"[{kind.words} x i64] zeroinitializer", slot)

    @contextlib.contextmanager
    def step(self) -> Iterator[None]:
        """One pass through a loop, which must leave its slots ready for the next."""
        before = len(self._held)
        yield
        self.done(())
        for slot, (kind, _) in list(self._held.items())[before:]:
            self.temporaries.add(slot)
            if kind.layout == "other":
                self.forget(slot)

    @contextlib.contextmanager
    def inner(self, effort: int) -> Iterator[Self]:
        """Write a piece, and call it. It gets its arguments by the ``take`` methods."""
        inner = type(self)(self.library, self._table_words, self, repeats=True)
        yield inner
        inner._close()
        inner.code.end()
        piece = self.library.assembled(inner.module, (), effort)
        self.module.called |= {**inner.module.called, piece.name: piece}
        slots = self.reserve([kind for kind, _ in inner._held.values()])
        inner._outer_slots = dict(zip(inner._held, slots, strict=True))
        frame = slots[0] if slots else "null"
        self.code.call(piece.name, "ptr %error", "ptr %table", f"ptr {frame}", *inner._taken)
        self.code.stop_on_error()

    def subroutine(self, graph: FrozenFunctionGraph, given: Sequence[Value]) -> list[Value]:
        """Call a graph as a driver of its own, which is written once for all its uses."""
        code, kinds = self.code, tuple(value.kind for value in given)
        starts = offsets(kinds)
        if (graph, kinds) not in self._subroutines:
            callee = type(self)(self.library, self._table_words, self)
            slots = [callee.code.word("%arguments", start) for start in starts[:-1]]
            inputs = [value_at(callee.code, *pair) for pair in zip(kinds, slots, strict=True)]
            callee.finish(outputs := callee.graph(graph, [lambda v=v: v for v in inputs]))
            piece = self.library.assembled(callee.module, [v.kind for v in outputs], effort=1)
            self._subroutines[graph, kinds] = piece, callee.module.called
        piece, called = self._subroutines[graph, kinds]
        self.module.called |= {**called, piece.name: piece}
        frame = code.alloca(f"[{starts[-1]} x i64]")
        for value, start in zip(given, starts, strict=False):
            if isinstance(value, Number):
                code.store(value.argument, frame, start)
            else:
                code.copy(code.word(frame, start), value.address, value.kind.words * WORD)
        slots = self.reserve(piece.results, foreign=True)
        code.call(piece.name, "ptr %error", "ptr %table", f"ptr {frame}", f"ptr {slots[0]}")
        return self.received(piece.results, slots)

    def left_by(self, inner: Self, slot: str) -> Value:
        """What an inner function left at one of its slots."""
        kind, _ = inner._held[slot]
        if slot in inner._foreign:
            self._foreign.add(inner._outer_slots[slot])
        return value_at(self.code, kind, inner._outer_slots[slot], owned=True)

    def take(self, operand: str, type_: str = "i64") -> str:
        """An operand of the outer function, as a new parameter of this one."""
        name = f"%taken.{len(self._taken)}"
        self._taken.append(f"{type_} {operand}")
        self.code.parameters.append(f"{type_} {name}")
        return name

    def take_elements(self, array: Array, shape: Sequence[str] | None = None) -> View:
        """An array to loop over, so that one piece serves every layout.

        ``shape`` has its lengths, if this function has them already.
        """
        data, kind = self.take(array.data, "ptr"), array.kind._replace(layout="A")
        shape = list(map(self.take, array.shape)) if shape is None else shape
        return View(self.code, kind, data, shape, list(map(self.take, array.strides)))

    def take_array(self, array: Array) -> Array:
        """An array with all that is known of it. Its fields are loaded now, ahead of any loop."""
        taken = Array(self.code, array.kind, self.take(array.address, "ptr"))
        pairs = zip(array.shape, taken.shape, strict=True)
        taken.shape = ["1" if known == "1" else loaded for known, loaded in pairs]
        taken.dense, _ = array.dense, (taken.data, taken.strides)
        return taken

    def take_value(self, value: Value) -> Callable[[], Value]:
        """A value that this function only reads. One element comes in a register."""
        if isinstance(value, Other):
            other = Other(value.kind, self.take(value.address, "ptr"))
            return lambda: other
        if isinstance(value, Array) and not value.is_single:
            array = self.take_array(value)
            return lambda: array
        given = value if isinstance(value, Number) else value.read()
        number = Number(given.kind, self.take(given.operand, given.kind.element))
        if isinstance(value, Number):
            return lambda: number
        return lambda: cell(self.code, number, value.kind.ndim)

    def _close(self) -> None:
        code = self.code
        for slot, (_, start) in self._held.items():
            code.first(f"{slot} = getelementptr i64, ptr %held, i64 {start}")
        for owner, mark in self._last_use.items():
            if self.repeats and owner not in self.temporaries:
                continue
            is_reused = self.repeats and owner not in self._foreign
            code.call(_trim(self.module) if is_reused else runtime.RELEASE, f"ptr {owner}")
            code.add_at(mark)

    def finish(self, outputs: Sequence[Value]) -> None:
        """End the driver."""
        code = self.code
        for value, offset in zip(outputs, offsets(v.kind for v in outputs), strict=False):
            self.keep(value, code.word("%results", offset))
        self.done(outputs)
        code.first(f"%held = alloca [{self._words} x i64], align {WORD}")
        self._close()
        code.go_to("exit")
        for slot, (kind, _) in self._held.items():
            if kind.layout == "other":
                self._count("release", kind, slot)
        arrays = np.array([start for kind, start in self._held.values() if kind.is_array], np.int64)
        with code.when(code.let(f"icmp ne ptr {code.load('ptr', '%error')}, null")):
            listing = self.module.constant(arrays.tobytes())
            code.call(runtime.RELEASE_ALL, "ptr %held", f"ptr {listing}", f"i64 {len(arrays)}")
        code.do("ret void")
        self.module.declarations[ZERO] = f'declare void @"{ZERO}"(ptr, i8, i64, i1)'
        code.first(f"call void @{ZERO}(ptr %held, i8 0, i64 {self._words * WORD}, i1 0)")
