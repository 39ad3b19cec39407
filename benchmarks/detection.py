"""The speed of detection and diagnosis, beside the tools that people use today."""

from __future__ import annotations

import shutil
import statistics
import sys

from harness import ROUNDS, Bench, compare, row, spread

DEFAULT = (f"--flake-detect={ROUNDS}",)
ROUNDS_ONLY = (*DEFAULT, "--flake-no-probes")
POLLUTER = "import shop\ndef test_polluter():\n    shop.settings['currency'] = 'EUR'\n"
VICTIM = "import shop\ndef test_victim():\n    assert shop.settings['currency'] == 'USD'\n"
APP = """
import time

def work(value):
    time.sleep(0.005)
    return value

def rare(value):
    return value * 1
"""
BURNER = """
import time
import pytest

@pytest.mark.parametrize("number", range(100))
def test_burn(number):
    end = time.process_time() + 0.02
    while time.process_time() < end:
        pass
"""


def pull_request(bench: Bench) -> None:
    suite = bench.generate("pull-request", "--stable-only", "--filler", 20, "--import-seconds", 2)
    ours = {
        "rounds only": ROUNDS_ONLY,
        "one hash seed": (*ROUNDS_ONLY, "--flake-vary=order,random"),
        "default": DEFAULT,
    }
    entrants = {name: bench.pytest("ours", suite, *args) for name, args in ours.items()}
    times = bench.race(entrants | {"loop": bench.pytest("loop", suite)})
    for name in ours:
        compare("29 tests, 2 s import", times, name, "loop")


def against_peers(bench: Bench, work: str, suite, *args: str, extras=()) -> None:
    entrants = {
        "rounds only": bench.pytest("ours", suite, *args, *ROUNDS_ONLY, extras=extras),
        "default": bench.pytest("ours", suite, *args, *DEFAULT, extras=extras),
        "loop": bench.pytest("loop", suite, *args, extras=extras),
        "flakefinder": bench.pytest("flakefinder", suite, *args, extras=extras),
    }
    times = bench.race(entrants)
    compare(work, times, "rounds only", "loop")
    compare(work, times, "rounds only", "flakefinder")
    compare(work, times, "default", "loop")


def tiny_suite(bench: Bench, tests: int = 1_000):
    return bench.generate(f"tiny-{tests}", "--stable-only", "--filler", tests)


def tiny_tests(bench: Bench) -> None:
    against_peers(bench, "1,000 tiny tests", tiny_suite(bench))


def parallel(bench: Bench) -> None:
    suite = bench.scratch / "burner"
    suite.mkdir()
    (suite / "test_burn.py").write_text(BURNER)
    entrants = {"-n 2": (*ROUNDS_ONLY, "-n", "2"), "serial": ROUNDS_ONLY}
    times = bench.race(
        {name: bench.pytest("ours", suite, *args) for name, args in entrants.items()}
    )
    compare("100 tests of 20 ms CPU", times, "-n 2", "serial")


def overhead(bench: Bench) -> None:
    suite = tiny_suite(bench)
    entrants = {"not asked for": (), "--flake-record": ("--flake-record",)}
    entrants["switched off"] = ("-p", "no:flakedetect")
    work = {name: bench.pytest("ours", suite, *args) for name, args in entrants.items()}
    work["--flake-record"]()  # a history is created only once in its life
    times = bench.race(work, repeats=bench.repeats * 7)
    for name, other in (("not asked for", "switched off"), ("--flake-record", "not asked for")):
        added = [100 * (a / b - 1) for a, b in zip(times[name], times[other], strict=True)]
        mine, theirs = (f"{each} {statistics.median(times[each]):.3f} s" for each in (name, other))
        row("One plain run of 1,000 tiny tests", mine, theirs, f"adds {spread(added, '%')}")


def idle(bench: Bench) -> None:
    """Unasked, no hook runs per test, and a short run is far less noisy than a long one."""
    suite = tiny_suite(bench, 20)
    entrants = {"not asked for": (), "switched off": ("-p", "no:flakedetect")}
    work = {name: bench.pytest("ours", suite, *args) for name, args in entrants.items()}
    times = bench.race(work, repeats=bench.repeats * 15)
    added = [1000 * (a - b) for a, b in zip(*times.values(), strict=True)]
    mine, theirs = (f"{name} {statistics.median(times[name]):.3f} s" for name in entrants)
    row("One plain run of 29 tests", mine, theirs, f"adds {spread(added, ' ms', 0)}")


def why(bench: Bench) -> None:
    suite = bench.generate("why", "--stable-only", "--filler", 1_000, "--import-seconds", 2)
    (suite / "tests/test_f_prices_024b.py").write_text(POLLUTER)
    (suite / "tests/test_a_victim.py").write_text(VICTIM)
    bench.commit(suite)
    victim = "tests/test_a_victim.py::test_victim"
    bench.pytest("ours", suite)
    bench.pytest("pollution", suite)

    def find(*command: object) -> None:
        shutil.rmtree(suite / ".flakedetect", ignore_errors=True)
        if "test_f_prices_024b.py::test_polluter" not in bench.run(suite, *command):
            sys.exit(f"{command[0]} did not name the polluter")

    theirs = bench.bin("pollution") / "detect-test-pollution"
    entrants = {
        "why": lambda: find(bench.bin("ours") / "flakedetect", "why", victim),
        theirs.name: lambda: find(theirs, "--failing-test", victim, "--tests", "tests"),
    }
    compare("A polluter among 1,000 tests, 2 s import", bench.race(entrants), "why", theirs.name)


def changed(bench: Bench) -> None:
    suite = bench.scratch / "changed"
    suite.mkdir()
    (suite / "pytest.ini").write_text("[pytest]\npythonpath = .\n")
    (suite / "app.py").write_text(APP)
    for file in range(100):
        tests = "".join(f"def test_{n}():\n    assert app.work({n}) == {n}\n" for n in range(20))
        (suite / f"test_{file:03}.py").write_text(f"import app\n{tests}")
    for file in range(5):
        with (suite / f"test_{file * 20:03}.py").open("a") as out:
            out.write("def test_rare():\n    assert app.rare(1) == app.work(1)\n")
    bench.commit(suite)
    edits = {
        "5 edited": [
            (f"test_{file * 20:03}.py", "app.rare(1)", "+app.rare(1)") for file in range(5)
        ],
        "5 run an edited line": [("app.py", "return value * 1", "return 1 * value")],
    }
    for work, files in edits.items():
        bench.run(suite, "git", "checkout", "-q", ".")
        for name, old, new in files:
            (suite / name).write_text((suite / name).read_text().replace(old, new))
        ours = bench.pytest("ours", suite, *DEFAULT, "--flake-changed")
        times = bench.race({"--flake-changed": ours, "plain run": bench.pytest("ours", suite)})
        compare(f"2,000 tests of 5 ms, {work}", times, "--flake-changed", "plain run", faster=False)


SCENARIOS = [pull_request, tiny_tests, parallel, overhead, idle, why, changed]
