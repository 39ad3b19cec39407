"""A JUnit report read away from its checkout spells a test with dots. It is still one test."""

from __future__ import annotations

from collections.abc import Collection

from pytest_flakedetect.history.store import History


def dotted(test: str) -> str | None:
    """tests/test_a.py::TestB::test_c[1] as pytest's JUnit report has it."""
    file, found, rest = test.partition(".py::")
    names, bracket, case = rest.partition("[")
    *classes, function = names.split("::")
    container = ".".join([file.replace("/", "."), *classes])
    return f"{container}::{function}{bracket}{case}" if found else None


def unify(history: History, repo: int, tests: Collection[str]) -> dict[str, str]:
    """Inside `writing`: the node ids that stand for those of `tests` that are dotted.

    A test that is stored with dots takes its node id, once that comes.
    """
    known = history.bulk_names(repo)
    new = {test for test in tests if not known.surely_has(test)}
    if not new:
        return {}
    stored = dict(history.database.rows("SELECT name, number FROM tests WHERE repo = ?", repo))
    new -= stored.keys()
    node_ids = {twin: test for test in (*sorted(new), *stored) if (twin := dotted(test))}
    renamed = [(test, repo, stored[twin]) for twin, test in node_ids.items() if twin in stored]
    if renamed := [row for row in renamed if row[0] in new]:
        sql = "UPDATE tests SET name = ? WHERE repo = ? AND number = ?"
        history.database.execute_many(sql, renamed)
        history.forget_names()
    return {test: node_ids[test] for test in tests if test in node_ids}
