"""Choose the tests to run right after a patched polluter, where no other can clean up between."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from pytest_flakedetect.lab.patches import content
from pytest_flakedetect.lab.project import Project

MOST_FILES = 20


def follow_up_orders(
    project: Project, culprits: Sequence[str], changed: Sequence[str]
) -> list[tuple[str, ...]]:
    """The rest of their own files, then the files that share the rarest names with the changed."""
    suite = project.suite
    first = [test for test in dict.fromkeys(culprits) if test in suite.cases]
    if not first:
        return []
    tests = defaultdict(list)
    for test in suite.ids:
        if test not in first:
            tests[suite.cases[test].file].append(test)
    own, names = suite.files(first), {file: _names(Path(project.root, file)) for file in tests}
    touched = set().union(*(_names(Path(project.root, file)) for file in changed))
    users = Counter(name for each in names.values() for name in each & touched)

    def distance(file: str) -> tuple[bool, float]:
        return file not in own, -sum(1 / users[name] for name in sorted(names[file] & touched))

    nearest = sorted(tests, key=distance)[:MOST_FILES]
    return [suite.arrange([*first, *tests[file]]) for file in nearest]


def _names(path: Path) -> set[bytes]:
    return set(re.findall(rb"\w+", content(path) or b""))
