"""What a user who gives no option waits for, on real suites and on very large ones."""

from __future__ import annotations

import json
import os
import resource
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from corpus.run import unpack
from detection import DEFAULT
from harness import HERE, ROUNDS, Bench, row

LOOP_SAMPLE = 2  # of the loop's 20 runs, which are all alike
ASYNCIO = ["-o", "addopts=", "-o", "asyncio_default_fixture_loop_scope=function", "tests"]
WAITING = [
    {
        "name": "async-lru",
        "version": "2.5.0",
        "sdist": "async_lru-2.5.0.tar.gz",
        "sha256": "5b56919feb734a54b9d7bd1b574628030e0ff3115b168d77b5a53580e486f45a",
        "needs": ["pytest-asyncio", "pytest-timeout"],
        "args": ASYNCIO,
    },
    {
        "name": "janus",
        "version": "2.1.1",
        "sdist": "janus-2.1.1.tar.gz",
        "sha256": "da6197870a8c634fed91698b5fd9725c33b83cb693baabf264320d7773e53659",
        "needs": ["pytest-asyncio", "janus==2.1.1"],
        "args": [*ASYNCIO, "--ignore=tests/test_benchmarks.py"],
    },
    {
        "name": "tenacity",
        "version": "9.2.1",
        "sdist": "tenacity-9.2.1.tar.gz",
        "sha256": "a606b5c808d0cded4a359d5b9932d867ff2a6a6b64d37350260fd01bbdf83839",
        "needs": ["pytest-asyncio", "tornado", "typeguard"],
        "args": ASYNCIO,
    },
]
ALEMBIC = {
    "name": "alembic",
    "version": "1.20.1",
    "sdist": "alembic-1.20.1.tar.gz",
    "sha256": "83490def1f723413db5096591f7609ac52544805be93849170088ed04f5a2e0b",
    "needs": ["sqlalchemy", "mako", "tzdata"],
    "args": [f"tests/test_{name}.py" for name in ("op", "config", "version_table")],
}
# Its sdist has no tests.
OSCAR_REPOSITORY = "https://github.com/django-oscar/django-oscar"
OSCAR_COMMIT = "cdbfc4412"
OSCAR_NEEDS = (
    *("django-oscar==4.2.1", "pytest-django", "django-webtest", "whoosh", "freezegun", "pytz"),
    *("sorl-thumbnail", "easy-thumbnails", "pycountry"),
)


