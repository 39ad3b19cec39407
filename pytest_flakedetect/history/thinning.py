"""Keep the history on a git remote small, without forgetting which tests are flaky."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from pytest_flakedetect.history.merge import copy_runs
from pytest_flakedetect.history.shared import SharedHistory
from pytest_flakedetect.history.store import History, Run
from pytest_flakedetect.model import FAILURES, Outcome, Provenance, Purpose, Verdict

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
        origin = run.provenance
        on_one_code[origin.code, origin.project, origin.branch].append(run)
    newest: dict[object, Provenance] = {}
    waiting: dict[object, set[str]] = {}
    for runs in on_one_code.values():
        origin = runs[0].provenance
        branch = origin.repo, origin.project, origin.branch
        newest.setdefault(branch, origin)
        if flaked := _flaked_in(runs, shared):
            if branch not in waiting:
                waiting[branch] = local.known_flaky(newest[branch], origin.branch)
            if tests := flaked & waiting[branch]:
                waiting[branch] -= tests
                yield from ((run, tests) for run in runs)


def _flaked_in(runs: Sequence[Run], shared: SharedHistory) -> set[str]:
    traces = (t for run in runs for t in shared.traces(run.uid) if t.purpose is not Purpose.PROBE)
    seen = set(chain.from_iterable(trace.executions for trace in traces))
    passed = {each.test for each in seen if each.outcome is Outcome.PASSED}
    findings = (each for run in runs for each in shared.findings(run.uid))
    return {
        *(each.test for each in seen if each.outcome in FAILURES and each.test in passed),
        *(each.test for each in findings if each.verdict is Verdict.FLAKY),
    }
