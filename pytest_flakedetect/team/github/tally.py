"""In how many runs each test failed, by the imported workflow runs or by the local history."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pytest_flakedetect.history import History, details, evidence
from pytest_flakedetect.history.timeline import AS_EVIDENCE, FAIL, PASS, RunFacts, Timeline
from pytest_flakedetect.team import logs
from pytest_flakedetect.team.github import actions
from pytest_flakedetect.team.github.ledger import Entry, Ledger, Scope

FLAKY_PERCENT = 20
_GO_NAME = re.compile(r"(?:[^:]*::)?(?P<base>(?:Test|Example|Fuzz|Benchmark)_?[^\W_]*)(?:[_/].*)?")


class FailedRun(NamedTuple):
    """One failure."""

    run: str
    at: float
    commit: str | None
    job: str
    output: list[str]


@dataclass
class Failing:
    test: str
    runs: int = 0
    sightings: list[FailedRun] = field(default_factory=list)
    passed_too: bool = False  # in a run in which it also failed

    @property
    def failures(self) -> int:
        return len({sighting.run for sighting in self.sightings})

    @property
    def verdict(self) -> str:
        if self.failures == self.runs and not self.passed_too:
            return "broken"
        return "flaky" if 100 * self.failures >= FLAKY_PERCENT * self.runs else "noise"


@dataclass
class FlakeSurvey:
    source: str  # "github" or "history"
    scope: Scope
    runs: int
    tests: list[Failing]
    logs: int = 0
    unread_logs: int = 0


def base_name(test: str) -> str:
    """A pytest test without its parameters, or a Go test up to the first `_` or `/`."""
    if ".py::" not in test and (go := _GO_NAME.fullmatch(test)):
        return go["base"]
    path, colons, name = test.partition("::")
    return path + colons + name.partition("[")[0].rstrip()


def from_ledger(ledger: Ledger, scope: Scope, since: float) -> FlakeSurvey:
    entries = [
        entry
        for entry in ledger.entries.values()
        if entry.at >= since
        and scope.branch in (None, entry.branch)
        and scope.has_workflow(entry.workflow)
        # One imported under another filter was not searched for these jobs' failures.
        and entry.job_filter in (None, scope.job)
        and (scope.job is None or any(map(scope.has_job, entry.jobs)))
    ]
    tally = FlakeSurvey("github", scope, len(entries), [])
    tests: dict[str, Failing] = {}
    workflows: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        for key, source in entry.sources.items():
            if source.job in entry.jobs and not scope.has_job(source.job):
                continue
            if key.startswith("log"):
                tally.logs += not source.unread
                tally.unread_logs += bool(source.unread)
            for test, output in source.failures.items():
                failing = tests.setdefault(test, Failing(test))
                seen = FailedRun(str(entry.id), entry.at, entry.commit, source.job, output)
                failing.sightings.append(seen)
                green_on_rerun = entry.jobs.get(source.job, 0) > source.attempt
                failing.passed_too |= green_on_rerun or test in source.passed_too
                workflows[test].add(actions.workflow_key(entry.workflow))
    # The runs of a workflow that never shows a test, such as a linter's, would only dilute it.
    for test, failing in tests.items():
        jobs = {sighting.job for sighting in failing.sightings}
        failing.runs = sum(
            actions.workflow_key(entry.workflow) in workflows[test] and not _skipped(entry, jobs)
            for entry in entries
        )
    tally.tests = list(tests.values())
    return tally


def _skipped(entry: Entry, jobs: set[str]) -> bool:
    """Whether none of these jobs started, as after a build that failed."""
    if not entry.skipped_jobs:
        return False
    idle = {*map(actions.without_matrix, entry.skipped_jobs)}
    idle -= {*map(actions.without_matrix, entry.jobs), *(s.job for s in entry.sources.values())}
    return {*map(actions.without_matrix, jobs)} <= idle


def from_history(
    history: History, repo: str, scope: Scope, since: float, root: evidence.Scope | None = None
) -> FlakeSurvey:
    """Here passes are known too, so each test is counted over the runs in which it ran."""
    timeline = Timeline(history, repo, since, None, scope=root)
    labels = {run.uid: run.provenance.environment_label for run in history.runs()}
    chosen = _settled({row.run for row in timeline.rows if _is_in(row.run, scope)})
    rows = {n: row for n, row in enumerate(timeline.rows) if row.run in chosen}
    suspects = {
        t for t in timeline.failed_tests() if rows.keys() & evidence.failures_in(timeline.column(t))
    }
    tests = []
    for number in sorted(suspects):
        column = timeline.column(number).translate(AS_EVIDENCE)
        failed = [row for n, row in rows.items() if column[n] == FAIL]
        passes = {(_run_key(row.run), row.code) for n, row in rows.items() if column[n] == PASS}
        failing = Failing(
            timeline.tests[number],
            runs=len({_run_key(row.run) for n, row in rows.items() if column[n]}),
            passed_too=any((_run_key(row.run), row.code) in passes for row in failed),
        )
        for run in dict.fromkeys(row.run for row in failed):
            job = labels.get(run.uid, "")
            failing.sightings.append(FailedRun(_run_key(run), run.at, run.commit, job, []))
        if failing.verdict != "noise":
            traces = {t for row in failed if row.run == failed[-1].run for t, _ in row.sources}
            failing.sightings[-1].output.extend(_output(history, number, traces))
        tests.append(failing)
    return FlakeSurvey("history", scope, len(set(map(_run_key, chosen))), tests)


def _is_in(run: RunFacts, scope: Scope) -> bool:
    on_branch = scope.branch is None or run.branch in (None, scope.branch)
    return on_branch and scope.has_workflow([run.pipeline or ""])


def _settled(runs: set[RunFacts]) -> set[RunFacts]:
    """Without someone's work in progress: a red test edited until it is green needs no issue."""
    finished = {run for run in runs if run.ci_run or not run.fingerprint}
    if finished or not runs:
        return finished
    newest = max(runs, key=lambda run: run.at)
    return {r for r in runs if (r.commit, r.fingerprint) == (newest.commit, newest.fingerprint)}


def _run_key(run: RunFacts) -> str:
    """The jobs and attempts of one CI run, which follow its number after a slash, count once."""
    number = (run.ci_run or "").partition("/")[0]
    return number if number.isdigit() else run.ci_run or run.uid


def _output(history: History, test: int, traces: set[int]) -> list[str]:
    found = [
        replace(stored.failure, traceback=details.traceback_of(history, stored.id))
        for stored in details.failures_of(history, test, traces)
    ]
    fullest = max(found, key=lambda failure: len(failure.traceback), default=None)
    return logs.sample_of(logs.output_of(fullest).splitlines())
