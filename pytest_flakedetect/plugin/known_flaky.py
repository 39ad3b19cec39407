"""`-m known_flaky`: mark the tests that the history holds as flaky."""

from __future__ import annotations

import json
from typing import Any

import pytest

_WORKER_INPUT = "flakedetect_known_flaky"


def register(config: pytest.Config) -> None:
    config.pluginmanager.register(KnownFlaky(config), "flakedetect-known-flaky")


class KnownFlaky:
    def __init__(self, config: pytest.Config) -> None:
        # xdist's workers must all select the same tests, so only their controller reads.
        given = getattr(config, "workerinput", {}).get(_WORKER_INPUT)
        self._warnings: list[str] = []
        if given is not None:
            self._tests: set[str] = set(json.loads(given))
            return
        from pytest_flakedetect.plugin.run_history import RunHistory

        history = RunHistory(config)
        self._tests = history.known_flaky()
        history.close()
        self._warnings = history.warnings

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_WORKER_INPUT] = json.dumps(sorted(self._tests))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if item.nodeid in self._tests:
            item.add_marker("known_flaky")

    def pytest_report_header(self) -> str:
        count = len(self._tests)
        return f"flakedetect: the history holds {count} test{'' if count == 1 else 's'} as flaky"

    def pytest_terminal_summary(self, config: pytest.Config) -> None:
        if self._warnings:
            from pytest_flakedetect.plugin.run_history import show_warnings

            show_warnings(config, self._warnings)
