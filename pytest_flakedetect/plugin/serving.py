"""The pytest process in a copy of the project, which lends its engine to a command."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import pytest

from pytest_flakedetect.engine.attributes import namespace
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.lending import Invitation, Offer, accept, lend
from pytest_flakedetect.paths import is_installed
from pytest_flakedetect.plugin import options, workers
from pytest_flakedetect.plugin.engine_session import EngineSession, plan_of
from pytest_flakedetect.redaction.known import known_secrets


class Serving(EngineSession):
    is_serial = True

    def __init__(self, config: pytest.Config, parser: pytest.Parser) -> None:
        options.validate(config)
        super().__init__(config, parser, plan_of(config), early_rounds=[0])
        self._invitation = Invitation(Path(config.known_args_namespace.flake_serve))
        self._connection = accept(self._invitation)

    def work(self, session: pytest.Session) -> None:
        with self.engine.answering_signals():
            project = self.project(session)
            self.prepare_engine(session, project.suite)
            variables = dict(os.environ.items() - self.invocation.environment.items())
            offer = Offer(project, self.plan, self.limits(), variables, known_secrets())
            problem = _foreign_import(self._invitation.original, self.config.rootpath)
            lend(self._connection, self.engine, problem or offer, self._use_workers)
            self.engine.close()
        if self.engine.stopped:
            raise session.Interrupted("the runs in a copy of the project were stopped")

    def _use_workers(self, count: int) -> None:
        self.engine.use_workers(workers.identities(self.config, count) if count > 1 else [None])


def _foreign_import(original: Path, copy: Path) -> InputError | None:
    for name, module in list(sys.modules.items()):
        file = namespace(module).get("__file__")
        path = Path(file) if type(file) is str and not is_installed(file) else copy
        elsewhere = any(
            path.is_relative_to(folder) for folder in (copy, sys.prefix, sys.base_prefix)
        )
        if path.is_relative_to(original) and not elsewhere:
            return InputError(
                f"In a copy of the project, {name} is still imported from {path}, so the copy's "
                "own code would not be tested. Put its folder on pytest's `pythonpath` setting."
            )
    return None
