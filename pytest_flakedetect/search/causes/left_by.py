"""Find the tests that leave files in the state on which another test fails in the next run."""

from __future__ import annotations

from dataclasses import replace

from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.lab.lab import Lab, OutOfBudget, failed_as
from pytest_flakedetect.lab.shrink import minimise, one_by_one
from pytest_flakedetect.model import Disk, Setup


def left_by(lab: Lab, test: str, fingerprint: str, clean: Setup) -> tuple[str, ...]:
    """The tests that must run first on the `clean` disk. It may be the test itself, or unknown.

    Whoever made a file says little: a session fixture makes it during the first test to ask.
    """

    def next_run(earlier: tuple[str, ...]) -> JobResult:
        lab.run(replace(lab.job(clean, earlier), carry_on=True))
        return lab.run(lab.job(replace(clean, disk=Disk(used=True)), [test]))

    def fails(earlier: tuple[str, ...]) -> bool:
        return failed_as(next_run(earlier).last(test), fingerprint)

    everything = tuple(lab.suite.ids)
    try:
        if fails((test,)):
            return (test,)
        order = next(filter(fails, (everything, everything[::-1])), None)
        if order is None:
            return ()
        culprits = minimise(order, one_by_one(fails))
        # The control leaves the files too, but as the test's own run does.
        proved = lab.compare(test, lambda: fails(culprits), lambda: next_run((test,)))
    except OutOfBudget:
        return ()
    return culprits if proved else ()
