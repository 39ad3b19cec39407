"""One detection from start to end: rounds, controls, then a finding for each test."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from pytest_flakedetect.engine.jobs import Engine, Job, JobResult
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.judge import commonest_failure
from pytest_flakedetect.lab.costs import Costs
from pytest_flakedetect.lab.lab import Trials
from pytest_flakedetect.lab.observations import Observations, TraceStore
from pytest_flakedetect.lab.plan import ROUNDS_PER_WAVE, USUAL_ROUNDS, Plan
from pytest_flakedetect.lab.ration import Ration
from pytest_flakedetect.lab.replays import Replays
from pytest_flakedetect.model import Cause, Finding, Report, Verdict
from pytest_flakedetect.search.rounds import shared_failures
from pytest_flakedetect.search.rounds.controls import Controls
from pytest_flakedetect.search.rounds.failing_fixtures import FailingFixtures
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.text import listing


class Progress(Protocol):
    def rounds_begin(self, jobs: Sequence[Job]) -> None: ...

    def executed(self, count: int) -> None: ...

    def round_ended(self, result: JobResult) -> None: ...

    def status(self, text: str) -> None: ...

    def alert(self, text: str) -> None: ...


@dataclass(frozen=True)
class Limits:
    deadline: float | None = None
    min_runs: int = 1
    budget: float = 0.0


class Detector:
    def __init__(
        self,
        engine: Engine,
        suite: Suite,
        plan: Plan,
        limits: Limits,
        store: TraceStore,
        progress: Progress,
    ) -> None:
        self.engine = engine
        self.suite = suite
        self.plan = plan
        self.limits = limits
        self.progress = progress
        self.observed = Observations(suite.ids, store)
        self.planned_tests: set[str] = set()
        self.spared: set[str] = set()  # meant to get only a run or two
        self._planned = 0
        self.costs = Costs(engine)
        self.ration = Ration(suite, USUAL_ROUNDS if plan.auto else plan.rounds)
        self._whole = self.trials("controls", limits.deadline)
        self._short = self.trials("controls", limits.deadline)
        self._controls = Controls(self._whole, self._short, self.observed)
        self._strays: list[Finding] = []
        self.fixtures = FailingFixtures(self.observed, engine)
        self.judges_the_suite = False  # and not one test that was asked about
        engine.hangs.say = progress.alert

    def trials(self, purpose: str, deadline: float | None) -> Trials:
        rng = self.plan.rng(purpose)
        return Trials(self.engine, self.suite, rng, deadline, self.costs, self.ration)

    def run_rounds(
        self, jobs: Sequence[Job], deadline: float | None = None, again: bool = False
    ) -> None:
        """`again` says that these jobs finish what an earlier deadline cut short."""

        def on_result(result: JobResult) -> None:
            self.observed.add(result)
            self.progress.round_ended(result)

        self._planned += 0 if again else len(jobs)
        self.planned_tests.update(*(job.tests for job in jobs))
        deadline = deadline or self.limits.deadline
        self.progress.rounds_begin(jobs)
        for _, wave in itertools.groupby(jobs, lambda job: (job.round or 0) // ROUNDS_PER_WAVE):
            self.engine.run_all(list(wave), on_result, self.progress.executed, deadline)

    def run_round(self, job: Job) -> None:
        self._planned += 1
        self.observed.add(self.engine.run(job, self.limits.deadline))

    def run_controls(self, only: str | None = None) -> None:
        self.judges_the_suite = only is None
        if any(result.failures for result in self.observed.rounds):
            self.progress.status("checking that the failures are the tests' own")
            if self.limits.deadline is not None:
                grace = max(2.0, self.limits.budget * 0.15, 6 * self.engine.start_seconds)
                self._short.deadline = self.limits.deadline + grace
            self._strays = shared_failures.take_stray_failures(self.observed, self._short)
            self.gather_fixtures()
            self._controls.run(only)

    def gather_fixtures(self) -> None:
        if self.judges_the_suite and self.engine.failed_fixtures:
            self.fixtures.gather(self._short)

    @property
    def has_time(self) -> bool:
        return self._whole.has_time

    @property
    def lost_rounds(self) -> bool:
        """Whether rounds are missing for any reason but the budget."""
        died = any(result.errors and not result.finished for result in self.observed.rounds)
        return died or self.engine.stopped or self._controls.lost_rounds > 0

    def verdict(self, test: str) -> Verdict:
        record = self.observed.records[test]
        least = min(self.limits.min_runs, 1) if test in self.spared else self.limits.min_runs
        if test in self.engine.hangs.overdue_at_interrupt:  # the run that matters has not ended
            least = len(record.strip) + 1
        return record.verdict(
            least,
            passed=test in self.observed.other_passes,
            failed=test in self.observed.other_failures,
            fragile=test in self._controls.not_parallel_safe,
        )

    def report(
        self,
        tests: Sequence[str],
        commit: str | None,
        replays: Replays,
        quarantined: Collection[str],
    ) -> Report:
        rounds = self.observed.rounds
        fixtures = shared_failures.fixture_failures(self.observed, self._controls.not_parallel_safe)
        report = Report(
            commit=commit,
            seed=self.plan.seed,
            rounds=self.plan.rounds,
            complete=sum(result.finished for result in rounds) == self._planned,
            findings=[self.finding(test, replays, test in quarantined) for test in tests],
            shared_failures=fixtures + self._strays,
            hash_seeds=len({result.job.conditions[HASH_SEED] for result in rounds}),
            isolation="fork" if self.engine.forking else "spawn",
            warnings=[*self._controls.warnings, *self._round_troubles()],
        )
        for result in reversed(rounds):
            report.properties |= result.properties
        return report

    def finding(self, test: str, replays: Replays, quarantined: bool) -> Finding:
        verdict, failed = self.verdict(test), self.observed.failures_of(test)
        finding = self.observed.records[test].finding(test, verdict, quarantined)
        if verdict is Verdict.FRAGILE:
            failure = self._controls.not_parallel_safe[test]
            if partner := self._controls.partners.get(test):
                replay = replays.beside(test, *partner)
                finding = replace(finding, culprits=partner[:1], replay=replay)
            return replace(finding, cause=Cause.NOT_PARALLEL_SAFE, failed_attempts=(failure,))
        if failed and not finding.failed_attempts:
            finding = replace(finding, failed_attempts=(failed[0].failure,))
        # Another shard may see a broken test pass.
        if verdict is Verdict.FLAKY or (verdict is Verdict.BROKEN and self.plan.shard):
            shortest, note = commonest_failure(failed), self._controls.notes.get(test)
            replay = replays.of([*shortest.before, test], shortest.conditions)
            return replace(finding, replay=replay, notes=(note,) if note else ())
        return finding

    def _round_troubles(self) -> list[str]:
        rounds = self.observed.rounds
        errors: dict[str, list[str]] = {}
        for result in rounds:
            for error in dict.fromkeys(result.errors):
                errors.setdefault(error, []).append(str((result.job.round or 0) + 1))
        troubles = [f"round {', '.join(numbers)}: {error}" for error, numbers in errors.items()]
        troubles[3:] = [f"and {len(errors) - 3} more errors in rounds"] if len(errors) > 3 else []
        if renamed := sorted(set().union(*(result.renamed for result in rounds))):
            troubles.append(
                "these ids differ from process to process, so they were matched by position and by "
                "their other words, and "
                f"the history cannot follow them. Fix them with ids=:{listing(renamed)}"
            )
        if missing := sorted(set().union(*(result.missing for result in rounds))):
            troubles.append(
                "these ids were not collected in every round. If they are made from random values, "
                f"sets or the clock, give those parameters fixed ids:{listing(missing)}"
            )
        return troubles
