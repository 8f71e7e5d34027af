"""A function that keeps what it computed from its shared data, until those change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

#: Data that keep changing are copied only at one call in so many. The same code runs either way.
_RETRY = 16


def _dense(value: object) -> np.ndarray:
    array = np.asarray(value)
    return array if array.flags.forc else array.copy()


class _Copy(NamedTuple):
    """An argument as it was. Only a comparison of bytes sees a write through ``borrow=True``."""

    position: int
    form: tuple[object, ...]
    content: bytearray
    array: np.ndarray

    @classmethod
    def of(cls, position: int, value: object) -> _Copy:
        given = _dense(value)
        content = bytearray(given.nbytes)
        order: Any = "C" if given.flags.c_contiguous else "F"
        array = np.ndarray(given.shape, given.dtype, content, order=order)
        array[...] = given
        return cls(position, (given.shape, given.dtype, order == "C"), content, array)

    def equals(self, value: object) -> bool:
        given = _dense(value)
        by_rows = given.flags.c_contiguous
        is_alike = (given.shape, given.dtype, by_rows) == self.form
        return is_alike and self.content == (given if by_rows else given.T)


class Keeping:
    """Calls ``rest`` with the arguments, and with what ``ahead`` makes of those at ``positions``.

    What is kept is replaced as a whole and never written to, so threads may share it.
    """

    def __init__(
        self, positions: Sequence[int], ahead: Callable[..., Any], rest: Callable[..., object]
    ) -> None:
        self.positions, self.ahead, self.rest = positions, ahead, rest
        self._latest: tuple[Sequence[_Copy], Sequence[object]] | None = None
        self._misses = 0

    def _anew(self, given: Sequence[object]) -> Sequence[object]:
        self._latest = None
        self._misses += 1
        if self._misses > 2 and self._misses % _RETRY:
            return self.ahead(*[_dense(given[position]) for position in self.positions])
        copies = [_Copy.of(position, given[position]) for position in self.positions]
        kept = self.ahead(*[copy.array for copy in copies])  # A result may be a view of these.
        self._latest = copies, kept
        return kept

    def _unchanged(self, given: Sequence[object]) -> Sequence[object] | None:
        if (latest := self._latest) is None:
            return None
        for copy in latest[0]:
            if not copy.equals(given[copy.position]):
                return None
        self._misses = 0
        return latest[1]

    def kept(self, given: Sequence[object]) -> Sequence[object]:
        """The results of ``ahead`` for these arguments."""
        return self._unchanged(given) or self._anew(given)

    def __call__(self, *given: object) -> object:
        return self.rest(*given, *self.kept(given))
