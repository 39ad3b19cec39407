"""The speed and memory of detection on applications, and with its default settings."""

from __future__ import annotations

import os
import shutil
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from detection import DEFAULT, ROUNDS_ONLY
from harness import HERE, Bench, compare, row

DJANGO = ("django", "pytest-django", "psycopg[binary]")


def against_loop(bench: Bench, work: str, suite: Path, *args: str, extras=()) -> None:
    ours = {"rounds only": ROUNDS_ONLY, "default": DEFAULT}
    entrants = {
        name: bench.pytest("ours", suite, *args, *options, extras=extras, codes=(0, 1))
        for name, options in ours.items()
    }
    loop = bench.pytest("loop", suite, *args, extras=extras, codes=(0, 1))
    times = bench.race(entrants | {"loop": loop})
    for name in ours:
        compare(work, times, name, "loop")


def django_app(bench: Bench) -> None:
    """On PostgreSQL too, if TEST_DATABASE_URL is as `.ci/postgres start` prints it."""
    suite = bench.generate("app", "--stable-only", script="make_app.py")
    against_loop(bench, "Django app, SQLite", suite, extras=DJANGO)
    if url := os.environ.get("TEST_DATABASE_URL"):
        address = urlsplit(url)
        (host,) = parse_qs(address.query)["host"]
        bench.environment |= {"APP_DATABASE": "app", "PGHOST": host, "PGUSER": address.username}
        against_loop(bench, "Django app, PostgreSQL", suite, extras=DJANGO)
        del bench.environment["APP_DATABASE"]


def against_a_plain_run(bench: Bench, work: str, suite: Path, option: str) -> None:
    ours = bench.pytest("ours", suite, option, codes=(0, 1))
    times = bench.race({option: ours, "plain run": bench.pytest("ours", suite, codes=(0, 1))})
    compare(work, times, option, "plain run", faster=False)


def example(bench: Bench) -> None:
    suite = bench.scratch / "shop"
    shutil.copytree(HERE.parent / "examples/shop", suite, ignore=shutil.ignore_patterns(".*"))
    bench.commit(suite)
    against_a_plain_run(bench, "examples/shop, with diagnosis", suite, *DEFAULT)


def memory(bench: Bench) -> None:
    suite = bench.generate("large", "--stable-only", "--filler", 20)
    (suite / "tests/test_large.py").write_text("HELD = list(map(str, range(4_000_000)))\n")
    pytest = bench.bin("ours") / "pytest"
    ours, plain = (bench.peak_of_all(suite, pytest, *args) for args in (DEFAULT, ()))
    sizes = f"default {ours:.0f} MB", f"plain run {plain:.0f} MB"
    row("Peak memory of all processes", *sizes, f"{ours / plain:.2f}x the memory")


SCENARIOS = [django_app, example, memory]
