"""Use the engine of another pytest process, which has collected a copy of the project.

Only jobs and their results cross the connection, so workflows run in the command's own process.
The connection is on the loopback interface, and each side must prove that it knows the key.
"""

from __future__ import annotations

import contextlib
import functools
import json
import secrets
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import Any

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.engine.pytest_engine import PytestEngine
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import Limits, Plan
from pytest_flakedetect.lab.project import Project
from pytest_flakedetect.lab.surroundings import Progress
from pytest_flakedetect.model import Note

_LOOPBACK = "127.0.0.1"
# These are read far more often than they change, so they come with each answer.
_STATE = (
    *("forking", "stopped", "slots", "start_seconds", "fork_seconds", "own_files_seconds"),
    *("overdue_at_interrupt", "failed_fixtures"),
)


class EngineLost(Exception):
    """The other process has ended, or was interrupted by someone else."""


class Invitation:
    """A private file that tells the other process what it needs. Beside it goes that one's port."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.port_file = path.with_suffix(".port")
        fields = json.loads(path.read_bytes())
        self.original = Path(fields["original"])  # the user's checkout
        self.key = bytes.fromhex(fields["key"])

    @classmethod
    def write(cls, path: Path, original: Path, asked: Sequence[str]) -> Invitation:
        """The tests named in `asked` run even if their quarantine says not to."""
        fields = {"original": str(original), "asked": list(asked), "key": secrets.token_hex()}
        path.write_text(json.dumps(fields), encoding="utf-8")
        return cls(path)


def lend(
    invitation: Invitation, engine: PytestEngine, offer: tuple[Project, Plan, Limits] | InputError
) -> None:
    """Answer the borrower's calls until it hangs up."""
    with Listener((_LOOPBACK, 0), authkey=invitation.key) as listener:
        draft = invitation.path.with_suffix(".draft")
        draft.write_text(str(listener.address[1]), encoding="utf-8")
        draft.replace(invitation.port_file)
        connection = listener.accept()

    def answer(value: object) -> None:
        connection.send((value, {name: getattr(engine, name) for name in _STATE}))

    with connection, contextlib.suppress(EOFError, ConnectionError):
        if isinstance(offer, InputError):
            answer(offer)
            return
        project, plan, limits = offer
        engine.hangs.say = connection.send
        calls = _calls(engine, project)
        # Functions cannot cross, so the borrower calls these two as it does the engine's.
        facts = {name: value for name, value in vars(project).items() if name not in calls}
        answer((facts, plan, limits))
        while True:
            name, *arguments = connection.recv()
            answer(calls[name](*arguments))


def _calls(engine: PytestEngine, project: Project) -> dict[str, Callable[..., object]]:
    # An interpreter that was started ahead knows its job by identity.
    known: dict[Job, Job] = {}

    def same(jobs: Sequence[Job]) -> list[Job]:
        return [known.setdefault(job, job) for job in jobs]

    return {
        "run": lambda job, deadline: engine.run(known.get(job) or job, deadline),
        "start_early": lambda jobs: engine.start_early(same(jobs)),
        "prepare": lambda jobs: engine.prepare(same(jobs)),
        "avoid": engine.avoid,
        "stop_forking": engine.stop_forking,
        "made_files": lambda: engine.made_files,
        "notes": lambda: engine.notes,
        "mentions": project.mentions,
        "traits": project.traits,
    }


class BorrowedEngine:
    """It has one slot."""

    forking: bool
    stopped: bool
    slots: int
    start_seconds: float
    fork_seconds: float
    own_files_seconds: float
    overdue_at_interrupt: Collection[str]
    failed_fixtures: Mapping[str, str]

    def __init__(self, invitation: Invitation, progress: Progress) -> None:
        self._progress = progress
        port = int(invitation.port_file.read_text(encoding="utf-8"))
        try:
            self._connection = Client((_LOOPBACK, port), authkey=invitation.key)
        except (EOFError, ConnectionError) as error:
            raise EngineLost from error

    def lab(self) -> Lab:
        """Call it first, and once."""
        if isinstance(offer := self._call(), InputError):
            raise offer
        facts, plan, limits = offer
        mentions = functools.cache(functools.partial(self._call, "mentions"))
        project = Project(
            **facts, mentions=mentions, traits=functools.partial(self._call, "traits")
        )
        return Lab(self, project, plan, limits, self._progress)

    def close(self) -> None:
        self._connection.close()

    def _call(self, *request: object) -> Any:
        try:
            if request:
                self._connection.send(request)
            while isinstance(message := self._connection.recv(), str):
                self._progress.alert(message)
        except (EOFError, ConnectionError) as error:
            raise EngineLost from error
        value, state = message
        vars(self).update(state)
        if self.stopped:
            raise EngineLost
        return value

    @property
    def made_files(self) -> Sequence[str]:
        return list(self._call("made_files"))

    @property
    def notes(self) -> list[Note]:
        return list(self._call("notes"))

    def run(self, job: Job, deadline: float | None = None) -> JobResult:
        result: JobResult = self._call("run", job, deadline)
        return replace(result, job=job)

    def run_all(
        self,
        jobs: Sequence[Job],
        on_result: Callable[[JobResult], None],
        on_progress: Callable[[int], None],
        deadline: float | None = None,
    ) -> None:
        for job in jobs:
            on_result(self.run(job, deadline))

    def run_together(
        self, first: Job, second: Job, lag: float = 0.0, deadline: float | None = None
    ) -> list[JobResult]:
        raise ValueError("running two jobs at once takes two slots")

    def start_early(self, jobs: Sequence[Job]) -> None:
        self._call("start_early", jobs)

    def prepare(self, jobs: Sequence[Job]) -> None:
        self._call("prepare", jobs)

    def avoid(self, paths: Sequence[str]) -> None:
        self._call("avoid", paths)

    def stop_forking(self, reason: str) -> None:
        self._call("stop_forking", reason)
