"""Aimed experiments for the flakes that shuffling misses."""

from __future__ import annotations

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pytest_flakedetect.detection.controls import mostly_failed
from pytest_flakedetect.detection.evidence import Evidence
from pytest_flakedetect.detection.plan import Plan
from pytest_flakedetect.diagnosis import leaks
from pytest_flakedetect.diagnosis.lab import Lab, OutOfTime, Setup, passed
from pytest_flakedetect.diagnosis.leads import QUICK_START_SECONDS, Leads, twice
from pytest_flakedetect.engine.jobs import FAMILY_SIZE, Change, Job, family

HASH_SEEDS_IN_ALL = 20
MORE_RANDOM_SEEDS = 100
FORK_SECONDS = 0.01
BATCH = 50
PAIRS_PER_LEAKER = 20


@dataclass
class Reach:
    """How much of one probe's work got done."""

    what: str
    planned: int
    done: int = 0


class Probes:
    """Each probe is a generator that yields after every step, so that they can share the time."""

    def __init__(
        self, lab: Lab, plan: Plan, evidence: Evidence, words: leaks.Words, focus: Sequence[str]
    ) -> None:
        self.leads = Leads(lab, evidence)
        self.leaked: dict[str, list[Change]] = {}
        self.reaches: list[Reach] = []
        self.hash_seeds = {result.job.seeds.hash for result in evidence.rounds}
        self._families = {family(result.job.seeds.random) for result in evidence.rounds}
        self._lab = lab
        self._plan = plan
        self._words = words
        self._records = evidence.records
        first = min(evidence.rounds, key=lambda result: result.job.round or 0, default=None)
        self._seeds = first.job.seeds if first else plan.seeds(0)  # its interpreter is warm
        self._drawers: set[str] = set()
        ran = [test for test in focus if set(self._records[test].strip) & set(".F")]
        self._tests = [test for test in ran if not self._may_hang(test)]

    def _may_hang(self, test: str) -> bool:
        return any(each.failure.kind == "Timeout" for each in self._records[test].failed)

    def _reach(self, what: str, planned: int) -> Reach:
        self.reaches.append(Reach(what, planned))
        return self.reaches[-1]

    def _cost(self, tests: Sequence[str]) -> float:
        return sum(self._records[test].mean_seconds for test in tests)

    def _can_afford(self, tests: Sequence[str]) -> bool:
        return self._cost(tests) < self._lab.seconds_left

    def _clean(self) -> list[str]:
        return list(filter(self.leads.is_clean, self._tests))

    def run(self, watch: Sequence[str]) -> None:
        lab, vary = self._lab, self._plan.vary
        if not self._tests:
            return
        with contextlib.suppress(OutOfTime):
            self._watch([test for test in watch if not self._may_hang(test)])
        start = lab.engine.start_seconds
        all_tests = "hash" in vary and start < QUICK_START_SECONDS
        # Where a round costs little more than its start, its hash seeds serve all tests at once.
        cheap = lab.engine.forking and self._cost(self._tests) < 2 * start
        covered = not vary & {"hash", "random"} or (all_tests and cheap)
        weighted = [(self._never_passed(hash_seeds=not covered), 24), (self._alone_and_twice(), 4)]
        if "order" in vary:
            weighted += [(self._likely_pairs(), 8), (self._all_pairs(), 1)]
        if all_tests:
            # Under spawn the other probes pay for an interpreter at each step too.
            weighted.append(
                (self._more_hash_seeds(whole_suite=True), 8 if lab.engine.forking else 2)
            )
        if "random" in vary:
            weighted.append((self._more_random_seeds(), 1))
        weights = dict(weighted)
        spent = dict.fromkeys(weights, 0.0)
        for probe in weights:
            next(probe, None)  # each first says what it plans
        with contextlib.suppress(OutOfTime):
            while spent:
                probe = min(spent, key=lambda each: spent[each] / weights[each])
                began = time.monotonic()
                if next(probe, "done"):
                    del spent[probe]
                else:
                    spent[probe] += time.monotonic() - began

    def _watch(self, tests: list[str]) -> None:
        """Its outcomes are no evidence: watching keeps objects alive, and takes time."""
        lab = self._lab
        reach = self._reach("tests watched for leaks", len(tests))
        if lab.seconds_left <= 0:
            raise OutOfTime
        job = Job(lab.suite.arrange(tests), self._seeds, carry_on=True, watch=True)
        result = lab.engine.run(job, time.monotonic() + lab.seconds_left * 0.4)
        reach.done = min(reach.planned, sum(1 for _ in result.executions))
        for test, changes in result.changes.items():
            if any(change.kind == "draws" for change in changes):
                self._drawers.add(test)
            if leaked := [change for change in changes if change.kind != "draws"]:
                self.leaked[test] = leaked

    def _try(self, setup: Setup, tests: list[str], conditions: str) -> None:
        job = replace(self._lab.job(setup, tests), carry_on=True)
        self.leads.examine(self._lab.run(job), tests, setup, conditions)

    def _never_passed(self, hash_seeds: bool) -> Iterator[None]:
        suite = self._lab.suite
        broken = list(filter(self.leads.is_broken, self._tests))
        reach = self._reach("tests that never passed tried alone", len(broken))
        more = self._more_hash_seeds(whole_suite=False) if hash_seeds else iter(())
        next(more, None)
        yield
        for file in suite.files(broken) if len(suite.collected_files) > 1 else ():
            tests = [test for test in broken if suite.cases[test].file == file]
            if self._can_afford(tests):
                self._try(Setup((), self._seeds, ()), tests, "with only its own file collected")
            yield
        for test in broken:
            if self.leads.is_broken(test) and self._can_afford([test]):
                self._try(Setup((), self._seeds), [test], "alone")
            reach.done += 1
            yield
        yield from more

    def _more_hash_seeds(self, whole_suite: bool) -> Iterator[None]:
        lab, plan = self._lab, self._plan
        lanes = [plan.seeds_in_lane(lane) for lane in range(HASH_SEEDS_IN_ALL)]
        wanted = max(0, HASH_SEEDS_IN_ALL - len(self.hash_seeds))
        untried = [seeds for seeds in lanes if family(seeds.random) not in self._families]
        if "hash" in plan.vary:
            untried = [seeds for seeds in lanes if seeds.hash not in self.hash_seeds][:wanted]

        def chosen() -> list[str]:
            return self._tests if whole_suite else list(filter(self.leads.is_broken, self._tests))

        whose = "all tests" if whole_suite else "tests that never passed"
        reach = self._reach(f"more hash seeds for {whose}", len(untried) if chosen() else 0)
        yield
        for start in range(0, len(untried), 2):
            tests = chosen()
            if not tests:
                reach.done = reach.planned
            if not tests or not self._can_afford(tests * 2):
                return
            setups = [Setup((), s, None if whole_suite else ()) for s in untried[start : start + 2]]
            jobs = [replace(lab.job(setup, tests, fresh=True), carry_on=True) for setup in setups]
            lab.engine.prepare(jobs)
            for setup, job in zip(setups, jobs, strict=True):
                result = lab.run(job)
                if not whole_suite or not mostly_failed(result, self._clean()):
                    self.leads.examine(result, tests, setup, f"PYTHONHASHSEED={setup.seeds.hash}")
                reach.done += 1
                self.hash_seeds.update([setup.seeds.hash] * whole_suite)
            yield

    def _more_random_seeds(self) -> Iterator[None]:
        def drawers() -> list[str]:
            return [test for test in self._clean() if test in self._drawers]

        planned = MORE_RANDOM_SEEDS if drawers() and self._lab.engine.forking else 0
        reach = self._reach("more random seeds for tests that draw", planned)
        yield
        for number in range(planned):
            if not (tests := drawers()) or not self._can_afford(tests):
                return
            seeds = self._seeds._replace(random=family(self._seeds.random) * FAMILY_SIZE + number)
            self._try(Setup((), seeds), tests, f"random seed {seeds.random}")
            reach.done += 1
            yield

    def _alone_and_twice(self) -> Iterator[None]:
        lab, alone = self._lab, Setup((), self._seeds)
        tests = self._by_suspicion(self._clean())
        reach = self._reach("tests run alone, then twice", len(tests))
        start = FORK_SECONDS if lab.engine.forking else lab.engine.start_seconds
        # A test's slowest execution is the one that built its shared fixtures.
        costs = {test: self._records[test].slowest for test in tests}
        yield
        if sum(costs.values()) + start * len(tests) > lab.seconds_left / 2:
            leakers = [test for test in tests if test in self.leaked]
            for batch in _batches(leakers):
                if self._can_afford(batch * 2):
                    self.leads.examine_twice(lab.run(twice(lab, batch, self._seeds)), batch)
                yield
        for test in tests:
            job = twice(lab, [test], self._seeds)
            if start + costs[test] + self._cost(job.tests) < lab.seconds_left:
                result = lab.run(job)
                if "order" in self._plan.vary:
                    self.leads.examine(result, [test], alone, "alone")
                self.leads.examine_twice(result, [test])
                reach.done += 1
            yield

    def _by_suspicion(self, tests: list[str]) -> list[str]:
        """Leakers first, then tests that name leaked state. The rest differ with the seed."""
        names = {name for changes in self.leaked.values() for name in map(leaks.subject, changes)}
        named = {test: names.intersection(self._words(test)) for test in tests}
        # Where many tests name the same things in the same file, one of them will do at first.
        alike: Counter[object] = Counter()
        ranks = {}
        self._plan.rng(("alone", self._plan.shard)).shuffle(tests)
        for test in tests:
            kind = (self._lab.suite.cases[test].file, frozenset(named[test]))
            leaks_much = not all(map(leaks.is_weak, self.leaked.get(test, ())))
            ranks[test] = (not leaks_much, not named[test] and test not in self.leaked, alike[kind])
            alike[kind] += 1
        return sorted(tests, key=ranks.__getitem__)

    def _leakers(self) -> list[str]:
        """At most two for any one kind of leak, the strong kinds first."""
        seen: Counter[frozenset[str]] = Counter()
        kept = []
        for test, changes in self.leaked.items():
            names = frozenset(change.name for change in changes if change.kind != "import")
            seen[names] += 1
            if names and seen[names] <= 2:
                kept.append(test)
        return sorted(kept, key=lambda test: all(map(leaks.is_weak, self.leaked[test])))

    def _may_follow(self, leaker: str, tests: list[str]) -> list[str]:
        cases = self._lab.suite.cases
        carried = set(self._lab.suite.ending_with((), leaker))
        return [t for t in tests if t not in carried and cases[t].band >= cases[leaker].band]

    def _pair(self, leaker: str, victim: str) -> None:
        if self.leads.is_clean(victim) and self._can_afford([leaker, victim]):
            self._try(Setup((leaker,), self._seeds), [victim], f"right after {leaker}")

    def _likely_pairs(self) -> Iterator[None]:
        readers: dict[str, list[str]] = {}
        for test in self._clean():
            for word in self._words(test):
                readers.setdefault(word, []).append(test)
        pairs = []
        for leaker in self._leakers():
            groups = [readers.get(leaks.subject(change), []) for change in self.leaked[leaker]]
            victims = [test for group in sorted(groups, key=len) for test in group]
            victims = self._may_follow(leaker, list(dict.fromkeys(victims)))[:PAIRS_PER_LEAKER]
            pairs += [(place, len(victims), leaker, test) for place, test in enumerate(victims)]
        reach = self._reach("leakers run before a test that names their state", len(pairs))
        yield
        chosen = [(leaker, victim) for _, _, leaker, victim in sorted(pairs)]
        if not self._lab.engine.forking:
            chosen = self._screen(chosen)
            reach.done = len(pairs) - len(chosen)
        for leaker, victim in chosen:
            self._pair(leaker, victim)
            reach.done += 1
            yield

    def _screen(self, pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
        """Where each process is dear, try many pairs in one, and drop those that pass there."""
        cases = self._lab.suite.cases
        free = [p for p in pairs if not any(cases[t].needs or not cases[t].repeatable for t in p)]
        tests = tuple(test for pair in free[:BATCH] for test in pair)
        if not tests or not self._can_afford(tests):
            return pairs
        ran = list(self._lab.run(Job(tests, self._seeds, carry_on=True)).executions)
        ends = zip(ran[::2], ran[1::2], strict=False)
        cleared = {(leaker.test, victim.test) for leaker, victim in ends if passed(victim)}
        return [pair for pair in pairs if pair not in cleared]

    def _all_pairs(self) -> Iterator[None]:
        """Put a new copy of the leaker before every test, so that no cleaner can come between."""
        lab, cases = self._lab, self._lab.suite.cases
        leakers = [test for test in self._leakers() if cases[test].repeatable]
        reach = self._reach("leakers run before every test", len(leakers))
        yield
        for leaker in leakers:
            needed = lab.suite.ending_with((), leaker)[:-1]
            free = [test for test in self._clean() if not cases[test].needs]
            for batch in _batches(self._may_follow(leaker, free)):
                tests = (*needed, *(t for victim in batch for t in (leaker, victim)))
                if not self._can_afford(tests):
                    return
                failures = lab.run(Job(tests, self._seeds, carry_on=True)).failures
                for victim in batch:
                    if victim in failures:
                        self._pair(leaker, victim)
                yield
            reach.done += 1


def _batches(tests: list[str]) -> Iterator[list[str]]:
    return (tests[start : start + BATCH] for start in range(0, len(tests), BATCH))
