"""One detection from start to end: rounds, controls, then a finding for each test."""

from __future__ import annotations

import dataclasses
import itertools
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from pytest_flakedetect.detection import wandering
from pytest_flakedetect.detection.controls import Controls
from pytest_flakedetect.detection.evidence import Evidence, Record, TraceStore, commonest_failure
from pytest_flakedetect.detection.plan import ROUNDS_PER_WAVE, Plan
from pytest_flakedetect.detection.replay import Replays
from pytest_flakedetect.detection.suite import Suite
from pytest_flakedetect.detection.verdicts import verdict_of
from pytest_flakedetect.engine.jobs import Engine, Job, JobResult
from pytest_flakedetect.model import Cause, Finding, Report, Verdict
from pytest_flakedetect.text import listing


class Progress(Protocol):
    def rounds_begin(self, jobs: Sequence[Job]) -> None: ...

    def executed(self, count: int) -> None: ...

    def round_ended(self, result: JobResult) -> None: ...

    def status(self, text: str) -> None: ...


@dataclass(frozen=True)
class Limits:
    deadline: float | None = None
    min_runs: int = 1
    budget: float = 0.0


def _xfails_at_times(record: Record) -> bool:
    passes = (each for each in record.failed if each.failure.message.startswith("[XPASS(strict)]"))
    return "x" in record.strip and any(passes)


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
        self.evidence = Evidence(suite.ids, store)
        self.round_seconds = 0.0
        self.planned_tests: set[str] = set()
        self.spared: set[str] = set()  # meant to get only a run or two
        self._planned = 0
        self._controls = Controls(engine, suite, self.evidence, limits.deadline, limits.budget)
        self._strays: list[Finding] = []

    def run_rounds(
        self, jobs: Sequence[Job], deadline: float | None = None, again: bool = False
    ) -> None:
        """`again` says that these jobs finish what an earlier deadline cut short."""

        def on_result(result: JobResult) -> None:
            self.evidence.add(result)
            self.progress.round_ended(result)

        began = time.monotonic()
        self._planned += 0 if again else len(jobs)
        self.planned_tests.update(*(job.tests for job in jobs))
        deadline = deadline or self.limits.deadline
        self.progress.rounds_begin(jobs)
        for _, wave in itertools.groupby(jobs, lambda job: (job.round or 0) // ROUNDS_PER_WAVE):
            self.engine.run_all(list(wave), on_result, self.progress.executed, deadline)
        self.round_seconds += time.monotonic() - began

    def run_round(self, job: Job) -> None:
        began = time.monotonic()
        self._planned += 1
        self.evidence.add(self.engine.run(job, self.limits.deadline))
        self.round_seconds += time.monotonic() - began

    def run_controls(self, only: str | None = None) -> None:
        if any(result.failures for result in self.evidence.rounds):
            self.progress.status("checking that the failures are the tests' own")
            self._strays = wandering.take_stray_failures(self.evidence)
            self._controls.run(only)

    @property
    def has_time(self) -> bool:
        return self._controls.has_time

    @property
    def lost_rounds(self) -> bool:
        """Whether rounds are missing for any reason but the budget."""
        died = any(result.errors and not result.finished for result in self.evidence.rounds)
        return died or self.engine.stopped or self._controls.lost_rounds > 0

    def verdict(self, test: str) -> Verdict:
        evidence = self.evidence
        verdict = verdict_of(
            evidence.records[test].strip,
            min(self.limits.min_runs, 1) if test in self.spared else self.limits.min_runs,
            # A strict xfail that only sometimes passes turns plain pytest both red and green.
            passed=test in evidence.other_passes or _xfails_at_times(evidence.records[test]),
            failed=test in evidence.other_failures,
        )
        fragile = verdict is Verdict.PASSED and test in self._controls.not_parallel_safe
        return Verdict.FRAGILE if fragile else verdict

    def report(
        self,
        tests: Sequence[str],
        commit: str | None,
        replays: Replays,
        quarantined: Collection[str],
    ) -> Report:
        rounds = self.evidence.rounds
        fixtures = wandering.fixture_failures(self.evidence, self._controls.not_parallel_safe)
        report = Report(
            commit=commit,
            seed=self.plan.seed,
            rounds=self.plan.rounds,
            complete=sum(result.finished for result in rounds) == self._planned,
            findings=[self._finding(test, replays, test in quarantined) for test in tests],
            shared_failures=fixtures + self._strays,
            hash_seeds=len({result.job.seeds.hash for result in rounds}),
            isolation="fork" if self.engine.forking else "spawn",
            warnings=[*self._controls.warnings, *self._round_troubles()],
        )
        for result in reversed(rounds):
            report.properties |= result.properties
        return report

    def _finding(self, test: str, replays: Replays, quarantined: bool) -> Finding:
        record = self.evidence.records[test]
        verdict = self.verdict(test)
        failed = self.evidence.failures_of(test)
        finding = Finding(
            test,
            verdict,
            runs=len(record.strip) - record.strip.count("~"),
            failures=len(record.failed),
            quarantined=quarantined,
            strip=record.strip,
            failed_attempts=tuple(sighting.failure for sighting in record.failed or failed[:1]),
            seconds=record.mean_seconds,
        )
        if verdict is Verdict.FRAGILE:
            return dataclasses.replace(
                finding,
                cause=Cause.NOT_PARALLEL_SAFE,
                runs=len(record.strip),
                failures=record.strip.count("~"),
                failed_attempts=(self._controls.not_parallel_safe[test],),
            )
        if verdict is Verdict.FLAKY:
            shortest = commonest_failure(failed)
            note = self._controls.notes.get(test)
            return dataclasses.replace(
                finding,
                cause=Cause.UNKNOWN,
                replay=replays.command([*shortest.before, test], shortest.seeds),
                notes=(note,) if note else (),
            )
        if verdict is Verdict.BROKEN and self.plan.shard:  # another shard may see it pass
            shortest = commonest_failure(failed)
            replay = replays.command([*shortest.before, test], shortest.seeds)
            return dataclasses.replace(finding, replay=replay)
        return finding

    def _round_troubles(self) -> list[str]:
        rounds = self.evidence.rounds
        errors: dict[str, list[str]] = {}
        for result in rounds:
            for error in dict.fromkeys(result.errors):
                errors.setdefault(error, []).append(str((result.job.round or 0) + 1))
        troubles = [f"round {', '.join(numbers)}: {error}" for error, numbers in errors.items()]
        troubles[3:] = [f"and {len(errors) - 3} more errors in rounds"] if len(errors) > 3 else []
        if renamed := sorted(set().union(*(result.renamed for result in rounds))):
            troubles.append(
                "these ids differ from process to process, so they were matched by position, and "
                f"the history cannot follow them. Fix them with ids=:{listing(renamed)}"
            )
        if missing := sorted(set().union(*(result.missing for result in rounds))):
            troubles.append(
                "these ids were not collected in every round. If they are made from random values, "
                f"sets or the clock, give those parameters fixed ids:{listing(missing)}"
            )
        return troubles
