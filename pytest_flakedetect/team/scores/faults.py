"""What several failing tests may have in common: one polluter, line, date, host or fixture."""

from __future__ import annotations

import base64
from collections.abc import Sequence
from dataclasses import dataclass

from pytest_flakedetect import factors
from pytest_flakedetect.history import History
from pytest_flakedetect.history.packing import unpack_finding
from pytest_flakedetect.history.timeline import LEFT_OUT, RunFacts, Timeline
from pytest_flakedetect.model import Cause, Finding, sentences
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.notes import Race, SharedSetUp
from pytest_flakedetect.reports import wording
from pytest_flakedetect.reports.replay_command import command

# Under these causes the culprit does harm. A brittle test's culprit only helps it.
HARMFUL = (Cause.POLLUTED, Cause.LEFTOVER_FILES, Cause.NOT_PARALLEL_SAFE)
# One value of these is one event in the world, which takes all its tests down together.
_EVENTS = ("clock", "network", "environment")


@dataclass(frozen=True)
class FailingFixture:
    """A shared fixture or a leak, whose failures land on whichever test is running."""

    name: str
    at: float
    summary: str
    tests: tuple[str, ...]  # those that it stopped
    failures: int
    failure: str | None
    replay: str | None


def race_in(finding: Finding) -> Race | None:
    return next((note for note in finding.notes if isinstance(note, Race)), None)


def fault_of(finding: Finding) -> tuple[str, ...]:
    """Equal for the findings that are one thing to look into."""
    cause = finding.cause or Cause.UNKNOWN
    if finding.culprits:
        return cause, *finding.culprits
    if race := race_in(finding):
        return cause, race.second
    events = [f.describe(v) for f, v in factors.known(finding.conditions) if f.name in _EVENTS]
    return cause, *(events or [finding.where or finding.test])


def is_cured_with(finding: Finding, proved: Finding, files: Sequence[str]) -> bool:
    """Whether a patch to `files`, verified for another test, has repaired what the two share."""
    if fault_of(finding) != fault_of(proved):
        return False
    if finding.culprits:
        # One polluter may leak two things, and a patch restore only one.
        is_same = finding.cause in HARMFUL and set(finding.state) <= set(proved.state)
    else:
        is_same = finding.where is not None and finding.where == proved.where
    # A patch that only hardens the other test does nothing for this one.
    sources = {*map(file_of, finding.culprits), (finding.where or "").rpartition(":")[0]}
    endings = tuple(f"/{name}" for name in (*sources, "conftest.py") if name)
    return is_same and any(f"/{file}".endswith(endings) for file in files)


def failing_fixtures(history: History, timeline: Timeline, root: str) -> list[FailingFixture]:
    """Those that a detection found, and that none on other source has met since."""
    dropped = {one.run.uid for one in timeline.dropped}
    detections = {
        run.uid: run
        for run in timeline.runs
        if run.kind == "detect" and run.finished_at and run.uid not in dropped
    }
    found: dict[str, tuple[RunFacts, FailingFixture]] = {}
    for stored in history.runs("detect") if detections else ():
        if run := detections.get(stored.uid):
            for name, (earlier, fixture) in list(found.items()):
                is_past = run.source != earlier.source and not timeline.is_checked_out(earlier)
                if is_past and _ran(timeline, run, fixture.tests):
                    del found[name]
            for name, packed in stored.details.get("shared_failures", {}).items():
                finding = unpack_finding(name, base64.b64decode(packed))
                found[name] = run, _fixture(timeline, run, finding, root)
    return [fixture for _, fixture in found.values()]


def _rows_of(timeline: Timeline, run: RunFacts) -> list[int]:
    return [index for index, row in enumerate(timeline.rows) if row.run is run]


def _ran(timeline: Timeline, run: RunFacts, tests: Sequence[str]) -> bool:
    rows = _rows_of(timeline, run)
    columns = (timeline.column(timeline.numbers[test]) for test in tests)
    return not tests or any(column[row] for column in columns for row in rows)


def _fixture(timeline: Timeline, run: RunFacts, finding: Finding, root: str) -> FailingFixture:
    stopped = next((n.tests for n in finding.notes if isinstance(n, SharedSetUp)), 0)
    rows = _rows_of(timeline, run) if stopped else []
    tests = [
        timeline.tests[number]
        for number in range(len(timeline.tests) if rows else 0)
        if LEFT_OUT in timeline.column(number)[rows[0] : rows[-1] + 1]
    ]
    words = [*sentences(finding.notes, mechanics=False)[:1], wording.cause_sentence(finding)]
    if finding.cause == Cause.UNKNOWN:
        words.pop()
    return FailingFixture(
        finding.test,
        run.at,
        "; ".join(filter(None, words)),
        # The history keeps no reason for a failure that it leaves out, so the count must agree.
        tuple(tests) if len(tests) == stopped else (),
        finding.failures,
        next(map(wording.headline, finding.failed_attempts), None),
        command(finding.replay, root),
    )
