#!/usr/bin/env python3
"""How often `flakedetect bisect` names the right one of 24 commits. Prints a Markdown table.

By default the search runs on simulated trials. With --real, the command runs on git repositories.
"""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from pytest_flakedetect.search.bisection.belief import Belief
from pytest_flakedetect.search.bisection.search import (
    FAILURES_AT_FIRST,
    Search,
    Step,
    count_failures,
    try_commit,
)

COMMITS = 24
# The failure rates before the commit and after it.
RATES = [(0, 0.05), (0, 0.2), (0, 1), (0.02, 0.3), (0.2, 0.2)]
# The clock's last digits are chance that no seed holds. At 100% a polluter is to blame.
TEST = """
import time, app
def test_it(): assert not app.STATE and time.perf_counter_ns() % 997 >= app.RATE * 997
def test_other(): app.work()
"""
APP = "STATE = {{}}\nRATE = {}\ndef work(): {}\n"

Outcome = tuple[int | None, int, int]  # the commit's number, the steps and the trials


def simulate(before: float, after: float, culprit: int, rng: random.Random) -> Outcome:
    def trial(commit: str) -> bool:
        return rng.random() < (after if int(commit) >= culprit else before)

    bad = count_failures(partial(trial, str(COMMITS)), FAILURES_AT_FIRST, 600)
    belief = Belief({str(n): [str(n - 1)] for n in range(COMMITS + 1)})
    search = Search(belief, [Step(str(COMMITS), *bad)])
    for commit in search.commits_to_try():
        search.steps.append(try_commit(commit, partial(trial, commit), None, bad))
    named, steps = search.answer().commit, search.steps
    return int(named) if named else None, len(steps) - 1, sum(step.runs for step in steps)


def run(before: float, after: float, culprit: int, rng: random.Random) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        call = partial(subprocess.run, cwd=folder, capture_output=True, text=True)
        git = ["git", "-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        call([*git, "init"], check=True)
        Path(folder, "test_it.py").write_text(TEST)
        commits = []
        for number in range(COMMITS + 1):
            rate = after if number >= culprit else before
            code = (0, "STATE[1] = 1") if rate == 1 else (rate, "pass")
            Path(folder, "app.py").write_text(APP.format(*code) + f"# {number}\n")
            call([*git, "add", "-A"], check=True)
            call([*git, "commit", "-m", str(number)], check=True)
            commits.append(call([*git, "rev-parse", "HEAD"]).stdout.strip())
        command = ["bisect", "test_it.py::test_it", "--good", commits[0], "--json"]
        answer = json.loads(call([sys.executable, "-m", "pytest_flakedetect", *command]).stdout)
    named, steps = answer["commit"], answer["steps"]
    return named and commits.index(named), len(steps) - 1, sum(step["runs"] for step in steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--real", type=int, metavar="N", help="real searches for each rate")
    real = parser.parse_args().real
    print("| Rate before | after | Right | Wrong | None named | Median steps | Median trials |")
    print("| --- " * 7 + "|")
    for before, after in RATES[:3] if real else RATES:
        rng = random.Random(1)
        culprits = [rng.randint(1, COMMITS) for _ in range(real or 1_000)]
        outcomes = [(run if real else simulate)(before, after, each, rng) for each in culprits]
        named, steps, trials = zip(*outcomes, strict=True)
        right = sum(a == b and before != after for a, b in zip(named, culprits, strict=True))
        none = named.count(None)
        counts = (right, len(named) - right - none, none, *map(statistics.median, (steps, trials)))
        print(f"| {before:.0%} | {after:.0%} |", *(f"{each:g} |" for each in counts), flush=True)


if __name__ == "__main__":
    main()
