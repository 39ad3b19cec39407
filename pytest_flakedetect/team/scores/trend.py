"""Flaky tests per day, and the days that point at the environment."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.team.scores.formulas import DAY, share
from pytest_flakedetect.team.scores.records import Layout, Record
from pytest_flakedetect.team.scores.results import Day, moment

TREND_DAYS = 90
JUMP_TESTS, JUMP_FACTOR, JUMP_GROUPS, BASELINE_DAYS = 5, 3, 3, 7


def flaky_per_day(layout: Layout, records: Iterable[Record], now: float, days: int) -> list[Day]:
    runs: dict[int, set[int]] = defaultdict(set)
    for row in layout.rows:
        runs[int(row.run.at // DAY)].add(row.run.id)
    flaky: dict[int, set[str]] = defaultdict(set)
    for record in records:
        for index in record.flakes:
            flaky[int(layout.times[index] // DAY)].add(record.id)
    busy_days, today = sorted(runs), int(now // DAY)
    found = []
    for day in range(today - days + 1, today + 1):
        before = [flaky[other] for other in busy_days if other < day][-BASELINE_DAYS:]
        label = _jump(flaky[day], before)
        found.append(
            Day(moment(day * DAY).date(), len(runs[day]), len(flaky[day]), bool(label), label)
        )
    return found


def _jump(tests: set[str], before: list[set[str]]) -> str | None:
    usual = share(sum(map(len, before)), len(before))
    groups = {_group(test) for test in tests}
    if not before or len(tests) < max(JUMP_TESTS, JUMP_FACTOR * usual) or len(groups) < JUMP_GROUPS:
        return None
    return (
        f"{len(tests)} tests in {len(groups)} unrelated places flaked, against {usual:.1f} a day "
        "before. That points at the environment."
    )


def _group(test: str) -> str:
    """A test's file, class or package."""
    if "::" in test:
        return file_of(test)
    return re.split(r"[\[( ]", test)[0].rpartition(".")[0]
