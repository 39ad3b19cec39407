"""The gate: reproduce on the base, rerun the candidate, scan the change."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.lab.workspace import CopyFailed, Workspace
from pytest_flakedetect.model import Finding, Outcome, Trace
from pytest_flakedetect.stats import clean_run_bound, percent_up, total
from pytest_flakedetect.workflows.verify import catching, reruns, scan, steps
from pytest_flakedetect.workflows.verify.bugs.check import BugCheck
from pytest_flakedetect.workflows.verify.evidence import (
    BAND_AID,
    NOT_PROVEN,
    NOT_REPRODUCED,
    VERIFIED,
    OrderResult,
    Verification,
)
from pytest_flakedetect.workflows.verify.reruns import Rerun
from pytest_flakedetect.workflows.verify.steps import Baseline

DEFAULT_RUNS = 200
MOST_RUNS = 4_000  # unless the user asks for more
# With this many planted bugs caught, the scan's guess that a check may be weaker is dropped.
_BUGS_TO_SETTLE_DOUBT = 5
# Another test is blamed on the change once it fails 7 times of 7, and never in 7 on the base.
_REPEATS = (2, 4)  # after the first run on each side


def runs_needed(baseline: Baseline) -> int:
    """Enough passes that, at the low end of the base's rate, 19 tries in 20 would have failed."""
    if not baseline.by_chance:
        return 1
    seen = total(baseline.failing.values())
    failures, runs = seen.failures or 1, seen.runs or 1
    # Wilson's lower bound, one-sided at 90%.
    z = 1.28
    spread = z * math.sqrt(failures * (1 - failures / runs) + z * z / 4)
    return math.ceil(
        math.log(0.05) / math.log(1 - (failures + z * z / 2 - spread) / (runs + z * z))
    )


@dataclass(frozen=True)
class Terms:
    """What the user asks of a gate."""

    names: Sequence[str]  # of the flaky tests
    say: Callable[[str], None]  # tells them what is being done
    runs: int | None = None
    allow: Collection[str] = ()  # the scan's findings that they accept
    # It reads the diff of a change that would be verified, and may give a reason against it.
    veto: Callable[[str], str | None] | None = None


