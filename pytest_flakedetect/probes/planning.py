"""List the probes that suit a suite, and choose the likeliest share of them."""

from __future__ import annotations

import enum
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pytest_flakedetect.detection.observations import Observations
from pytest_flakedetect.detection.plan import Plan
from pytest_flakedetect.engine.jobs import Job, Leak, Watched
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Contact, Factor
from pytest_flakedetect.model import Conditions
from pytest_flakedetect.probes import leaks
from pytest_flakedetect.probes.leads import twice
from pytest_flakedetect.trials.costs import FORK, START, TEST
from pytest_flakedetect.trials.runner import Setup, Trials

STARTS_IN_ALL = 20  # interpreters, each with other seeds, counting those of the rounds
BATCH = 50
PAIRS_PER_LEAKER = 20
LEAST_ALLOWANCE = 12.0  # nominal seconds


class Kind(enum.Enum):
    """Histories store the values, in notes."""

    ALONE = "alone"  # and then a second time
    TWICE = "twice"
    OWN_FILE = "own-file"
    AFTER = "after"
    PAIRS = "pairs"  # many in one process: a failure only suggests an AFTER
    CONDITIONS = "conditions"
    PROVOKED = "provoked"


@dataclass(frozen=True)
class Probe:
    kind: Kind
    name: str  # with the kind, the same in every run on the same code
    setup: Setup
    tests: tuple[str, ...]
    job: Job
    pairs: tuple[tuple[str, str], ...] = ()  # leaker and victim
    factor: str = ""

    @property
    def key(self) -> str:
        return f"{zlib.crc32(f'{self.kind.value} {self.name}'.encode(errors='replace')):08x}"


@dataclass(frozen=True)
class Knowledge:
    """What was seen of the suite before probes are planned."""

    watched: Mapping[str, Watched]
    import_contacts: Mapping[str, Mapping[str, Contact]]  # by file; "" for those of conftest.py
    mentions: leaks.Mentions

    @property
    def leaked(self) -> dict[str, Sequence[Leak]]:
        return {test: seen.leaks for test, seen in self.watched.items() if seen.leaks}

    def contact(self, test: str, file: str, factor: str) -> Contact | None:
        own = self.watched.get(test, Watched()).contacts.get(factor)
        return own or self.import_contacts.get(file, {}).get(factor)

    def is_read_at_import(self, factor: str) -> bool:
        return any(factor in contacts for contacts in self.import_contacts.values())


