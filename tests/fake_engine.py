"""A scripted engine: tests are functions of a process's state, so searches run in milliseconds."""

from types import SimpleNamespace
from unittest import mock

from pytest_flakedetect.engine.jobs import JobResult, Watched
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import Plan
from pytest_flakedetect.lab.project import Project
from pytest_flakedetect.lab.replays import Replays
from pytest_flakedetect.lab.surroundings import Memory
from pytest_flakedetect.model import Execution, Failure, Outcome, Trace
from pytest_flakedetect.suite import Case, Suite
from pytest_flakedetect.workflows import detect as workflow


class FakeEngine:
    forking = True
    stopped = has_lanes = may_open_lanes = False
    start_seconds = fork_seconds = own_files_seconds = test_seconds = 0.0

    def __init__(self, tests, slots=1):
        """`tests` maps an id to a function that takes the process and says whether it passes."""
        self.tests = tests
        self.slots = slots
        self.jobs = []
        self.overdue_at_interrupt = ()
        self.failed_fixtures = {}
        self.watched = {}  # what a watched job reports
        self.disk = set()
        self._copy = set()
        self._avoided = set()

    @property
    def made_files(self):
        return sorted(self.disk)

    def _disk_of(self, job):
        if job.disk is None:
            return self.disk - self._avoided if self._avoided else self.disk
        if not job.disk.used:
            self._copy = self.disk - set(job.disk.without)
        return self._copy

    def run(self, job, deadline=None, beside=()):
        self.jobs.append(job)
        forked = self.forking and not job.needs_own_interpreter
        process = SimpleNamespace(
            state=set(),
            conditions=job.conditions,
            forked=forked,
            files=job.imports,
            disk=self._disk_of(job),
            beside=beside,
        )
        executions = tuple(
            Execution(test, Outcome.PASSED, self.test_seconds)
            if self.tests[test](process)
            else Execution(test, Outcome.FAILED, 0.0, Failure("call", "Error", test, "failed"))
            for test in job.tests
        )
        trace = Trace(executions, job.purpose, job.conditions, job.round, "", forked, bool(beside))
        watched = {test: self.watched.get(test, Watched()) for test in job.tests if job.watch}
        return JobResult(job, [trace], finished=True, watched=watched)

    def run_all(self, jobs, on_result, on_progress, deadline=None):
        for place, job in enumerate(jobs):
            others = jobs[place - 1].tests if self.slots > 1 and len(jobs) > 1 else ()
            on_result(self.run(job, beside=others if place % 2 else ()))

    def run_together(self, first, second, lag=0.0, deadline=None):
        return [self.run(first, beside=second.tests), self.run(second, beside=first.tests)]

    def do_all(self, tasks):
        for task in tasks:
            task()

    def keep_to_themselves(self, tests):
        return False

    def open_lanes(self, tests):
        self.slots, self.has_lanes, self.may_open_lanes = 2, True, False

    def avoid(self, paths):
        self._avoided.update(paths)

    def stop_forking(self, reason):
        self.forking = False

    def start_early(self, jobs, beside_tests=True):
        pass

    def prepare(self, jobs):
        """Nothing needs warming."""


def lab_on(engine, plan, mentions=lambda test: (), **surroundings):
    suite = Suite(Case(test, test.partition("::")[0]) for test in engine.tests)
    return Lab(engine, Project("/nowhere", suite, mentions=mentions), plan, **surroundings)


class Remembering(Memory):
    def __init__(self, done_before):
        self.done_before = set(done_before)

    def probes_done(self):
        return self.done_before

    def finish_run(self, findings, details=None):
        self.details = details


def detect(engine, rounds=6, seed=0, done_before=(), mentions=lambda test: (), risky=(), **plan):
    """All that --flake-detect does. Gives the report, and the keys that the history would get."""
    memory = Remembering(done_before)
    lab = lab_on(engine, Plan(rounds, seed, **plan), mentions, memory=memory)
    with mock.patch.object(Replays, "_save"):  # there is no project to keep long lists in
        report = workflow.detect(lab, workflow.Question(riskiest=lambda: risky))
    return report, memory.details["probes_done"]
