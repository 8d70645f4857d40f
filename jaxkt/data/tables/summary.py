"""What `jaxkt inspect` says about a table of answers."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any

import numpy as np

from jaxkt.data.clock import EARLIEST_DATE
from jaxkt.data.report import ReadReport
from jaxkt.data.responses import BLANK, Answers, Responses
from jaxkt.data.sort import run_starts

_MOST_NAMES = 12
_CALENDAR_TIMES = (EARLIEST_DATE, 5e9)  # seconds that are surely dates


def summarize(data: Answers) -> dict[str, Any]:
    """Counts, and the account of the reading, as plain values."""
    report = data.report or ReadReport(rows=len(data))
    by_part = list(data.each(_counts))
    total: Counter[str] = sum((counts for counts, _ in by_part), Counter())
    times = [time for _, span in by_part for time in span]
    form = data.parts[0]
    return {
        "source": report.source,
        "format": report.format,
        "students": data.n_students,
        "items": data.n_items,
        "skills": data.n_skills,
        "responses": len(data),
        "rows": report.rows,
        "steps": total["steps"],
        "multi_skill_responses": total["multi_skill"],
        "share_correct": total["right"] / total["known"] if total["known"] else None,
        "history_length": {
            "least": int(data.lengths.min()),
            "median": float(np.median(data.lengths)),
            "most": int(data.lengths.max()),
        },
        "time": None if form.time is None else {"first": min(times), "last": max(times)},
        "merged": dict(+report.merged),
        "dropped": dict(+report.dropped),
        "flagged": dict(+report.flagged),
        "roles": report.roles,
        "side_tables": report.side_tables,
        "groups": list(data.groups),
        "columns": list(form.columns),
        "doubts": report.warnings(),
        "notes": [*report.doubts, *report.notes],
    }


def _counts(part: Responses) -> tuple[Counter[str], list[float]]:
    """The counts that add up over parts, and the part's first and last time, if it has times."""
    has_several_skills = (part.bank.combination_skills >= 0).sum(axis=1) > 1
    masks = {
        "steps": run_starts([part.student, part.step]),
        "multi_skill": has_several_skills[part.combination],
        "known": part.correct != BLANK,
        "right": part.correct > 0,
    }
    span = [] if part.time is None else [float(part.time.min()), float(part.time.max())]
    return Counter({name: int(np.count_nonzero(mask)) for name, mask in masks.items()}), span


def describe(data: Answers) -> str:
    """The summary as text."""
    facts = summarize(data)
    lengths = facts["history_length"]
    counts = {name: f"{facts[name]:,}" for name in ("students", "items", "skills", "responses", "steps")}
    counts["multi-skill"] = f"{facts['multi_skill_responses']:,} responses"
    counts["correct"] = "unknown" if facts["share_correct"] is None else f"{facts['share_correct']:.1%}"
    counts["history"] = f"{lengths['least']:,} to {lengths['most']:,} answers, median {lengths['median']:,g}"
    counts["time"] = "none" if facts["time"] is None else _span(**facts["time"])
    by_role: dict[str, list[str]] = {}
    for column, role in facts["roles"].items():
        by_role.setdefault(role, []).append(column)
    fates = [(f"{facts['rows']:,}", "read")]
    fates += [
        (f"{n:,}", f"{fate}: {why}") for fate in ("merged", "dropped") for why, n in facts[fate].items()
    ]
    sections = {
        f"{facts['source']} ({facts['format']} format)": list(counts.items()),
        "Rows": fates,
        "Kept, but worth knowing": [(f"{count:,}", what) for what, count in facts["flagged"].items()],
        "Columns": [
            (role, _some(by_role[role])) for role in sorted(by_role, key=lambda role: role == "unused")
        ],
        "Side tables": list(facts["side_tables"].items()),
        "Doubts": [("-", doubt) for doubt in facts["doubts"]],
        "Notes": [("-", note) for note in facts["notes"] if note not in facts["doubts"]],
    }
    return "\n\n".join(_section(title, lines) for title, lines in sections.items() if lines)


def _section(title: str, lines: list[tuple[str, str]]) -> str:
    width = max(len(label) for label, _ in lines)
    return "\n".join([title, *(f"  {label:<{width}}  {text}" for label, text in lines)])


def _some(names: list[str]) -> str:
    if len(names) <= 2 * _MOST_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[:_MOST_NAMES])}, ..., {names[-1]} ({len(names):,} columns)"


def _span(first: float, last: float) -> str:
    if _CALENDAR_TIMES[0] < first and last < _CALENDAR_TIMES[1]:
        return " to ".join(
            f"{datetime.fromtimestamp(moment, UTC):%Y-%m-%d %H:%M:%S}" for moment in (first, last)
        )
    return f"{first:,.0f} to {last:,.0f} seconds"
