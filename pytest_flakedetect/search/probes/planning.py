"""List the probes that suit a suite."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pytest_flakedetect import factors
from pytest_flakedetect.engine.jobs import Job, Watched
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Contact, Factor, Needs, Target
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.factors.timing import TIMING
from pytest_flakedetect.lab import leaks
from pytest_flakedetect.lab.costs import FORK, START, TEST
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.model import Disk, Setup
from pytest_flakedetect.search.probes.leads import twice
from pytest_flakedetect.search.probes.probe import Kind, Probe
from pytest_flakedetect.search.probes.races import Hold
from pytest_flakedetect.search.watching import (
    contact_of,
    is_read_at_import,
    leaked,
    usual_conditions,
)

# Interpreters, each with other seeds, counting those of the rounds.
STARTS_FOR_BROKEN, STARTS_FOR_CLEAN = 20, 10
BATCH, SHORT_BATCH = 50, 6
PAIRS_PER_LEAKER = 20
MOST_FOLLOWERS = 400
# In nominal seconds.
DEAR_VALUE = 3.0
SWEEPS_IN_ALL, LONGEST_SWEEP, SWEEP_STEP = 2.0, 0.3, 0.25e-6

# By test and factor, the values to try first.
Suspected = Mapping[tuple[str, str], Sequence[str]]


class Line(NamedTuple):
    """Probes of one sort, the likeliest first. Lines get work in proportion to their weights."""

    probes: Sequence[Probe]
    weight: int


class Planner:
    def __init__(self, lab: Lab, tests: Sequence[str], suspected: Suspected) -> None:
        self._lab = lab
        self._suite = lab.suite
        self._plan = lab.plan
        self._observed = observed = lab.observed
        self._mentions = lab.project.mentions
        self._suspected = suspected
        self._leaked = leaked(lab)
        self._tests = tests
        self._alone = Setup((), usual_conditions(lab))
        self._clean = [t for t in tests if observed.has_passed(t) and not observed.failures_of(t)]
        self._broken = [test for test in tests if not observed.has_passed(test)]

    def hold(self, hold: Hold) -> Probe:
        setup, name = self._alone.under(TIMING, hold.value), f"{TIMING} {hold.value} {hold.test}"
        return replace(self.probe(Kind.PROVOKED, name, setup, [hold.test]), factor=TIMING)

    def lines(self, everything: bool) -> tuple[list[Probe], list[Line]]:
        """The probes that provoke a factor, the likeliest first, and the lines of the others."""
        vary = self._plan.vary
        lines = [Line([*self._never_passed()], 48), Line([*self._alone_and_twice()], 16)]
        if "order" in vary:
            lines += [Line([*self._likely_pairs()], 32), Line([*self._own_files(self._clean)], 4)]
            lines.append(Line([*self._all_pairs()], 1))
        if "hash" in vary and self._lab.costs.start == START:
            with_sets = [t for t in self._clean if contact_of(self._lab, t, HASH_SEED)]
            starts = STARTS_FOR_BROKEN if everything else STARTS_FOR_CLEAN
            tests = self._clean if everything else with_sets
            lines.append(Line([*self._other_starts(tests, starts)], 2))
        names = (*self._plan.varied, *self._plan.provoked)
        aimed = sorted(each for name in names for each in self._values(FACTORS[name], everything))
        if self._lab.engine.forking:
            lines.append(Line([p for _, p in aimed if p.kind is not Kind.PROVOKED], 4))
        return [probe for _, probe in aimed if probe.kind is Kind.PROVOKED], lines

    def probe(self, kind: Kind, name: str, setup: Setup, tests: Sequence[str]) -> Probe:
        job = replace(self._lab.job(setup, tests), carry_on=True, speculative=True)
        return Probe(kind, name, setup, tuple(tests), job)

    def after(self, leakers: tuple[str, ...], victim: str) -> Probe:
        setup = replace(self._alone, tests=leakers)
        return self.probe(Kind.AFTER, " ".join((*leakers, victim)), setup, [victim])

    def behind(
        self, polluters: Mapping[str, tuple[str, ...]], done: Sequence[Probe]
    ) -> list[Probe]:
        """Clean tests after the polluters of known victims, but for pairs that were tried.

        Chains go first, since no other probe makes one, and then the victims' neighbours.
        """
        tried = {(p.setup.tests, p.tests[0]) for p in done if p.kind is Kind.AFTER}
        tried |= {((leaker,), victim) for probe in done for leaker, victim in probe.pairs}
        near, cases = self._suite.files(polluters), self._suite.cases
        pairs = [
            (chain, test)
            for chain in dict.fromkeys(polluters.values())
            for test in self._may_follow(chain[-1], self._clean)
            if (chain, test) not in tried and test not in chain
        ]
        pairs.sort(key=lambda pair: (len(pair[0]) == 1, cases[pair[1]].file not in near))
        return [self.after(*pair) for pair in pairs[:MOST_FOLLOWERS]]

    def _never_passed(self) -> Iterator[Probe]:
        yield from self._own_files(self._broken)
        yield from self._without_leftovers()
        alone = [self.probe(Kind.ALONE, test, self._alone, [test]) for test in self._broken]
        starts = self._other_starts(
            self._broken if self._plan.varied else (), STARTS_FOR_BROKEN, ()
        )
        yield from (
            (*alone, *starts) if self._lab.engine.forking else (*alone[:4], *starts, *alone[4:])
        )

    def _without_leftovers(self) -> Iterator[Probe]:
        """The very first round may have left a file on which a test fails in every round."""
        if self._broken and (made := tuple(self._lab.engine.made_files)):
            setup = replace(self._alone, disk=Disk(made))
            yield self.probe(Kind.CLEAN_DISK, self._broken[0], setup, self._broken)

    def _own_files(self, tests: Sequence[str]) -> Iterator[Probe]:
        if len(self._suite.collected_files) > 1:
            by_file = _grouped(tests, lambda test: self._suite.cases[test].file)
            for group in by_file.values():
                yield self.probe(Kind.OWN_FILE, group[0], replace(self._alone, imports=()), group)

    def _other_starts(
        self, tests: Sequence[str], in_all: int, imports: tuple[()] | None = None
    ) -> Iterator[Probe]:
        tried = {factors.start_key(result.job.conditions) for result in self._observed.rounds}
        lanes = range(in_all if tests else 0)
        new = [n for n in lanes if factors.start_key(self._plan.conditions_in_lane(n)) not in tried]
        for lane in new[: max(0, in_all - len(tried))]:
            setup = Setup((), self._plan.conditions_in_lane(lane), imports)
            probe = self.probe(Kind.CONDITIONS, f"{lane} {imports}", setup, tests)
            yield replace(probe, job=replace(probe.job, anew=True))

    def _values(self, factor: Factor, thorough: bool) -> Iterator[tuple[tuple[Any, ...], Probe]]:
        """Each value once, for the tests that it suits; with a rank, the likeliest lowest."""
        lab, observed, name = self._lab, self._observed, factor.name
        cases = (self._suite.cases[test] for test in self._tests)
        found = {c.id: contact_of(lab, c.id, name) for c in cases if name not in c.exempt}
        at_import = is_read_at_import(lab, factor)
        touching = max(1, sum(map(bool, found.values())))
        seconds = min(LONGEST_SWEEP, SWEEPS_IN_ALL / touching) * (5 if thorough else 1)
        tests: dict[str, list[str]] = defaultdict(list)
        ranks: dict[str, int] = {}
        for test, contact in found.items():
            values = list(self._suspected.get((test, name), ()))
            if contact:
                seen = observed.has_passed(test), bool(observed.failures_of(test))
                usual = self._alone.conditions.get(name)
                target = Target(usual, at_import, *seen, self._repeats(test, seconds))
                values += factor.values(contact, target)
            for place, value in enumerate(dict.fromkeys(values)):
                tests[value].append(test)
                ranks[value] = min(place, ranks.get(value, place))
        for value, group in tests.items():
            fresh = at_import and factor.needs(value).own_imports
            earlier = factor.earlier_tests(value, found[group[0]] or Contact({}))
            setup = replace(self._alone, tests=earlier, imports=() if fresh else None)
            setup = setup.under(name, value)
            kind = Kind.PROVOKED if factor.needs(value).control else Kind.CONDITIONS
            label = ranks[value] if kind is Kind.CONDITIONS else value
            is_dear = sum(map(self._lab.costs.of_test, group)) > DEAR_VALUE
            # What only a library touches, such as for a timestamp, seldom decides a test.
            remote = {t for t in group if is_dear and not (found[t] or Contact({})).direct}
            group.sort(key=remote.__contains__)
            size = self._batch_size(group, factor.needs(value), is_dear)
            for batch in _batches(group, size):
                probe = self.probe(kind, f"{name} {label} {batch[0]}", setup, batch)
                probe = replace(probe, job=replace(probe.job, sweeping=kind is Kind.CONDITIONS))
                rank = ranks[value] + (2 if batch[0] in remote else 0)
                yield (rank, name, value, batch[0]), replace(probe, factor=name)

    def _batch_size(self, tests: Sequence[str], needs: Needs, is_dear: bool) -> int:
        """Many short jobs can wait side by side, but each repeats its fork and shared fixtures."""
        lab = self._lab
        if needs.wait and lab.costs.of(lab.job(self._alone, tests[:1])) < SHORT_BATCH * needs.wait:
            return SHORT_BATCH
        return BATCH if is_dear or needs.seconds or needs.wait else len(tests)

    def _repeats(self, test: str, seconds: float) -> int:
        """Only a quick body that keeps to its own process is run over and over."""
        seen = self._observed.watched.get(test, Watched())
        delays = seen.contacts.get(TIMING, Contact({})).calls
        waits = any(name.endswith((".sleep", ".start", ".wait")) for name in delays)
        if (
            seen.reached_out
            or waits
            or not self._suite.cases[test].repeatable
            or seen.seconds > 0.1
        ):
            return 0
        count = int(seconds / ((seen.steps + 200) * SWEEP_STEP))
        return 1 << count.bit_length() - 1 if count >= 8 else 0

    def _alone_and_twice(self) -> Iterator[Probe]:
        usual, tests, costs = self._alone.conditions, self._by_suspicion(), self._lab.costs
        alone = [self.probe(Kind.ALONE, test, self._alone, [test]) for test in tests]
        for place, test in enumerate(tests):
            seen = self._observed.watched.get(test, Watched())
            # One that reaches out may need a copy of the project, and a start-up there.
            is_cheap = costs.start == START if seen.reached_out else not self._plan.auto
            if seen.leaks or is_cheap:
                alone[place] = replace(alone[place], job=twice(self._suite, [test], usual))
        # Where a process is slow to start, the likeliest to fail a second run share one first.
        dear = [p.name for p in alone if costs.of(p.job) > 4 * (FORK + TEST)]
        for batch in _batches([test for test in dear if test in self._leaked]):
            yield self._twice(batch[0], batch)
        yield from alone

    def _twice(self, name: str, tests: Sequence[str]) -> Probe:
        job = twice(self._suite, tests, self._alone.conditions)
        return Probe(Kind.TWICE, name, self._alone, tuple(tests), job)

    def quick_twice(self) -> Line:
        """Watching misses some state, and where a process costs more than its test, many share."""
        price, watched = self._lab.costs.of_test, self._observed.watched
        quick = [t for t in self._clean if price(t) < FORK]
        quick = [t for t in quick if not watched.get(t, Watched()).reached_out]
        batches = _batches(sorted(quick, key=price))
        return Line([self._twice(f"quick {each[0]}", each) for each in batches], 16)

    def _by_suspicion(self) -> list[str]:
        """Leakers first, then tests that name leaked state. The rest differ with the seed."""
        tests = sorted(self._clean)
        names = {leaks.changed_name(leak) for left in self._leaked.values() for leak in left}
        # Where many tests name the same things in the same file, one of them will do at first.
        alike: Counter[object] = Counter()
        ranks = {}
        self._plan.rng("alone").shuffle(tests)
        for test in tests:
            named = frozenset(names.intersection(self._mentions(test)))
            kind = (self._suite.cases[test].file, named)
            leaks_much = not all(map(leaks.is_weak, self._leaked.get(test, ())))
            ranks[test] = (not leaks_much, not named and test not in self._leaked, alike[kind])
            alike[kind] += 1
        return sorted(tests, key=ranks.__getitem__)

    def _leakers(self) -> list[str]:
        """At most two for any one kind of leak, the strong kinds first."""

        def names(test: str) -> frozenset[str]:
            return frozenset(leak.name for leak in self._leaked[test] if leak.kind != "import")

        groups = _grouped(list(self._leaked), names)
        kept = [test for left, tests in groups.items() if left for test in tests[:2]]
        return sorted(kept, key=lambda test: all(map(leaks.is_weak, self._leaked[test])))

    def _may_follow(self, leaker: str, tests: Sequence[str]) -> list[str]:
        cases, carried = self._suite.cases, set(self._suite.ending_with((), leaker))
        return [t for t in tests if t not in carried and cases[t].band >= cases[leaker].band]

    def _likely_pairs(self) -> Iterator[Probe]:
        readers: dict[str, list[str]] = defaultdict(list)
        for test in self._clean:
            for word in self._mentions(test):
                readers[word].append(test)
        ranked = []
        for leaker in self._leakers():
            groups = sorted(
                (readers[leaks.changed_name(leak)] for leak in self._leaked[leaker]), key=len
            )
            victims = list(dict.fromkeys(test for group in groups for test in group))
            victims = self._may_follow(leaker, victims)[:PAIRS_PER_LEAKER]
            ranked += [(place, len(victims), leaker, test) for place, test in enumerate(victims)]
        pairs = [(leaker, victim) for _, _, leaker, victim in sorted(ranked)]
        cases, shared = self._suite.cases, []
        if not self._lab.engine.forking:  # each process is dear, so try many pairs in one
            shared = [
                p for p in pairs if all(cases[t].repeatable and not cases[t].needs for t in p)
            ]
        for start in range(0, len(shared), BATCH):
            yield self._pairs((), shared[start : start + BATCH])
        yield from (self.after((pair[0],), pair[1]) for pair in pairs if pair not in shared)

    def _all_pairs(self) -> Iterator[Probe]:
        """Put a new copy of the leaker before every test, so that no cleaner can come between."""
        cases = self._suite.cases
        free = [test for test in self._clean if not cases[test].needs]
        for leaker in self._leakers():
            needed = self._suite.ending_with((), leaker)[:-1]
            for batch in _batches(
                self._may_follow(leaker, free) if cases[leaker].repeatable else []
            ):
                yield self._pairs(needed, [(leaker, victim) for victim in batch])

    def _pairs(self, first: tuple[str, ...], pairs: Sequence[tuple[str, str]]) -> Probe:
        job = Job(
            (*first, *(t for pair in pairs for t in pair)), self._alone.conditions, carry_on=True
        )
        victims = tuple(victim for _, victim in pairs)
        return Probe(Kind.PAIRS, " ".join(pairs[0]), self._alone, victims, job, tuple(pairs))


def _batches(tests: list[str], size: int = BATCH) -> Iterator[list[str]]:
    return (tests[start : start + size] for start in range(0, len(tests), size))


def _grouped(tests: Sequence[str], key: Callable[[str], object]) -> dict[object, list[str]]:
    groups = defaultdict(list)
    for test in tests:
        groups[key(test)].append(test)
    return groups
