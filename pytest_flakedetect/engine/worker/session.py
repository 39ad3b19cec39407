"""The plugin in a round's interpreter: start up, then run one job here or fork for many."""

from __future__ import annotations

import atexit
import functools
import os
import pickle
import re
import socket
import time
import traceback
from collections.abc import Generator
from typing import Any, NoReturn

import pytest

from pytest_flakedetect.engine import internals, messages, reporters, sequencing, system
from pytest_flakedetect.engine.janitor import remove_tree
from pytest_flakedetect.engine.jobs import Coverage, Stage
from pytest_flakedetect.engine.other_options import Role, override, switch_off
from pytest_flakedetect.engine.outcomes import TRACEBACK_LIMIT, clip
from pytest_flakedetect.engine.worker import fork_safety
from pytest_flakedetect.engine.worker.channel import Channel
from pytest_flakedetect.engine.worker.effects import Effects
from pytest_flakedetect.engine.worker.forks import Forks
from pytest_flakedetect.engine.worker.guarded import guard_job
from pytest_flakedetect.engine.worker.preload import preload
from pytest_flakedetect.engine.worker.runner import JobRunner
from pytest_flakedetect.factors import FACTORS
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
        self._channel = channel
        self._spec = spec
        self._scratch = os.path.dirname(temp_stem)
        self._forks = Forks(channel, temp_stem)
        self._applied = Applied(Conditions({}), "")
        self._safe_stage = Stage.SPAWN
        self._hazard: str | None = None
        self._stage_seconds = [0.0] * Stage.COLLECTED
        self._is_ready = self._is_dismissed = False
        self._identity = pickle.loads(bytes.fromhex(spec.identity))
        self._finder = sequencing.ItemFinder()
        self._collection_errors: dict[str, Failure] = {}
        self._handles: set[tuple[int, int]] = set()
        self._clock = system.steady_clock()
        self._began = self._clock() - time.process_time()
        self._effects = Effects(self._scratch, spec.original, channel, self._wait_for_release)

    def _hear(self, kind: type) -> Any:
        before = self._clock()
        message = self._channel.expect(kind)
        self._began += self._clock() - before
        return message

    @functools.cached_property
    def _libraries(self) -> messages.Preload:
        early = Stage.SPAWN < self._spec.stage < Stage.COLLECTED
        return self._hear(messages.Preload) if early else messages.Preload()

    def _wait_for_release(self) -> None:
        # Worker identities are how a project keeps parallel start-ups apart.
        if self._identity is None and not self._is_ready:
            _ = self._libraries
            self._hear(messages.Go)

    def _look_for_hazards(self, stage: Stage) -> None:
        # From these stages on, each fork's end would undo what the interpreter has done.
        undone = stage is Stage.CONFIGURED or self._spec.has_hooks
        owns_copy = self._spec.owns_copy and stage is Stage.COLLECTED
        hazard = fork_safety.fork_hazard(self._handles, self._scratch if owns_copy else None)
        if not (hazard or owns_copy) and undone and self._effects.has_left_something:
            hazard = "start-up changes things outside its process, which each session may undo"
        self._hazard = hazard
        self._safe_stage = self._safe_stage if hazard else stage

    def _tell_ready(self, stage: Stage, shaped: list[str], order: dict[str, int]) -> None:
        self._is_ready = True
        ready = messages.Ready(
            stage,
            self._hazard,
            self._safe_stage,
            shaped,
            self._effects.quiet_start,
            self._clock() - self._began,
            self._stage_seconds,
            system.resident_bytes(),
            order,
            self._effects.starts_with_only_files,
        )
        self._channel.send(ready)

    def _pass(self, stage: Stage, config: pytest.Config) -> messages.Open | None:
        """Before collection. If forks begin here, only they return, each with its order."""
        self._stage_seconds[stage] = self._clock() - self._began
        if stage <= self._spec.stage:
            self._look_for_hazards(stage)
        if stage != self._spec.stage:
            return None
        if not self._hazard and self._libraries.modules:
            is_whole = preload(self._libraries)
            self._look_for_hazards(stage)
            self._hazard = self._hazard if is_whole else "a library needs the project"
        self._tell_ready(stage, list(FACTORS), {})
        self._applied.before_forks()
        order = self._forks.serve(config, functools.partial(self._forked, config))
        if order is None and not (self._hazard and self._effects.has_left_something):
            self.end(0)
        self._is_dismissed = order is None  # an empty session undoes what start-up has done
        self._clock = system.steady_clock()
        self._began = self._clock()
        return order

    def guard(self, order: messages.Guard | None) -> list[object]:
        """Put this process under the guard that its job asks for. Gives the plugins for that."""
        if order is None:
            return []
        order = messages.Guard(*order)
        if order.enforce:
            self._effects.stop()
        return guard_job(order, self._channel, self._forks.guards_temp)

    def _forked(self, config: pytest.Config, order: messages.Open) -> None:
        for plugin in self.guard(order.guard):
            config.pluginmanager.register(plugin)
        self._applied.after_fork()

    def end(self, code: int) -> NoReturn:
        atexit._run_exitfuncs()
        self._channel.flush_output()
        self._channel.exit(code)

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_load_initial_conftests")
    def pytest_before_other_plugins(
        self, early_config: pytest.Config, parser: pytest.Parser, args: list[str]
    ) -> Generator[None, None, None]:
        self._parser = parser
        self._handles = fork_safety.open_handles()
        if (order := self._pass(Stage.BARE, early_config)) and order.args is not None:
            args[len(args) - len(self._spec.args) :] = order.args
            early_config.known_args_namespace.file_or_dir = parser.parse_known_args(
                args
            ).file_or_dir
            self._spec = self._spec._replace(conditions=order.conditions)
        return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        switch_off(early_config, Role.DISTRIBUTES)
        self._set_up_coverage(early_config)
        self._handles = fork_safety.open_handles()
        self._applied = Applied(Conditions(self._spec.conditions), str(early_config.rootpath))
        if self._forks.count:
            self._applied.after_fork()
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
        self._pass(Stage.IMPORTED, config)
        switch_off(config, *Role)
        override(config, {"basetemp": self._forks.base_temp})
        if self._identity is not None:
            vars(config).update(workerinput=self._identity, workeroutput={})
        self._applied.configure(config)
        config.pluginmanager.register(self._finder)
        if self._spec.snapshots and config.pluginmanager.has_plugin("django"):
            from pytest_flakedetect.engine.worker.database import Snapshots

            config.pluginmanager.register(Snapshots(self._scratch))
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
        if (order := self._pass(Stage.CONFIGURED, session.config)) and order.args is not None:
            old, new = (
                self._parser.parse_known_args(args).file_or_dir
                for args in (self._spec.args, order.args)
            )
            session.config.args[len(session.config.args) - len(old) :] = new
        if internals.conftest_start_hooks(session.config):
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
        if self._is_dismissed:
            return True
        self._finder.add(session.items)
        reporters.silence(session.config)
        shaped_imports = self._applied.collected(session.config)
        self._effects.started()
        runner = JobRunner(session, self._channel, self._finder, self._applied, self._effects)
        runner.collection_errors = self._collection_errors
        forks_here = self._spec.stage == Stage.COLLECTED
        if forks_here:
            self._look_for_hazards(Stage.COLLECTED)
        self._tell_ready(Stage.COLLECTED, shaped_imports, sequencing.order_checksums(session.items))
        if forks_here:
            self._serve(session, runner)
        elif self._forks.count or self._forks.serve(session.config, lambda _: None):
            runner.run(self._channel.expect(messages.Run))
            atexit.register(remove_tree, self._forks.base_temp)
        return True

    def _serve(self, session: pytest.Session, runner: JobRunner) -> None:
        internals.cache_what_collection_settled(session)
        self._applied.before_forks()
        shares_session = bool(self._hazard) or self._spec.owns_copy
        if not self._forks.serve(session.config, functools.partial(self._forked, session.config)):
            # Each fork has run them, unless they undo this interpreter's own start.
            internals.finish_conftest_sessions(session, call=shares_session)
            return
        try:
            runner.run(self._channel.expect(messages.Run))
            if not shares_session:
                internals.finish_conftest_sessions(session)
        except BaseException:
            os.write(self._channel.log, traceback.format_exc().encode(errors="replace"))
        finally:
            self.end(0)
