"""A history in PostgreSQL, in the current schema of the URL's database.

As in SQLite, writers take turns (behind an advisory lock), and a reader sees one snapshot.
"""

from __future__ import annotations

import os
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from pytest_flakedetect.history import schema
from pytest_flakedetect.history.database import (
    APPLICATION_ID,
    Database,
    HistoryError,
    HistoryLocked,
    escaped,
    unescaped,
)

Connection = psycopg.Connection[tuple[Any, ...]]

_CONNECT_SECONDS = 10
_VERSION_TABLE = "flakedetect_schema"
_BEGIN_READING = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"
# A writer must see what those before it committed while it waited for the lock.
_BEGIN_WRITING = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = {milliseconds};"
    " SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') = 'off';"
    f" SELECT pg_advisory_xact_lock({APPLICATION_ID})"
)


class PostgresDatabase(Database):
    long_text_index = "USING HASH"  # a B-tree refuses values over 2,700 bytes

    def __init__(self, url: str) -> None:
        self._settings = _settings_of(url)
        super().__init__(_shown(self._settings))
        self._connection: Connection | None = None

    @contextmanager
    def reading(self) -> Iterator[bool]:
        with self._transaction(_BEGIN_READING):
            version = self._version()
            if version in (0, len(schema.MIGRATIONS)):
                yield version > 0
                return
        with self.writing():  # which migrates
            yield True

    @contextmanager
    def writing(self) -> Iterator[None]:
        if self._in_transaction():
            yield
            return
        with self._transaction(_BEGIN_WRITING.format(milliseconds=int(self.patience * 1000) or 1)):
            self._migrate(self._version())
            yield

    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        cursor = self._connect().execute(_marked(sql), escaped(values), binary=True)
        return unescaped(cursor.fetchall())

    def execute(self, sql: str, *values: Any) -> None:
        self._connect().execute(_marked(sql), escaped(values))

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._connect().cursor().executemany(_marked(sql), map(escaped, rows))

    def reclaim_space(self, *tables: str) -> None:
        try:
            # A bare VACUUM would work through other programs' tables in this database too.
            self.execute(f"VACUUM {', '.join(tables)}")
        except psycopg.Error as error:
            raise self._explained(error) from error

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _connect(self) -> Connection:
        if self._connection is None:
            # Nothing is prepared: a plan made while the tables were empty would scan them for ever.
            self._connection = psycopg.connect(
                **self._settings, autocommit=True, prepare_threshold=None
            )
        return self._connection

    def _in_transaction(self) -> bool:
        if self._connection is None or self._connection.closed:
            return False
        return self._connection.info.transaction_status != TransactionStatus.IDLE

    def _version(self) -> int:
        if not self.value(
            "SELECT COUNT(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?",
            _VERSION_TABLE,
        ):
            return 0
        version: int = self.value(f"SELECT COALESCE(MAX(version), 0) FROM {_VERSION_TABLE}")
        if version > len(schema.MIGRATIONS):
            raise HistoryError(
                f"The history {self.path} has schema {version}, but this release reads up to "
                f"{len(schema.MIGRATIONS)}. Upgrade pytest-flakedetect."
            )
        return version

    def _migrate(self, version: int) -> None:
        if version == 0:
            self.execute(f"CREATE TABLE {_VERSION_TABLE} (version INTEGER PRIMARY KEY)")
        for number, statements in enumerate(schema.MIGRATIONS[version:], start=version + 1):
            for statement in statements:
                if callable(statement):
                    statement(self)
                    continue
                # "C" sorts text as SQLite does, whatever the database's locale.
                sorting = re.sub(r"\bTEXT\b", 'TEXT COLLATE "C"', statement)
                self.execute(re.sub(r"\bBLOB\b", "BYTEA", sorting))
            self.execute(f"INSERT INTO {_VERSION_TABLE} VALUES (?)", number)

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[None]:
        try:
            self._begin(begin)
            yield
            if self._connect().execute("COMMIT").statusmessage != "COMMIT":
                raise errors.InFailedSqlTransaction("the transaction was rolled back")
        except (psycopg.Error, zlib.error, struct.error) as error:
            raise self._explained(error) from error
        finally:
            if self._in_transaction():
                with suppress(psycopg.Error):
                    self._connect().rollback()

    def _begin(self, begin: str) -> None:
        kept = self._connection
        try:
            self._connect().execute(begin)
        except psycopg.OperationalError:
            if kept is None or not kept.closed:
                raise
            # The database has restarted since the last transaction.
            self.close()
            self._connect().execute(begin)

    def _explained(self, error: Exception) -> HistoryError:
        reason = " ".join(str(error).partition("\n")[0].split())
        if isinstance(error, errors.LockNotAvailable):
            return HistoryLocked(
                f"The history {self.path} is locked by another process. Let that process finish."
            )
        if isinstance(error, errors.DuplicateTable):
            return HistoryError(
                f"{self.path} holds another program's tables ({reason}), and was left as it is. "
                "Give the history a database or a schema of its own."
            )
        return HistoryError(
            f"The history {self.path} cannot be used ({reason}). Check that PostgreSQL is running, "
            "and that the URL's user may create and change tables in that database."
        )


def _marked(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")


def _shown(settings: dict[str, Any]) -> str:
    host, port, name = (settings.get(key, "") for key in ("host", "port", "dbname"))
    if host.startswith("/"):
        return f"postgresql:///{name}?host={host}"
    return f"postgresql://{host}{port and ':'}{port}/{name}"


def _settings_of(url: str) -> dict[str, Any]:
    """No error quotes the URL, or libpq's complaint about it: both may show the password."""
    scheme, _, rest = url.strip().partition("://")
    # SQLAlchemy's URLs name a driver after a plus.
    if scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):
        raise HistoryError(
            f"A history is a file or a postgresql:// URL, and {scheme}:// is neither. Correct it."
        )
    with suppress(psycopg.Error, ValueError):
        given: dict[str, Any] = conninfo_to_dict(f"postgresql://{rest}")
        # A bare @ or / in a password spills the rest of it into these, which errors do show.
        spilt = "@" in given.get("host", "") + given.get("dbname", "")
        if not spilt and re.fullmatch(r"[\d,]*", given.get("port", "")):
            timeout = os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_SECONDS)
            defaults = {"connect_timeout": timeout, "application_name": "flakedetect"}
            return defaults | given | {"client_encoding": "UTF8"}
    raise HistoryError(
        "The history's URL is malformed. Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE,"
        " with any @ / ? or % in the password percent-encoded."
    )
