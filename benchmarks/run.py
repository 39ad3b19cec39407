#!/usr/bin/env python3
"""Run the benchmarks and print a Markdown table. Needs Linux, git and uv on PATH."""

from __future__ import annotations

import argparse
import os
import platform
import tempfile
from pathlib import Path

import applications
import defaults
import detection
import history
import imports
import server
from harness import Bench

SCENARIOS = {
    scenario.__name__.replace("_", "-"): scenario
    for module in (detection, applications, imports, history, server)
    for scenario in module.SCENARIOS
} | defaults.SCENARIOS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("| Work | Ours | Against | Median (least to greatest) |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory(prefix="flakedetect-benchmark-") as scratch:
        bench = Bench(Path(scratch), args.repeats)
        for name in args.only:
            SCENARIOS[name](bench)


if __name__ == "__main__":
    main()
