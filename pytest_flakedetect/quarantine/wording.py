"""The gate's findings as plain lines, the same in pytest's summary and in the command."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from pytest_flakedetect.model import Excuse
from pytest_flakedetect.quarantine.marker import Marker, Quarantine
from pytest_flakedetect.quarantine.policy import Assessment, Status
from pytest_flakedetect.text import count, inert_line

TESTS_NAMED = 10
NEXT_STEPS = (
    "Fixed?      flakedetect quarantine release TEST",
    "Not yet?    flakedetect quarantine renew TEST --days N",
    "Old branch? --flake-expired=warn, or FLAKEDETECT_TODAY=YYYY-MM-DD",
)


def details(terms: Marker | Quarantine) -> list[str]:
    fields = {"owner": terms.owner, "issue": terms.issue, "reason": terms.reason}
    return [f"{name}: {text}" for name, text in fields.items() if text]


def covered(excuse: Excuse | Marker) -> str:
    """Such as "TimeoutError or OSError that matches 'gateway'"."""
    matching = "" if excuse.match is None else f" that matches {excuse.match!r}"
    return f"{' or '.join(excuse.raises) or 'any failure'}{matching}"


def findings(assessments: Sequence[Assessment]) -> Iterator[tuple[str, str | None]]:
    """A line and its colour, for every marker that needs attention. Failures come last."""
    for assessment in sorted(assessments, key=lambda one: one.fails):
        if assessment.status is not Status.ACTIVE:
            headline, *rest = map(inert_line, _finding(assessment))
            yield headline, "red" if assessment.fails else "yellow"
            yield from ((f"  {line}", None) for line in rest)
    if any(one.fails and one.status is Status.EXPIRED for one in assessments):
        yield from ((line, None) for line in NEXT_STEPS)


def _finding(assessment: Assessment) -> Iterator[str]:
    marker = assessment.marker
    label = assessment.status.value.upper().replace("-", " ")
    first, *others = marker.tests or ("(a marker on no known test)",)
    yield f"{label} {first}" if assessment.fails else f"WARNING {label.lower()}: {first}"
    yield from (f"and {test}" for test in others[: TESTS_NAMED - 1])
    if len(marker.tests) > TESTS_NAMED:
        yield f"and {len(marker.tests) - TESTS_NAMED} more"
    subject = "" if assessment.message.startswith("until=") else "the quarantine "
    yield f"{marker.path}:{marker.line}: {subject}{assessment.message}."
    if words := details(marker):
        yield ", ".join(words)


def failure_count(assessments: Iterable[Assessment]) -> str:
    """Such as "2 expired quarantines, 1 invalid quarantine"."""
    expired = [one.status is Status.EXPIRED for one in assessments if one.fails]
    numbers = {"expired": sum(expired), "invalid": len(expired) - sum(expired)}
    return ", ".join(count(n, f"{kind} quarantine") for kind, n in numbers.items() if n)
