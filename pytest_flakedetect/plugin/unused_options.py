"""Say so when typed options need detection, or a CI job that lacks it would pass in silence."""

from __future__ import annotations

from typing import Any

import pytest

from pytest_flakedetect.settings import REPORT_FILES

_FOR_DETECTION = (
    *("--flake-changed", "--flake-base", "--flake-only-new", "--flake-no-whole-suite"),
    *("--flake-shard", "--flake-min-runs"),
)
_FOR_RETRIES_TOO = (
    *(f"--{name.replace('_', '-')}" for name in REPORT_FILES),
    "--flake-fail-on",
    "--flake-budget",
)


def register(config: pytest.Config, retrying: bool) -> None:
    """Settings and `addopts` serve every kind of run, so only the command line counts."""
    typed = {str(word).partition("=")[0] for word in config.invocation_params.args}
    idle = _FOR_DETECTION if retrying else _FOR_DETECTION + _FOR_RETRIES_TOO
    if (unused := [flag for flag in idle if flag in typed]) and not config.option.collectonly:
        config.pluginmanager.register(Reminder(unused), "flakedetect-unused-options")


class Reminder:
    def __init__(self, flags: list[str]) -> None:
        self._flags = flags

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        # No Python warning, which -W error would turn into a crash.
        flags = ", ".join(self._flags)
        line = f"flakedetect: warning: {flags} had no effect without --flake-detect=N"
        terminalreporter.write_line(line, yellow=True)
