"""Use the engine of another pytest process, which has collected a copy of the project.

Only jobs and their results cross the connection, so workflows run in the command's own process.
The connection is on the loopback interface, and each side must prove that it knows the key.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from subprocess import Popen
from typing import Any, NamedTuple
from unittest import mock

from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.engine.pytest_engine import PytestEngine
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.lab.plan import Limits, Plan
from pytest_flakedetect.lab.project import Project
from pytest_flakedetect.lab.surroundings import Progress
from pytest_flakedetect.model import Note
from pytest_flakedetect.redaction.known import adopt_secrets

_LOOPBACK = "127.0.0.1"
_SECONDS_BETWEEN_LOOKS = 0.02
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


class Offer(NamedTuple):
    """What the lender knows and the borrower needs, besides the engine."""

    project: Project
    plan: Plan
    limits: Limits
    variables: Mapping[str, str]  # that importing the project has set, such as Django's TZ
    secrets: Sequence[str]


def accept(invitation: Invitation) -> Connection:
    """Call it before any conftest.py is imported, since one may forbid or replace sockets."""
    with Listener((_LOOPBACK, 0), authkey=invitation.key) as listener:
        draft = invitation.path.with_suffix(".draft")
        draft.write_text(str(listener.address[1]), encoding="utf-8")
        draft.replace(invitation.port_file)
        return listener.accept()


def lend(
    connection: Connection,
    engine: PytestEngine,
    offer: Offer | InputError,
    use_workers: Callable[[int], None],
) -> None:
    """Answer the borrower's calls until it hangs up."""

    def answer(value: object) -> None:
        connection.send((value, {name: getattr(engine, name) for name in _STATE}))

    with connection, contextlib.suppress(EOFError, ConnectionError):
        if isinstance(offer, InputError):
            answer(offer)
            return
        engine.hangs.say = connection.send
        calls = _calls(engine, offer.project, use_workers)
        # Functions cannot cross, so the borrower calls these two as it does the engine's.
        facts = {name: value for name, value in vars(offer.project).items() if name not in calls}
        answer(offer._replace(project=Project(**facts)))
        while True:
            name, *arguments = connection.recv()
            answer(calls[name](*arguments))


def _calls(
    engine: PytestEngine, project: Project, use_workers: Callable[[int], None]
) -> dict[str, Callable[..., object]]:
    # An interpreter that was started ahead knows its job by identity.
    known: dict[Job, Job] = {}

    def same(jobs: Sequence[Job]) -> list[Job]:
        return [known.setdefault(job, job) for job in jobs]

    def run(job: Job, deadline: float | None) -> JobResult:
        if engine.slots > 1:
            use_workers(1)
        return engine.run(known.get(job) or job, deadline)

    def run_together(first: Job, second: Job, lag: float, deadline: float | None) -> object:
        if engine.slots < 2:
            use_workers(2)
        return engine.run_together(first, second, lag, deadline)

    return {
        "run": run,
        "run_together": run_together,
        "start_early": lambda jobs: engine.start_early(same(jobs)),
        "prepare": lambda jobs: engine.prepare(same(jobs)),
        "avoid": engine.avoid,
        "stop_forking": engine.stop_forking,
        "made_files": lambda: engine.made_files,
        "notes": lambda: engine.notes,
        "mentions": project.mentions,
        "traits": project.traits,
    }


@contextlib.contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    read_zone = getattr(time, "tzset", lambda: None)
    try:
        with mock.patch.dict(os.environ, values):
            read_zone()
            yield
    finally:
        read_zone()


class BorrowedEngine:
    """It has one slot, and a second only while jobs run together."""

    forking: bool
    stopped: bool
    slots: int
    start_seconds: float
    fork_seconds: float
    own_files_seconds: float
    overdue_at_interrupt: Collection[str]
    failed_fixtures: Mapping[str, str]

    def __init__(self, invitation: Invitation, lender: Popen[bytes], progress: Progress) -> None:
        self._lender = lender
        self._progress = progress
        while not invitation.port_file.exists():
            self._check_lender()
            time.sleep(_SECONDS_BETWEEN_LOOKS)
        port = int(invitation.port_file.read_text(encoding="utf-8"))
        try:
            self._connection = Client((_LOOPBACK, port), authkey=invitation.key)
        except (EOFError, ConnectionError) as error:
            raise EngineLost from error

    @contextlib.contextmanager
    def lab(self) -> Iterator[Lab]:
        """Use it once. Factors choose their values meanwhile as the project's process would."""
        with self._connection:
            if isinstance(offer := self._call(), InputError):
                raise offer
            adopt_secrets(offer.secrets)
            mentions = functools.cache(functools.partial(self._call, "mentions"))
            traits = functools.partial(self._call, "traits")
            project = replace(offer.project, mentions=mentions, traits=traits)
            with _variables(offer.variables):
                yield Lab(self, project, offer.plan, offer.limits, self._progress)

    def _check_lender(self) -> None:
        if self._lender.poll() is not None:
            raise EngineLost

    def _receive(self) -> Any:
        # A process that the project has forked may hold the connection open after the lender dies.
        while not self._connection.poll(1):
            self._check_lender()
        return self._connection.recv()

    def _call(self, *request: object) -> Any:
        try:
            if request:
                self._connection.send(request)
            while isinstance(message := self._receive(), str):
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
        results = self._call("run_together", first, second, lag, deadline)
        return [replace(each, job=job) for each, job in zip(results, (first, second), strict=True)]

    has_lanes = may_open_lanes = False

    def keep_to_themselves(self, tests: Collection[str]) -> bool:
        return False

    def open_lanes(self, tests: Collection[str]) -> None:
        raise ValueError("a borrowed engine runs one job at a time")

    def do_all(self, tasks: Sequence[Callable[[], None]]) -> None:
        for task in tasks:
            task()

    def start_early(self, jobs: Sequence[Job], beside_tests: bool = True) -> None:
        self._call("start_early", jobs)

    def prepare(self, jobs: Sequence[Job]) -> None:
        self._call("prepare", jobs)

    def avoid(self, paths: Sequence[str]) -> None:
        self._call("avoid", paths)

    def stop_forking(self, reason: str) -> None:
        self._call("stop_forking", reason)
