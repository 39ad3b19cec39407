"""--flake-why and --flake-from: gather the clues for the `why` workflow."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import partial

import pytest

from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.engine.other_options import override
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import importing
from pytest_flakedetect.lab.lab import Lab
from pytest_flakedetect.model import Purpose, Report
from pytest_flakedetect.nodeid import find_test
from pytest_flakedetect.plugin import workers
from pytest_flakedetect.plugin.engine_session import plan_of
from pytest_flakedetect.plugin.options import path_setting, setting
from pytest_flakedetect.plugin.reporting_session import ReportingSession
from pytest_flakedetect.plugin.run_history import RunHistory
from pytest_flakedetect.run_notes import NotCollected
from pytest_flakedetect.search.causes.clues import Clue
from pytest_flakedetect.suite import Suite
from pytest_flakedetect.team import red_job
from pytest_flakedetect.text import listing
from pytest_flakedetect.workflows.why import Plugins, why


def _remembered_clues(history: RunHistory, test: str) -> list[Clue]:
    clues = []
    for trace in history.failing_traces(test):
        run = history.red_run(trace) if trace.purpose is Purpose.ORDINARY else None
        if run is None:
            clues.append(Clue(test, trace))
        elif run.kind == importing.KIND:
            began = datetime.fromtimestamp(run.started_at, timezone.utc)
            clues.append(Clue.of_report(test, trace, began))
        else:  # a recorded run is stored as it ends
            lasted = timedelta(seconds=sum(each.seconds for each in trace.executions))
            began = datetime.fromtimestamp(run.started_at).astimezone() - lasted
            moments = Clue.of_report(test, trace, began).moments[:1]
            clues.append(Clue(test, trace, moments, tuple(run.beside.get(test, ()))))
    return clues


class Why(ReportingSession):
    is_serial = True

    def __init__(self, config: pytest.Config, parser: pytest.Parser) -> None:
        self._asks_for_workers = bool(getattr(config.known_args_namespace, "numprocesses", None))
        plan = plan_of(config)
        super().__init__(config, parser, plan, early_rounds=[0])

    def run_workflow(
        self, session: pytest.Session, lab: Lab, history: RunHistory
    ) -> tuple[Report, Sequence[JobResult]]:
        has_xdist = hasattr(self.config.hook, "pytest_configure_node")
        shuffles = self.config.pluginmanager.has_plugin("randomly")
        plugins = Plugins(
            self._use_workers if has_xdist else None, self._asks_for_workers, shuffles
        )
        try:
            clues, gone = self._clues(session, lab.suite, history)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        whole = None
        for test, own in clues.items():
            self.announce(f"looking for a failure of {test}", history)
            lab = lab.for_another_test()
            report = why(lab, test, own, plugins)
            if whole is not None:
                report.findings[:0] = whole.findings
                report.locations |= whole.locations
                report.notes = list(dict.fromkeys(whole.notes + report.notes))
                report.warnings[:0] = whole.warnings
            whole = report
            if self.engine.stopped:
                break
        assert whole is not None
        if gone:
            whole.notes.append(NotCollected(tuple(gone)))
        return whole, lab.observed.rounds

    def _clues(
        self, session: pytest.Session, suite: Suite, history: RunHistory
    ) -> tuple[dict[str, list[Clue]], list[str]]:
        """What is known of each test to explain, and the failed tests that are not here."""
        name, path = setting(self.config, "flake_why"), path_setting(self.config, "flake_from")
        asked = name and find_test(name, suite.cases, "that pytest collects")
        if path is None:
            return {asked: _remembered_clues(history, asked)}, []
        order = partial(self._collected_order, session, suite)
        found = red_job.clues_in(red_job.read(path), self.invocation.root, suite.cases, order)
        failed = list(dict.fromkeys(clue.test for clue in found))
        if not failed:
            raise InputError(
                f"{path} shows no failed test. Give the red job's pytest log or JUnit report. "
                "If it is that log, run pytest there with -v, or without -rN."
            )
        tests = [test for test in failed if test in suite.cases and asked in (None, test)]
        if not tests:
            problem = f"{asked} is not among" if asked else "pytest collects none of"
            raise InputError(
                f"{problem} the failures in {path}. Check out the job's commit, and choose one "
                f"of these:{listing(failed)}"
            )
        clues = {test: [clue for clue in found if clue.test == test] for test in tests}
        return clues, [] if asked else [test for test in failed if test not in clues]

    def _collected_order(
        self, session: pytest.Session, suite: Suite, seed: str | None
    ) -> Sequence[str] | None:
        if seed is None:
            return suite.ids
        if (randomly := self.config.pluginmanager.get_plugin("randomly")) is None:
            return None
        items = list(session.items)
        override(self.config, {"randomly_seed": int(seed), "randomly_reorganize": True})
        # In later releases it is a wrapper, which has shuffled by the time that it yields.
        next(randomly.pytest_collection_modifyitems(self.config, items) or iter(()), None)
        return suite.arrange([item.nodeid for item in items if item.nodeid in suite.cases])

    def _use_workers(self, count: int, one_copy: bool) -> None:
        identities = workers.identities(self.config, count) if count > 1 else [None]
        self.engine.use_workers(identities, one_copy=one_copy)
