"""Environments, generated suites and side-by-side timing for the benchmarks."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

HERE = Path(__file__).parent
ROUNDS = 20
TOOLS = {
    "ours": [f"{HERE.parent}"],
    "loop": ["pytest", "pytest-randomly"],
    "flakefinder": ["pytest", "pytest-flakefinder"],
    "pollution": ["pytest", "detect-test-pollution"],
}
Times = list[float]


class Bench:
    def __init__(self, scratch: Path, repeats: int) -> None:
        self.scratch = scratch
        self.repeats = repeats
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("PYTHON", "PYTEST", "FLAKEDETECT", "GITHUB_", "TF_BUILD"))
        }
        self.bin = cache(self._install)

    def _install(self, tool: str, *extras: str) -> Path:
        """Each tool has an environment of its own, so that none pays for another's plugins."""
        folder = self.scratch / "environments" / f"{tool}-{abs(hash(extras))}"
        subprocess.run(["uv", "venv", "-q", "-p", sys.executable, folder], check=True)
        install = ["uv", "pip", "install", "-q", "--reinstall-package", "pytest-flakedetect"]
        install.append("--compile-bytecode")  # as pip does; else the first turn pays for it
        subprocess.run([*install, "-p", folder / "bin/python", *TOOLS[tool], *extras], check=True)
        return folder / "bin"

    def generate(self, name: str, *options: object, script: str = "make_suite.py") -> Path:
        folder = self.scratch / name
        if not folder.exists():
            maker = HERE / "planted" / script
            subprocess.run([sys.executable, maker, folder, *map(str, options)], check=True)
            self.commit(folder)
        return folder

    def commit(self, folder: Path) -> None:
        (folder / ".gitignore").write_text("__pycache__/\n")
        identity = ["-c", "user.name=benchmark", "-c", "user.email=benchmark@example.invalid"]
        for words in (
            ["init", "-qb", "main"],
            ["add", "-A"],
            [*identity, "commit", "-qm", "suite"],
        ):
            subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)

    def run(self, folder: Path, *command: object, codes: Sequence[int] = (0,)) -> str:
        words = [str(word) for word in command]
        done = subprocess.run(words, cwd=folder, env=self.environment, capture_output=True)
        output = (done.stdout + done.stderr).decode(errors="replace")
        if done.returncode not in codes:
            sys.exit(f"{' '.join(words)} exited with {done.returncode}:\n{output[-3000:]}")
        return output

    def pytest(
        self,
        tool: str,
        folder: Path,
        *args: str,
        extras: Sequence[str] = (),
        codes: Sequence[int] = (0,),
    ) -> Callable[[], object]:
        """What to time: one run, or for the loop and flakefinder their 20 repeats."""
        program = self.bin(tool, *extras) / "pytest"
        self.run(folder, program, "--collect-only", "-q", *args, codes=codes)  # writes bytecode
        if tool == "flakefinder":
            args = (*args, "--flake-finder", f"--flake-runs={ROUNDS}")
            codes = (0, 1)  # it raises false alarms on tests that cannot run twice in a process

        def work() -> None:
            if any(arg.startswith("--flake-detect") for arg in args):
                shutil.rmtree(folder / ".flakedetect", ignore_errors=True)
            for _ in range(ROUNDS if tool == "loop" else 1):
                self.run(folder, program, "-q", *args, codes=codes)

        return work

    def race(
        self, entrants: Mapping[str, Callable[[], object]], repeats: int | None = None
    ) -> dict[str, Times]:
        """Take turns, so that a drift in the machine's speed hits every entrant."""
        times: dict[str, Times] = {name: [] for name in entrants}
        for _ in range(repeats or self.repeats):
            for name, work in entrants.items():
                began = time.perf_counter()
                work()
                times[name].append(time.perf_counter() - began)
        return times

    def peak_megabytes(self, folder: Path, *command: object) -> float:
        """The most memory that this one process held, without its children. Linux only."""
        words = [str(word) for word in command]
        peak = 0.0
        quiet = subprocess.DEVNULL
        with subprocess.Popen(words, cwd=folder, env=self.environment, stdout=quiet) as process:
            while process.poll() is None:
                with contextlib.suppress(OSError):
                    status = Path(f"/proc/{process.pid}/status").read_text()
                    peak = (
                        int(found[1]) / 1024
                        if (found := re.search(r"HWM:\s*(\d+)", status))
                        else peak
                    )
                time.sleep(0.02)
        return peak

    def peak_of_all(self, folder: Path, *command: object) -> float:
        """In megabytes, with all descendants. A page that they share counts once. Linux only."""
        words, peak, quiet = [str(word) for word in command], 0, subprocess.DEVNULL
        with subprocess.Popen(words, cwd=folder, env=self.environment, stdout=quiet) as process:
            while process.poll() is None:
                peak = max(peak, _kilobytes(str(process.pid)))
                time.sleep(1)  # reading a large process's pages slows it
        return peak / 1024


def _kilobytes(pid: str) -> int:
    with contextlib.suppress(OSError):
        sizes = re.findall(r"\nPss:\s*(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [child for each in lists for child in each.read_text().split()]
        return sum(map(int, sizes)) + sum(map(_kilobytes, children))
    return 0


def spread(values: Sequence[float], unit: str, digits: int = 1) -> str:
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:.{digits}f}{unit} ({low:.{digits}f} to {high:.{digits}f})"


def row(work: str, ours: str, other: str, result: str) -> None:
    print(f"| {work} | {ours} | {other} | {result} |", flush=True)


def compare(
    work: str, times: Mapping[str, Times], ours: str, other: str, faster: bool = True
) -> None:
    """Print the ratio of each turn's pair of times: its median, least and greatest."""
    pairs = zip(times[ours], times[other], strict=True)
    ratios = [theirs / mine if faster else mine / theirs for mine, theirs in pairs]
    seconds = {name: f"{name} {statistics.median(times[name]):.2f} s" for name in (ours, other)}
    verdict = spread(ratios, "x", 2) + (" faster" if faster else " the time")
    row(work, seconds[ours], seconds[other], verdict)
