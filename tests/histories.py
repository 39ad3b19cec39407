"""Histories written by hand, a strip of outcomes at a time."""

import time

from pytest_flakedetect.history import History
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.model import (
    Execution,
    Failure,
    Outcome,
    Provenance,
    Purpose,
    Trace,
    new_uid,
)
from pytest_flakedetect.team.dashboard import describe
from pytest_flakedetect.team.scores import Filters, LocalProject, Scoreboard

OUTCOMES = {".": Outcome.PASSED, "F": Outcome.FAILED, "s": Outcome.SKIPPED, "~": Outcome.DISCOUNTED}


def trace(marks, purpose=Purpose.ORDINARY, message="boom", seconds=1.0, **conditions):
    """`marks` maps tests to strips; a longer strip repeats the test in this one process."""
    failure = Failure("call", "Error", "a.py:1", message)
    executions = tuple(
        Execution(test, OUTCOMES[mark], seconds, failure if mark == "F" else None)
        for test, strip in marks.items()
        for mark in strip
    )
    return Trace(executions, purpose, **conditions)


def gather(history, workspace=None, markers=(), now=None, **filters):
    """The content of a report."""
    workspace = workspace or LocalProject(None, markers)
    return describe(Scoreboard(history, Filters(**filters), workspace=workspace, now=now))


class Past:
    def __init__(self, path):
        self.history = History(path)
        self.now = time.time()

    def run(self, *traces, commit="c1", days_ago=0, kind="record", findings=(), **facts):
        origin = {"repo": "shop", "branch": "main", "fingerprint": "", "environment": "e"}
        ending = {
            name: facts.pop(name) for name in ("finished_at", "code_changed") if name in facts
        }
        at = self.now - days_ago * 86_400
        run = Run(new_uid(), kind, Provenance(commit=commit, **origin | facts), at, at, {})
        self.history.put_run(run._replace(**ending), traces, findings)

    def strip(self, test, marks, **facts):
        """One run for each mark."""
        for mark in marks:
            self.run(trace({test: mark}), **facts)

    def board(self, workspace=None, **filters):
        return Scoreboard(self.history, Filters(**filters), workspace=workspace, now=self.now)
