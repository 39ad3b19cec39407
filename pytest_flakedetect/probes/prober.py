"""Watch the suite once, then run the probes that were planned from what that showed."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_flakedetect.detection.controls import mostly_failed
from pytest_flakedetect.detection.garbage import is_complaint
from pytest_flakedetect.detection.observations import Observations, discounted
from pytest_flakedetect.detection.plan import Plan
from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Acted
from pytest_flakedetect.factors.random_seed import RANDOM_SEED, any_relative
from pytest_flakedetect.model import Execution, ProbeCounts
from pytest_flakedetect.probes.leads import Leads
from pytest_flakedetect.probes.planning import Kind, Knowledge, Planner, Probe
from pytest_flakedetect.trials.runner import Setup, Spent, Trials


class Provocation(NamedTuple):
    """How a test ended under one value of a provoked factor."""

    factor: str
    setup: Setup
    execution: Execution
    lines: Sequence[str]  # at which the setting acted


def _discount_complaints(result: JobResult) -> None:
    """Any change moves the moment of garbage collection, and with it the test that is hit."""
    result.traces = [discounted(t, lambda _, how: is_complaint(how)) for t in result.traces]


def _first_failures(result: JobResult) -> set[str]:
    return {test for test, execution in result.firsts.items() if execution.failure}


class Prober:
    def __init__(
        self, trials: Trials, plan: Plan, observed: Observations, known: Knowledge
    ) -> None:
        self.known = known
        self.leads = Leads(trials, observed)
        self.counts = ProbeCounts()
        self.provocations: dict[str, list[Provocation]] = {}
        self.done: list[Probe] = []
        self._trials = trials
        self._plan = plan
        self._observed = observed
        self._planner: Planner | None = None
        first = min(observed.rounds, key=lambda result: result.job.round or 0, default=None)
        self._usual = (
            first.job.conditions if first else plan.conditions(0)
        )  # its interpreter is warm

    def has_run(self, test: str) -> bool:
        record = self._observed.records[test]
        hangs = any(each.failure.kind == "Timeout" for each in record.failed)
        return bool(set(record.strip) & set(".F")) and not hangs

    def watch(self, tests: Sequence[str]) -> None:
        """Its outcomes are no evidence: watching keeps objects alive, and takes time."""
        trials = self._trials
        with contextlib.suppress(Spent):
            if tests and not self.known.watched:
                order = trials.suite.arrange(list(dict.fromkeys(tests)))
                watched = trials.run(Job(order, self._usual, carry_on=True, watch=True)).watched
                self.known = replace(self.known, watched=watched)
                trials.costs.learn(watched)

    def run(
        self,
        focus: Sequence[str],
        others: Sequence[str],
        done_before: Collection[str],
        everything: bool,
    ) -> None:
        """Try to expose the `focus` tests. Leakers are also sought among the `others`."""
        trials, tests = self._trials, list(filter(self.has_run, focus))
        if not tests:
            return
        self.watch([*others, *tests])
        planner = Planner(trials, self._plan, self._observed, self.known, tests, self._usual)
        self._planner = planner
        probes, self.counts.possible = planner.choose(done_before, everything)
        self.counts.planned = len(probes)
        with contextlib.suppress(Spent):
            for batch in self._batches(probes):
                wanted = [probe for probe in batch if self._is_open(probe)]
                results = trials.run_all([probe.job for probe in wanted]) if wanted else []
                for probe, result in zip(wanted, results, strict=True):
                    self._examine(probe, result, planner)
                self.done += batch
                self.counts.done = len(self.done)
        for seen in self.provocations.values():
            for factor, values in Counter(
                e.factor for e in seen if FACTORS[e.factor].provoked
            ).items():
                self.counts.values[factor] = max(values, self.counts.values.get(factor, 0))

    def follow(self, polluters: Mapping[str, tuple[str, ...]], trials: Trials) -> Leads:
        """Look for further victims of the tests that are proved to pollute these."""
        leads = Leads(trials, self._observed)
        with contextlib.suppress(Spent):
            probes = self._planner.behind(polluters, self.done) if self._planner else []
            for batch in self._batches(probes):
                wanted = [probe for probe in batch if leads.is_clean(probe.tests[0])]
                results = trials.run_all([probe.job for probe in wanted]) if wanted else []
                for probe, result in zip(wanted, results, strict=True):
                    _discount_complaints(result)
                    self._discount_used_seed(result, trials)
                    leads.examine(result, probe.tests, probe.setup, probe.kind.value)
        leads.check()
        self.leads.notes |= leads.notes
        self.leads.unchecked |= leads.unchecked
        return leads

    def _batches(self, probes: Sequence[Probe]) -> Iterator[list[Probe]]:
        """Enough to fill the slots, or in one slot for two interpreters to start side by side."""
        slots = self._trials.engine.slots
        for start in range(0, len(probes), 200):
            some = sorted(probes[start : start + 200], key=lambda p: p.job.needs_own_interpreter)
            self._trials.engine.start_early([p.job for p in some if p.job.needs_own_interpreter])
            for own, group in itertools.groupby(some, lambda p: p.job.needs_own_interpreter):
                size = max(2, slots) if own else 1 if slots == 1 else 10 * slots
                while batch := list(itertools.islice(group, size)):
                    yield batch

    def _is_open(self, probe: Probe) -> bool:
        leads = self.leads
        return probe.kind is Kind.PROVOKED or any(
            leads.is_clean(test) or leads.is_broken(test) for test in probe.tests
        )

    def _examine(self, probe: Probe, result: JobResult, planner: Planner) -> None:
        _discount_complaints(result)
        if probe.kind is not Kind.PROVOKED:  # those have a control under the same seed
            self._discount_used_seed(result, self._trials)
        leads, ends = self.leads, result.ends
        if probe.kind is Kind.PROVOKED:
            for test in filter(ends.__contains__, probe.tests):
                lines, value = result.acted.get(test, {}).get(probe.factor, Acted())
                setup = probe.setup.under(probe.factor, value) if value else probe.setup
                seen = Provocation(probe.factor, setup, ends[test], lines)
                self.provocations.setdefault(test, []).append(seen)
        elif probe.kind is Kind.PAIRS:
            failures = result.failures
            for leaker, victim in probe.pairs:
                if victim in failures and leads.is_clean(victim):
                    closer = planner.after((leaker,), victim)
                    self._examine(closer, self._trials.run(closer.job), planner)
        elif (
            probe.kind is Kind.ALONE
            and not result.traces
            and len(set(probe.job.tests)) < len(probe.job.tests)
        ):
            # It may not be repeated, since no copy of the project can take what it writes.
            once = planner.probe(Kind.ALONE, probe.name, probe.setup, probe.tests)
            self._examine(once, self._trials.run(once.job), planner)
        elif probe.kind is not Kind.CONDITIONS or not mostly_failed(
            result, set(filter(leads.is_clean, probe.tests))
        ):
            if probe.kind is Kind.ALONE and result.traces:
                self.counts.alone.update(probe.tests)
            if probe.kind is not Kind.TWICE and self._counts_alone(probe):
                leads.examine(result, probe.tests, probe.setup, probe.kind.value)
            leads.examine_twice(result, probe.tests)

    def _discount_used_seed(self, result: JobResult, trials: Trials) -> None:
        """A round's seed draws that round's file names again, which plain pytest never would."""
        job, watched = result.job, self.known.watched
        failed = {test for test in _first_failures(result) if self.leads.is_clean(test)}
        names_files = failed and any(
            each.reached_out and RANDOM_SEED in each.contacts
            for each in filter(None, map(watched.get, job.tests))
        )
        if names_files and RANDOM_SEED in job.conditions and trials.engine.made_files:
            unused = {RANDOM_SEED: any_relative(job.conditions[RANDOM_SEED], trials.rng)}
            control = trials.run(replace(job, conditions=job.conditions | unused))
            ours = failed - _first_failures(control)
            result.traces = [discounted(t, lambda test, _: test in ours) for t in result.traces]

    def _counts_alone(self, probe: Probe) -> bool:
        """Where the user keeps the order fixed, failing alone is no finding."""
        free = "order" in self._plan.vary or self.leads.is_broken(probe.tests[0])
        return free or probe.kind is not Kind.ALONE

    @property
    def fruitless_keys(self) -> list[str]:
        """Of the probes that need no repeating on this code. One that found something does."""
        leads = self.leads
        found = {*leads.notes, *leads.not_idempotent, *leads.unchecked}
        return [probe.key for probe in self.done if found.isdisjoint(probe.tests)]
