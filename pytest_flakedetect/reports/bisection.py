"""The words and the JSON of `flakedetect bisect`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pytest_flakedetect import text
from pytest_flakedetect.reports.terminal import Line
from pytest_flakedetect.search.bisection.search import Answer, Search, Step


def outcome(step: Step) -> str:
    if step.skipped:
        return f"skipped: {step.skipped}"
    return "the test is not there" if step.absent else f"failed {step.failures} of {step.runs}"


def _floor(confidence: float) -> float:
    """Never certain, and never rounded up."""
    return min(math.floor(confidence * 1_000), 999) / 1_000


def to_json(test: str, answer: Answer, steps: Sequence[Step]) -> dict[str, Any]:
    return {
        "commit": answer.commit,
        "confidence": _floor(answer.confidence),
        "test": test,
        "candidates": list(answer.candidates),
        "steps": [step._asdict() | ({"runs": 0} if step.absent else {}) for step in steps],
    }


def lines(test: str, search: Search, title: Callable[[str], str]) -> Iterator[Line]:
    answer, good = search.answer(), search.belief.commits[0]
    tried = text.count(len(search.steps) - 1, "step")
    sure = f"confidence {_floor(answer.confidence):.1%} after {tried}"
    if answer.commit:
        yield Line(f"{test} began to fail with this commit ({sure}):", "red")
    elif answer.confidence < search.confidence:
        yield Line(f"No commit stands out. The likeliest ({sure}):", "yellow")
    elif answer.candidates == [good]:
        yield Line(f"{test} fails on the good commit too ({sure}). Go further back:", "yellow")
    else:
        yield Line(f"One of these, which cannot all run, made {test} fail ({sure}):", "yellow")
    yield from (Line(f"  {text.one_line(title(each))}") for each in answer.candidates[:20])
    yield from [Line(f"  and {len(answer.candidates) - 20} more")] if answer.candidates[20:] else []
    if answer.commit:
        absent = sum(step.runs for step in search.steps if step.absent)
        before, after = answer.before, answer.after
        yield Line(f"with it: failed {after.failures} of {after.runs} trials")
        if before.runs > absent:
            yield Line(f"without it: failed {before.failures} of {before.runs - absent}")
        else:
            yield Line("without it: the test is not there, or has another name")
