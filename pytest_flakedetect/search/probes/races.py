"""Survey the tests that run something beside themselves, and price the holds to try on them."""

from __future__ import annotations

import contextlib
import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_flakedetect.engine.jobs import Watched
from pytest_flakedetect.factors import timing
from pytest_flakedetect.factors.base import Contact, calls_to
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.factors.setting import Intervention, Suggestion
from pytest_flakedetect.factors.timing import TIMING
from pytest_flakedetect.factors.timing.values import SET_ORDERS, SURVEYS, lets_others_lead
from pytest_flakedetect.lab.costs import FORK, within
from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.model import Setup
from pytest_flakedetect.nodeid import function_of
from pytest_flakedetect.search.probes.probe import Kind, key_of
from pytest_flakedetect.search.watching import contact_of

PLAIN_RUNS_FOR_THE_SURVEY, PLAIN_RUNS_FOR_HOLDS = 1, 3
# In nominal seconds: what following its lines adds to a test, and what any suite may spend on that.
SURVEY_OF_A_TEST, LEAST_FOR_THE_SURVEY = 0.1, 30.0
SLOW_WHEN_TRACED = 2.0  # seconds; less than this says more of the machine than of the test
# A small suite, or what a pull request puts at risk, is worth more. It is in nominal seconds.
FEW_TESTS, ALLOWANCE_FOR_A_FEW, ALLOWANCE_FOR_EACH = 60, 20.0, 0.5
MANY_HOLDS = 200
# It may be a race that this machine always loses, and then some hold lets it pass.
HOLDS_FOR_A_BROKEN_TEST = 30

Riskiest = Callable[[], Collection[str]]  # the new, edited and flaky tests, which are slow to find


class Hold(NamedTuple):
    test: str
    value: str
    seconds: float  # nominal


class Races(NamedTuple):
    holds: Sequence[Hold] = ()  # the likeliest first
    allowance: float = 0.0
    surveyed_keys: Sequence[str] = ()  # given only if some tests are left for a later run
    left_out: int = 0


def survey(
    lab: Lab, tests: Sequence[str], alone: Setup, everything: bool, riskiest: Riskiest
) -> Races:
    are_few = len(tests) <= FEW_TESTS
    tests = [test for test in tests if _may_race(lab, test)] if TIMING in lab.plan.provoked else []
    tests = [test for test in tests if are_few or lab.observed.has_passed(test)]
    plain_run = lab.costs.start + _coarse(sum(_usual_seconds(lab, test) for test in lab.suite.ids))
    allowance = max(LEAST_FOR_THE_SURVEY, PLAIN_RUNS_FOR_THE_SURVEY * plain_run)
    all_fit = are_few or everything or sum(_survey_price(lab, t) for t in tests) <= allowance
    chosen = tests if all_fit else _due_for_a_survey(lab, tests, allowance, set(riskiest()))
    found = _suggestions(lab, chosen, alone, SURVEYS[0])
    if are_few:
        threaded = [t for t in found if any("/other" in each.value for each in found[t])]
        for test, more in _suggestions(lab, threaded, alone, SURVEYS[1]).items():
            found[test] += more
    is_dear = sum(map(len, found.values())) > MANY_HOLDS
    warm_up = _warm_up(lab, list(found), alone) if is_dear else 0.0
    least = max(ALLOWANCE_FOR_A_FEW, ALLOWANCE_FOR_EACH * len(tests)) if are_few else 0.0
    found = {test: [*found.get(test, ()), *_set_orders(lab, test)] for test in tests}
    races = Races(_ranked(lab, found, warm_up), max(least, PLAIN_RUNS_FOR_HOLDS * plain_run))
    if left_out := len(tests) - len(chosen):
        return races._replace(surveyed_keys=list(map(_survey_key, chosen)), left_out=left_out)
    return races


def _survey_key(test: str) -> str:
    return key_of(Kind.PROVOKED, f"{TIMING} {SURVEYS[0]} {test}")


def _survey_price(lab: Lab, test: str) -> float:
    return lab.costs.of_test(test) + SURVEY_OF_A_TEST


def _due_for_a_survey(
    lab: Lab, tests: Sequence[str], allowance: float, risky: Collection[str]
) -> list[str]:
    """Suspects, then what no run on this code has got to, with one case of each function first."""
    done, ranks = lab.memory.probes_done(), {}
    cases: Counter[str] = Counter()
    for test in lab.plan.rng("survey").sample(list(tests), len(tests)):
        cases[function_of(test)] += 1
        is_trusted = test not in risky and not lab.observed.failures_of(test)
        ranks[test] = (is_trusted, _survey_key(test) in done, cases[function_of(test)])
    priced = ((test, _survey_price(lab, test)) for test in sorted(ranks, key=ranks.__getitem__))
    chosen = set(within(priced, allowance))
    return [test for test in tests if test in chosen]


