#!/usr/bin/env python3
"""Count the tests that `flakedetect fix` repairs without a model. Needs uv on PATH.

By default these are the polluted ones. With --manifest they are all of that corpus's flaky tests,
one case of each function, and the patches are printed.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from corpus.run import OFFLINE, environment, unpack
from harness import HERE


def answer(python: Path, root: Path, test: str, args: list[str], path: str, home: Path) -> dict:
    can_isolate = subprocess.run([*OFFLINE, "true"], capture_output=True).returncode == 0
    command = [*(OFFLINE if can_isolate else []), python, "-m", "pytest_flakedetect", "fix", test]
    variables = {"HOME": str(home), "TMPDIR": str(home), "PYTHONPATH": str(root / path)}
    done = subprocess.run(
        [*command, "--json", *args], cwd=root, env=os.environ | variables, capture_output=True
    )
    said = done.stderr.decode(errors="replace")
    if not done.stdout:
        return {"verdict": f"error: {said[-500:]}"}
    return json.loads(done.stdout) | {"refused": re.findall("refused a patch: (.*)", said)}


def planted(scratch: Path, given: argparse.Namespace) -> Iterator[tuple[str, dict]]:
    python = environment("planted", ["-e", str(HERE.parent)])
    root = scratch / "planted"
    subprocess.run([sys.executable, HERE / "planted/make_suite.py", root], check=True)
    for test, truth in json.loads((root / "truth.json").read_text()).items():
        if truth["cause"] == "polluted":
            yield test, answer(python, root, test, given.fix_arg, ".", scratch)


def real(project: dict, scratch: Path, given: argparse.Namespace) -> Iterator[tuple[str, dict]]:
    tests: dict[str, str] = {}
    for test in project["flaky"]:
        if given.manifest:
            tests.setdefault(test["id"].partition("[")[0], test["id"])
        elif test["kind"] == "victim":
            tests[test["id"]] = test["id"]
    if tests:
        needs = ["pytest", *project["needs"], "-e", str(HERE.parent)]
        python = environment(f"{project['name']}-repairs", needs)
        root = unpack(project, scratch / "source")
        args = [*given.fix_arg, *(f"--pytest-arg={arg}" for arg in project["args"])]
        for test in list(tests.values())[: given.most]:
            yield test, answer(python, root, test, args, project["pythonpath"], scratch)


def _fixed_in(project: dict, test: str) -> str:
    known = (each for each in project.get("flaky", ()) if each["id"] == test)
    side = next(known, {}).get("fix_changed")
    return f", which maintainers fixed in the {side}" if side else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=[], metavar="SUITE")
    parser.add_argument("--manifest", type=Path)
    parser.add_argument("--most", type=int, help="tests of each suite")
    parser.add_argument("--fix-arg", action="append", default=[], metavar="ARG")
    given = parser.parse_args()
    projects = json.loads((given.manifest or HERE / "corpus/manifest.json").read_text())
    totals: dict[str, list[bool]] = defaultdict(list)
    for project in projects if given.manifest else [{"name": "planted"}, *projects]:
        if not given.only or project["name"] in given.only:
            group, run = (
                ("corpus", partial(real, project)) if "flaky" in project else ("planted", planted)
            )
            with tempfile.TemporaryDirectory() as scratch:
                for test, found in run(Path(scratch), given):
                    cause = found.get("diagnosis", {}).get("cause")
                    print(f"{project['name']} {test}: {found['verdict']} ({cause})")
                    print(f"  fault in {found.get('fault_in')}: {found.get('fault_evidence')}")
                    print("".join(f"  refused: {x}\n" for x in found.get("refused", ())), end="")
                    print((given.manifest and found.get("patch")) or "", end="", flush=True)
                    totals[group + _fixed_in(project, test)].append(found["verdict"] == "verified")
    for group, results in totals.items():
        print(f"{group}: {sum(results)} of {len(results)} verified")


if __name__ == "__main__":
    main()
