"""The parts of a test's detail that take another look into the history."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.hints import history_hint_for
from pytest_flakedetect.history import History, details
from pytest_flakedetect.history.evidence import PASSES_TO_RELEASE
from pytest_flakedetect.history.timeline import FAIL, LEFT_OUT, PASS, SKIP
from pytest_flakedetect.model import Cause, Failure, Finding
from pytest_flakedetect.shell import shell_line
from pytest_flakedetect.team.scores.formulas import normalised
from pytest_flakedetect.team.scores.records import Record, last_rows, masked
from pytest_flakedetect.team.scores.results import (
    Durations,
    Message,
    PastExecution,
    Score,
    Standing,
    moment,
)
from pytest_flakedetect.team.scores.scoring import resolved_row

MESSAGES = 3
STANDINGS = ("always-failing", "waiting", "no-evidence", "replay-first", "earned-release")
UNSEEN = Standing("no-evidence", "no pass or failure on record")
_OUTCOMES = {PASS: "passed", FAIL: "failed", SKIP: "skipped", LEFT_OUT: "left-out"}


def executions(history: History, record: Record, limit: int) -> list[PastExecution]:
    layout = record.layout
    indexes = last_rows(masked(record.cells, layout.ordinary | layout.rounds), limit)
    rows = [layout.rows[index] for index in indexes]
    places = details.locate(history, record.number, rows)
    failures = details.failures_of(history, record.number, {p.trace for p in places if p})
    texts = {(one.trace, one.position): one.failure.message for one in failures}
    return [
        PastExecution(
            moment(row.run.at),
            row.run.commit,
            row.run.branch,
            _OUTCOMES[record.cells[index]],
            row.purpose,
            (place.seconds or None) if place else None,  # 0 stands for a time that is not known
            texts.get((place.trace, place.position)) if place else None,
            row.run.ci_run,
            row.run.pipeline,
        )
        for index, row, place in zip(indexes, rows, places, strict=True)
    ]


def durations(recent: Sequence[PastExecution]) -> Durations | None:
    ran = (one for one in recent if one.outcome in ("passed", "failed"))
    seconds = [one.seconds for one in ran if one.seconds is not None and math.isfinite(one.seconds)]
    if not seconds:
        return None
    mean = sum(seconds) / len(seconds)
    stdev = math.sqrt(sum((one - mean) ** 2 for one in seconds) / max(1, len(seconds) - 1))
    return Durations(len(seconds), round(mean, 6), round(stdev, 6), min(seconds), max(seconds))


def messages(history: History, record: Record) -> list[Message]:
    rows = record.layout.rows
    counted = [row for row in record.failures if row not in record.after_edit]
    age = {trace: row for row in counted or record.failures for trace, _ in rows[row].sources}
    stored = details.failures_of(history, record.number, age)
    patterns = {text: normalised(text) for text in {one.failure.message for one in stored}}
    groups: dict[str, list[details.StoredFailure]] = defaultdict(list)
    for one in sorted(stored, key=lambda one: (age[one.trace], one.position), reverse=True):
        groups[patterns[one.failure.message]].append(one)
    found = []
    for group in sorted(groups.values(), key=len, reverse=True)[:MESSAGES]:
        latest = group[0].failure
        # A run formats each failure once, so later copies have no traceback.
        texts = (details.traceback_of(history, n) for n in dict.fromkeys(one.id for one in group))
        found.append(_message(latest, len(group), next(filter(None, texts), "")))
    # Probes are not in the timeline, but the finding keeps the failure that one of them saw.
    _, finding = record.layout.timeline.finding(record.number) or (None, None)
    if finding and not found:
        return [_message(one, 1, one.traceback) for one in finding.failed_attempts[:1]]
    return found


def _message(latest: Failure, count: int, traceback: str) -> Message:
    hint = history_hint_for(f"{latest.kind} {latest.message[:2_000]}")
    pattern = normalised(latest.message)
    return Message(pattern, count, hint, latest.message, latest.location, traceback)


def standing(history: History, record: Record, score: Score) -> Standing:
    if score.always_failing:
        streak = record.failing_streak()
        return Standing("always-failing", f"now always fails: its last {streak} executions failed")
    if score.status == "no-evidence":
        return UNSEEN
    since = record.evidence.rfind(FAIL) + 1
    passes = record.evidence.count(PASS, since)
    if passes < PASSES_TO_RELEASE:
        return Standing("waiting", f"{passes} of {PASSES_TO_RELEASE} passes in a row")
    if record.flakes and resolved_row(record) is None:
        needed = f"release takes {PASSES_TO_RELEASE} passes after a fix"
        if all(record.layout.rows[index].detection for index in record.flakes):
            needed += f", in rounds: pytest --flake-detect={PASSES_TO_RELEASE}"
        return Standing("waiting", needed)
    if record.flakes and not _passed_where_it_failed(history, record, since):
        doubt = f"{passes} passes in a row, but none in the order and seeds that failed"
        return Standing(
            "replay-first", f"{doubt}. Run: {shell_line(['flakedetect', 'why', record.id])}"
        )
    return Standing("earned-release", f"has earned release: {passes} passes in a row")


def _passed_where_it_failed(history: History, record: Record, since: int) -> bool:
    """Whether a pass from row `since` on met the conditions of its recorded failure."""
    layout = record.layout
    failed = [layout.rows[index] for index in record.flakes if layout.rows[index].sources]
    _, finding = layout.timeline.finding(record.number) or (None, None)
    failed = [row for row in failed if row.run is failed[-1].run]
    passes = [row for row in range(since, len(layout.rows)) if record.evidence[row] == PASS]
    # `why` begins with the orders and seeds that failed, less the tests that are gone.
    hunts = details.hunts_for(history, layout.timeline.scope.repo, record.id)
    if any(layout.rows[row].run.id in hunts for row in passes):
        return True
    failures = [place for place in details.locate(history, record.number, failed) if place]
    return any(
        place and _repeats(place, failures, finding, layout.timeline.numbers)
        for row in reversed(passes)
        for place in details.locate(history, record.number, [layout.rows[row]])
    )


def _repeats(
    place: details.Located,
    failures: list[details.Located],
    finding: Finding | None,
    numbers: dict[str, int],
) -> bool:
    cause = finding.cause if finding else None
    # A culprit that is a file does its harm on import, which no trace shows.
    culprits = [numbers[t] for t in finding.culprits if t in numbers] if finding else []
    if cause == Cause.POLLUTED and culprits:
        return all(map(place.ran_after, culprits))
    if cause == Cause.BRITTLE and culprits:
        return not any(map(place.ran_after, culprits))
    if cause in (Cause.NONDETERMINISTIC, Cause.LEFTOVER_FILES):
        return True
    # Where a factor is known to decide, only it has to match.
    names = [cause] if cause and cause in FACTORS else FACTORS
    return any(
        all(each.conditions.get(name) in (None, place.conditions.get(name)) for name in names)
        for each in failures
    )
