"""The order of rows that a query does not sort, on SQLite."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Sequence
from types import FrameType
from typing import Any

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Target, Words, named
from pytest_flakedetect.factors.setting import Setting, Tracing
from pytest_flakedetect.factors.sites import Sites, at

REVERSED, AS_STORED = "reversed", "as-stored"
_PRAGMA = "PRAGMA reverse_unordered_selects"


class RowOrder(Factor):
    name = "row-order"
    watches = named("Cursor", "execute fetchone fetchmany fetchall") | {"Connection.execute"}
    words = Words(
        noun="row order",
        verb="runs the query",
        advice="give the query an ORDER BY, or compare without regard to order",
    )

    def check(self, value: str) -> None:
        if value.partition("@")[0] not in (REVERSED, AS_STORED):
            raise ValueError(f"give {REVERSED} or {AS_STORED}")

    def needs(self, value: str) -> Needs:
        return Needs(own_imports=False)

    def setting(self, value: str, sites: Sites) -> Setting:
        return Reverser(value, sites)

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        return [REVERSED] if target.has_passed else []

    def controls(self, value: str) -> Sequence[str]:
        return [AS_STORED]

    def narrowed(self, value: str, lines: Sequence[str]) -> str:
        return at(value, lines)

    def describe(self, value: str) -> str:
        return "fails when the database returns unsorted rows in another order"


class Reverser(Tracing):
    """Tracing calls reaches every connection, whoever opened it and whenever."""

    def follow(self, frame: FrameType, event: str, arg: Any) -> None:
        if event != "c_call" or arg.__name__ != "execute" or "_sqlite3" not in sys.modules:
            return
        sqlite, owner = sys.modules["_sqlite3"], arg.__self__
        connection = owner.connection if isinstance(owner, sqlite.Cursor) else owner
        if isinstance(connection, sqlite.Connection):
            wanted = int(self.acts_at(self.sites.of(frame)) and self.value == REVERSED)
            with contextlib.suppress(sqlite.Error):
                cursor = sqlite.Cursor(connection)  # a plain one has no row factory
                # Setting it makes SQLite prepare each statement again.
                if cursor.execute(_PRAGMA).fetchall() != [(wanted,)]:
                    cursor.execute(f"{_PRAGMA} = {wanted}")


FACTOR = RowOrder()
