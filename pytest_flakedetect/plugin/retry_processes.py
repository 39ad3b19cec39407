"""Give each retry, replay and control a process that is like the one in which the test failed."""

from __future__ import annotations

import contextlib
import copy
import os
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import pytest

from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.janitor import Janitor
from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.engine.pytest_engine import PytestEngine
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.suite import Suite


class FreshProcesses:
    """Each job is a run of its own, with a new run id and temporary folder.

    Session fixtures use those two to set a thing up once for all workers, and what they set up
    for an earlier run has been torn down.
    """

    def __init__(
        self,
        config: pytest.Config,
        invocation: Invocation,
        identities: Mapping[str, dict[str, Any]],
    ) -> None:
        self._invocation = invocation
        self._identities = identities
        self._timeout = setting(config, "flake_timeout")
        base_temp = config.option.basetemp
        self._temp_parent = base_temp and os.path.join(invocation.folder, base_temp)
        budget = setting(config, "flake_budget")
        self._deadline: float | None = budget and time.monotonic() + budget
        self._engine: PytestEngine | None = None
        self.interrupted = False

    @property
    def stopped(self) -> bool:
        late = self._deadline is not None and time.monotonic() > self._deadline
        return self.interrupted or late or (self._engine is not None and self._engine.is_stuck)

    def run(self, job: Job, worker: str, empty_temp: bool = False) -> JobResult:
        try:
            with contextlib.ExitStack() as stack:
                invocation = copy.copy(self._invocation)
                if empty_temp:
                    temp = stack.enter_context(contextlib.closing(Janitor())).folder
                    invocation.environment = invocation.environment | {"TMPDIR": temp}
                engine = PytestEngine(invocation, "spawn", self._timeout, self._temp_parent)
                self._engine = stack.enter_context(contextlib.closing(engine))
                engine.describe_suite(Suite(()), show_output=False)
                if self.interrupted:
                    engine.stop()
                if worker:
                    engine.use_workers(
                        [self._identities[worker] | {"testrunuid": uuid.uuid4().hex}]
                    )
                return engine.run(job, self._deadline)
        except OSError as error:
            return JobResult(job, errors=[f"cannot start a process: {error}"])

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        with (
            system.handling(("SIGINT", "SIGTERM", "SIGHUP"), self._interrupt),
            system.handling(("SIGTSTP",), self._suspend),
        ):
            yield

    def _suspend(self) -> None:
        (self._engine or system).suspend()

    def _interrupt(self) -> None:
        self.interrupted = True
        if self._engine is not None:
            self._engine.stop()
