"""Which tests depend on a data file, going by who was seen to open it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

import pytest

from pytest_flakedetect.engine import internals
from pytest_flakedetect.engine.jobs import JobResult
from pytest_flakedetect.engine.messages import Read
from pytest_flakedetect.search.changes.import_graph import ImportGraph

Chosen = tuple[list[str], Path, str]  # tests, the data file, and why


@cache
def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


class DataReaders:
    def __init__(
        self,
        files: Mapping[Path, str],
        by_file: Mapping[Path, Sequence[pytest.Item]],
        graph: ImportGraph,
    ) -> None:
        """`files` are the changed ones, each with its name as it is shown."""
        self._files = files
        self._by_file = by_file
        self._graph = graph
        self._users_of = cache(self._find_users)

    def seen(self, collecting: Sequence[Read], rounds: Sequence[JobResult]) -> Iterator[Chosen]:
        """The most direct reason first."""
        readers: dict[Path, set[str]] = defaultdict(set)
        reads: dict[Read, None] = {}
        for test, read in (pair for result in rounds for pair in result.reads):
            if real(read.path) in self._files:
                readers[real(read.path)].add(test)
                reads[read] = None
        for path, tests in readers.items():
            yield sorted(tests), path, f"opened {self._files[path]}"
        for read in dict.fromkeys((*collecting, *reads)):
            if (name := self._files.get(path := real(read.path))) is None:
                continue
            if read.fixture:
                yield self._sharers[read.fixture], path, f"shares a fixture that opened {name}"
            elif read.importing or read not in reads:
                module = read.importing or read.opener
                yield self._users_of(module), path, f"uses a module that opened {name} at import"
            elif _is_cached(path, readers[path], rounds):
                why = f"uses a module that opened {name} once, and keeps it"
                yield self._users_of(read.opener), path, why

    def guessed(self) -> Iterator[Chosen]:
        """Without a run of the whole suite, every test that imports the file's name counts."""
        for path, name in self._files.items():
            for module in self._graph.naming(path.name):
                yield self._users_of(str(module)), path, f"uses a module that names {name}"

    @cached_property
    def _sharers(self) -> dict[str, list[str]]:
        tests = defaultdict(list)
        for item in (item for items in self._by_file.values() for item in items):
            # The fixture of a plugin goes by its bare name.
            for name in {*internals.shared_fixtures(item), *getattr(item, "fixturenames", ())}:
                tests[name].append(item.nodeid)
        return tests

    def _find_users(self, module: str) -> list[str]:
        if not module:
            return []
        files = {real(module), *self._graph.importers_of(real(module), self._by_file)}
        if real(module).name == "conftest.py":
            files.update(f for f in self._by_file if f.is_relative_to(real(module).parent))
        return [item.nodeid for file in files for item in self._by_file.get(file, ())]


def _is_cached(path: Path, readers: set[str], rounds: Sequence[JobResult]) -> bool:
    """Whether a reader did without the file in some round, where another had opened it."""
    for result in rounds:
        opened = {test for test, read in result.reads if real(read.path) == path}
        if opened and readers & result.ends.keys() - opened:
            return True
    return False
