"""Where hundreds of tests are simply broken, go on with only a sample of them."""

from __future__ import annotations

import contextlib
from collections import defaultdict

from pytest_flakedetect.lab.lab import Lab, OutOfBudget
from pytest_flakedetect.model import Setup

CROWD, SAMPLE = 200, 20
ROUNDS_TO_TELL = 2  # one order and its reverse, so that no one polluter can explain it
ONLY_IN_FORKS = "fails in forks and not in fresh interpreters"


def has_a_crowd(lab: Lab, rounds: int = ROUNDS_TO_TELL) -> bool:
    return len(_never_passed(lab, rounds)) >= CROWD


def redo_if_forks_made_the_crowd(lab: Lab) -> None:
    """Call it after the first round, so that the others are not wasted too."""
    observed, test = lab.observed, _never_passed(lab, 1)[0]
    alone = Setup((), observed.records[test].failed[0].conditions)

    def fails() -> bool:
        return test in lab.attempt(alone, test).failures

    with contextlib.suppress(OutOfBudget):
        is_suspect = lab.engine.forking and fails()
        if is_suspect and lab.compare(test, fails, lambda: lab.attempt(alone, test, fresh=True)):
            lab.engine.stop_forking(f"{test} {ONLY_IN_FORKS}")
            lab.progress.forget_failures()
            for result in list(observed.rounds):
                if any(trace.forked for trace in result.traces):
                    observed.remove(result)
                    observed.add(lab.repeat(result.job))


def set_aside_most(lab: Lab) -> None:
    """A test whose failure is unlike its neighbours' is the likeliest to have another cause."""
    alike = defaultdict(list)
    for test in _never_passed(lab, ROUNDS_TO_TELL):
        failure = lab.observed.records[test].failed[0].failure
        alike[failure.kind, lab.suite.cases[test].file].append(test)
    by_turn = sorted(
        (turn, len(tests), test) for tests in alike.values() for turn, test in enumerate(tests)
    )
    ranked = [test for *_, test in by_turn]
    lab.observed.sample, lab.observed.set_aside = ranked[:SAMPLE], set(ranked[SAMPLE:])


def sample_has_passed(lab: Lab) -> bool:
    """Then the others are not simply broken either."""
    return any(map(lab.observed.has_passed, lab.observed.sample))


def _never_passed(lab: Lab, rounds: int) -> list[str]:
    strips = ((test, record.strip) for test, record in lab.observed.records.items())
    return [test for test, strip in strips if strip.count("F") == len(strip) >= rounds]
