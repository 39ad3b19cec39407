"""Coverage with detection: one round measures, and the user's own tool reports it."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import pytest

from pytest_flakedetect.engine.jobs import Coverage
from pytest_flakedetect.engine.pytest_engine import PytestEngine


def _controller(config: pytest.Config) -> Any:
    return getattr(config.pluginmanager.get_plugin("_cov"), "cov_controller", None)


def _coverage_run(config: pytest.Config) -> Any:
    """The measurement of a `coverage run -m pytest`."""
    tool = getattr(sys.modules.get("coverage"), "Coverage", None)
    return tool.current() if tool and _controller(config) is None else None


def prepare(config: pytest.Config, engine: PytestEngine) -> Coverage:
    """What the first round is to measure."""
    if running := _coverage_run(config):
        names = ("branch", "source", "source_pkgs", "include", "omit", "concurrency")
        options = {name: running.get_option(f"run:{name}") or None for name in names}
        engine.measure_as(options | {"config_file": running.config.config_file or False})
    return Coverage.USERS if running or _controller(config) else Coverage.OFF


def hand_over(config: pytest.Config, folder: str) -> None:
    """Add the round's data to that of the user's process."""
    controller, running = _controller(config), _coverage_run(config)
    paths = sorted(Path(folder).glob("data-*" if controller else "run.*"))
    if controller is not None:
        data_file = os.path.join(controller.topdir, controller.cov.config.data_file)
        for number, path in enumerate(paths):
            shutil.copyfile(path, f"{data_file}.flakedetect.{os.getpid()}.{number}")
    elif running is not None:
        for path in paths:
            data = sys.modules["coverage"].CoverageData(str(path))
            data.read()
            running.get_data().update(data)
