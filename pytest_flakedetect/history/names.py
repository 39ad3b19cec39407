"""The integers that stand for one repository's test ids."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from pytest_flakedetect.history.database import Database

NAMES_IN_MEMORY = 100_000
_PER_STATEMENT = 500  # old SQLite takes 999 values


class Names:
    """A cache of one repository's rows in `tests`, which only ever grow."""

    def __init__(self, database: Database, repo: int) -> None:
        self.repo = repo
        self.by_number: list[str] = []
        self.numbers: dict[str, int] = {}
        self._database = database

    def refresh(self) -> None:
        """Catch up with other writers. Call it at the start of each transaction."""
        for (name,) in self._database.rows(
            "SELECT name FROM tests WHERE repo = ? AND number >= ? ORDER BY number",
            self.repo,
            len(self.by_number),
        ):
            self._remember(name)

    def intern(self, tests: Sequence[str]) -> list[int]:
        new = [test for test in dict.fromkeys(tests) if test not in self.numbers]
        if new:
            self._database.execute_many(
                "INSERT INTO tests (repo, number, name) VALUES (?, ?, ?)",
                [(self.repo, self._remember(test), test) for test in new],
            )
        return [self.numbers[test] for test in tests]

    def _remember(self, test: str) -> int:
        self.numbers[test] = len(self.by_number)
        self.by_number.append(test)
        return self.numbers[test]


class BulkNames:
    """Numbers any amount of names in bounded memory.

    The first names are in a dict. `tests` has no index by name, so the rest get a temporary one.
    """

    def __init__(self, database: Database, repo: int) -> None:
        self._database = database
        self.repo = repo
        self._numbers: dict[str, int] = {}
        self._indexed = NAMES_IN_MEMORY
        self.count = 0

    def refresh(self) -> None:
        """Catch up with other writers. Call it at the start of each transaction."""
        database, known = self._database, self.count
        self.count = database.value(
            "SELECT COALESCE(MAX(number), -1) + 1 FROM tests WHERE repo = ?", self.repo
        )
        for start in range(known, min(self.count, NAMES_IN_MEMORY), 10_000):
            self._numbers.update(
                database.rows(
                    "SELECT name, number FROM tests WHERE repo = ? AND number >= ? AND number < ?",
                    self.repo,
                    start,
                    min(start + 10_000, NAMES_IN_MEMORY),
                )
            )

    def intern(self, tests: Sequence[str]) -> list[int]:
        numbers = self._numbers
        new = [test for test in dict.fromkeys(tests) if test not in numbers]
        if self.count + len(new) > NAMES_IN_MEMORY:
            room = max(0, NAMES_IN_MEMORY - self.count)
            numbers.update(self._add(new[:room]))
            overflow = self._look_up(new[room:])
            overflow.update(self._add([test for test in new[room:] if test not in overflow]))
            return [overflow[test] if test in overflow else numbers[test] for test in tests]
        numbers.update(self._add(new))
        return list(map(numbers.__getitem__, tests))

    def surely_has(self, test: str) -> bool:
        """Without a query, so the answer is False for the names beyond those in memory."""
        return test in self._numbers

    def _add(self, tests: list[str]) -> zip[tuple[str, int]]:
        first = self.count
        for start in range(0, len(tests), _PER_STATEMENT):
            some = tests[start : start + _PER_STATEMENT]
            self._database.execute(_insert_names(len(some)), self.repo, first + start, *some)
        self.count += len(tests)
        return zip(tests, range(first, self.count), strict=True)

    def _look_up(self, tests: list[str]) -> dict[str, int]:
        database = self._database
        if self._indexed == NAMES_IN_MEMORY:
            database.execute(
                "CREATE TEMPORARY TABLE IF NOT EXISTS more_tests"
                " (name TEXT NOT NULL, number INTEGER NOT NULL)"
            )
            database.execute(
                "CREATE INDEX IF NOT EXISTS more_tests_by_name"
                f" ON more_tests {database.long_text_index} (name)"
            )
            database.execute("DELETE FROM more_tests")
        database.execute(
            "INSERT INTO more_tests SELECT name, number FROM tests WHERE repo = ? AND number >= ?",
            self.repo,
            self._indexed,
        )
        self._indexed = self.count
        found: dict[str, int] = {}
        for start in range(0, len(tests), _PER_STATEMENT):
            some = tests[start : start + _PER_STATEMENT]
            marks = ", ".join("?" * len(some))
            found.update(
                database.rows(f"SELECT name, number FROM more_tests WHERE name IN ({marks})", *some)
            )
        return found


@lru_cache(maxsize=4)
def _insert_names(count: int) -> str:
    rows = ", ".join(f"({offset}, ?)" for offset in range(count))
    return (
        "INSERT INTO tests (repo, number, name)"
        f" SELECT ?, ? + column1, column2 FROM (VALUES {rows}) AS fresh"
    )
