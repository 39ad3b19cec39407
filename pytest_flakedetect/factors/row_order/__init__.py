"""The order of rows that a query does not sort, or that tie under its ORDER BY."""

from __future__ import annotations

from collections.abc import Sequence

from pytest_flakedetect.factors.base import Contact, Factor, Target, Words, named
from pytest_flakedetect.factors.setting import Setting
from pytest_flakedetect.factors.sites import Sites, at

REVERSED, AS_STORED = "reversed", "as-stored"
_QUERYING = "execute fetchone fetchmany fetchall"
_SQLITE = named("Cursor", _QUERYING) | {"Connection.execute", "_sqlite3.connect"}
_PSYCOPG_2 = named("cursor", _QUERYING) | {"._build_index"}  # the last is for its rows with names
_PSYCOPG_3 = frozenset({"._execute_gen", "._declare_gen"})


class RowOrder(Factor):
    name = "row-order"
    watches = _SQLITE | _PSYCOPG_2 | _PSYCOPG_3
    words = Words(
        noun="row order",
        verb="runs the query",
        advice="give the query an ORDER BY that ends in a unique column, or compare without "
        "regard to order",
    )

    def check(self, value: str) -> None:
        if value.partition("@")[0] not in (REVERSED, AS_STORED):
            raise ValueError(f"give {REVERSED} or {AS_STORED}")

    def setting(self, value: str, sites: Sites) -> Setting:
        # Not at the top: each process that runs tests imports this module.
        from pytest_flakedetect.factors.row_order.drivers import Reverser

        return Reverser(value, sites, backwards=value.startswith(REVERSED))

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        return [REVERSED] if target.has_passed else []

    def controls(self, value: str) -> Sequence[str]:
        return [AS_STORED]

    def narrowed(self, value: str, lines: Sequence[str]) -> str:
        return at(value, lines)

    def describe(self, value: str) -> str:
        return "fails when the database returns unsorted or tied rows in another order"


FACTOR = RowOrder()
