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
from collections.abc import Callable, Generator, Iterator, Sequence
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

    def exists(self) -> bool:
        return os.path.exists(self._path)

    def prepare(self, patch: pytest.MonkeyPatch) -> None:
        """Django makes an empty database, which `restore` then fills."""

    def obstacle(self) -> str | None:
        return None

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

    def exists(self) -> bool:
        with self._connection._nodb_cursor() as cursor:
            return self._name in self._names(cursor)

    def prepare(self, patch: pytest.MonkeyPatch) -> None:
        patch.setitem(self._connection.settings_dict["TEST"], "TEMPLATE", self._name)

    def obstacle(self) -> str | None:
        """A template passes on neither `ALTER DATABASE ... SET` nor `GRANT ... ON DATABASE`.

        Setting them again would not do either: a plain run's open connection has not got them.
        """
        with self._connection.cursor() as cursor:
            cursor.execute(
                "SELECT datacl IS NOT NULL OR oid IN (SELECT setdatabase FROM pg_db_role_setting) "
                "FROM pg_database WHERE datname = current_database()"
            )
            (is_altered,) = cursor.fetchone()
        return "a copy would lack the database's own settings or grants" if is_altered else None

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
            names = self._names(cursor)
            # Two runs cannot share a test database, so another run's snapshot is a dead run's.
            for name in names:
                with contextlib.suppress(Exception):  # another user's
                    if not name.startswith(self._run):
                        cursor.execute(f"DROP DATABASE {quote(name)}")
            if self._name not in names:
                cursor.execute(f"CREATE DATABASE {self._name} TEMPLATE {quote(self._source)}")


_KINDS: dict[str, type[_SqliteSnapshot | _PostgresSnapshot]] = {
    "sqlite": _SqliteSnapshot,
    "postgresql": _PostgresSnapshot,
}


class _SnapshotSet:
    """Of the databases that are set up together, since one's migration may write to another."""

    def __init__(self, aliases: Sequence[str], scratch: str) -> None:
        self.waiting = list(aliases)  # Django has yet to create these
        self._scratch = scratch
        self._snapshots: dict[str, _SqliteSnapshot | _PostgresSnapshot] = {}
        connections = importlib.import_module("django.db").connections
        # Not `display_name`, for which MySQL's backend connects to the real database.
        if others := sorted({connections[alias].vendor for alias in aliases} - _KINDS.keys()):
            _record(scratch, reason=f"a {others[0]} database cannot be copied")
        else:
            # Test files may define models, and a job may collect only some files.
            models = importlib.import_module("django.apps").apps.get_models()
            labels = sorted(model._meta.label for model in models)
            for alias in aliases:
                connection, key = connections[alias], _digest(alias, aliases, labels)
                self._snapshots[alias] = _KINDS[connection.vendor](connection, scratch, key)
        self._exists = all(each.exists() for each in self._snapshots.values())

    def replace_migrate(self, alias: str, patch: pytest.MonkeyPatch) -> None:
        self.waiting.remove(alias)
        if (snapshot := self._snapshots.get(alias)) is None:
            return
        if self._exists:
            snapshot.prepare(patch)
        management = importlib.import_module("django.core.management")
        call_command = management.call_command

        def migrate(*args: Any, **kwargs: Any) -> None:
            patch.undo()  # a migration that imports the function must get the real one
            if self._exists:
                snapshot.restore()
                return
            call_command(*args, **kwargs)
            if not self.waiting and (obstacle := self._save()):
                _record(self._scratch, reason=obstacle)

        patch.setattr(management, "call_command", functools.partial(_only, migrate, call_command))

    def _save(self) -> str | None:
        """Returns what was in the way, if anything."""
        try:
            for snapshot in self._snapshots.values():
                if obstacle := snapshot.obstacle():
                    return obstacle
            for snapshot in self._snapshots.values():
                snapshot.save()
        except Exception as error:
            return f"no copy could be made: {error}".splitlines()[0]
        return None


class Snapshots:
    """A plugin. Django creates and destroys the database as ever; only `migrate` is replaced."""

    def __init__(self, scratch: str) -> None:
        self._scratch = scratch
        self._planned: list[str] = []  # the aliases that Django is about to create
        self._current: _SnapshotSet | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, object, object]:
        if fixturedef.argname != "django_db_setup":
            return (yield)
        base = importlib.import_module("django.db.backends.base.creation").BaseDatabaseCreation
        utils = importlib.import_module("django.test.utils")
        create, plan = base.create_test_db, utils.get_unique_databases_and_mirrors

        def plan_databases(*args: Any, **kwargs: Any) -> Any:
            databases, mirrors = plan(*args, **kwargs)
            self._planned = [next(iter(aliases)) for _, aliases in databases.values()]
            return databases, mirrors

        def create_test_db(creation: Any, *args: Any, **kwargs: Any) -> Any:
            with pytest.MonkeyPatch.context() as patch:
                if not kwargs.get("keepdb"):
                    alias = creation.connection.alias
                    self._set_of(alias).replace_migrate(alias, patch)
                return create(creation, *args, **kwargs)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(base, "create_test_db", create_test_db)
            patch.setattr(utils, "get_unique_databases_and_mirrors", plan_databases)
            return (yield)

    def _set_of(self, alias: str) -> _SnapshotSet:
        if self._current is None or alias not in self._current.waiting:
            # A project's own fixture may create a database without Django's plan.
            aliases = self._planned if alias in self._planned else [alias]
            self._current, self._planned = _SnapshotSet(aliases, self._scratch), []
        return self._current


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
