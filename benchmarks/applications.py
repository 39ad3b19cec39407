"""The speed and memory of detection on applications, and with its default settings."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from corpus.run import unpack
from detection import DEFAULT, ROUNDS_ONLY
from harness import HERE, ROUNDS, Bench, compare, row

DJANGO = ("django", "pytest-django", "psycopg[binary]")
ALEMBIC = {
    "name": "alembic",
    "version": "1.20.1",
    "sdist": "alembic-1.20.1.tar.gz",
    "sha256": "83490def1f723413db5096591f7609ac52544805be93849170088ed04f5a2e0b",
}
# Its sdist has no tests.
OSCAR_REPOSITORY = "https://github.com/django-oscar/django-oscar"
OSCAR_COMMIT = "cdbfc4412"
OSCAR_NEEDS = (
    *("django-oscar==4.2.1", "pytest-django", "django-webtest", "whoosh", "freezegun", "pytz"),
    *("sorl-thumbnail", "easy-thumbnails", "pycountry"),
)
WAITER = """
import time
import pytest

@pytest.mark.parametrize("number", range(500))
def test_wait(number):
    time.sleep(0.02)
"""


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


def against_spawn(bench: Bench, work: str, suite: Path, *args: str, rounds: int, extras=()) -> None:
    found, path = [], bench.scratch / "report.json"
    options = (f"--flake-detect={rounds}", "--flake-no-probes", "--flake-seed=1")
    for isolation in ("auto", "spawn"):
        how = (f"--flake-isolation={isolation}", f"--flake-json={path}")
        bench.pytest("ours", suite, *args, *options, *how, extras=extras, codes=(0, 1))()
        found.append({(t["id"], t["verdict"]) for t in json.loads(path.read_text())["tests"]})
    row(work, f"{rounds} rounds", "spawn", f"{len(found[0] - found[1])} verdicts differ")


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


def alembic(bench: Bench) -> None:
    root = unpack(ALEMBIC, bench.scratch / "alembic")
    args = [f"tests/test_{name}.py" for name in ("op", "config", "version_table")]
    args += ["-o", "pythonpath=."]
    extras = ("sqlalchemy", "mako", "tzdata")
    against_loop(bench, "Alembic, 291 tests", root, *args, extras=extras)
    against_spawn(bench, "Alembic, 291 tests", root, *args, rounds=ROUNDS, extras=extras)


def oscar(bench: Bench) -> None:
    """OSCAR_REPOSITORY names a local clone."""
    root, source = bench.scratch / "oscar", os.environ.get("OSCAR_REPOSITORY", OSCAR_REPOSITORY)
    subprocess.run(["git", "clone", "-q", source, root], check=True)
    bench.run(root, "git", "checkout", "-q", OSCAR_COMMIT)
    args = [f"tests/integration/{name}" for name in ("basket", "partner", "voucher")]
    args += ["--sqlite", "-o", "pythonpath=src ."]
    against_loop(bench, "django-oscar, 207 tests", root, *args, extras=OSCAR_NEEDS)
    against_spawn(bench, "django-oscar, 207 tests", root, *args, rounds=4, extras=OSCAR_NEEDS)


def against_a_plain_run(bench: Bench, work: str, suite: Path, option: str) -> None:
    ours = bench.pytest("ours", suite, option, codes=(0, 1))
    times = bench.race({option: ours, "plain run": bench.pytest("ours", suite, codes=(0, 1))})
    compare(work, times, option, "plain run", faster=False)


def example(bench: Bench) -> None:
    suite = bench.scratch / "shop"
    shutil.copytree(HERE.parent / "examples/shop", suite, ignore=shutil.ignore_patterns(".*"))
    bench.commit(suite)
    against_a_plain_run(bench, "examples/shop, with diagnosis", suite, *DEFAULT)


def auto(bench: Bench) -> None:
    suite = bench.scratch / "waiter"
    suite.mkdir()
    (suite / "test_wait.py").write_text(WAITER)
    against_a_plain_run(bench, "500 tests of 20 ms", suite, "--flake-detect=auto")


def memory(bench: Bench) -> None:
    suite = bench.generate("large", "--stable-only", "--filler", 20)
    (suite / "tests/test_large.py").write_text("HELD = list(map(str, range(4_000_000)))\n")
    pytest = bench.bin("ours") / "pytest"
    ours, plain = (bench.peak_of_all(suite, pytest, *args) for args in (DEFAULT, ()))
    sizes = f"default {ours:.0f} MB", f"plain run {plain:.0f} MB"
    row("Peak memory of all processes", *sizes, f"{ours / plain:.2f}x the memory")


SCENARIOS = [django_app, alembic, oscar, example, auto, memory]
