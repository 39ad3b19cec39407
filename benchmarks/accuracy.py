#!/usr/bin/env python3
"""Score detection on a fresh planted suite for each seed. Uses the pytest of this Python."""

from __future__ import annotations

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import HERE


def score(kind: str, seed: int, options: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        suite, report = Path(scratch, "suite"), Path(scratch, "report.json")
        if kind == "rare":
            shutil.copytree(HERE / "planted/rare", suite)
        else:
            subprocess.run([sys.executable, HERE / f"planted/make_{kind}.py", suite], check=True)
        flags = ["--flake-detect=20", f"--flake-seed={seed}", f"--flake-json={report}", *options]
        pytest = [sys.executable, "-m", "pytest", "--tb=no", *flags]
        output = subprocess.run(pytest, cwd=suite, capture_output=True, text=True).stdout
        print(f"seed {seed}: {output.splitlines()[-1].strip('= ')}: ", end="", flush=True)
        scoring = [sys.executable, HERE / "planted/score.py", suite / "truth.json", report]
        perfect = subprocess.run(scoring).returncode == 0
        print("" if perfect else output, end="")
        return perfect


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument(
        "--planted",
        choices=("suite", "rare", "app"),
        default="suite",
        help="app needs pytest-django",
    )
    args, options = parser.parse_known_args()
    perfect = sum(score(args.planted, seed, options) for seed in range(1, args.seeds + 1))
    print(f"perfect for {perfect} of {args.seeds} seeds")
    sys.exit(perfect < args.seeds)


if __name__ == "__main__":
    main()