class Gate:
    """Judges any number of candidates against one base, which it examines only once."""

    def __init__(
        self,
        workspace: Workspace,
        base: Path,
        commit: str | None,
        terms: Terms,
        traces: Sequence[Trace],
        known: Sequence[Finding] = (),
    ) -> None:
        """`base` is a tree that stays as it is. `traces` and `known` are what the history holds."""
        self.workspace = workspace
        self.base = base
        self.say = terms.say
        # What fails on the last candidate and should not, with the traces that show it.
        self.objection: tuple[str, list[Trace]] | None = None
        self.relapse: Baseline | None = None  # or what a new search found there
        self.bugs = BugCheck(workspace)
        self.vetoed = False  # nothing but the veto was against the last candidate
        self._commit = commit
        self._terms = terms
        self._traces = traces
        self._known = known

    @cached_property
    def baselines(self) -> list[Baseline]:
        self.say("reproducing the failure on the base")
        try:
            with self.workspace.lab(self.base, self._terms.names) as lab:
                return steps.reproduce(self._terms.names, self._traces, lab, self._known)
        except CopyFailed as error:
            raise InputError(f"The base's tests cannot be run. {error}") from None

    @property
    def tests(self) -> list[str]:
        return [baseline.test for baseline in self.baselines]

    def judge(self, candidate: Path) -> Verification:
        """The candidate tree stays as it is, too."""
        patch, baselines = Patch.between(self.base, candidate), self.baselines
        tests = self.tests
        evidence = Verification(NOT_PROVEN, tests, self._commit, patch.digest, list(patch.files))
        culprits = [culprit for each in baselines for culprit in each.finding.culprits]
        scan.add_findings(
            evidence, patch, candidate, self.workspace.prefix, culprits, self._terms.allow
        )
        unseen = [baseline for baseline in baselines if not baseline.failing]
        evidence.reasons += [
            f"{each.test} never failed on the base, in {each.tried} runs and the probes"
            for each in unseen
        ]
        rerun, self.objection, self.vetoed = Rerun({}, set(), [], []), None, False
        if not unseen:
            try:
                rerun = self._rerun(candidate, evidence)
                if not evidence.reasons and not evidence.band_aids:
                    self._check_bugs(candidate, patch, evidence)
            except CopyFailed as error:
                evidence.reasons.append(f"the changed code's tests cannot be run: {error}")
        if rerun.failing:
            self.objection = (tests[0], rerun.failing)
        self.relapse = next(iter(rerun.relapses or ()), None)
        for baseline in baselines:
            evidence.orders += _rows(baseline, rerun)
        if evidence.band_aids:
            evidence.verdict = BAND_AID
        elif unseen:
            evidence.verdict = NOT_REPRODUCED
        elif not evidence.reasons:
            evidence.bounds = {each.test: _bound(each, rerun) for each in baselines}
            if self._terms.veto and (reason := self._terms.veto(patch.text)):
                evidence.reasons.append(reason)
                self.vetoed = True
            else:
                evidence.verdict = VERIFIED
        return evidence

    def _rerun(self, candidate: Path, evidence: Verification) -> Rerun:
        # Three runs in four are under the base's conditions.
        wanted = {each.test: math.ceil(runs_needed(each) * 4 / 3) for each in self.baselines}
        runs = {
            t: self._terms.runs or min(MOST_RUNS, max(DEFAULT_RUNS, n)) for t, n in wanted.items()
        }
        self.say(f"rerunning the changed code {max(runs.values())} times")
        allowed = {*evidence.allowed_kinds, *(found.kind for found in evidence.allowed)}
        changed = [posixpath.relpath(f, self.workspace.prefix.as_posix()) for f in evidence.files]
        with self.workspace.lab(candidate, self.tests) as lab:
            rerun = reruns.rerun(self.baselines, runs, "pinned-order" in allowed, changed, lab)
        for test, endings in rerun.endings.items():
            evidence.reasons += _shortfalls(test, [outcome for _, outcome in endings], rerun)
            if runs[test] < wanted[test] and not evidence.reasons:
                evidence.reasons.append(
                    f"{test} fails so seldom on the base that {runs[test]} passes prove nothing: "
                    f"it needs --runs {wanted[test]}"
                )
        evidence.reasons += [
            f"{test} now takes {seconds:.0f} seconds, so its wait only runs out, like a long sleep"
            for test, seconds in rerun.idle.items()
        ]
        if not {"skip", "removed-test"} & allowed:
            evidence.reasons += [
                f"{test} ran before the failure on the base, and is now skipped or missing"
                for test in sorted(rerun.gone)[:5]
            ]
            if not evidence.reasons and not evidence.band_aids:
                evidence.reasons += [
                    f"{test} is no longer collected: see whether `pytest --collect-only` fails"
                    for test in sorted(rerun.uncollected)[:5]
                ]
        evidence.whole_suite_rounds = len(rerun.whole_rounds)
        evidence.searched_again = rerun.relapses == []
        evidence.reasons += map(_relapse_reason, rerun.relapses or ())
        if not evidence.reasons and not evidence.band_aids:
            evidence.reasons += self._regressions(rerun, candidate, "skip" in allowed)
        return rerun

    def _check_bugs(self, candidate: Path, patch: Patch, evidence: Verification) -> None:
        change = catching.Change(self.workspace, self.base, candidate, patch)
        if change.can_weaken_tests(self.tests):
            self.say("planting bugs, to see that the tests still catch them")
            evidence.bugs_caught, lost = catching.compare(change, self.baselines, self.bugs)
            scan.add(evidence, lost, self._terms.allow)
            if not lost and min(evidence.bugs_caught.values()) >= _BUGS_TO_SETTLE_DOUBT:
                evidence.warnings = [w for w in evidence.warnings if w.kind != "weaker-assertion"]

    def _regressions(self, rerun: Rerun, candidate: Path, may_skip: bool) -> list[str]:
        rounds, losses = rerun.whole_rounds + rerun.follow_ups, partial(_losses, may_skip)
        reasons = [
            f"a whole-suite round broke off: {r.errors[0]}"
            for r in rounds
            if not r.finished and r.errors
        ]
        suspects = {result.job: lost for result in rounds if (lost := losses(result))}
        if suspects:
            self.say("checking whether other failures are new")
        suspects = self._narrow(suspects, self.base, 1, lambda s, r: s - losses(r))
        failed = {test for result in rounds for test in result.failures}
        # One broken test refuses the change, so the quickest order is repeated on its own first.
        jobs = sorted(suspects, key=lambda job: (not suspects[job] & failed, len(job.tests)))
        for batch in (jobs[:1], jobs[1:]):
            left = {job: suspects[job] for job in batch}
            for times in _REPEATS:
                left = self._narrow(left, self.base, times, lambda s, r: s - losses(r))
                left = self._narrow(left, candidate, times, lambda s, r: s & losses(r))
            if new := sorted(set().union(*left.values())):
                break
        if broken := next(filter(failed.__contains__, new), None):
            shown = [result for result in rounds if broken in result.failures]
            self.objection = (broken, [trace for result in shown for trace in result.traces])
        return reasons[:1] + [
            f"{test} now {'fails' if test in failed else 'is skipped or xfails'} among the other "
            "tests, and never does on the base"
            for test in new[:10]
        ]

    def _narrow(
        self,
        suspects: dict[Job, set[str]],
        tree: Path,
        times: int,
        keep: Callable[[set[str], JobResult], set[str]],
    ) -> dict[Job, set[str]]:
        if not suspects:
            return {}
        jobs = list(suspects) * times
        with self.workspace.lab(tree, self.tests) as lab:
            results = steps.run_jobs(jobs, lab)
        left = dict(suspects)
        for job, result in zip(jobs, results, strict=True):
            left[job] = keep(left[job], result)
        return {job: tests for job, tests in left.items() if tests}


