"""The parts of an engine that outlive a process. Each has one subject, and all slots share them."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_flakedetect.engine.forking import Forking
from pytest_flakedetect.engine.hangs import Hangs
from pytest_flakedetect.engine.obstacles import Obstacles
from pytest_flakedetect.engine.side_effects import SideEffects

START_SECONDS = 900.0


@dataclass
class RunOptions:
    """The user's process sets these before the first job, and processes only read them."""

    timeout: float
    project: str
    scratch: str
    tests: Sequence[str] = ()
    slots: int = 1
    show_output: bool = False
    data_files: Sequence[str] = ()  # rounds tell which tests open these
    measured_files: Sequence[str] = ()  # for `Coverage.CONTEXTS`
    coverage_run: dict[str, Any] | None = None  # the options of a `coverage run -m pytest`

    @property
    def coverage_folder(self) -> str:
        return os.path.join(self.scratch, "coverage")


@dataclass
class Signals:
    """What the user, or the system, has done to our processes."""

    stop: threading.Event = field(default_factory=threading.Event)
    hurry: threading.Event = field(default_factory=threading.Event)  # a second interrupt
    pauses: int = 0
    killed: list[str] = field(default_factory=list)  # a test for each kill from outside


@dataclass
class StartUps:
    """How long an interpreter may take to start, and why one has failed to."""

    allowance: float = START_SECONDS
    too_late: str | None = None  # for the budget
    stuck: str | None = None  # then no other is started


@dataclass
class Copies:
    """When jobs must run in a copy of the project, and whether they can."""

    avoided: list[str] = field(default_factory=list)  # files that our own way of running left
    impossible: str | None = None  # why a copy cannot stand in for the project


@dataclass
class Received:
    """What processes have sent already. Formatting it again would be slow."""

    tracebacks: dict[str, list[str]] = field(default_factory=dict)  # test -> fingerprints
    output: set[str] = field(default_factory=set)  # tests
    failed_fixtures: dict[str, str] = field(default_factory=dict)  # by a failure's fingerprint


@dataclass(frozen=True)
class EngineState:
    options: RunOptions
    forking: Forking
    obstacles: Obstacles
    effects: SideEffects = field(default_factory=SideEffects)
    hangs: Hangs = field(default_factory=Hangs)
    signals: Signals = field(default_factory=Signals)
    start_ups: StartUps = field(default_factory=StartUps)
    copies: Copies = field(default_factory=Copies)
    received: Received = field(default_factory=Received)
