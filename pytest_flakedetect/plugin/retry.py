"""--flake-retry: watch an ordinary run. What retries and reports loads only when it has work."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from pytest_flakedetect.engine.invocation import Invocation
from pytest_flakedetect.engine.other_options import refused
from pytest_flakedetect.engine.outcomes import FailureOrigins
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.plugin.checkout_lock import take_turn
from pytest_flakedetect.plugin.new_files import NewFiles
from pytest_flakedetect.plugin.options import setting
from pytest_flakedetect.plugin.record import Recorder
from pytest_flakedetect.settings import REPORT_FILES

if TYPE_CHECKING:
    from pytest_flakedetect.plugin.retry_session import RetrySession
    from pytest_flakedetect.suite import Suite

_INVOCATION = pytest.StashKey[Invocation]()
_NEW_FILES = pytest.StashKey[NewFiles]()
# A report attribute of plain values, so that xdist carries it to its controller.
_ALONE = "flakedetect_alone"


def note_invocation(config: pytest.Config, parser: pytest.Parser) -> None:
    if not config.known_args_namespace.collectonly:
        take_turn(config, alone=False)
        if "PYTEST_XDIST_WORKER" not in os.environ:  # a worker has no use for the listing
            config.stash[_NEW_FILES] = NewFiles(config.rootpath)
    config.stash[_INVOCATION] = Invocation(config, parser)


def register(config: pytest.Config) -> bool:
    """Whether this run is one to retry. It is then recorded too."""
    # A test that has just rewritten its snapshot, for one, would pass its retry.
    if refused(config) or config.option.collectonly or _INVOCATION not in config.stash:
        return False
    FailureOrigins.install(config)
    config.pluginmanager.register(DeclaredOrder(), "flakedetect-retry-order")
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(RetryWatcher(config), "flakedetect-retry")
    return True


class DeclaredOrder:
    """Notes on a failed report what a retry has to run, since an xdist controller has no items."""

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        # No cached property: pytest 8.0 reads all of a plugin's attributes when it is registered.
        self._suite: Suite | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not report.failed or not self._session.items:
            return
        if self._suite is None:
            from pytest_flakedetect.plugin.collected import read_suite

            session = self._session
            self._suite = read_suite(session.config, session.items, (), django_order=False)
        if report.nodeid in self._suite.cases:
            tests = self._suite.ending_with((), report.nodeid)
            setattr(report, _ALONE, (tests, self._suite.files(tests)))


class RetryWatcher(Recorder):
    def __init__(self, config: pytest.Config) -> None:
        super().__init__(config)
        self.config = config
        self.invocation = config.stash[_INVOCATION]
        self.new_files = config.stash.get(_NEW_FILES, None) or NewFiles(config.rootpath)
        self.failed: dict[str, list[pytest.TestReport]] = defaultdict(list)
        self.nodeids: Sequence[str] = ()  # of the selected tests
        self._retries: RetrySession | None = None

    def alone(self, test: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The tests and the files of its retry."""
        unknown = [test], [file_of(test)]  # its worker crashed
        tests, files = getattr(self.failed[test][0], _ALONE, unknown)
        return tuple(map(self.sequences.test_id, tests)), tuple(files)

    @pytest.hookimpl(optionalhook=True, trylast=True)
    def pytest_xdist_setupnodes(self) -> None:
        # Workers inherit what the controller's conftest.py has set up for them.
        self.invocation.environment = {
            name: value for name, value in os.environ.items() if not name.startswith("COV_CORE_")
        }

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self.nodeids = ids

    # First, to see each report as pytest's own count of failures sees it.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and not hasattr(report, "wasxfail"):
            self.failed[self.sequences.test_id(report.nodeid)].append(report)

    # Innermost, so that pytest-cov judges a run whose flaky tests are already forgiven.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        self.nodeids = [item.nodeid for item in session.items]
        try:
            result = yield
        except BaseException:
            self._conclude(session, ended_early=True)
            raise
        self._conclude(session, ended_early=False)
        return result

    def _conclude(self, session: pytest.Session, ended_early: bool) -> None:
        files = [setting(self.config, name) for name in REPORT_FILES]
        if self.failed or any(files):
            from pytest_flakedetect.plugin.retry_session import FinishedRun, RetrySession

            run = FinishedRun(
                self, self.invocation, self.nodeids, self.failed, self.alone, self.new_files
            )
            self._retries = RetrySession(run, session)
            self._retries.run(ended_early)

    # Last, so that pytest has written its JUnit file and the summary is still to come.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        if self._retries is None:
            super().pytest_sessionfinish(session, exitstatus)
        else:
            self._retries.finish(exitstatus)

    def pytest_terminal_summary(self, config: pytest.Config) -> None:
        if self._retries is not None:
            self._retries.show()
        super().pytest_terminal_summary(config)
