"""Watch the suite once, then run the probes that were planned from what that showed."""

from __future__ import annotations

import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Acted
from pytest_flakedetect.factors.random_seed import RANDOM_SEED, unused_relative
from pytest_flakedetect.lab.lab import Setup, Spent, Trials
from pytest_flakedetect.lab.observations import Observations, discounted
from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.model import Conditions, Execution, Failure, ProbeCounts
from pytest_flakedetect.search.probes.leads import Leads
from pytest_flakedetect.search.probes.planning import Kind, Knowledge, Planner, Probe
from pytest_flakedetect.search.rounds.controls import mostly_failed
from pytest_flakedetect.search.rounds.garbage import is_complaint

# The rest of a connected test's further runs is kept for proving what the probes show.
PROBES_SHARE_OF_RATION = 0.4


class Provocation(NamedTuple):
    """How a test ended under one value of a provoked factor."""

    factor: str
    setup: Setup
    execution: Execution
    lines: Sequence[str]  # at which the setting acted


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
        self.is_explained: Callable[[Failure], bool] = lambda failure: False  # by a shared fixture
        self._seeds_used = 0
        self._withheld: set[str] = set()  # the keys of probes

    def _own_seed(self, conditions: Conditions) -> Conditions:
        """A seed that is used again draws the same names again, which plain pytest never would."""
        usual = self._usual.get(RANDOM_SEED)
        if not usual or conditions[RANDOM_SEED] != usual or RANDOM_SEED not in self._plan.varied:
            return conditions
        self._seeds_used += 1
        return conditions | {RANDOM_SEED: unused_relative(usual, self._seeds_used)}

    def _seeded(self, probe: Probe) -> Probe:
        conditions = self._own_seed(probe.job.conditions)
        setup = replace(probe.setup, conditions=conditions)
        return replace(probe, setup=setup, job=replace(probe.job, conditions=conditions))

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
                conditions = self._usual
                if RANDOM_SEED in self._plan.varied:
                    conditions |= {RANDOM_SEED: unused_relative(conditions[RANDOM_SEED], 0)}
                watched = trials.run(Job(order, conditions, carry_on=True, watch=True)).watched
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
        trials.ration_share = PROBES_SHARE_OF_RATION
        with contextlib.suppress(Spent):
            for batch in self._batches(probes):
                wanted = [probe for probe in batch if self._is_open(probe)]
                results = trials.run_all([probe.job for probe in wanted]) if wanted else []
                for probe, result in zip(wanted, results, strict=True):
                    self._examine(probe, result, planner)
                self.done += [probe for probe in batch if probe.key not in self._withheld]
                self.counts.done, self.counts.withheld = len(self.done), len(self._withheld)
        trials.ration_share = 1.0
        ended = {probe.key for probe in self.done} | self._withheld
        for probe in probes:
            if probe.kind is Kind.PROVOKED and probe.key not in ended:
                self.counts.unfinished.update(probe.tests)
        for test, seen in self.provocations.items():
            if test in self.counts.unfinished:
                continue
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
                    self._discount_strays(result)
                    leads.examine(result, probe.tests, probe.setup, probe.kind.value)
        leads.check()
        self.leads.notes |= leads.notes
        self.leads.unchecked |= leads.unchecked
        return leads

    def _batches(self, probes: Sequence[Probe]) -> Iterator[list[Probe]]:
        """Enough to fill the slots, or in one slot for two interpreters to start side by side."""
        slots = self._trials.engine.slots
        for start in range(0, len(probes), 200):
            seeded = map(self._seeded, probes[start : start + 200])
            some = sorted(seeded, key=lambda p: p.job.needs_own_interpreter)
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
        self._discount_strays(result)
        leads, ends = self.leads, result.ends
        if result.withheld:
            self._withheld.add(probe.key)
            if probe.kind is Kind.PROVOKED:
                self.counts.unfinished.update(result.withheld)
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
                    closer = self._seeded(planner.after((leaker,), victim))
                    self._examine(closer, self._trials.run(closer.job), planner)
        elif (
            probe.kind is Kind.ALONE
            and not (result.traces or result.withheld)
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

    def _discount_strays(self, result: JobResult) -> None:
        def is_stray(_: str, failure: Failure) -> bool:
            # Any change moves the moment of garbage collection, and with it the test that is hit.
            return is_complaint(failure) or self.is_explained(failure)

        result.traces = [discounted(trace, is_stray) for trace in result.traces]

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
