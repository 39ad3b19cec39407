"""What all interpreters of one engine know and learn together."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_flakedetect.engine.forking import Forking
from pytest_flakedetect.engine.hangs import Hangs
from pytest_flakedetect.engine.obstacles import Obstacles
from pytest_flakedetect.engine.turns import Conduct

START_SECONDS = 900.0


@dataclass
class Shared:
    """What all interpreters of one engine share."""

    timeout: float
    project: str
    forking: Forking
    obstacles: Obstacles
    tests: Sequence[str] = ()
    conduct: Conduct = field(default_factory=Conduct)
    start_allowance: float = START_SECONDS
    late_start: str | None = None
    stuck: str | None = None  # why no interpreter gets through its start-up
    slots: int = 1
    hangs: Hangs = field(default_factory=Hangs)
    failed_fixtures: dict[str, str] = field(default_factory=dict)  # by a failure's fingerprint
    pauses: int = 0
    killed: list[str] = field(default_factory=list)  # a test for each kill from outside
    stop: threading.Event = field(default_factory=threading.Event)
    hurry: threading.Event = field(default_factory=threading.Event)  # a second interrupt
    formatted: dict[str, list[str]] = field(default_factory=dict)  # test -> fingerprints
    told: set[str] = field(default_factory=set)  # tests whose output a round has sent
    # Path -> whether it is ours. A file that a test removed and made anew is still the user's.
    files: dict[str, bool] = field(default_factory=dict)
    avoided: list[str] = field(default_factory=list)  # left by our own way of running
    no_copy: str | None = None  # why a copy cannot stand in for the project
    show_output: bool = False
    scratch: str = ""
    coverage_folder: str = ""
    measured_files: Sequence[str] = ()
    data_files: Sequence[str] = ()
    coverage_run: dict[str, Any] | None = None
