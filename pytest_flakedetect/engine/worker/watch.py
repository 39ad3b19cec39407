"""Watch what each test leaves changed, touches and costs. No code of the project's is run."""

from __future__ import annotations

import threading
import time
from collections.abc import Generator, Iterable
from typing import Any

import pytest

from pytest_flakedetect.engine import internals, messages, system
from pytest_flakedetect.engine.sensing import Sensor
from pytest_flakedetect.engine.worker.state import StateWatch
from pytest_flakedetect.factors import FACTORS
from pytest_flakedetect.factors.applied import Applied
from pytest_flakedetect.factors.base import Contact
from pytest_flakedetect.factors.random_seed import RANDOM_SEED, Seeder


def _code_of(fixturedef: object) -> object:
    """Each class that inherits a fixture has a definition of its own."""
    return getattr(getattr(fixturedef, "func", None), "__code__", id(fixturedef))


class Watch:
    """A plugin for the length of one job."""

    def __init__(self, config: pytest.Config, applied: Applied) -> None:
        root = str(config.rootpath)
        seeder = applied.settings.get(RANDOM_SEED)
        watchers = {name: w for name, f in FACTORS.items() if (w := f.watcher(applied.sites))}
        for watcher in watchers.values():
            config.pluginmanager.register(watcher)
        self._settings = applied.settings | watchers
        self._state = StateWatch(root, seeder if isinstance(seeder, Seeder) else None)
        self._set_up_sensor, self._sensor = Sensor(applied.sites), Sensor(applied.sites)
        for setting in self._settings.values():
            setting.used()  # what came before is no test's doing
        self._clock = system.steady_clock()
        self._cpu_clock = time.process_time
        self._seconds = self._cpu_seconds = 0.0
        self._beside_threads = False
        self._set_ups: dict[object, tuple[str, float]] = {}
        self._in_use: dict[str, float] = {}
        config.pluginmanager.register(self)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        with self._set_up_sensor.sensing():
            return (yield)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        began, self._beside_threads = self._clock(), threading.active_count() > 1
        cpu_began = self._cpu_clock()
        try:
            with self._sensor.sensing():
                return (yield)
        finally:
            self._seconds, self._cpu_seconds = self._clock() - began, self._cpu_clock() - cpu_began
            codes = map(_code_of, internals.fixtures_in_use(item))
            self._in_use = dict(self._set_ups[code] for code in codes if code in self._set_ups)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        began = self._clock()
        try:
            return (yield)
        finally:
            # The first counts: each process pays for what it imports and caches.
            first = internals.fixture_name(fixturedef), self._clock() - began
            self._set_ups.setdefault(_code_of(fixturedef), first)

    def take(self, made_files: Iterable[str], reached_out: bool) -> messages.Watched:
        """What the last test did."""
        contacts = self._sensor.take()
        leaks = self._state.changes(made_files)  # before a watcher collects the test's garbage
        used = {name: Contact(dict.fromkeys(s.used(), 1)) for name, s in self._settings.items()}
        for name, more in (*self._set_up_sensor.take().items(), *used.items()):
            if more.calls:
                contacts[name] = contacts.get(name, Contact({})).joined(more)
        taken = (self._seconds, self._in_use, self._sensor.steps, reached_out, self._beside_threads)
        cpu_seconds, self._cpu_seconds, self._seconds, self._in_use = (
            self._cpu_seconds,
            0.0,
            0.0,
            {},
        )
        return messages.Watched(leaks, contacts, *taken, cpu_seconds)
