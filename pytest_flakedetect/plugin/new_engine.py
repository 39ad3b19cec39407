"""Make the engine that the options ask for."""

from __future__ import annotations

import os

import pytest

from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.pytest_engine import PytestEngine
from pytest_flakedetect.plugin.disposable import disposable_of
from pytest_flakedetect.plugin.options import setting


def new_engine(config: pytest.Config, invocation: Invocation) -> PytestEngine:
    isolation = setting(config, "flake_isolation")
    if isolation == "fork" and not system.has_fork():
        raise pytest.UsageError("--flake-isolation=fork: this platform has no fork. Use auto.")
    base_temp = config.known_args_namespace.basetemp
    try:
        timeout = setting(config, "flake_timeout")
        temp_parent = base_temp and os.path.abspath(base_temp)
        allows_lanes = getattr(config.known_args_namespace, "numprocesses", None) is None
        disposable = disposable_of(config)
        return PytestEngine(invocation, isolation, timeout, temp_parent, disposable, allows_lanes)
    except OSError as error:
        raise pytest.UsageError(
            f"--flake-detect needs a temporary folder: {error}. Set TMPDIR or --basetemp."
        ) from error
