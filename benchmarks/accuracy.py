#!/usr/bin/env python3
"""Score detection on a fresh planted suite for each seed. Uses the pytest of this Python."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import HERE

UNREPLAYABLE = (None, "nondeterministic", "unknown")


def replays_fail(suite: Path, report: Path) -> bool:
    """Of every finding whose failure follows from what the replay sets."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    entries = json.loads(report.read_text())["tests"]
    replays = [each["replay"] for each in entries if each["cause"] not in UNREPLAYABLE]
    run = partial(subprocess.run, shell=True, cwd=suite, env=os.environ | {"PATH": path})
    passing = [line for line in replays if run(line, capture_output=True).returncode != 1]
    print(f"  {len(replays) - len(passing)} of {len(replays)} replays fail", *passing, sep="\n  ")
    return not passing


def score(kind: str, seed: int, options: list[str], sizes: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        suite, report = Path(scratch, "suite"), Path(scratch, "report.json")
        if kind == "rare":
            shutil.copytree(HERE / "planted/rare", suite)
        else:
            maker = HERE / f"planted/make_{kind}.py"
            subprocess.run([sys.executable, maker, suite, *sizes], check=True)
        flags = ["--flake-detect=20", f"--flake-seed={seed}", f"--flake-json={report}", *options]
        pytest = [sys.executable, "-m", "pytest", "--tb=no", *flags]
        output = subprocess.run(pytest, cwd=suite, capture_output=True, text=True).stdout
        print(f"seed {seed}: {output.splitlines()[-1].strip('= ')}: ", end="", flush=True)
        scoring = [sys.executable, HERE / "planted/score.py", suite / "truth.json", report]
        perfect = subprocess.run(scoring).returncode == 0
        perfect &= replays_fail(suite, report)
        print("" if perfect else output, end="")
        return perfect


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--filler", help="how many sound tests to add to a generated suite")
    parser.add_argument(
        "--planted",
        choices=("suite", "rare", "app"),
        default="suite",
        help="app needs pytest-django",
    )
    args, options = parser.parse_known_args()
    sizes = ["--filler", args.filler] if args.filler else []
    perfect = sum(score(args.planted, seed, options, sizes) for seed in range(1, args.seeds + 1))
    print(f"perfect for {perfect} of {args.seeds} seeds")
    sys.exit(perfect < args.seeds)


if __name__ == "__main__":
    main()
