"""Watch the suite once, then run the probes that were planned from what that showed."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.random_seed import RANDOM_SEED, unused_relative
from pytest_flakedetect.factors.setting import Intervention
from pytest_flakedetect.factors.timing import TIMING
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.lab.observations import discounted
from pytest_flakedetect.lab.proof import Difference
from pytest_flakedetect.model import (
    Conditions,
    Execution,
    Failure,
    Outcome,
    ProbeCounts,
    Purpose,
    Setup,
    Trace,
    Verdict,
)
from pytest_flakedetect.search.probes.choosing import Chooser, affordable
from pytest_flakedetect.search.probes.leads import Leads
from pytest_flakedetect.search.probes.planning import Planner, Suspected
from pytest_flakedetect.search.probes.probe import Kind, Probe
from pytest_flakedetect.search.probes.provoked import (
    MOST_VALUES,
    ProvokedCauses,
    ProvokedRun,
    sort_of,
)
from pytest_flakedetect.search.probes.races import Races, Riskiest, survey
from pytest_flakedetect.search.rounds.controls import mostly_failed
from pytest_flakedetect.search.rounds.failing_fixtures import FailingFixtures
from pytest_flakedetect.search.rounds.garbage import is_complaint
from pytest_flakedetect.search.rounds.lanes import open_lanes
from pytest_flakedetect.search.watching import usual_conditions, watch

# The rest of a connected test's further runs is kept for proving what the probes show.
PROBES_SHARE_OF_RATION = 0.4
LEAST_SECONDS_FOR_LEADS = 10.0
# In a tight race, many delays that have nothing to do with it fail now and then.
MOST_REFUTED_DELAYS = 12


class Probes:
    """One round of probing, and what it has shown. It is empty until `run` is called."""

    def __init__(
        self, lab: Lab, fixtures: FailingFixtures | None = None, riskiest: Riskiest = tuple
    ) -> None:
        self._riskiest = riskiest
        self._lab = lab.step("probes")
        self.leads = Leads(self._lab)
        self.counts = ProbeCounts()
        self.provoked_runs: dict[str, list[ProvokedRun]] = {}
        self.proved: dict[str, Difference] = {}  # of the tests that only provoking made differ
        self.done: list[Probe] = []
        self.has_run = self._in_lanes = False
        self._fixtures = fixtures
        self._plan = lab.plan
        self._planner: Planner | None = None
        self._usual = usual_conditions(lab)
        self._seeds_used = 0
        # By key. They wait until a delay that has failed their test is followed up.
        self._put_off: dict[str, Probe] = {}
        self._withheld: set[str] = set()  # the keys of probes
        self._surveyed_keys: list[str] = []

    def run(
        self,
        focus: Sequence[str],
        seconds: float | None = None,
        others: Sequence[str] = (),
        suspected: Suspected | None = None,
    ) -> Probes:
        """Try to expose the `focus` tests. Leakers are also sought among the `others`.

        With `seconds`, all probes are tried that fit into that time, and not only the likeliest.
        """
        lab, counts, status = self._lab, self.counts, self._lab.progress.status
        self.has_run, self._in_lanes = True, not others
        if deadline := lab.deadline_in(seconds):
            # The end of the time is kept for checking leads, without which they do not count.
            reserve = min(0.3 * (deadline - time.monotonic()), 4 * lab.engine.start_seconds)
            lab.deadline = deadline - max(0.0, reserve)
        if tests := list(filter(lab.observed.has_run, focus)):
            watch(lab, [*others, *tests])
            lab.ration_share = PROBES_SHARE_OF_RATION
            everything, alone = seconds is not None, Setup((), self._own_seed(self._usual))
            races = survey(lab, tests, alone, everything, self._riskiest)
            self._surveyed_keys += races.surveyed_keys
            lab.tick = lambda: status(f"experiments: {counts.done} of {counts.planned} done")
            self._planner = Planner(lab, tests, suspected or {})
            self._run_planned(self._planner, races, everything)
        lab.deadline = lab.deadline_in(seconds and max(LEAST_SECONDS_FOR_LEADS, seconds))
        lab.tick = lambda: status("checking what the experiments showed")
        self.leads.check()
        if self._fixtures:
            self._fixtures.gather()
        self.leads.forget_cleared()
        self.leads.store()
        lab.tick = lambda: status("proving what the experiments showed")
        steady = [test for test in focus if lab.verdict(test) in (Verdict.PASSED, Verdict.BROKEN)]
        self.proved |= self.prove(lab, steady)
        with contextlib.suppress(OutOfBudget):
            for _ in range(MOST_REFUTED_DELAYS):
                left = [p for p in self._put_off.values() if {*p.tests} - self.proved.keys()]
                if not left:
                    break
                self._resume(left)
        return self

    def _resume(self, probes: Sequence[Probe]) -> None:
        """Go on with the delays of tests whose first failing one has led to no proof."""
        tests = {test: None for probe in probes for test in probe.tests if test not in self.proved}
        for test in tests:
            runs = self.provoked_runs.get(test, [])
            self.provoked_runs[test] = [run for run in runs if not run.execution.failure]
        for batch in self._batches(probes):
            self._run_batch(batch)
        self.proved |= self.prove(self._lab, list(filter(self.leads.is_clean, tests)))

    def _run_batch(self, batch: Sequence[Probe]) -> None:
        wanted = []
        for probe in batch:
            if self._is_open(probe):
                wanted.append(probe)
            elif probe.factor == TIMING:
                self._put_off[probe.key] = probe
        results = self._lab.run_all([probe.job for probe in wanted]) if wanted else []
        for probe, result in zip(wanted, results, strict=True):
            self._put_off.pop(probe.key, None)
            self._examine(probe, result)

    def prove(self, lab: Lab, tests: Sequence[str]) -> dict[str, Difference]:
        """The provoked factor that decides each of these tests, where one does."""
        runs = {test: self.provoked_runs[test] for test in tests if test in self.provoked_runs}
        proved = ProvokedCauses(lab).prove(runs)
        if not lab.has_time:  # a failure that is not yet proved is no pass
            failing = (test for test in runs if any(each.execution.failure for each in runs[test]))
            self.counts.unfinished.update(failing)
        for test, difference in proved.items():
            execution = Execution(test, Outcome.FAILED, 0.0, difference.failure)
            lab.memory.add_trace(Trace((execution,), Purpose.PROBE, difference.failing.conditions))
        return proved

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

    def _run_planned(self, planner: Planner, races: Races, everything: bool) -> None:
        lab = self._lab
        probes, possible = Chooser(lab, planner).choose(races, everything)
        self.counts.possible += possible
        self.counts.planned += len(probes)
        if self._in_lanes:
            jobs = [probe.job for probe in probes]
            open_lanes(lab, jobs, sum(map(lab.costs.of, jobs)))
        with contextlib.suppress(OutOfBudget):
            for batch in self._batches(probes):
                self._run_batch(batch)
                self.done += [probe for probe in batch if probe.key not in self._withheld]
                self.counts.done, self.counts.withheld = len(self.done), len(self._withheld)
        lab.ration_share = 1.0
        ended = {probe.key for probe in self.done} | self._withheld
        for probe in probes:
            if probe.kind is Kind.PROVOKED and probe.key not in ended:
                self.counts.unfinished.update(probe.tests)
        for test, seen in self.provoked_runs.items():
            if test in self.counts.unfinished:
                continue
            for factor, values in Counter(
                e.factor for e in seen if FACTORS[e.factor].provoked
            ).items():
                self.counts.values[factor] = max(values, self.counts.values.get(factor, 0))

    def follow(self, polluters: Mapping[str, tuple[str, ...]], lab: Lab) -> Leads:
        """Look for further victims of the tests that are proved to pollute these."""
        leads = Leads(lab)
        with contextlib.suppress(OutOfBudget):
            probes = self._planner.behind(polluters, self.done) if self._planner else []
            for batch in self._batches(affordable(lab, probes)):
                wanted = [probe for probe in batch if leads.is_clean(probe.tests[0])]
                results = lab.run_all([probe.job for probe in wanted]) if wanted else []
                for probe, result in zip(wanted, results, strict=True):
                    self._discount_strays(result)
                    leads.examine(result, probe.tests, probe.setup, probe.kind.value)
        leads.check()
        leads.store()
        self.leads.notes |= leads.notes
        self.leads.unchecked |= leads.unchecked
        return leads

    def _batches(self, probes: Sequence[Probe]) -> Iterator[list[Probe]]:
        """Enough to fill the slots, or in one slot for two interpreters to start side by side."""
        slots, price = self._lab.engine.slots, self._lab.costs.of
        for start in range(0, len(probes), 200):
            seeded = map(self._seeded, probes[start : start + 200])
            if self._lab.engine.has_lanes:  # the dearest first, so that all lanes end together
                yield sorted(seeded, key=lambda probe: -price(probe.job))
                continue
            some = sorted(seeded, key=lambda p: p.job.needs_own_interpreter)
            self._lab.engine.start_early([p.job for p in some if p.job.needs_own_interpreter])
            for own, group in itertools.groupby(some, lambda p: p.job.needs_own_interpreter):
                size = max(2, slots) if own else 1 if slots == 1 else 10 * slots
                while batch := list(itertools.islice(group, size)):
                    yield batch

    def _is_open(self, probe: Probe) -> bool:
        leads = self.leads
        if probe.kind is Kind.PROVOKED:
            most = 1 if probe.factor == TIMING else MOST_VALUES
            return any(self._failures(test, probe) < most for test in probe.tests)
        return any(leads.is_clean(test) or leads.is_broken(test) for test in probe.tests)

    def _failures(self, test: str, probe: Probe) -> int:
        """How many values are waiting to be proved, on a test that has only passed so far."""
        runs = self.provoked_runs.get(test, ()) if self.leads.is_clean(test) else ()
        failed = [sort_of(run.factor, run.setup) for run in runs if run.execution.failure]
        return failed.count(sort_of(probe.factor, probe.setup))

    def _examine(self, probe: Probe, result: JobResult) -> None:
        self._discount_strays(result)
        leads, ends, planner = self.leads, result.ends, self._planner
        assert planner is not None
        if result.withheld:
            self._withheld.add(probe.key)
            if probe.kind is Kind.PROVOKED:
                self.counts.unfinished.update(result.withheld)
        if probe.kind is Kind.PROVOKED:
            for test in filter(ends.__contains__, probe.tests):
                did = result.interventions.get(test, {}).get(probe.factor, Intervention())
                setup = probe.setup.under(probe.factor, did.value) if did.value else probe.setup
                seen = ProvokedRun(
                    probe.factor, setup, ends[test], did.lines, is_telling=did.is_telling
                )
                self.provoked_runs.setdefault(test, []).append(seen)
        elif probe.kind is Kind.PAIRS:
            failures = result.failures
            for leaker, victim in probe.pairs:
                if victim in failures and leads.is_clean(victim):
                    closer = self._seeded(planner.after((leaker,), victim))
                    self._examine(closer, self._lab.run(closer.job))
        elif (
            probe.kind is Kind.ALONE
            and not (result.traces or result.withheld)
            and len(set(probe.job.tests)) < len(probe.job.tests)
        ):
            # It may not be repeated, since no copy of the project can take what it writes.
            once = planner.probe(Kind.ALONE, probe.name, probe.setup, probe.tests)
            self._examine(once, self._lab.run(once.job))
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
            return is_complaint(failure) or bool(
                self._fixtures and self._fixtures.explains(failure)
            )

        result.traces = [discounted(trace, is_stray) for trace in result.traces]

    def _counts_alone(self, probe: Probe) -> bool:
        """Where the user keeps the order fixed, failing alone is no finding."""
        free = "order" in self._plan.vary or self.leads.is_broken(probe.tests[0])
        return free or probe.kind is not Kind.ALONE

    @property
    def fruitless_keys(self) -> list[str]:
        """Of the probes that need no repeating on this code. One that found something does."""
        if self.counts.done == self.counts.possible and not self._plan.auto:
            return []  # the next run has nothing to go on to, and tries them all with other seeds
        leads = self.leads
        found = {*leads.notes, *leads.not_idempotent, *leads.unchecked}
        runs = self.provoked_runs.items()
        found |= {test for test, seen in runs if any(each.execution.failure for each in seen)}
        ran = (probe for probe in self.done if probe.key not in self._put_off)
        return [probe.key for probe in ran if found.isdisjoint(probe.tests)] + self._surveyed_keys
