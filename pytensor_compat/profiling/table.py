"""A profile, as text and in a notebook."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import NamedTuple

import attrs

from pytensor_compat.cache.report import printable

_ROWS_SHOWN = 12
_NAMES_SHOWN = 4
_HEAD = ("Share", "µs", "What", "For")


class Row(NamedTuple):
    """One step of a call.

    Attributes
    ----------
    values
        The variables whose log density needs the step. For a function, the outputs that do.
    gradients
        The variables whose gradient needs it.
    """

    share: float
    seconds: float
    what: str
    values: tuple[str, ...] = ()
    gradients: tuple[str, ...] = ()


def _some(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names) if more < 2 else f"{', '.join(names[:_NAMES_SHOWN])} and {more} more"


@attrs.frozen(repr=False)
class Profile:
    """Where the time of one call goes. ``rows`` are slowest first, and add up to ``seconds``.

    ``notes`` say what was done with the data beforehand, or why it could not be.
    """

    subject: str
    seconds: float
    rows: tuple[Row, ...]
    notes: tuple[str, ...]

    def _microseconds(self, seconds: float) -> str:
        return f"{seconds * 1e6:,.{1 if self.seconds >= 1e-5 else 3}f}"

    def _cells(self, row: Row) -> list[str]:
        served = _some(row.values), f"gradient of {_some(row.gradients)}" if row.gradients else ""
        numbers = f"{row.share:.1%}", self._microseconds(row.seconds)
        return [*numbers, printable(row.what), printable("; ".join(filter(None, served)))]

    def _headline(self) -> str:
        return f"{self.subject} takes {self._microseconds(self.seconds)} µs."

    def _shown(self) -> list[Row]:
        if len(rest := self.rows[_ROWS_SHOWN:]) < 2:
            return list(self.rows)
        totals = (sum(row.share for row in rest), sum(row.seconds for row in rest))
        return [*self.rows[:_ROWS_SHOWN], Row(*totals, f"{len(rest)} more steps")]

    def _sentences(self) -> list[str]:
        return [printable(f"{note[0].upper()}{note[1:]}.") for note in self.notes]

    def __repr__(self) -> str:
        table = [_HEAD, *map(self._cells, self._shown())]
        a, b, c, _ = (max(map(len, column)) for column in zip(*table, strict=True))
        lines = [
            f"{s:>{a}}  {t:>{b}}  {what:{c}}  {served}".rstrip() for s, t, what, served in table
        ]
        return "\n".join([self._headline(), *lines, *self._sentences()])

    def _repr_html_(self) -> str:
        def line(tag: str, bar: str, cells: Sequence[str]) -> str:
            sides = ("right", "right", "left", "left")
            own = (
                f'<{tag} style="text-align: {side}">{html.escape(text)}</{tag}>'
                for side, text in zip(sides, cells, strict=True)
            )
            return f"<tr><{tag}>{bar}</{tag}>{''.join(own)}</tr>"

        bar = '<div style="width: {:.1f}px; height: 1em; background: #4c78a8"></div>'
        rows = [line("td", bar.format(120 * row.share), self._cells(row)) for row in self._shown()]
        notes = "".join(f"<p>{html.escape(note)}</p>" for note in self._sentences())
        table = f"<table>{line('th', '', _HEAD)}{''.join(rows)}</table>"
        # The classes keep MathJax from typesetting a name that has dollar signs.
        shown = f"<p>{self._headline()}</p>{table}{notes}"
        return f'<div class="tex2jax_ignore mathjax_ignore">{shown}</div>'
