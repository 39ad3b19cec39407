"""A history in a SQLite file: connections, transactions, migrations and their errors."""

from __future__ import annotations

import os
import re
import sqlite3
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from pytest_flakedetect.history import schema
from pytest_flakedetect.history.database import (
    APPLICATION_ID,
    Database,
    HistoryError,
    HistoryLocked,
    escaped,
    unescaped,
)

_SMALLEST_PAGE = 512
_STORED_AS = {
    "INTEGER": "integer",
    "BIGINT": "integer",
    "DOUBLE PRECISION": "real",
    "TEXT": "text",
    "BLOB": "blob",
}
_ELSEWHERE = "choose another file with FLAKEDETECT_DB, --db or pytest's --flake-db"


class SqliteDatabase(Database):
    def __init__(self, path: str, *, own_folder: bool = False) -> None:
        super().__init__(os.path.abspath(path))
        self._own_folder = own_folder
        self._connection: sqlite3.Connection | None = None
        self._opened: os.stat_result | None = None
        self._checked = False
        self._copy: tuple[int, sqlite3.Connection] | None = None

    @contextmanager
    def reading(self) -> Iterator[bool]:
        with self._translated_errors():
            version = self._version() if os.path.exists(self.path) else 0
            if version == 0:
                yield False
                return
            old = version < len(schema.MIGRATIONS)
            with self._upgraded_copy() if old else nullcontext(), self._transaction("BEGIN"):
                yield True

    @contextmanager
    def _upgraded_copy(self) -> Iterator[None]:
        """Reading never changes a file: it may be read-only, or an older release's."""
        original, state = self._connect(), self.value("PRAGMA data_version")
        try:
            if self._copy is not None and self._copy[0] == state:
                self._connection = self._copy[1]
            else:
                self._connection = sqlite3.connect(
                    "", isolation_level=None, check_same_thread=False
                )
                original.backup(self._connection)
                while self._migrate_one_step():
                    pass
                self._copy = state, self._connection
            yield
        finally:
            self._connection = original

    @contextmanager
    def writing(self) -> Iterator[None]:
        if self._connection is not None and self._connection.in_transaction:
            yield
            return
        with self._translated_errors():
            if self._connection is None or not self._checked:
                self._make_folder()
            if self._version(create=True) < len(schema.MIGRATIONS):
                self._migrate()
            self._refuse_damage()
            with self._transaction("BEGIN IMMEDIATE"):
                yield

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        return unescaped(self._connect().execute(sql, escaped(values)))

    def execute(self, sql: str, *values: Any) -> None:
        self._connect().execute(sql, escaped(values))

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connect().executemany(sql, map(escaped, rows))

    def reclaim_space(self, *tables: str) -> None:
        with self._translated_errors():
            self.execute("VACUUM")

    @property
    def was_removed(self) -> bool:
        if self._connection is None or self._opened is None:
            return False
        try:
            return not os.path.samestat(self._opened, os.stat(self.path))
        except OSError as error:
            return isinstance(error, FileNotFoundError)

    def check_fields(self) -> None:
        self._refuse_damage()
        if self.rows("PRAGMA foreign_key_check"):
            raise self._damaged()
        for table, column, declared in self.rows(
            "SELECT m.name, c.name, c.type FROM sqlite_master m, pragma_table_info(m.name) c"
            " WHERE m.type = 'table'"
        ):
            misfit = f'SELECT 1 FROM "{table}" WHERE typeof("{column}") NOT IN (?, ?) LIMIT 1'
            if declared in _STORED_AS and self.rows(misfit, _STORED_AS[declared], "null"):
                raise ValueError(f"{table}.{column} is not {declared}")

    def close(self) -> None:
        if self._copy is not None:
            self._copy[1].close()
        connection, self._connection, self._copy = self._connection, None, None
        if connection is not None:
            with self._translated_errors():
                connection.close()

    def _connect(self, *, create: bool = False) -> sqlite3.Connection:
        if self._connection is None:
            # SQLite would take a file of one byte for an empty database, and overwrite it.
            if os.path.isfile(self.path) and 0 < os.path.getsize(self.path) < _SMALLEST_PAGE:
                raise self._foreign()
            # We keep no write-ahead log, and a writable connection would fold someone else's in.
            mode = "ro" if os.path.exists(f"{self.path}-wal") else "rwc" if create else "rw"
            self._connection = sqlite3.connect(
                f"{_uri(self.path)}?mode={mode}",
                uri=True,
                isolation_level=None,
                check_same_thread=False,
            )
            self._connection.execute("PRAGMA foreign_keys = ON")
            self._opened = os.stat(self.path)
        return self._connection

    def _version(self, *, create: bool = False) -> int:
        """The file's schema version, 0 if it is empty. Refuses a file that is not ours to use."""
        self._connect(create=create).execute(f"PRAGMA busy_timeout = {self.patience * 1000:.0f}")
        ((application, version, tables),) = self.rows(
            "SELECT application_id, user_version, (SELECT COUNT(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (application or version or tables):
            raise self._foreign()
        if version > len(schema.MIGRATIONS):
            raise HistoryError(
                f"The history {self.path} has schema {version}, but this release reads up to "
                f"{len(schema.MIGRATIONS)}. Upgrade pytest-flakedetect, or {_ELSEWHERE}."
            )
        return int(version)

    def _refuse_damage(self) -> None:
        # A write that happened to miss the damage would still change a file worth recovering.
        if not self._checked and self.value("PRAGMA quick_check(1)") != "ok":
            raise self._damaged()
        self._checked = True

    def _make_folder(self) -> None:
        folder = os.path.dirname(self.path)
        os.makedirs(folder, exist_ok=True)
        if self._own_folder:
            with suppress(FileExistsError), open(os.path.join(folder, ".gitignore"), "xb") as file:
                file.write(b"*\n")

    def _migrate(self) -> None:
        import filelock  # slow to import, and needed once in a file's life

        lock_path = f"{self.path}.flakedetect-lock"
        try:
            with filelock.FileLock(lock_path, timeout=self.patience):
                self._refuse_damage()
                while self._migrate_one_step():
                    pass
        except filelock.Timeout as error:
            raise self._locked() from error
        # Safe while others wait for it: each step checks the version inside its transaction.
        with suppress(OSError):
            os.unlink(lock_path)

    def _migrate_one_step(self) -> bool:
        with self._transaction("BEGIN IMMEDIATE"):
            version = self._version()
            if version < len(schema.MIGRATIONS):
                for statement in schema.MIGRATIONS[version]:
                    if callable(statement):
                        statement(self)
                    else:
                        self.execute(statement)
                self.execute(f"PRAGMA application_id = {APPLICATION_ID}")
                self.execute(f"PRAGMA user_version = {version + 1}")
        return version + 1 < len(schema.MIGRATIONS)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        connection = self._connect()
        try:
            connection.execute(begin)
            yield
            connection.execute("COMMIT")
        finally:
            if connection.in_transaction:
                connection.rollback()

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        try:
            yield
        except (zlib.error, struct.error) as error:
            raise self._damaged() from error
        except OSError as error:
            raise self._unusable(error.strerror or str(error)) from error
        except sqlite3.Error as error:
            # Python 3.10 gives no error codes, but SQLite's own texts are stable.
            text = str(error)
            if "is locked" in text:
                raise self._locked() from error
            if "not a database" in text:
                raise self._foreign() from error
            if any(sign in text for sign in ("malformed", "no such", "Could not decode")):
                raise self._damaged() from error
            raise self._unusable(text) from error

    def _foreign(self) -> HistoryError:
        return HistoryError(
            f"{self.path} is not a flakedetect history, or is damaged, and was left as it is. "
            f"Move it away, or {_ELSEWHERE}."
        )

    def _damaged(self) -> HistoryError:
        return HistoryError(
            f"The history {self.path} is damaged, and was left as it is. "
            f"Move it away to start a new one, or {_ELSEWHERE}."
        )

    def _locked(self) -> HistoryLocked:
        return HistoryLocked(
            f"The history {self.path} is locked by another process. "
            f"Let that process finish, or {_ELSEWHERE}."
        )

    def _unusable(self, reason: str) -> HistoryError:
        return HistoryError(
            f"The history {self.path} cannot be used ({reason}). "
            f"Check that it and its folder are writable and the disk has room, or {_ELSEWHERE}."
        )


def _uri(path: str) -> str:
    """SQLite allows no host, so a Windows share's goes into the path: file:////server/share."""
    return re.sub("^file://(?!/)", "file:////", Path(path).as_uri())