class Planner:
    def __init__(
        self,
        trials: Trials,
        plan: Plan,
        observed: Observations,
        known: Knowledge,
        tests: Sequence[str],
        usual: Conditions,
    ) -> None:
        self._trials = trials
        self._suite = trials.suite
        self._plan = plan
        self._observed = observed
        self._known = known
        self._leaked = known.leaked
        self._tests = tests
        self._alone = Setup((), usual)
        self._clean = [t for t in tests if observed.has_passed(t) and not observed.failures_of(t)]
        self._broken = [test for test in tests if not observed.has_passed(test)]

    def choose(self, done_before: Collection[str], everything: bool) -> tuple[list[Probe], int]:
        """This run's probes in order, and how many there are in all."""
        costs, vary = self._trials.costs, self._plan.vary
        lines = [(self._never_passed(), 48), (self._alone_and_twice(), 16)]
        if "order" in vary:
            lines += [(self._likely_pairs(), 32), (self._own_files(self._clean), 4)]
            lines.append((self._all_pairs(), 1))
        if "hash" in vary and costs.start == START:
            lines.append((self._other_starts(self._tests, None), 2))
        lines += [(self._values(FACTORS[name]), 4) for name in self._plan.varied]
        # Each line of probes gets work in proportion to its weight.
        ranked: list[tuple[bool, float, int, Probe]] = []
        for line, weight in lines:
            work = 0.0
            for probe in filter(self._is_ours, line):
                is_old = probe.key in done_before
                work += 0 if is_old else costs.of(probe.job)
                ranked.append((is_old, work / weight, len(ranked), probe))
        left = max(LEAST_ALLOWANCE, costs.of_rounds(each.job for each in self._observed.rounds))
        provoking = [p for name in self._plan.provoked for p in self._values(FACTORS[name])]
        chosen = list(filter(self._is_ours, provoking))
        in_all = len(chosen) + len(ranked)
        for *_, probe in sorted(ranked):
            if (cost := costs.of(probe.job)) <= left or everything:
                chosen.append(probe)
                left -= cost
        return chosen, in_all

    def _is_ours(self, probe: Probe) -> bool:
        number, count = self._plan.shard or (1, 1)
        return int(probe.key, 16) % count == number - 1 or probe.tests[0] in self._broken

    def probe(self, kind: Kind, name: str, setup: Setup, tests: Sequence[str]) -> Probe:
        job = replace(self._trials.job(setup, tests), carry_on=True)
        return Probe(kind, name, setup, tuple(tests), job)

    def after(self, leaker: str, victim: str) -> Probe:
        setup = replace(self._alone, before=(leaker,))
        return self.probe(Kind.AFTER, f"{leaker} {victim}", setup, [victim])

    def _never_passed(self) -> Iterator[Probe]:
        yield from self._own_files(self._broken)
        alone = [self.probe(Kind.ALONE, test, self._alone, [test]) for test in self._broken]
        starts = self._other_starts(self._broken, ()) if self._plan.varied else ()
        yield from (
            (*alone, *starts) if self._trials.engine.forking else (*alone[:4], *starts, *alone[4:])
        )

    def _own_files(self, tests: Sequence[str]) -> Iterator[Probe]:
        if len(self._suite.collected_files) > 1:
            by_file = _grouped(tests, lambda test: self._suite.cases[test].file)
            for group in by_file.values():
                yield self.probe(Kind.OWN_FILE, group[0], replace(self._alone, imports=()), group)

    def _other_starts(self, tests: Sequence[str], imports: tuple[()] | None) -> Iterator[Probe]:
        tried = {self._plan.lane(result.job.round or 0) for result in self._observed.rounds}
        lanes = [lane for lane in range(STARTS_IN_ALL) if lane not in tried]
        for lane in lanes[: max(0, STARTS_IN_ALL - len(tried))] if tests else ():
            setup = Setup((), self._plan.conditions_in_lane(lane), imports)
            probe = self.probe(Kind.CONDITIONS, f"{lane} {imports}", setup, tests)
            yield replace(probe, job=replace(probe.job, fresh=True))

    def _values(self, factor: Factor) -> Iterator[Probe]:
        """Each value once, for all the tests that touch the factor in a way that suits it."""
        known, name = self._known, factor.name
        if not factor.provoked and not self._trials.engine.forking:
            return
        tests: dict[str, list[str]] = defaultdict(list)
        for test in self._tests if factor.provoked else self._clean:
            case = self._suite.cases[test]
            if name not in case.exempt and (contact := known.contact(test, case.file, name)):
                usual = self._alone.conditions.get(name)
                for value in factor.values(contact, usual, self._plan.rng(name)):
                    tests[value].append(test)
        at_import = factor.provoked and known.is_read_at_import(name)
        setup = replace(self._alone, imports=() if at_import else None)
        kind = Kind.PROVOKED if factor.provoked else Kind.CONDITIONS
        for number, (value, group) in enumerate(tests.items()):
            probe = self.probe(kind, f"{name} {number}", setup.under(name, value), group)
            yield replace(probe, factor=name)

    def _alone_and_twice(self) -> Iterator[Probe]:
        usual, tests = self._alone.conditions, self._by_suspicion()
        alone = [
            Probe(Kind.ALONE, t, self._alone, (t,), twice(self._suite, [t], usual)) for t in tests
        ]
        # Where a process is dear, the likeliest to fail a second run share one first.
        dear = [p.name for p in alone if self._trials.costs.of(p.job) > 4 * (FORK + TEST)]
        for batch in _batches([test for test in dear if test in self._leaked]):
            job = twice(self._suite, batch, usual)
            yield Probe(Kind.TWICE, batch[0], self._alone, tuple(batch), job)
        yield from alone

    def _by_suspicion(self) -> list[str]:
        """Leakers first, then tests that name leaked state. The rest differ with the seed."""
        tests = sorted(self._clean)
        names = {leaks.subject(leak) for left in self._leaked.values() for leak in left}
        # Where many tests name the same things in the same file, one of them will do at first.
        alike: Counter[object] = Counter()
        ranks = {}
        self._plan.rng("alone").shuffle(tests)
        for test in tests:
            named = frozenset(names.intersection(self._known.mentions(test)))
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
            for word in self._known.mentions(test):
                readers[word].append(test)
        ranked = []
        for leaker in self._leakers():
            groups = sorted(
                (readers[leaks.subject(leak)] for leak in self._leaked[leaker]), key=len
            )
            victims = list(dict.fromkeys(test for group in groups for test in group))
            victims = self._may_follow(leaker, victims)[:PAIRS_PER_LEAKER]
            ranked += [(place, len(victims), leaker, test) for place, test in enumerate(victims)]
        pairs = [(leaker, victim) for _, _, leaker, victim in sorted(ranked)]
        cases, shared = self._suite.cases, []
        if not self._trials.engine.forking:  # each process is dear, so try many pairs in one
            shared = [
                p for p in pairs if all(cases[t].repeatable and not cases[t].needs for t in p)
            ]
        for start in range(0, len(shared), BATCH):
            yield self._pairs((), shared[start : start + BATCH])
        yield from (self.after(*pair) for pair in pairs if pair not in shared)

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


def _batches(tests: list[str]) -> Iterator[list[str]]:
    return (tests[start : start + BATCH] for start in range(0, len(tests), BATCH))


def _grouped(tests: Sequence[str], key: Callable[[str], object]) -> dict[object, list[str]]:
    groups = defaultdict(list)
    for test in tests:
        groups[key(test)].append(test)
    return groups
