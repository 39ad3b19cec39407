"""Find the test that left a resource which the garbage collector complains of in a later one."""

from __future__ import annotations

from dataclasses import replace

from pytest_flakedetect.engine.jobs import Job, Leak, StateExperiment, Watched
from pytest_flakedetect.lab.lab import Lab, passed
from pytest_flakedetect.model import Failure

MOST_OPENERS = 10


def is_complaint(failure: Failure) -> bool:
    """What -W error makes of a warning or an exception in a finalizer."""
    return failure.kind == "PytestUnraisableExceptionWarning"


def openers(lab: Lab, job: Job) -> dict[str, Leak]:
    """Empty unless the job's last test passes once each test's garbage is collected at its end."""
    swept = lab.run(replace(job, state_experiment=StateExperiment("sweep")))
    suspects = {test: tuple(each.leaks) for test, each in swept.watched.items() if each.leaks}
    found = {}
    for test in list(suspects)[:MOST_OPENERS] if passed(swept.last(job.tests[-1])) else ():
        alone = lab.suite.ending_with((), test)
        again = lab.run(
            replace(job, tests=alone, state_experiment=StateExperiment("sweep", suspects[test]))
        )
        if left := again.watched.get(test, Watched()).leaks:
            found[test] = left[0]
    return found
