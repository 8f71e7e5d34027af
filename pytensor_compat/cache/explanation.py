"""``explain``: the compiles of this process, told by the lines of the user's script."""

from __future__ import annotations

import html
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from pytensor_compat.cache import report
from pytensor_compat.cache.report import BYPASS, MISS, Record, Totals, printable

NOTHING = "Nothing was compiled under the shim."


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def summary(totals: Totals, verifying: bool = False) -> str:
    """How much was reused, and how long compiling took. It is empty if nothing was compiled."""
    verdicts, checked = totals.verdicts, totals.steps["verify", "checked"]
    if not (checked or verdicts):
        return ""
    whole, partly = verdicts[report.WHOLE], verdicts[report.PARTLY]
    if needing := whole + partly + verdicts[report.ANEW]:
        text = f"reused {whole} of {_count(needing, 'compile')}"
    else:
        text = f"{_count(verdicts.total(), 'compile')} needed no machine code from Numba"
    text += f" and parts of {partly} more" if partly else ""
    text += f"; compiling took {totals.seconds:,.1f} s"
    return text + (f"; verified {_count(checked, 'function')}" if verifying or checked else "")


class _Row(NamedTuple):
    """The compiles for one call in the user's script."""

    place: str
    call: str
    result: str
    why: list[str]
    advice: list[str]


def _row(records: Sequence[Record]) -> _Row:
    purposes: dict[str, dict[str, None]] = {}
    advice: dict[str, None] = {}
    for record in records:
        steps = [s for s in record.steps if s.reason and s.stage != "pieces" and not s.is_pending]
        # The first miss is the cause of those that follow. A bypass has a cause of its own.
        first_miss = [step for step in steps if step.outcome == MISS][:1]
        others = (step for step in steps if step.outcome == BYPASS or step.stage == "data")
        for step in (*first_miss, *others):
            reason = step.in_words() if step.outcome == BYPASS else step.reason
            purposes.setdefault(reason, {})[record.origin.purpose] = None
            advice[step.advice] = None
    named = {reason: ", ".join(filter(None, own)) for reason, own in purposes.items()}
    why = [
        f"{reason} ({own})" if own and len(named) > 1 else reason for reason, own in named.items()
    ]
    totals, origin = Totals().plus(records), records[0].origin
    is_anew = totals.verdicts[report.PARTLY] or totals.verdicts[report.ANEW]
    if is_anew and (pieces := totals.pieces_reused + totals.pieces_made):
        why.append(f"reused {totals.pieces_reused} of {pieces} pieces of machine code")
    call = origin.call or records[0].title
    return _Row(origin.place, call, summary(totals), why, list(filter(None, advice)))


class Report(tuple[Record, ...]):
    """The recent compiles, oldest first. Print it, or print one of its records for each step."""

    def _headline(self) -> str:
        text = summary(Totals().plus(self))
        return f"{text[0].upper()}{text[1:]}." if text else NOTHING

    def _rows(self) -> list[_Row]:
        def call_of(record: Record) -> tuple[str, ...]:
            return record.origin.place, record.origin.call or record.title, record.origin.instance

        looked_up = (record for record in self if record.verdict)
        return [_row(list(group)) for _, group in itertools.groupby(looked_up, call_of)]

    def __repr__(self) -> str:
        lines = [self._headline()]
        for row in self._rows():
            lines.append(f"{row.place} {row.call}: {row.result}".strip())
            lines += [f"    {line}" for line in row.why]
            lines += [f"    What to do: {line}" for line in row.advice]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        def cell(tag: str, lines: Iterable[str]) -> str:
            text = "<br>".join(html.escape(printable(line)) for line in lines)
            return f'<{tag} style="text-align: left">{text}</{tag}>'

        head = [cell("th", [name]) for name in ("Where", "Call", "Result", "Why", "What to do")]
        body = [
            [cell("td", own) for own in ([r.place], [r.call], [r.result], r.why, r.advice)]
            for r in self._rows()
        ]
        rows = "".join(f"<tr>{''.join(cells)}</tr>" for cells in (head, *body))
        # The classes keep MathJax from typesetting a name that has dollar signs.
        table = f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>' if body else ""
        return f"<p>{self._headline()}</p>{table}"


def explain() -> Report:
    """What each recent compile reused, and why it could not reuse the rest. Print it."""
    return Report(report.history.recent())
