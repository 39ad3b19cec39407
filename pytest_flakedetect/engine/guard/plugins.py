"""What pytest and pytest-django need in order to work under a guard."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Generator
from typing import Any

import pytest

from pytest_flakedetect.engine import internals
from pytest_flakedetect.engine.guard.start import Guard

_MAINTENANCE = "__no_db__"  # the alias under which Django creates and drops databases


class OwnCache:
    """A plugin that moves pytest's cache, where other plugins and fixtures store values."""

    def __init__(self, temp: str) -> None:
        self._folder = os.path.join(temp, ".pytest_cache")

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        internals.use_cache_folder(config, self._folder)


class DjangoTestDatabases:
    """A plugin that lets Django reach the test database, and no other on its server.

    A project whose `django_db_setup` creates nothing has no test database.
    """

    def __init__(self, guard: Guard, on_server: Callable[[str], None] = lambda name: None) -> None:
        self._guard = guard
        self._on_server = on_server
        self._names: set[str] = set()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef.argname != "django_db_setup":
            return (yield)
        backends = "django.db.backends.base"
        creation = importlib.import_module(f"{backends}.creation").BaseDatabaseCreation
        wrapper = importlib.import_module(f"{backends}.base").BaseDatabaseWrapper
        create, connect = creation.create_test_db, wrapper.connect

        def noting_create(own: Any, *args: Any, **kwargs: Any) -> Any:
            self._note(own)
            return create(own, *args, **kwargs)

        def trusted_connect(own: Any) -> Any:
            is_maintenance = own.alias == _MAINTENANCE and bool(self._names)
            if not is_maintenance and own.settings_dict["NAME"] not in self._names:
                return connect(own)
            with self._guard.trusting():
                return connect(own)

        wrapper.connect = trusted_connect
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(creation, "create_test_db", noting_create)
            return (yield)

    def _note(self, creation: Any) -> None:
        name, connection = creation._get_test_db_name(), creation.connection
        if name == connection.settings_dict["NAME"]:  # the tests are pointed at the real one
            return
        if connection.vendor != "sqlite":
            self._names.add(name)
            self._on_server(name)
        elif not creation.is_in_memory_db(name):
            self._guard.allow(str(name))
