"""The plugin in a round's interpreter: collect, then run one job here or fork for many."""

from __future__ import annotations

import atexit
import gc
import os
import pickle
import re
import socket
import time
import traceback
import warnings
from collections.abc import Generator
from typing import Any

import pytest

from pytest_flakedetect.engine import internals, messages, reporters, sequencing, system
from pytest_flakedetect.engine.janitor import remove_tree
from pytest_flakedetect.engine.jobs import Coverage
from pytest_flakedetect.engine.other_options import Role, override, switch_off
from pytest_flakedetect.engine.outcomes import TRACEBACK_LIMIT, clip
from pytest_flakedetect.engine.worker import fork_safety
from pytest_flakedetect.engine.worker.channel import Channel
from pytest_flakedetect.engine.worker.effects import Effects
from pytest_flakedetect.engine.worker.runner import JobRunner
from pytest_flakedetect.factors.applied import Applied
from pytest_flakedetect.model import Conditions, Failure

# These only report, or write the user's cache, and most have a hook that runs for every test.
_IDLE_PLUGINS = (
    *("lfplugin", "nfplugin", "stepwiseplugin", "terminalprogress-plugin"),
    *("setuponly", "setupplan", "vscode_pytest"),
)


def _as_pattern(path: str) -> str:
    return re.sub(r"[][*$,\n]", "?", path)


class _SilentTerminal:
    """Stands in for the terminal reporter: plugins can still write, but it has no hooks."""

    def __init__(self, reporter: object) -> None:
        self._reporter = reporter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reporter, name)