def _ranked(lab: Lab, found: Mapping[str, Sequence[Suggestion]], warm_up: float) -> list[Hold]:
    sharers = Counter(key for each in found.values() for key in {(s.rank, s.value) for s in each})

    def doubt(suggestion: Suggestion) -> float:
        """What every test passes through is less likely to hide this one's race."""
        is_a_place = suggestion.value not in SET_ORDERS
        return (
            suggestion.rank + is_a_place * math.log2(sharers[suggestion.rank, suggestion.value]) / 3
        )

    ranked = []
    for test, suggestions in found.items():
        has_failed = bool(lab.observed.failures_of(test))
        likeliest = sorted(suggestions, key=doubt)
        if has_failed:
            likeliest.sort(key=lambda each: each.rank > 0 and not lets_others_lead(each.value))
        by_value: dict[str, Suggestion] = {}
        for each in likeliest:
            by_value.setdefault(each.value, each)
        most = None if lab.observed.has_passed(test) else HOLDS_FOR_A_BROKEN_TEST
        price = _price_alone(lab, test) + warm_up if suggestions else 0.0
        for place, each in enumerate([*by_value.values()][:most]):
            # Each test gets its likeliest holds before any gets its unlikely ones.
            turn, seconds = (0 if has_failed else doubt(each)) + place / 8, price + each.seconds
            ranked.append(((not has_failed, turn, seconds), Hold(test, each.value, seconds)))
    return [hold for _, hold in sorted(ranked)]


def _suggestions(
    lab: Lab, tests: Sequence[str], alone: Setup, value: str
) -> dict[str, list[Suggestion]]:
    found = {}
    with contextlib.suppress(OutOfBudget):
        if slots := min(lab.engine.slots, len(tests)):
            lab.progress.status("looking for where threads and tasks meet")
            jobs = [lab.job(alone.under(TIMING, value), tests[n::slots]) for n in range(slots)]
            for result in lab.run_all([replace(job, carry_on=True) for job in jobs]):
                ends = result.ends
                for test, did in result.interventions.items():
                    fields = did.get(TIMING, Intervention()).suggestions
                    # A hold is traced too, which slows a test with many threads severalfold.
                    extra = ends[test].seconds - _usual_seconds(lab, test)
                    extra = _coarse(extra) if extra > SLOW_WHEN_TRACED else 0.0
                    suggestions = (Suggestion(*each) for each in fields)
                    found[test] = [s._replace(seconds=s.seconds + extra) for s in suggestions]
    return found


def _may_race(lab: Lab, test: str) -> bool:
    if TIMING in lab.suite.cases[test].exempt:
        return False
    calls = (contact_of(lab, test, TIMING) or Contact({})).calls
    has_company = lab.observed.watched.get(test, Watched()).beside_threads
    return bool(
        calls_to(calls, timing.STARTS)
        or (has_company and calls_to(calls, timing.SIGNALS | timing.SLEEPS))
    )


def _set_orders(lab: Lab, test: str) -> Iterator[Suggestion]:
    calls = (contact_of(lab, test, TIMING) or Contact({})).calls
    has_sets = calls_to(calls, timing.GATHERS_IN_A_SET) or contact_of(lab, test, HASH_SEED)
    if has_sets and calls_to(calls, (timing.NEW_TASK, "thread.submit")) > 1:
        yield from (Suggestion(1, order, 0.0) for order in SET_ORDERS)


def _price_alone(lab: Lab, test: str) -> float:
    """The first run of a test in a process is slower than those of a round, and this is traced."""
    return lab.costs.of(lab.job(Setup(), [test])) + FORK


def _warm_up(lab: Lab, tests: Sequence[str], alone: Setup) -> float:
    """What a test pays in a process of its own, for imports that a round makes only once."""
    extra = []
    with contextlib.suppress(OutOfBudget):
        for test in dict.fromkeys((tests[0], tests[len(tests) // 2], tests[-1])):
            if execution := lab.trial(alone, test):
                extra.append(max(0.0, execution.seconds - _usual_seconds(lab, test)))
    return _coarse(sum(extra) / len(extra)) if extra else 0.0


def _usual_seconds(lab: Lab, test: str) -> float:
    record = lab.observed.records[test]
    return record.seconds / max(1, len(record.strip))


def _coarse(seconds: float) -> float:
    """Rounded down, and so far that the plan seldom follows the machine."""
    return float(2 ** math.floor(math.log2(seconds))) if seconds > FORK else 0.0
