"""``explain``: the compiles of this process, told by the lines of the user's script."""

from __future__ import annotations

import html
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pytensor_compat.cache import report
from pytensor_compat.cache.report import BYPASS, DISK_HIT, HIT, MISS, Record, Totals, printable

NOTHING = "Nothing was compiled under the shim."
#: What to do about a reason that matches.
_ADVICE = {
    r"first time.*no cache folder": "For later runs to reuse this, use --cache or cache=True.",
    r"config \(": "Keep PyTensor's flags the same between runs.",
    r"versions \(|machine \(": "Nothing: each version and each kind of CPU compiles once.",
    r"gone, or damaged": "If this recurs, compare the limits in `cache info` with what is used.",
    r"memory only": "Give your Op `__props__`, and define it in a module that can be imported.",
    r"object mode": "Give that Op a Numba implementation.",
    r"config\.\w+ is|being profiled": "Turn that setting off when you no longer need it.",
    r"rewrite failed|rewriting raised": "See PyTensor's own message about the failed rewrite.",
}


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:,.0f} s"


def _reused(verdicts: Counter[str], seconds_saved: float) -> str:
    whole, partly = verdicts[report.WHOLE], verdicts[report.PARTLY]
    text = f"reused {whole} of {_count(whole + partly + verdicts[report.ANEW], 'compile')}"
    text += f" and parts of {partly} more" if partly else ""
    return text + (f", saved about {duration(seconds_saved)}" if seconds_saved >= 0.05 else "")


def _summary(totals: Totals, seconds_saved: float, verifying: bool) -> str:
    checked = totals.steps["verify", "checked"]
    if not (checked or any(totals.verdicts.keys())):
        return ""
    text = _reused(totals.verdicts, seconds_saved)
    return text + (f"; verified {_count(checked, 'function')}" if verifying or checked else "")


def closing_line(verifying: bool) -> str:
    """One line on the whole process. It is empty if nothing was compiled."""
    return _summary(report.history.totals(), report.history.seconds_saved, verifying)


class _Row(NamedTuple):
    """The compiles for one call in the user's script."""

    place: str
    call: str
    result: str
    why: list[str]
    advice: list[str]


def _parts(records: Sequence[Record]) -> str:
    steps = [step for record in records for step in record.steps]
    terms = [step.outcome in (HIT, DISK_HIT) for step in steps if step.stage == "term"]
    found = [re.match(r"(\d+) of (\d+)", step.reason) for step in steps if step.stage == "pieces"]
    reused, pieces = (sum(int(match[i]) for match in found if match) for i in (1, 2))
    parts = [f"{sum(terms)} of {len(terms)} terms of the log density"] if terms else []
    parts += [f"{reused} of {pieces} pieces of machine code"] if pieces else []
    return f"reused {' and '.join(parts)}" if parts else ""


def _reasons(record: Record) -> Iterator[str]:
    """The first miss is the cause of those that follow. A bypass has a cause of its own."""
    steps = [step for step in record.steps if step.reason and step.stage != "pieces"]
    yield from [step.reason for step in steps if step.outcome == MISS][:1]
    yield from (step.in_words() for step in steps if step.outcome == BYPASS)


def _row(records: Sequence[Record]) -> _Row:
    origin = records[0].origin
    verdicts = Counter(record.verdict for record in records)
    # The times of inner graphs are part of the others.
    took = sum(s for r in records for what, s in r.seconds.items() if not what.startswith("of "))
    result = f"{_reused(verdicts, sum(r.seconds_saved for r in records))}; took {duration(took)}"
    subjects: dict[str, dict[str, None]] = {}
    for record in records:
        for reason in _reasons(record):
            subjects.setdefault(reason, {})[record.origin.purpose] = None
    why = [
        f"{reason} ({named})"
        if len(subjects) > 1 and (named := ", ".join(filter(None, own)))
        else reason
        for reason, own in subjects.items()
    ]
    advice = [text for sign, text in _ADVICE.items() if any(re.search(sign, r) for r in subjects)]
    if why and (parts := _parts(records)):
        why.append(parts)
    return _Row(origin.place, origin.call or records[0].title, result, why, advice)


def _rows(records: Iterable[Record]) -> list[_Row]:
    def call_of(record: Record) -> tuple[str, ...]:
        return record.origin.place, record.origin.call or record.title, record.origin.instance

    looked_up = (record for record in records if record.verdict)
    return [_row(list(group)) for _, group in itertools.groupby(looked_up, call_of)]


class Report(tuple[Record, ...]):
    """The recent compiles, oldest first. Print it, or print one of its records for each step."""

    def _headline(self) -> str:
        totals = Totals(Counter(), Counter())
        for record in self:
            totals.add(record)
        text = _summary(totals, sum(record.seconds_saved for record in self), verifying=False)
        return f"{text[0].upper()}{text[1:]}." if text else NOTHING

    def __repr__(self) -> str:
        lines = [self._headline()]
        for row in _rows(self):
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
            for r in _rows(self)
        ]
        rows = "".join(f"<tr>{''.join(cells)}</tr>" for cells in (head, *body))
        # The classes keep MathJax from typesetting a name that has dollar signs.
        table = f'<table class="tex2jax_ignore mathjax_ignore">{rows}</table>' if body else ""
        return f"<p>{self._headline()}</p>{table}"


def explain() -> Report:
    """What each recent compile reused, and why it could not reuse the rest. Print it."""
    return Report(report.history.recent())
