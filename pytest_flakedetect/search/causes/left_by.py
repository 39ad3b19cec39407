"""Find the tests that leave files in the state on which another test fails in the next run."""

from __future__ import annotations

from dataclasses import replace

from pytest_flakedetect.engine.jobs import Disk, JobResult
from pytest_flakedetect.lab.compare import PERFECT_PAIRS
from pytest_flakedetect.lab.lab import Setup, Spent, Trials, failed_as, passes_in
from pytest_flakedetect.lab.shrink import minimise, one_by_one


def left_by(trials: Trials, test: str, fingerprint: str, clean: Setup) -> tuple[str, ...]:
    """The tests that must run first on the `clean` disk. It may be the test itself, or unknown.

    Whoever made a file says little: a session fixture makes it during the first test to ask.
    """

    def next_run(earlier: tuple[str, ...]) -> JobResult:
        trials.run(replace(trials.job(clean, earlier), carry_on=True))
        return trials.run(trials.job(replace(clean, disk=Disk(used=True)), [test]))

    def fails(earlier: tuple[str, ...]) -> bool:
        return failed_as(next_run(earlier).last(test), fingerprint)

    everything = tuple(trials.suite.ids)
    try:
        if fails((test,)):
            return (test,)
        order = next(filter(fails, (everything, everything[::-1])), None)
        if order is None:
            return ()
        culprits = minimise(order, one_by_one(fails))
        # The control leaves the files too, but as the test's own run does.
        comparison = trials.comparison([test]).run(
            lambda: [test] * fails(culprits),
            lambda: passes_in(next_run((test,))),
            most_pairs=PERFECT_PAIRS,
        )
    except Spent:
        return ()
    return culprits if comparison.proved else ()
