"""The speed and memory of `flakedetect import`, beside a bare ElementTree parse."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from harness import Bench, compare, row

CASES = 100_000
BARE_PARSE = "import sys, xml.etree.ElementTree as tree; tree.parse(sys.argv[1])"
FAILURE = '<failure message="assert {0} == 0">tests/test_a.py:7: AssertionError</failure>'


def write_report(bench: Bench, suite: str, cases: int) -> Path:
    """Every case has a name of its own, and one in a hundred fails with its own message."""
    path = bench.scratch / "imports" / f"{suite}-{cases}.xml"
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        file.write('<?xml version="1.0" encoding="utf-8"?><testsuites>')
        file.write(f'<testsuite name="{suite}" timestamp="2026-01-31T12:00:00Z">')
        for n in range(cases):
            names = f'classname="tests.unit.test_module_{n // 50}" name="test_case_{n}"'
            body = "" if n % 100 else FAILURE.format(n)
            file.write(f'<testcase {names} time="0.{n % 997:03}">{body}</testcase>\n')
        file.write("</testsuite></testsuites>")
    return path


def fresh_import(bench: Bench, report: Path) -> list[object]:
    shutil.rmtree(report.parent / ".flakedetect", ignore_errors=True)
    history = report.parent / ".flakedetect/history.db"
    return [bench.bin("ours") / "flakedetect", "import", report, "--commit=abc", f"--db={history}"]


def time_import(bench: Bench, suite: str) -> None:
    report = write_report(bench, suite, CASES)
    commands = {
        "import": lambda: fresh_import(bench, report),
        "ElementTree": lambda: [bench.bin("ours") / "python", "-c", BARE_PARSE, report],
    }
    bench.run(report.parent, *commands["import"]())  # writes bytecode
    cpu: dict[str, list[float]] = {name: [] for name in commands}

    def run(name: str) -> None:
        before = os.times()
        bench.run(report.parent, *commands[name]())
        cpu[name].append(sum(os.times()[2:4]) - sum(before[2:4]))

    wall = bench.race({name: lambda name=name: run(name) for name in commands})
    for clock, times in (("wall", wall), ("CPU", cpu)):
        compare(f"{CASES:,} cases, {suite}, {clock}", times, "import", "ElementTree", faster=False)


def import_speed(bench: Bench) -> None:
    for suite in ("pytest", "other"):
        time_import(bench, suite)


def import_memory(bench: Bench) -> None:
    reports = [write_report(bench, "other", cases) for cases in (CASES, 10 * CASES)]
    small, large = (bench.peak_megabytes(r.parent, *fresh_import(bench, r)) for r in reports)
    ours, other = f"{10 * CASES:,} cases {large:.0f} MB", f"{CASES:,} cases {small:.0f} MB"
    row("peak memory of an import", ours, other, f"{large / small:.2f}x")


SCENARIOS = [import_speed, import_memory]
