#!/usr/bin/env python3
"""Run detection on well-kept PyPI projects, and check each report with plain pytest.

Needs uv on PATH. Where the system allows it, the suites run with loopback only.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from corpus.run import OFFLINE, Entry, environment
from harness import HERE

# Requirement -> what its tests need, and pytest's arguments.
PROJECTS = {
    "markupsafe==3.0.4": ([], ["tests"]),
    "cachetools==8.0.5": ([], ["tests"]),
    "humanize==4.17.0": (["freezegun"], ["tests", "--ignore=tests/test_benchmarks.py"]),
    "click==8.5.1": ([], ["tests"]),
    "boltons==26.2.0": ([], ["tests"]),
    "marshmallow==4.4.0": (["simplejson"], ["tests"]),
    # Three files of generated cases would make each round take a minute.
    "packaging==26.4": (
        ["pretend", "tomli_w", "hypothesis"],
        [
            "tests",
            *(f"--ignore=tests/test_{name}.py" for name in ("version", "specifiers", "ranges")),
        ],
    ),
}
UNCLEAN = ("flaky", "fragile", "broken", "not-run")
MOST_TRIALS = 40
# pytest runs an id that is given twice only once.
TWICE = """
import sys, pytest
codes = [pytest.main(["-p", "no:flakedetect", sys.argv[1]]) for _ in range(2)]
sys.exit(codes != [0, 1])
"""


class Checkout:
    """A project's unpacked sdist, and an environment that holds it and the plugin."""

    def __init__(self, requirement: str, scratch: Path) -> None:
        name = requirement.partition("==")[0]
        needs = ["pip", requirement, *PROJECTS[requirement][0], "-e", str(HERE.parent)]
        self.python = environment(f"{name}-project", needs)
        download = ["download", "-q", "--no-deps", "--no-binary", name, "-d", scratch, requirement]
        subprocess.run([self.python, "-m", "pip", *download], check=True, capture_output=True)
        shutil.unpack_archive(next(scratch.glob("*.tar.gz")), scratch / "source")
        self.root = next((scratch / "source").iterdir())
        path = f"{self.python.parent}{os.pathsep}{os.environ['PATH']}"
        self._variables = os.environ | {"HOME": str(scratch), "TMPDIR": str(scratch), "PATH": path}
        can_isolate = shutil.which("unshare") and not subprocess.call([*OFFLINE, "true"])
        self._prefix = OFFLINE if can_isolate else []

    def run(self, *command: str, **variables: str) -> subprocess.CompletedProcess[str]:
        env = self._variables | variables
        words = [*self._prefix, *command]
        return subprocess.run(words, cwd=self.root, env=env, capture_output=True, text=True)

    def fails(self, *tests: str, hash_seed: str = "0") -> bool:
        """Whether the last of these tests fails, without the plugin."""
        plain = ["pytest", "-p", "no:flakedetect", "-rfE", *tests]
        output = self.run(*plain, PYTHONHASHSEED=hash_seed).stdout
        return any(f"\n{word} {tests[-1]}" in output for word in ("FAILED", "ERROR"))

    def confirms(self, entry: Entry) -> bool:
        """Whether plain pytest shows both the failure and its control."""
        test, culprits, cause = entry["id"], entry["culprits"], entry["cause"]
        if entry["verdict"] == "broken":
            return self.fails(test)
        if entry["verdict"] == "fragile" and entry["conditions"]:  # only we can set those
            return self.run("sh", "-c", entry["replay"]).returncode == 1 and not self.fails(test)
        if cause == "not-idempotent":
            return self.run("python", "-c", TWICE, test).returncode == 0
        if cause == "polluted":
            return not self.fails(test) and self.fails(*culprits, test)
        if cause == "brittle":
            return self.fails(test) and not self.fails(*culprits, test)
        seeds = [*re.findall(r"PYTHONHASHSEED=(\d+)", entry["replay"] or ""), *range(MOST_TRIALS)]
        seen = set()
        for seed in seeds:
            seen.add(self.fails(test, hash_seed=str(seed)))
            if len(seen) == 2:
                return True
        return False


def examine(requirement: str, scratch: Path, options: list[str]) -> bool:
    checkout = Checkout(requirement, scratch)
    began, report_path = time.perf_counter(), scratch / "report.json"
    detect = ["--flake-detect=20", f"--flake-json={report_path}"]
    done = checkout.run("pytest", *PROJECTS[requirement][1], *detect, *options)
    (scratch / "output.txt").write_text(done.stdout + done.stderr)
    if not report_path.exists():
        print(f"{requirement}: no report\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        return False
    report = json.loads(report_path.read_text())
    counts = dict(Counter(test["verdict"] for test in report["tests"]))
    print(f"{requirement}: {counts}, {report['isolation']}, {time.perf_counter() - began:.0f} s")
    for line in report["notes"] + report["warnings"]:
        print(f"  {line}")
    all_confirmed = True
    for entry in report["tests"] + report["shared_failures"]:
        if entry["verdict"] in UNCLEAN:
            confirmed = checkout.confirms(entry)
            all_confirmed &= confirmed
            shown = [entry[key] for key in ("verdict", "id", "cause", "culprits", "state")]
            shown += filter(None, (entry["conditions"], entry["where"]))
            print(" ", "confirmed" if confirmed else "NOT CONFIRMED", *shown, flush=True)
    return all_confirmed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME")
    parser.add_argument("--keep", type=Path, help="a new folder for the sources and the output")
    args, options = parser.parse_known_args()
    results = []
    with tempfile.TemporaryDirectory() as temporary:
        for requirement in PROJECTS:
            name = requirement.partition("==")[0]
            if not args.only or name in args.only:
                scratch = Path(args.keep or temporary, name).resolve()
                scratch.mkdir(parents=True)
                results.append(examine(requirement, scratch, options))
                sys.stdout.flush()
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
