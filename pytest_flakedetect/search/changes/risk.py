"""Which tests a change puts at risk, and why."""

from __future__ import annotations

import inspect
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import pytest

from pytest_flakedetect.checkout.vcs.changes import FileChange
from pytest_flakedetect.engine import internals
from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.engine.messages import Read
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.search.changes.data_readers import DataReaders, real
from pytest_flakedetect.search.changes.edits import Edits, read_edits
from pytest_flakedetect.search.changes.import_graph import ImportGraph

# File -> line -> each "test|phase" that executed it. "" stands for import time.
Contexts = Mapping[Path, Mapping[int, Iterable[str]]]
_SET_UP = ("setup", "teardown")


def _home(function: object) -> tuple[Path, str] | None:
    function = inspect.unwrap(function) if callable(function) else None
    code = getattr(function, "__code__", None)
    return (real(code.co_filename), getattr(function, "__qualname__", "")) if code else None


class Risk:
    def __init__(
        self, changes: Sequence[FileChange], items: Sequence[pytest.Item], root: Path, top: Path
    ) -> None:
        self.reasons: dict[str, str] = {}
        self.reached: set[str] = set()  # those of them that the change itself bears on
        self._items = items
        self._root = real(root)
        self._graph = ImportGraph(top)
        self._changes = {change.path: change for change in changes}
        self._edits = {c.path: read_edits(c) for c in changes if c.path.suffix == ".py"}
        self._mapped: set[Path] = set()
        self._by_file: dict[Path, list[pytest.Item]] = defaultdict(list)
        for item in items:
            self._by_file[real(item.path)].append(item)
            self._check_test(item)
        self._check_fixtures()
        self.data_files = {c.path: self._shown(c.path) for c in changes if c.path.suffix != ".py"}
        self._readers = DataReaders(self.data_files, self._by_file, self._graph)

    @property
    def sources(self) -> list[Path]:
        """The changed files whose users only a measured run can tell."""
        return [
            path
            for path, edits in self._edits.items()
            if path.exists()
            and (
                self._has_edited_helper(path)
                if self._is_test_code(path)
                else edits.run_lines or edits.at_import
            )
        ]

    @property
    def unmapped(self) -> list[str]:
        return sorted(self._shown(path) for path in self._changes.keys() - self._mapped)

    def _is_test_code(self, path: Path) -> bool:
        items = self._by_file.get(path, ())
        return path.name == "conftest.py" or any(isinstance(i, pytest.Function) for i in items)

    def _has_edited_helper(self, path: Path) -> bool:
        """Other files may import it, or ask for it by name as they run."""
        homes = (_home(getattr(item, "function", None)) for item in self._by_file.get(path, ()))
        return bool(self._edits[path].functions - {home[1] for home in homes if home})

    def _shown(self, path: Path) -> str:
        return relative_path(path, self._root).replace(os.sep, "/")

    def _choose(self, tests: Iterable[str], path: Path, reason: str) -> None:
        for test in tests:
            self.reasons.setdefault(test, reason)
            self.reached.add(test)
            self._mapped.add(path)

    def _check_test(self, item: pytest.Item) -> None:
        file = real(item.path)
        home = _home(getattr(item, "function", None)) if self._edits else None
        change = self._changes.get(file)
        if change is not None and (change.is_new or home is None):
            self._choose(
                [item.nodeid], file, "in a new file" if change.is_new else "its file changed"
            )
        if home is not None and home[0] in self._edits:
            edits = self._edits[home[0]]
            if home[1] in edits.functions:
                self._choose([item.nodeid], home[0], "new or edited")
            elif home[1] in edits.users:
                self._choose([item.nodeid], home[0], "uses edited code in its file")
        if file in self._edits and self._surroundings_changed(item, self._edits[file]):
            self._choose([item.nodeid], file, "its class or module set-up changed")

    def _surroundings_changed(self, item: pytest.Item, edits: Edits) -> bool:
        classes = {cls.__qualname__ for cls in getattr(getattr(item, "cls", None), "__mro__", ())}
        set_ups = [name.rpartition(".") for name in edits.functions | edits.users]
        owners = {owner for owner, _, name in set_ups if name.lower().startswith(_SET_UP)}
        return edits.whole_file or "" in owners or bool(classes & (edits.classes | owners))

    def _check_fixtures(self) -> None:
        fixtures: dict[Path, set[str]] = defaultdict(set)
        home_of = cache(_home)
        for item in self._items if self._edits else ():
            for name, function in internals.fixture_functions(item):
                home = home_of(function)
                edits = self._edits.get(home[0]) if home else None
                if home and edits and home[1] in edits.functions | edits.users:
                    fixtures[home[0]].add(home[1])
                    self._choose([item.nodeid], home[0], f"uses the edited fixture {name}")
        for path, edits in self._edits.items():
            hooks = any(name.startswith("pytest_") for name in edits.functions | edits.users)
            if path.name == "conftest.py" and (edits.whole_file or hooks or not fixtures[path]):
                below = [i for i in self._items if real(i.path).is_relative_to(path.parent)]
                reason = f"under the edited {self._shown(path)}"
                self._choose((item.nodeid for item in below), path, reason)

    def add_readers(self, collecting: Sequence[Read], rounds: Sequence[JobResult] | None) -> None:
        """Of the changed data files. `rounds` is None if none of the whole suite will run."""
        guessed = self._readers.guessed() if rounds is None else ()
        for chosen in (*self._readers.seen(collecting, rounds or ()), *guessed):
            self._choose(*chosen)

    def add_users_of_sources(self, contexts: Contexts | None) -> None:
        """Without a measured run, every test that imports a changed module counts."""
        known = {item.nodeid for item in self._items}
        shared = {item.nodeid: set(internals.shared_fixtures(item)) for item in self._items}
        for path in self.sources:
            edits, name = self._edits[path], self._shown(path)
            lines = (contexts or {}).get(path, {})
            measured = contexts is not None and path in contexts
            at_import = edits.at_import or not measured
            built: set[object] = set()
            for line in sorted(edits.run_lines & lines.keys()):
                ran = [context.rpartition("|") for context in lines[line]]
                self._choose(
                    known.intersection(t for t, _, _ in ran), path, f"executed {name}:{line}"
                )
                built.update(*(shared.get(test, ()) for test, _, phase in ran if phase != "run"))
                at_import |= "" in lines[line]
            sharers = (test for test, fixtures in shared.items() if fixtures & built)
            self._choose(sharers, path, f"shares a fixture with a test that executed {name}")
            if at_import and not self._is_test_code(path):
                users = known.intersection(
                    c.rpartition("|")[0] for each in lines.values() for c in each
                )
                importers = self._graph.importers_of(path, self._by_file)
                users.update(item.nodeid for file in importers for item in self._by_file[file])
                how = "whose run-once code changed" if measured else "which changed"
                self._choose(users, path, f"uses {name}, {how}")


def read_contexts(folder: str, files: Sequence[Path]) -> Contexts | None:
    """From pytest-cov's per-test contexts. None if the measuring round left no data."""
    from coverage import CoverageData

    contexts: dict[Path, dict[int, set[str]]] = {}
    data_files = sorted(Path(folder).glob("data-*"))
    for data_file in data_files:
        data = CoverageData(str(data_file))
        data.read()
        for measured in data.measured_files():
            if real(measured) in files:
                lines = contexts.setdefault(real(measured), defaultdict(set))
                for line, names in data.contexts_by_lineno(measured).items():
                    lines[line].update(names)
    return contexts if data_files else None
