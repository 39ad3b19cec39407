"""Decide which tests each round holds: all of them, a shard's, a change's, or the riskiest."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from pytest_flakedetect.engine.jobs import Coverage, Job, JobResult, Watched
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.base import Target, calls_to
from pytest_flakedetect.factors.timing import STARTS
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import USUAL_ROUNDS, Plan
from pytest_flakedetect.model import Verdict
from pytest_flakedetect.search.changes.risk import Risk
from pytest_flakedetect.search.rounds.running import run_rounds, run_rounds_quickly
from pytest_flakedetect.suite import Suite

# The share of a budget that the first pass over the other tests may take.
FIRST_PASS_SHARE = 0.5
# Of the suite, in nominal seconds, what may get further rounds without having failed.
EXTRA_SHARE, LEAST_EXTRA_SECONDS = 1 / 16, 0.025


@dataclass(frozen=True)
class Change:
    risk: Risk
    whole_suite: bool  # the other tests get two rounds too
    measure: Callable[[Sequence[JobResult]], None]  # adds to the risk what these rounds show


def _touches_chance(seen: Watched, provoked: Collection[str]) -> bool:
    """Blind rounds add little to the probes that are aimed at a factor."""
    contacts = ((FACTORS[name], c) for name, c in seen.contacts.items() if name not in provoked)
    return any(
        factor.is_chance
        and (factor.values(contact, Target(repeats=1)) or calls_to(contact.calls, STARTS))
        for factor, contact in contacts
    )


class Schedule:
    def __init__(self, lab: Lab, coverage: Coverage) -> None:
        self._lab = lab
        self._suite = lab.suite
        self._plan = lab.plan
        self._coverage = coverage  # of the first round, as the user's --cov asks

    def _rounds(self, tests: Collection[str], numbers: Iterable[int]) -> list[Job]:
        suite = self._suite if len(tests) == len(self._suite.ids) else self._suite.part(tests)
        orders = list(self._plan.orders(suite))
        return [self._plan.job(number, orders[number]) for number in numbers]

    def _measuring(self, jobs: Sequence[Job]) -> list[Job]:
        first = min((job.round or 0 for job in jobs), default=0)
        return [replace(j, coverage=self._coverage) if j.round == first else j for j in jobs]

    def run_everything(self, risky: Collection[str]) -> None:
        """`risky` tests go first, where there is a budget."""
        lab, numbers = self._lab, self._plan.own_rounds()
        rest = [test for test in self._suite.ids if test not in risky]
        deadline = lab.limits.deadline
        if deadline is None or not risky or not rest or not numbers:
            jobs = self._measuring(self._rounds(self._suite.ids, numbers))
            run_rounds_quickly(lab, jobs)
            return
        # The first round comes in two parts, whose times tell whether whole rounds will fit.
        first, *later = numbers
        run_rounds(lab, self._measuring(self._rounds(risky, [first])))
        began = time.monotonic()
        (others,) = self._measuring(self._rounds(rest, [first]))
        run_rounds(lab, [others], began + (deadline - began) * FIRST_PASS_SHARE)
        records = lab.observed.records
        unreached = [test for test in others.tests if not records[test].strip]
        cost = time.monotonic() - began + sum(records[test].seconds for test in risky)
        if not unreached and time.monotonic() + cost * len(later) / lab.engine.slots < deadline:
            run_rounds(lab, self._rounds(self._suite.ids, later))
            return
        run_rounds(lab, self._rounds(risky, later))
        if unreached:
            run_rounds(lab, [replace(others, tests=self._suite.arrange(unreached))], again=True)
        run_rounds(lab, self._rounds(rest, later))

    def run_change(self, change: Change) -> list[str]:
        """Returns the tests that were meant to run. The others are as good as deselected."""
        lab, risk, tests = self._lab, change.risk, self._suite.ids
        self._run_at_risk(risk, change.whole_suite, lambda: change.measure(lab.observed.rounds))
        # Two runs cannot tell a coin flip from a broken test, so these get the N rounds too.
        failed = [t for t in tests if t not in risk.reasons and lab.observed.records[t].failed]
        failed = [test for test in failed if test not in lab.observed.set_aside]
        if failed:
            run_rounds(lab, self._rounds(failed, self._plan.own_rounds()))
        risk.reasons |= dict.fromkeys(failed, "it failed in a round of the whole suite")
        lab.observed.spared = set(tests) - risk.reasons.keys()
        if not change.whole_suite:
            return [test for test in tests if test in risk.reasons]
        return [t for t in tests if not self._plan.shard or t in lab.observed.planned_tests]

    def _run_at_risk(self, risk: Risk, whole: bool, measure: Callable[[], None]) -> None:
        """N rounds of the tests at risk, and with `whole` two of the whole suite."""
        lab, plan, chosen = self._lab, self._plan, set(risk.reasons)
        numbers = plan.own_rounds()
        done: set[str] = set()
        forward, backward = plan.rounds, plan.rounds + 1

        def remaining() -> list[Job]:
            left = risk.reasons.keys() - done
            done.update(left)
            return self._rounds(left, numbers) if left else []

        if lab.limits.deadline is not None:
            run_rounds(lab, remaining())
        # Every shard has to arrive at the same tests, so each runs the rounds that tell.
        first = whole and bool(plan.owns(forward) or risk.sources or risk.data_files)
        if first:
            coverage = self._coverage
            if risk.sources:
                coverage = Coverage.CONTEXTS if coverage is Coverage.OFF else Coverage.BOTH
            jobs = self._whole_round(forward, self._suite.ids, chosen)
            run_rounds(lab, [replace(job, coverage=coverage) for job in jobs])
        measure()
        later = remaining()
        # A file that is read once and kept shows that only in another order.
        was_read = any(result.reads for result in lab.observed.rounds)
        if whole and (plan.owns(backward) or was_read):
            reverse = self._suite.arrange(self._suite.ids[::-1])
            later += self._whole_round(backward, reverse, chosen)
        ran_whole = first or (whole and plan.owns(backward))
        run_rounds_quickly(lab, later if ran_whole else self._measuring(later))
        if was_read:
            measure()
            run_rounds(lab, remaining())

    def repeat_the_likeliest(self, risky: Collection[str]) -> None:
        """Bring up to the usual number of rounds the tests that failed, and a share of the rest.

        That share is the `risky` tests, and then those that touch chance, the quickest first.
        """
        lab, plan = self._lab, replace(self._plan, rounds=USUAL_ROUNDS)
        done = self._follow_up_flakes(plan)
        records, costs = lab.observed.records, lab.costs
        watched = lab.observed.watched
        drawing = {test for test in watched if _touches_chance(watched[test], plan.provoked)}
        ran = [test for test in self._suite.ids if set(records[test].strip) & set(".F")]
        ran = [test for test in ran if test not in lab.observed.set_aside]
        chosen = [test for test in ran if records[test].failed]
        left = max(LEAST_EXTRA_SECONDS, EXTRA_SHARE * sum(map(costs.of_test, ran)))
        for test in sorted(ran, key=lambda test: (test not in risky, costs.of_test(test))):
            if (test in risky or test in drawing) and left > 0:
                chosen.append(test)
                left -= costs.of_test(test)
        if chosen:
            self._run_later(plan, self._suite.part(set(chosen)), range(done, plan.rounds))

    def _follow_up_flakes(self, plan: Plan) -> int:
        """Where some tests are flaky, more hide in other orders, so each adds two whole rounds.

        Returns the number of rounds that the whole suite has then had.
        """
        done = self._plan.rounds
        while True:
            flaky = sum(self._lab.verdict(test) is Verdict.FLAKY for test in self._suite.ids)
            due = min(plan.rounds, self._plan.rounds + 2 * flaky)
            if due <= done:
                return done
            self._run_later(plan, self._suite, range(done, due))
            done = due

    def _run_later(self, plan: Plan, suite: Suite, numbers: range) -> None:
        orders = list(plan.orders(suite))
        run_rounds(self._lab, [plan.job(n, orders[n]) for n in numbers if self._plan.owns(n)])

    def _whole_round(self, number: int, order: Sequence[str], edited: Collection[str]) -> list[Job]:
        """One sequence of files for each slot.

        A few edited tests run in every sequence, so that they meet every other test.
        """
        cases, slots = self._suite.cases, self._lab.engine.slots
        everywhere = set(edited) if len(edited) * slots <= len(order) / 2 else set()
        parts: list[set[str]] = [set() for _ in range(slots)]
        placed = 0
        for _, group in itertools.groupby(order, lambda test: cases[test].file):
            tests = list(group)
            parts[(placed + len(tests) // 2) * slots // len(order)].update(tests)
            placed += len(tests)
        sequences = [[t for t in order if t in part or t in everywhere] for part in parts if part]
        conditions = self._plan.conditions(number % self._plan.rounds)
        jobs = [self._plan.job(number, self._suite.arrange(tests)) for tests in sequences]
        return [replace(job, conditions=conditions) for job in jobs]
