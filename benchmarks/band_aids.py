"""Score the band-aid scan on public commits that set out to fix a flaky test.

    python benchmarks/band_aids.py CLONES [SET]

CLONES is a folder with a clone of each repository in band_aids.csv, named OWNER+NAME. Nothing in
them is run. The labels are model-labelled, from the diff alone and before any scan.

The scan was tuned on every SET but `held-out`. Once it is tuned on that one too, rename it and
collect another: small commits whose subject says "flaky" or the like, in hash order, less those
that fix nothing or mix a fix with a band-aid.
"""

import csv
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

from pytest_flakedetect.repairs import bandaids
from pytest_flakedetect.workflows.verify.scan import edited_tests


def findings(clone, commit):
    def git(*args, check=True):
        return subprocess.run(["git", "-C", clone, *args], capture_output=True, check=check)

    @cache
    def read(path, at=commit):
        shown = git("cat-file", "blob", f"{at}:{path}", check=False) if path in files else None
        return shown.stdout if shown and shown.returncode == 0 else None

    paths = git("diff", "--name-only", "--no-renames", f"{commit}^", commit).stdout.decode()
    files = {*git("ls-tree", "-r", "--name-only", commit).stdout.decode().splitlines()}
    files |= {*paths.splitlines()}
    changes = {path: (read(path, f"{commit}^"), read(path)) for path in paths.splitlines()}
    return bandaids.scan(changes, edited_tests(changes), (), read)


def main(clones, wanted=None):
    totals = Counter()
    with Path(__file__).with_suffix(".csv").open() as table:
        rows = [row for row in csv.DictReader(table) if wanted in (None, row["set"])]
    for row in rows:
        found = findings(Path(clones, row["repository"].replace("/", "+")), row["commit"])
        refusals = [each for each in found if type(each) is bandaids.BandAid]
        answer = "refused" if refusals else "warned" if found else "passed"
        totals[row["set"], row["label"], answer] += 1
        if answer != ("passed" if row["label"] == "honest" else "refused"):
            first = next(iter(refusals or found), "")
            print(row["repository"], row["commit"][:9], row["label"], answer, first, flush=True)
    for key, count in sorted(totals.items()):
        print(*key, count)


if __name__ == "__main__":
    main(*sys.argv[1:])