def _losses(may_skip: bool, result: JobResult) -> set[str]:
    """The tests that fail, or that check nothing."""
    idle = () if may_skip else (Outcome.SKIPPED, Outcome.XFAILED)
    return {*result.failures, *(each.test for each in result.executions if each.outcome in idle)}


def _shortfalls(test: str, outcomes: list[Outcome | None], rerun: Rerun) -> Iterator[str]:
    if not outcomes:
        yield f"{test} is no longer collected"
    failures = sum(each is not None and each.is_failure for each in outcomes)
    if failures:
        messages = (
            e.failure.message
            for t in rerun.failing
            for e in t.executions
            if e.test == test and e.failure
        )
        message = next(messages, "").partition("\n")[0]
        yield f"{test} still failed in {failures} of {len(outcomes)} runs: {message}"
    if unrun := len(outcomes) - failures - outcomes.count(Outcome.PASSED):
        yield f"{test} was skipped, xfailed or not reached in {unrun} of {len(outcomes)} runs"
    whole = [steps.ending(result, test) for result in rerun.whole_rounds]
    if missed := sum(each is not Outcome.PASSED for each in whole):
        yield f"{test} did not pass in {missed} of {len(whole)} whole-suite rounds"


def _relapse_reason(relapse: Baseline) -> str:
    finding = relapse.finding
    ways = [factor.describe(value) for factor, value in factors.known(finding.conditions)]
    ways = ways or [f"fails after {culprit}" for culprit in finding.culprits[:1]] or ["fails"]
    message = next((each.message for each in finding.failed_attempts), "").partition("\n")[0]
    return f"a new search found that {relapse.test} still {ways[0]}: {message}"


def _order_name(job: Job) -> str:
    *before, test = job.tests
    if before == [test]:
        return "twice in one process"
    if len(before) > 2:
        return f"after {len(before)} other tests, the last {before[-1]}"
    return f"after {' then '.join(before)}" if before else "alone"


def _rows(baseline: Baseline, rerun: Rerun) -> list[OrderResult]:
    rows: dict[str, OrderResult] = {}

    def row(order: str) -> OrderResult:
        return rows.setdefault(order, OrderResult(baseline.test, order))

    for job, seen in baseline.failing.items():
        row(_order_name(job)).base_runs += seen.runs
        row(_order_name(job)).base_failures += seen.failures
    named = [
        (_order_name(job) if job in baseline.failing else "other orders and seeds", outcome)
        for job, outcome in rerun.endings.get(baseline.test, ())
    ]
    named += [("whole suite", steps.ending(result, baseline.test)) for result in rerun.whole_rounds]
    for order, outcome in named:
        row(order).runs += 1
        row(order).failures += outcome is not Outcome.PASSED
    return list(rows.values())


def _bound(baseline: Baseline, rerun: Rerun) -> str:
    jobs = set(baseline.failing)
    if baseline.by_chance:
        seen = total(baseline.failing.values())
        where = f"where the base failed {seen.failures} of {seen.runs}"
    else:
        jobs = {job for job, seen in baseline.failing.items() if seen.failures == seen.runs}
        where = "under conditions in which the base failed every time"
    passes = sum(job in jobs for job, _ in rerun.endings[baseline.test])
    bound = percent_up(clean_run_bound(passes))
    return f"no failure in {passes} runs {where} (rate below {bound} at 95% confidence)"
