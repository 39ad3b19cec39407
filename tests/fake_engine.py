"""A scripted engine: tests are functions of a process's state, so searches run in milliseconds."""

from types import SimpleNamespace

from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.model import Execution, Failure, Outcome, Trace


class FakeEngine:
    forking = True
    stopped = False
    slots = 1
    start_seconds = 0.0
    made_files = ()

    def __init__(self, tests):
        """`tests` maps an id to a function that takes the process and says whether it passes."""
        self.tests = tests
        self.jobs = []
        self.changes = {}  # what a watched job reports

    def run(self, job, deadline=None):
        self.jobs.append(job)
        forked = self.forking and not job.needs_own_interpreter
        process = SimpleNamespace(state=set(), seeds=job.seeds, forked=forked)
        executions = tuple(
            Execution(test, Outcome.PASSED, 0.0)
            if self.tests[test](process)
            else Execution(test, Outcome.FAILED, 0.0, Failure("call", "Error", test, "failed"))
            for test in job.tests
        )
        trace = Trace(executions, job.purpose, *job.seeds, round=job.round, forked=forked)
        return JobResult(job, [trace], finished=True, changes=self.changes)

    def run_all(self, jobs, on_result, on_progress, deadline=None):
        for job in jobs:
            on_result(self.run(job))

    def stop_forking(self, reason):
        self.forking = False

    def prepare(self, jobs):
        """Nothing needs warming."""
