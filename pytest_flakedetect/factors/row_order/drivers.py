"""Reach the queries of sqlite3 and of psycopg 2 and 3, and so those of Django and SQLAlchemy."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

from pytest_flakedetect.factors.row_order.sql import with_last_key
from pytest_flakedetect.factors.setting import Tracing
from pytest_flakedetect.factors.sites import Sites
from pytest_flakedetect.factors.stand_ins import put_in_place_of

_PRAGMA = "PRAGMA reverse_unordered_selects"
_PSYCOPG_CURSORS = ("Cursor", "AsyncCursor", "ServerCursor", "AsyncServerCursor")
_PLACE_OF_SQLITES_FACTORY = 5


@functools.cache
def _joined(theirs: Any, ours: type) -> Any:
    """Ours comes last, just before the driver's class, and so sees the query as it is sent."""
    if not isinstance(theirs, type) or issubclass(theirs, ours):
        return theirs
    return ours if issubclass(ours, theirs) else type(theirs.__name__, (theirs, ours), {})


class Reverser(Tracing):
    """The control rewrites the same queries, but sorts forwards."""

    def __init__(self, value: str, sites: Sites, backwards: bool) -> None:
        super().__init__(value, sites)
        self._backwards = backwards
        self._waiting = {"psycopg": self._reach_psycopg_3, "psycopg2": self._reach_psycopg_2}
        self._reach_postgresql()
        with contextlib.suppress(ImportError):  # Python may be built without it
            import sqlite3

            self._reach_sqlite(sqlite3)

    def follow(self, frame: FrameType, event: str, arg: Any) -> None:
        if event == "c_call" and arg.__name__ == "execute":
            self._set_pragma(arg.__self__, frame)
        elif event == "call" and frame.f_code.co_name in ("connect", "cursor"):
            self._reach_postgresql()  # the test may just have imported its driver

    def pytest_runtest_logstart(self) -> None:
        self._reach_postgresql()

    def _acts_for(self, frame: FrameType | None) -> bool:
        while frame is not None and frame.f_globals is globals():
            frame = frame.f_back
        return self.acts_at(self.sites.of(frame))

    def _set_pragma(self, owner: object, frame: FrameType) -> None:
        """SQLite turns unsorted rows round by itself, in subqueries too, but leaves ties."""
        if (sqlite := sys.modules.get("_sqlite3")) is None:
            return
        connection = owner.connection if isinstance(owner, sqlite.Cursor) else owner
        if isinstance(connection, sqlite.Connection):
            wanted = int(self._acts_for(frame) and self._backwards)
            with contextlib.suppress(sqlite.Error):
                cursor = sqlite.Cursor(connection)  # a plain one has no row factory
                # Setting it makes SQLite prepare each statement again.
                if cursor.execute(_PRAGMA).fetchall() != [(wanted,)]:
                    cursor.execute(f"{_PRAGMA} = {wanted}")

    def _rewritten(self, query: Any, only_ties: bool = False) -> Any:
        text = query.decode("latin-1") if isinstance(query, bytes) else query
        new = isinstance(text, str) and with_last_key(text, self._backwards, only_ties)
        if not new or not self._acts_for(sys._getframe()):
            return query
        return new.encode("latin-1") if isinstance(query, bytes) else new

    def _for_postgresql(self, query: Any, cursor: object) -> Any:
        text = query.as_string(cursor) if hasattr(query, "as_string") else query
        return query if (new := self._rewritten(text)) is text else new

    def _reach_sqlite(self, sqlite: Any) -> None:
        def run(execute: Callable[..., Any], sql: Any, *parameters: Any) -> Any:
            if (new := self._rewritten(sql, only_ties=True)) is not sql:
                with contextlib.suppress(sqlite.Error):  # the query as it was may still do
                    return execute(new, *parameters)
            return execute(sql, *parameters)

        class Cursor(sqlite.Cursor):  # type: ignore[misc]
            def execute(self, *query: Any) -> Any:
                return run(super().execute, *query)

        class Connection(sqlite.Connection):  # type: ignore[misc]
            def execute(self, *query: Any) -> Any:
                return run(super().execute, *query)

            def cursor(self, factory: Any = Cursor) -> Any:
                return super().cursor(_joined(factory, Cursor))

        self._connect, self._connection = sqlite.connect, Connection
        put_in_place_of(sqlite.connect, self.connect)

    def connect(self, *args: Any, **options: Any) -> Any:
        if len(args) <= _PLACE_OF_SQLITES_FACTORY:
            options["factory"] = _joined(options.get("factory", self._connection), self._connection)
        return self._connect(*args, **options)

    def _reach_postgresql(self) -> None:
        for name in list(self._waiting):
            # Each defines that function last, so until then it is still being imported.
            if hasattr(driver := sys.modules.get(name), "connect"):
                self._waiting.pop(name, id)(driver)

    def _reach_psycopg_3(self, psycopg: ModuleType) -> None:
        def rewriting(real: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(real)
            def execute(cursor: object, query: Any, *args: Any, **options: Any) -> Any:
                return real(cursor, self._for_postgresql(query, cursor), *args, **options)

            return execute

        for kind in (getattr(psycopg, name) for name in _PSYCOPG_CURSORS):
            kind.execute = rewriting(kind.execute)

    def _reach_psycopg_2(self, psycopg2: Any) -> None:
        """Its classes are compiled, so each new connection gets subclasses."""
        rewritten, real = self._for_postgresql, psycopg2._connect

        class Cursor(psycopg2.extensions.cursor):  # type: ignore[misc]
            def execute(self, query: Any, vars: Any = None) -> Any:
                return super().execute(rewritten(query, self), vars)

        class Connection(psycopg2.extensions.connection):  # type: ignore[misc]
            def cursor(
                self, name: Any = None, cursor_factory: Any = None, *a: Any, **k: Any
            ) -> Any:
                factory = _joined(cursor_factory or self.cursor_factory or Cursor, Cursor)
                return super().cursor(name, factory, *a, **k)

        def connect(dsn: str, connection_factory: Any = None, **options: Any) -> Any:
            factory = _joined(connection_factory or Connection, Connection)
            return real(dsn, connection_factory=factory, **options)

        psycopg2._connect = connect
