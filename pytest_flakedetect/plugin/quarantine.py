"""Quarantine in a pytest run. Every run loads this; the rest waits until a marker is met."""

from __future__ import annotations

import os
from collections.abc import Generator, Mapping
from datetime import date, datetime, timezone
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from pytest_flakedetect.plugin.quarantine_gate import QuarantineGate
    from pytest_flakedetect.plugin.quarantine_items import MarkerReader
    from pytest_flakedetect.quarantine.marker import Quarantine

# Also the key of what an xdist controller and its workers tell each other.
NAME = "flakedetect-quarantine"


def register(config: pytest.Config, role: str) -> None:
    """`role` is "ordinary", "detect", "round" or "replay"."""
    config.addinivalue_line(
        "markers",
        "quarantine(until, raises=None, match=None, reason=None, owner=None, issue=None, "
        "run=True, condition=True, case=None, test=None): this test's failures, or those that "
        "raises and match name, do not fail the run until that day (YYYY-MM-DD, UTC). After it, "
        "the run fails.",
    )
    config.pluginmanager.register(Lookout(config, role), NAME)


def active(config: pytest.Config) -> Mapping[str, Quarantine]:
    """The quarantine in force for each node id, deselected tests included.

    Known after collection; on an xdist controller, once a worker has finished.
    """
    gate = lookout(config).gate
    return gate.active if gate else {}


def gate_failed(config: pytest.Config) -> bool:
    """Whether a marker fails this run. Known when `active` is."""
    gate = lookout(config).gate
    return gate is not None and gate.failed


def lookout(config: pytest.Config) -> Lookout:
    plugin = config.pluginmanager.get_plugin(NAME)
    assert isinstance(plugin, Lookout)
    return plugin


class Lookout:
    """Looks for markers once per collection, and has no hook that runs per test."""

    def __init__(self, config: pytest.Config, role: str) -> None:
        self._config = config
        self._role = role
        # Now, before collected code can freeze the clock or change the environment.
        self._today = _today(config)
        self.items: list[pytest.Item] = []  # before any is deselected
        self.reader: MarkerReader | None = None
        self.gate: QuarantineGate | None = None

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None, Any, Any]:
        self.items = list(items)
        self._read()  # before -m looks at the markers
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.items = list(dict.fromkeys([*self.items, *session.items]))
        self._read()  # again, for markers that hooks have added
        if self.reader:
            self._open_gate().collected(self.reader, session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[NAME] = self._today.isoformat()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if found := getattr(node, "workeroutput", {}).get(NAME):
            self._open_gate().heard_from_worker(found)

    def _read(self) -> None:
        if not self.reader and any(item.get_closest_marker("quarantine") for item in self.items):
            from pytest_flakedetect.plugin.quarantine_items import MarkerReader

            self.reader = MarkerReader(self._config)
        if self.reader:
            self.reader.read(self.items)

    def _open_gate(self) -> QuarantineGate:
        if not self.gate:
            from pytest_flakedetect.plugin.quarantine_gate import QuarantineGate

            self.gate = QuarantineGate(self._config, self._role, self._today, worker_key=NAME)
            self._config.pluginmanager.register(self.gate, f"{NAME}-gate")
        return self.gate


def _today(config: pytest.Config) -> date:
    if from_controller := getattr(config, "workerinput", {}).get(NAME):
        return date.fromisoformat(from_controller)
    if not os.environ.get("FLAKEDETECT_TODAY"):
        return datetime.now(timezone.utc).date()
    from pytest_flakedetect.errors import InputError
    from pytest_flakedetect.quarantine.policy import today

    try:
        return today()
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