class RoundSession:
    def __init__(self, channel: Channel, spec: messages.Start, temp_stem: str) -> None:
        self.__name__ = "flakedetect-round"
        self.only_forked = False
        self._channel = channel
        self._spec = spec
        self._temp_stem = temp_stem
        self._jobs = 0
        self._identity = pickle.loads(bytes.fromhex(spec.identity))
        self._finder = sequencing.ItemFinder()
        self._collection_errors: dict[str, Failure] = {}
        self._handles: set[tuple[int, int]] = set()
        self._clock = system.steady_clock()
        self._began = self._clock() - time.process_time()
        self._effects = Effects(
            os.path.dirname(temp_stem), spec.original, channel, self._wait_for_release
        )

    def _wait_for_release(self) -> None:
        # Worker identities are how a project keeps parallel start-ups apart.
        if self._identity is None:
            before = self._clock()
            self._channel.expect(messages.Go)
            self._began += self._clock() - before

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        switch_off(early_config, Role.DISTRIBUTES)
        self._set_up_coverage(early_config)
        self._handles = fork_safety.open_handles()
        self._applied = Applied(Conditions(self._spec.conditions), str(early_config.rootpath))
        return (yield)

    def _set_up_coverage(self, config: pytest.Config) -> None:
        coverage = Coverage(self._spec.coverage)
        if coverage is Coverage.OFF or self._spec.coverage_run:
            override(config, {"cov_source": []})
            return
        folder = self._spec.coverage_folder
        os.makedirs(folder, exist_ok=True)
        os.environ["COVERAGE_FILE"] = os.path.join(folder, f"data-{os.getpid()}")
        values: dict[str, object] = {
            "cov_report": {"": None},
            "cov_fail_under": 0,
            "cov_append": False,
        }
        if coverage is not Coverage.USERS:
            values["cov_context"] = "test"
            os.environ["COVERAGE_CORE"] = "ctrace"  # sys.monitoring sees a line only once
        if coverage is Coverage.CONTEXTS:
            # Settings of our own, since the project's may omit the very files that changed.
            settings = os.path.join(folder, f"settings-{os.getpid()}")
            files = "".join(f"\n  {_as_pattern(file)}" for file in self._spec.measured_files)
            with open(settings, "w", encoding="utf-8") as file:
                file.write(f"[run]\ndisable_warnings = no-data-collected\ninclude ={files}\n")
            values |= {"cov_source": [True], "cov_config": settings, "no_cov": False}
            if self._identity is not None:
                self._identity["cov_master_host"] = socket.gethostname()
                self._identity["cov_master_topdir"] = os.getcwd()
        override(config, values)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        switch_off(config, *Role)
        override(config, {"basetemp": f"{self._temp_stem}-0"})
        if self._identity is not None:
            vars(config).update(workerinput=self._identity, workeroutput={})
        self._applied.configure(config)
        config.pluginmanager.register(self._finder)
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> Generator[None, None, None]:
        manager = session.config.pluginmanager
        for name in _IDLE_PLUGINS:
            if manager.has_plugin(name):
                manager.unregister(name=name)
        if manager.has_plugin("terminalreporter"):
            reporter = manager.unregister(name="terminalreporter")
            manager.register(_SilentTerminal(reporter), "terminalreporter")
        if internals.conftest_session_hooks(session.config):
            self._effects.hold()
        return (yield)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            text = clip(report.longreprtext, TRACEBACK_LIMIT)
            lines = [line[1:].strip() for line in text.splitlines() if line.startswith("E ")]
            message = lines[0] if lines else "it could not be collected"
            failure = Failure("collect", "CollectionError", report.nodeid, message, text)
            self._collection_errors[report.nodeid] = failure

    def pytest_internalerror(self, excrepr: object) -> None:
        os.write(self._channel.log, str(excrepr).encode(errors="replace"))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        self._finder.add(session.items)
        reporters.silence(session.config)
        shaped_imports = self._applied.collected(session.config)
        self._effects.started()
        runner = JobRunner(session, self._channel, self._finder, self._applied, self._effects)
        runner.collection_errors = self._collection_errors
        forks = self._spec.forks
        hazard = fork_safety.fork_hazard(self._handles) if forks else None
        seconds = self._clock() - self._began
        quiet, order = self._effects.quiet_start, sequencing.order_checksums(session.items)
        self._channel.send(messages.Ready(hazard, shaped_imports, quiet, seconds, order))
        if forks:
            internals.cache_what_collection_settled(session)
            gc.freeze()  # else every fork copies each page that the collector visits
        expected = (messages.Open, messages.Quit)
        while (command := self._channel.expect(*expected)) == messages.Open(fork=True):
            self._fork(session.config, runner)
        self.only_forked = isinstance(command, messages.Quit)
        if not self.only_forked:
            self._run_job(session.config, runner)
        return True

    def _run_job(self, config: pytest.Config, runner: JobRunner) -> None:
        folder = f"{self._temp_stem}-{self._jobs}"
        if self._jobs:
            internals.use_base_temp(config, folder)
        self._channel.send(messages.Opened(os.getpid()))
        runner.run(self._channel.expect(messages.Run))
        if not self._jobs:
            atexit.register(remove_tree, folder)

    def _fork(self, config: pytest.Config, runner: JobRunner) -> None:
        self._jobs += 1
        self._channel.flush_output()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # about threads, judged above
            pid = system.fork_into_own_group()
        if pid == 0:
            self._live_as_fork(config, runner)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        self._channel.queue_line("\n")  # a killed fork may have left half a line
        self._channel.send(messages.Exited(status))
        if capture := config.pluginmanager.get_plugin("capturemanager"):
            capture.read_global_capture()  # the files are shared, and a crash leaves text there
        remove_tree(f"{self._temp_stem}-{self._jobs}")

    def _live_as_fork(self, config: pytest.Config, runner: JobRunner) -> None:
        try:
            self._channel.claim()
            # What was registered at import is the interpreter's to run, once.
            atexit._clear()
            self._applied.after_fork()
            self._run_job(config, runner)
            atexit._run_exitfuncs()
            self._channel.flush_output()
        except BaseException:
            os.write(self._channel.log, traceback.format_exc().encode(errors="replace"))
        finally:
            self._channel.exit(0)
