"""Migrate Django's test database once, and give each later session a copy of the result."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import re
import sqlite3
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

_RECORDS = "database-*.json"


def _digest(*parts: object) -> str:
    return f"{zlib.crc32(repr(parts).encode()):08x}"


def _record(scratch: str, **fields: object) -> None:
    """For the user's process, which drops our databases and prints the notes."""
    Path(scratch, _RECORDS.replace("*", _digest(fields))).write_text(json.dumps(fields), "utf-8")


class _SqliteSnapshot:
    def __init__(self, connection: Any, scratch: str, key: str) -> None:
        self._connection = connection
        self._path = os.path.join(scratch, f"database-{key}.sqlite3")

    def prepare(self, patch: pytest.MonkeyPatch) -> bool:
        return os.path.exists(self._path)

    def restore(self) -> None:
        self._connection.ensure_connection()
        with contextlib.closing(sqlite3.connect(self._path)) as source:
            source.backup(self._connection.connection)

    def save(self) -> None:
        draft = f"{self._path}-{os.getpid()}"
        with contextlib.closing(sqlite3.connect(draft)) as target:
            self._connection.connection.backup(target)
        os.replace(draft, self._path)


class _PostgresSnapshot:
    """Its name holds those of the test database and the run, so that a later run can drop it."""

    def __init__(self, connection: Any, scratch: str, key: str) -> None:
        self._connection = connection
        self._scratch = scratch
        self._source = connection.creation._get_test_db_name()
        self._family = f"test_flakedetect_{_digest(re.sub(r'_gw[0-9]+$', '', self._source))}_"
        self._run = f"{self._family}{_digest(scratch)}_"
        self._name = self._run + _digest(key, self._source)

    def _names(self, cursor: Any) -> list[str]:
        cursor.execute("SELECT datname FROM pg_database")
        return [name for (name,) in cursor.fetchall() if name.startswith(self._family)]

    def prepare(self, patch: pytest.MonkeyPatch) -> bool:
        with self._connection._nodb_cursor() as cursor:
            exists = self._name in self._names(cursor)
        if exists:
            patch.setitem(self._connection.settings_dict["TEST"], "TEMPLATE", self._name)
        return exists

    def restore(self) -> None:
        """Django has made the database from our template."""

    def save(self) -> None:
        connection, quote = self._connection, self._connection.ops.quote_name
        connection.close()
        getattr(connection, "close_pool", list)()
        with connection._nodb_cursor() as cursor:
            given = cursor.db.get_connection_params().items()
            address = {name: value for name, value in given if isinstance(value, str | int)}
            driver = connection.Database.__name__
            _record(self._scratch, driver=driver, address=address, drop=self._name)
            # Two runs cannot share a test database, so another run's snapshot is a dead run's.
            for name in self._names(cursor):
                with contextlib.suppress(Exception):  # another user's
                    if not name.startswith(self._run):
                        cursor.execute(f"DROP DATABASE {quote(name)}")
            cursor.execute(f"CREATE DATABASE {self._name} TEMPLATE {quote(self._source)}")


_KINDS: dict[str, type[_SqliteSnapshot | _PostgresSnapshot]] = {
    "sqlite": _SqliteSnapshot,
    "postgresql": _PostgresSnapshot,
}


class Snapshots:
    """A plugin. Django creates and destroys the database as ever; only `migrate` is replaced."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef.argname != "django_db_setup":
            return (yield)
        base = importlib.import_module("django.db.backends.base.creation").BaseDatabaseCreation
        create = base.create_test_db

        def create_test_db(creation: Any, *args: Any, **kwargs: Any) -> Any:
            with pytest.MonkeyPatch.context() as patch:
                if not kwargs.get("keepdb"):
                    self._replace_migrate(creation.connection, patch)
                return create(creation, *args, **kwargs)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(base, "create_test_db", create_test_db)
            return (yield)

    def _replace_migrate(self, connection: Any, patch: pytest.MonkeyPatch) -> None:
        if connection.vendor not in _KINDS:
            _record(self._scratch, reason=f"a {connection.display_name} database cannot be copied")
            return
        management = importlib.import_module("django.core.management")
        # Test files may define models, and a job may collect only some files.
        models = importlib.import_module("django.apps").apps.get_models()
        key = _digest(connection.alias, sorted(model._meta.label for model in models))
        snapshot = _KINDS[connection.vendor](connection, self._scratch, key)
        exists, call_command = snapshot.prepare(patch), management.call_command

        def migrate(*args: Any, **kwargs: Any) -> None:
            patch.undo()  # a migration that imports the function must get the real one
            if exists:
                snapshot.restore()
                return
            call_command(*args, **kwargs)
            try:
                snapshot.save()
            except Exception as error:
                _record(self._scratch, reason=f"no copy could be made: {error}".splitlines()[0])

        patch.setattr(management, "call_command", functools.partial(_only, migrate, call_command))


def _only(migrate: Callable[..., None], other: Callable[..., Any], *args: Any, **kw: Any) -> Any:
    # Django goes on to use the name that it has imported, for other commands too.
    return (migrate if args[0] == "migrate" else other)(*args, **kw)


def records(scratch: str) -> Iterator[dict[str, Any]]:
    for path in sorted(Path(scratch).glob(_RECORDS)):
        with contextlib.suppress(ValueError):  # its writer was killed
            yield json.loads(path.read_text("utf-8"))


def drop_snapshots(scratch: str) -> None:
    for record in (each for each in records(scratch) if "drop" in each):
        # The server may be gone. If it comes back, the next run drops what is left.
        with contextlib.suppress(Exception):
            connect = importlib.import_module(record["driver"]).connect
            with contextlib.closing(connect(**record["address"])) as connection:
                connection.autocommit = True
                connection.cursor().execute(f"DROP DATABASE IF EXISTS {record['drop']}")