def seconds_of(work: Callable[[], object]) -> tuple[float, float]:
    """On the wall, and on all processors."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    work()
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, sum(after[:2]) - sum(before[:2])


def median_seconds(bench: Bench, work: Callable[[], object]) -> tuple[float, float]:
    walls, processors = zip(*(seconds_of(work) for _ in range(bench.repeats)), strict=True)
    return statistics.median(walls), statistics.median(processors)


def against_loops(
    bench: Bench, work: str, root: Path, args: Sequence[str], needs: Sequence[str]
) -> None:
    """The loop on two cores has a second copy of the project."""
    twin = shutil.copytree(root, root.with_name(f"{root.name}-twin"), symlinks=True)
    program = bench.bin("loop", *needs) / "pytest"

    def plain_runs(folder: Path, count: int) -> None:
        for _ in range(count):
            bench.run(folder, program, "-q", *args, codes=(0, 1))

    def on_two_cores() -> None:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(partial(plain_runs, count=LOOP_SAMPLE // 2), (root, twin)))

    for folder in (root, twin):
        bench.run(folder, program, "--collect-only", "-q", *args)  # writes bytecode
    sample = median_seconds(bench, partial(plain_runs, root, LOOP_SAMPLE))
    loop, loop_cpu = (each * ROUNDS / LOOP_SAMPLE for each in sample)
    wide_loop = median_seconds(bench, on_two_cores)[0] * ROUNDS / LOOP_SAMPLE
    ours = partial(bench.pytest, "ours", root, *args, extras=needs, codes=(0, 1))
    wall, cpu = median_seconds(bench, ours(*DEFAULT))
    ratios = f"{loop / wall:.2f}x faster; {wide_loop / wall:.2f}x against two cores"
    theirs = f"loop {loop:.0f} s ({loop_cpu:.0f} s CPU), or {wide_loop:.0f} s"
    row(work, f"default {wall:.1f} s ({cpu:.0f} s CPU)", theirs, ratios)
    wall, cpu = median_seconds(bench, ours("--flake-detect=auto"))
    plain, mine = loop / ROUNDS, f"auto {wall:.1f} s ({cpu:.0f} s CPU)"
    row(work, mine, f"plain run {plain:.1f} s", f"{wall / plain:.1f}x the time")


def on_sdist(project: dict, bench: Bench) -> None:
    root = unpack(project, bench.scratch / f"default-{project['name']}")
    args = [*project["args"], "-o", f"pythonpath={project.get('pythonpath', '.')}"]
    against_loops(bench, project["name"], root, args, project["needs"])


def oscar(bench: Bench) -> None:
    """OSCAR_REPOSITORY names a local clone."""
    root, source = bench.scratch / "oscar", os.environ.get("OSCAR_REPOSITORY", OSCAR_REPOSITORY)
    subprocess.run(["git", "clone", "-q", source, root], check=True)
    bench.run(root, "git", "checkout", "-q", OSCAR_COMMIT)
    args = [f"tests/integration/{name}" for name in ("basket", "partner", "voucher")]
    args += ["--sqlite", "-o", "pythonpath=src ."]
    against_loops(bench, "django-oscar", root, args, OSCAR_NEEDS)


def crowd(bench: Bench, tests: int, victims: int = 0) -> tuple[Path, Path]:
    options = ("--tests", tests, "--victims", victims)
    suite = bench.generate(f"crowd-{tests}-{victims}", *options, script="make_crowd.py")
    bench.pytest("ours", suite, codes=(0, 1))  # writes bytecode
    return suite, bench.bin("ours") / "pytest"


def victims(bench: Bench) -> None:
    figures = []
    for count in (200, 2):
        suite, pytest = crowd(bench, 2_000, count)
        began = time.perf_counter()
        lines = bench.run(suite, pytest, "-q", *DEFAULT, codes=(1,)).splitlines()
        figures.append((time.perf_counter() - began, len(lines)))
    many, few = (f"{seconds:.0f} s, {lines} lines" for seconds, lines in figures)
    row("200 victims, against 2", many, few, f"{figures[0][0] / figures[1][0]:.1f}x the time")


def scale(bench: Bench) -> None:
    figures = []
    for tests in (20_000, 2_000):
        suite, pytest = crowd(bench, tests)
        began = time.perf_counter()
        megabytes = bench.peak_of_all(suite, pytest, *DEFAULT)
        figures.append((time.perf_counter() - began, megabytes))
    many, few = (f"{seconds:.0f} s, {megabytes:.0f} MB" for seconds, megabytes in figures)
    seconds, memory = (large / small for large, small in zip(*figures, strict=True))
    ratios = f"{seconds:.1f}x the time, {memory:.1f}x the memory"
    row("20,000 tiny tests, against 2,000", many, few, ratios)


def broken(bench: Bench) -> None:
    suite = bench.scratch / "broken"
    suite.mkdir()
    for file in range(40):
        tests = (f"def test_{n}():\n    assert {n} == -1\n" for n in range(50))
        (suite / f"test_{file}.py").write_text("".join(tests))
    ours, plain = (
        median_seconds(bench, bench.pytest("ours", suite, *options, codes=(0, 1)))[0]
        for options in (DEFAULT, ())
    )
    times = f"default {ours:.0f} s", f"plain run {plain:.0f} s"
    row("2,000 broken tests", *times, f"{ours / plain:.1f}x the time")


_ORDER_CORPUS = json.loads((HERE / "corpus/manifest.json").read_text())
_SDISTS = [*(p for p in _ORDER_CORPUS if p["name"] in ("toolz", "itsdangerous")), ALEMBIC, *WAITING]
SCENARIOS = {project["name"]: partial(on_sdist, project) for project in _SDISTS}
SCENARIOS |= {each.__name__: each for each in (oscar, victims, scale, broken)}
