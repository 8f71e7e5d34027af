"""The function that calls a graph's pieces, while it is being written."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from pytensor_compat.kernels import runtime
from pytensor_compat.kernels.assembly import SELF, Function, Module
from pytensor_compat.kernels.machine_code import Code
from pytensor_compat.kernels.pieces import Library
from pytensor_compat.kernels.scalars import Arithmetic
from pytensor_compat.kernels.values import Array, Number, Value, value_at
from pytensor_compat.upstream.numba_layout import WORD, Kind


def offsets(kinds: Iterable[Kind]) -> list[int]:
    """Where each value of a frame starts, in words, and where the last ends."""
    found = [0]
    for kind in kinds:
        found.append(found[-1] + kind.words)
    return found


class DriverBody:
    """Calls pieces, and releases what they return: after its last use, or on an error."""

    def __init__(self, library: Library) -> None:
        self.library, self.module = library, Module()
        parameters = [f"ptr noalias %{name}" for name in ("error", "table", "arguments", "results")]
        self.code = Function(self.module, SELF, parameters)
        self.arithmetic = Arithmetic(self.code, library)
        self._held: list[Kind] = []
        self._words = 0
        self._last_use: dict[str, int] = {}

    def reserve(self, kinds: Sequence[Kind]) -> list[str]:
        """Places, one after another, for values whose references are ours."""
        starts = [self._words + offset for offset in offsets(kinds)]
        self._held += kinds
        self._words = starts.pop()
        return [self.code.word("%held", start) for start in starts]

    def received(self, kinds: Sequence[Kind], places: Sequence[str]) -> list[Value]:
        self.code.stop_on_error()
        return [value_at(self.code, *pair, owned=True) for pair in zip(kinds, places, strict=True)]

    def call(self, piece: Code, values: Sequence[Value], address: str = "") -> list[Value]:
        """Call a piece by its name, unless there is an operand with its ``address``."""
        if not address:
            self.module.called[piece.name] = piece
        places = self.reserve(piece.results)
        arguments = [value.argument for value in values] + [f"ptr {place}" for place in places]
        self.code.call(address or piece.name, "ptr %error", *arguments)
        return self.received(piece.results, places)

    def used(self, values: Iterable[Value]) -> None:
        """Note that these values were needed until now."""
        mark = self.code.mark()
        self._last_use |= {v.owner: mark for v in values if isinstance(v, Array) and v.owner}

    def _count(self, action: str, kind: Kind, address: str) -> None:
        conversions = self.library.conversions(kind)
        self.module.called[conversions.name] = conversions
        self.code.call(f"{conversions.name}.{action}", "ptr null", f"ptr {address}")

    def keep(self, value: Value, place: str) -> None:
        """Put a value at ``place``, with a reference of its own that can outlive the call."""
        code, kind = self.code, value.kind
        if isinstance(value, Number):
            code.store(value.argument, place)
        elif isinstance(value, Array):
            shape = f"i64 {kind.ndim}", f"i1 {int(kind.layout == 'F')}"
            code.call(runtime.KEEP, "ptr %error", f"ptr {place}", value.argument, *shape)
            code.stop_on_error()
        else:
            code.copy(place, value.address, kind.other_size)
            self._count("retain", kind, place)

    def finish(self, outputs: Sequence[Value]) -> None:
        code = self.code
        for value, offset in zip(outputs, offsets(v.kind for v in outputs), strict=False):
            self.keep(value, code.word("%results", offset))
        self.used(outputs)
        for owner, mark in self._last_use.items():
            code.call(runtime.RELEASE, f"ptr {owner}")
            code.add_at(mark)
        code.go_to("exit")
        held = list(zip(self._held, offsets(self._held), strict=False))
        for kind, offset in held:
            if kind.layout == "other":
                self._count("release", kind, code.word("%held", offset))
        arrays = np.array([offset for kind, offset in held if kind.is_array], np.int64)
        with code.when(code.let(f"icmp ne ptr {code.load('ptr', '%error')}, null")):
            listing = self.module.constant(arrays.tobytes())
            code.call(runtime.RELEASE_ALL, "ptr %held", f"ptr {listing}", f"i64 {len(arrays)}")
        code.do("ret void")
        self.module.globals.append("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
        code.first(f"%held = alloca [{self._words} x i64], align {WORD}")
        code.first(
            f"call void @llvm.memset.p0.i64(ptr %held, i8 0, i64 {self._words * WORD}, i1 0)"
        )
