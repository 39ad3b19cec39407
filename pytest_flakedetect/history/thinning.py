"""Keep the history on a git remote small, without forgetting which tests are flaky."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_flakedetect.history.merge import copy_runs
from pytest_flakedetect.history.shared import SharedHistory
from pytest_flakedetect.history.store import History, Run
from pytest_flakedetect.model import Outcome, Provenance, Purpose, Verdict

MOST_WEIGHT = 40_000_000


def is_too_heavy(shared: SharedHistory) -> bool:
    return shared.weight() > MOST_WEIGHT


def thinned(shared: SharedHistory, local: History) -> SharedHistory:
    """The newest runs, up to half of the limit, and the last flake of each test that is flaky.

    `local` has all that `shared` has, and judges which tests those are.
    """
    older, recent, weight = shared.runs(), list[Run](), 0
    while older and weight < MOST_WEIGHT / 2:
        recent.insert(0, older.pop())
        weight += shared.weight(recent[0].uid)
    kept = SharedHistory(since=max(shared.since, recent[0].started_at))
    dropped = {run.uid for run in older}
    for run, tests in _last_flakes(shared, local):
        if run.uid in dropped and kept.weight() < MOST_WEIGHT / 4:
            traces = [
                replace(trace, executions=own)
                for trace in shared.traces(run.uid)
                if (own := tuple(each for each in trace.executions if each.test in tests))
            ]
            findings = [each for each in shared.findings(run.uid) if each.test in tests]
            if traces or findings:
                kept.put_run(run, traces, findings)
    copy_runs(recent, shared, kept)
    return kept


def _last_flakes(shared: SharedHistory, local: History) -> Iterator[tuple[Run, set[str]]]:
    """The runs on the code on which tests that a branch holds as flaky last flaked there."""
    on_one_code: dict[object, list[Run]] = defaultdict(list)
    for run in reversed(shared.runs()):
        on_one_code[run.provenance.code, run.provenance.branch].append(run)
    newest: dict[object, Provenance] = {}
    waiting: dict[object, set[str]] = {}
    for runs in on_one_code.values():
        origin = runs[0].provenance
        branch = origin.repo, origin.branch
        newest.setdefault(branch, origin)
        if flaked := _flaked_in(runs, shared):
            if branch not in waiting:
                waiting[branch] = local.known_flaky(newest[branch], origin.branch)
            if tests := flaked & waiting[branch]:
                waiting[branch] -= tests
                yield from ((run, tests) for run in runs)


def _flaked_in(runs: Sequence[Run], shared: SharedHistory) -> set[str]:
    seen = {
        (each.test, each.outcome)
        for run in runs
        for trace in shared.traces(run.uid)
        if trace.purpose is not Purpose.PROBE
        for each in trace.executions
    }
    findings = (each for run in runs for each in shared.findings(run.uid))
    return {
        *(test for test, outcome in seen if outcome.is_failure and (test, Outcome.PASSED) in seen),
        *(each.test for each in findings if each.verdict is Verdict.FLAKY),
    }
