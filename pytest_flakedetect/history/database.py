"""What the queries need of a database. `database_sqlite` and `postgres` provide it."""

from __future__ import annotations

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history.packing import escape, unescape

APPLICATION_ID = int.from_bytes(b"flkd", "big")
PATIENCE_SECONDS = 5.0


class HistoryError(InputError):
    """The history cannot be read or written."""


class HistoryLocked(HistoryError):
    """Another process holds the history. Trying again later may work."""


@contextmanager
def decoding(path: str) -> Iterator[None]:
    """Around code that interprets stored fields, any of which may hold anything."""
    try:
        yield
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        StopIteration,
        zlib.error,
    ) as error:
        raise HistoryError(
            f"The history {path} has a damaged field ({type(error).__name__}: {error}). "
            "Fetch it again, or repeat the runs that wrote it."
        ) from error


def is_url(location: str | None) -> bool:
    """Whether a history's location names a server. Such a text may hold a password."""
    return re.match(r"\s*[A-Za-z][\w+.-]+://", location or "") is not None


class Database(ABC):
    """Opened lazily, and used by one thread at a time. Statements mark their values with `?`."""

    # How to index text of any length for equality.
    long_text_index = ""

    def __init__(self, path: str) -> None:
        self.path = path  # fit to print
        self.patience = PATIENCE_SECONDS

    @abstractmethod
    def reading(self) -> AbstractContextManager[bool]:
        """A consistent view. Yields False, and creates nothing, if there is no history yet."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[None]:
        """One transaction, stored whole or not at all, that excludes all other writers."""

    @abstractmethod
    def rows(self, sql: str, *values: Any) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def execute(self, sql: str, *values: Any) -> None: ...

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    def reclaim_space(self, *tables: str) -> None:
        """After rows of these tables were deleted. Not for use inside a transaction."""

    @abstractmethod
    def close(self) -> None: ...

    @property
    def was_removed(self) -> bool:
        """Whether the file that is open has been deleted or replaced."""
        return False

    def check_fields(self) -> None:  # noqa: B027
        """Inside `reading`: raise unless all fields fit their columns. A server sees to that."""

    def value(self, sql: str, *values: Any) -> Any:
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def insert(self, table: str, **columns: Any) -> int:
        """Add a row under the next free id, which the write lock keeps free."""
        row_id: int = self.value(f"SELECT COALESCE(MAX(id), 0) + 1 FROM {table}")
        names, marks = ", ".join(columns), ", ?" * len(columns)
        self.execute(
            f"INSERT INTO {table} (id, {names}) VALUES (?{marks})", row_id, *columns.values()
        )
        return row_id


def escaped(values: Sequence[Any]) -> list[Any]:
    return [escape(value) if isinstance(value, str) else value for value in values]


def unescaped(rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    return [
        tuple([unescape(value) if type(value) is str else value for value in row]) for row in rows
    ]
