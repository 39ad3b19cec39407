"""Guard a replay under a false date or zone, as the probe that it repeats was guarded."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from pytest_flakedetect.checkout.vcs.top import top_of
from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.disks import NoCopy, ProjectCopy
from pytest_flakedetect.engine.guard.plugins import DjangoTestDatabases, OwnCache
from pytest_flakedetect.engine.guard.rules import Disposable, Kind, Obstacle
from pytest_flakedetect.engine.guard.start import start_guard, use_temp_folder
from pytest_flakedetect.engine.janitor import Janitor
from pytest_flakedetect.engine.obstacles import is_solved_by_a_copy
from pytest_flakedetect.run_notes import in_the_way
from pytest_flakedetect.text import inert_line

# For the pytest that starts again in a copy: the folder that holds the copy.
_COPY_VARIABLE = "FLAKEDETECT_REPLAY_COPY"
# The options that name something for pytest or a reporter to write.
_OUTPUTS = ("xmlpath", "basetemp", "log_file", "report_log", "htmlpath", "allure_report_dir")
_COVERAGE_REPORTS = {"html": "htmlcov", "xml": "coverage.xml", "json": "coverage.json"}
_TESTS_ENDED = b"null\n"


class ReplayGuard:
    """A plugin. A replay that sets out to write into the project starts again in a copy."""

    def __init__(self, config: pytest.Config, disposable: Disposable) -> None:
        self._config = config
        self._environment, self._sys_path = dict(os.environ), list(sys.path)
        self._system_temp = tempfile.gettempdir()
        self._copy_folder = os.environ.pop(_COPY_VARIABLE, None)
        self._janitor = Janitor()
        # The guard may tell of obstacles from another process, so they go through a file.
        self._log_path = Path(self._janitor.folder, "obstacles")
        self._log = self._log_path.open("a+b", buffering=0)
        temp = os.path.join(self._janitor.folder, "tmp")
        ours = filter(None, (self._janitor.folder, self._copy_folder, ".coverage"))
        try:
            self._guard = start_guard(disposable.with_paths(*ours), True, self._tell, self._end)
        except PermissionError:
            raise pytest.UsageError("the replay cannot be guarded.") from None
        if self._copy_folder is None:
            use_temp_folder(temp)
        config.pluginmanager.register(OwnCache(temp))
        config.pluginmanager.register(DjangoTestDatabases(self._guard))

    def _tell(self, obstacle: Obstacle) -> None:
        self._log.write(json.dumps(obstacle).encode() + b"\n")

    def _stop_if_refused(self) -> None:
        """What follows a refusal is our doing, so it is not reported."""
        if self._log.seek(0, os.SEEK_END):
            pytest.exit("flakedetect refused a change", pytest.ExitCode.USAGE_ERROR)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        reports = (getattr(config.option, "cov_report", None) or {}).items()
        paths = [getattr(config.option, name, None) for name in _OUTPUTS]
        paths += [path or _COVERAGE_REPORTS.get(kind) for kind, path in reports]
        for path in filter(None, paths):
            self._guard.allow(os.path.abspath(os.path.expanduser(os.path.expandvars(path))))
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectreport(self) -> None:
        self._stop_if_refused()

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self) -> None:
        self._stop_if_refused()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, Any, Any]:
        result = yield
        self._log.write(_TESTS_ENDED)
        return result

    def _end(self) -> int | None:
        """Runs outside the guard, after pytest. A number replaces pytest's exit code."""
        if capture := self._config.pluginmanager.get_plugin("capturemanager"):
            capture.stop_global_capturing()
        tempfile.tempdir = self._system_temp
        try:
            lines = self._log_path.read_bytes().splitlines(keepends=True)
            if not (refusals := [json.loads(line) for line in lines if line != _TESTS_ENDED]):
                return None
            obstacle = Obstacle(Kind(refusals[0][0]), refusals[0][1])
            words = in_the_way(obstacle.kind.value, obstacle.name)
            if lines[0] == _TESTS_ENDED:
                _say(f"after the tests, something was refused which {words}")
                return None
            code = self._again_in_a_copy(obstacle)
            if code is None:
                _say(f"the replay is withheld, since under these conditions it {words}")
            return pytest.ExitCode.USAGE_ERROR if code is None else code
        finally:
            self._janitor.close()

    def _again_in_a_copy(self, obstacle: Obstacle) -> int | None:
        config, project = self._config, str(top_of(self._config.rootpath))
        if self._copy_folder or not is_solved_by_a_copy(obstacle, project):
            return None
        copy = ProjectCopy(project, self._janitor.folder)
        try:
            copy.reset(made=(), without=())
        except NoCopy as error:
            _say(f"no copy of the project could serve, since {error}")
            return None
        _say(f"the replay would change {obstacle.name}, so it starts again in a copy")
        args = [copy.translate(str(word)) for word in config.invocation_params.args]
        if report := getattr(config.known_args_namespace, "xmlpath", None):
            args.append(f"--junitxml={os.path.abspath(report)}")
        environment = copy.environment(self._environment) | {
            "PYTHONPATH": os.pathsep.join(filter(copy.holds, copy.import_path(self._sys_path))),
            _COPY_VARIABLE: self._janitor.folder,
        }
        if given := self._environment.get("PYTHONPATH"):
            environment["PYTHONPATH"] += os.pathsep + copy.translate(given)
        command = [sys.executable, "-m", "pytest", *args]
        folder = copy.translate(str(config.invocation_params.dir))
        with subprocess.Popen(command, cwd=folder, env=environment) as child:
            self._janitor.watch(child.pid)
            with system.handling(["SIGINT"], lambda: None):  # Ctrl-C reaches it by itself
                return child.wait()


def _say(line: str) -> None:
    print(inert_line(f"flakedetect: {line}"), file=sys.stderr, flush=True)
