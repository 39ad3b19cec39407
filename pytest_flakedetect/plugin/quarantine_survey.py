"""A plugin for the pytest process in which `quarantine.survey` asks for settings and markers."""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_flakedetect.plugin import quarantine
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.quarantine.survey import ANSWER_VARIABLE, COLLECT_VARIABLE

# What addopts may ask for that would hide tests, or overwrite the reports of a real run.
SWITCHED_OFF = {
    "lf": False,
    "stepwise": False,
    "maxfail": 0,
    "usepdb": False,
    "xmlpath": None,
    "htmlpath": None,
    "report_log": None,
    "json_report": False,
    "log_file": os.devnull,
    "cacheclear": False,
    "flake_detect": None,
    "flake_replay": None,
    "flake_record": "false",
}


# A wrapper, to answer before any plugin or conftest has the chance to fail.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, None, None]:
    vars(early_config.known_args_namespace).update(SWITCHED_OFF)
    surveyor = Surveyor(early_config)
    from_the_root = _project_root(early_config).resolve() == Path.cwd().resolve()
    if not (os.environ.pop(COLLECT_VARIABLE, "") and from_the_root):
        raise SystemExit(0)
    early_config.pluginmanager.register(surveyor)
    return (yield)


def _project_root(config: pytest.Config) -> Path:
    """With no configuration file, pytest's rootdir is merely the current folder."""
    root = config.rootpath
    if config.inipath or config.known_args_namespace.rootdir or (root / "setup.py").exists():
        return root
    home = Path(os.path.expanduser("~"))  # a repository there holds dotfiles, not a project
    checkouts = (folder for folder in (root, *root.parents) if (folder / ".git").exists())
    return next((folder for folder in checkouts if folder != home), root)


class Surveyor:
    def __init__(self, config: pytest.Config) -> None:
        self._path = Path(os.environ.pop(ANSWER_VARIABLE))
        self._errors: list[str] = []
        self._settings = {
            "root": str(_project_root(config)),
            "max_days": setting(config, "flake_quarantine_max_days"),
            "require": sorted(setting(config, "flake_quarantine_require")),
            "warn_only": setting(config, "flake_expired") == "warn",
        }
        self._answer()

    def _answer(self, **found: Any) -> None:
        self._path.write_text(json.dumps(self._settings | found), encoding="utf-8")

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> None:
        for namespace in (config.option, config.known_args_namespace):
            vars(namespace).update(SWITCHED_OFF)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            last_line = report.longreprtext.strip().rpartition("\n")[2].removeprefix("E ")
            self._errors.append(f"{report.nodeid or 'the project'}: {last_line.strip()}")

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if exitstatus in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            return
        if exitstatus == pytest.ExitCode.INTERRUPTED and not self._errors:
            return
        lookout = quarantine.lookout(session.config)
        markers = lookout.reader.markers(anywhere=True) if lookout.reader else []
        self._answer(
            markers=[marker.to_plain() for marker in markers],
            tests={item.nodeid: item.location[1] for item in lookout.items},
            errors=self._errors,
            unmarkable=[one.nodeid for one in lookout.items if isinstance(one, pytest.DoctestItem)],
        )
