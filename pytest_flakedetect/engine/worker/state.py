"""See which process state a test leaves changed. No code of the project's is run."""

from __future__ import annotations

import logging
import os
import random
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.engine.worker.graph import ObjectGraph, namespace
from pytest_flakedetect.factors.random_seed import Seeder

# Patches often land here, even when the project does not import them by name.
_ALWAYS_WATCHED = ("builtins", "time", "datetime", "os", "socket", "subprocess", "uuid", "random")
_NEVER_WATCHED = ("sys", "pytest", "_pytest", "pluggy", "pytest_flakedetect", "logging", "warnings")


class StateWatch:
    def __init__(self, root: str, seeder: Seeder | None) -> None:
        self._root = os.path.join(root, "")
        self._seeder = seeder
        self._getcwd, self._environ, self._random_state = os.getcwd, os.environ, random.getstate
        self._graph = ObjectGraph()
        self._modules: dict[str, Any] = {}
        self._watch_new_modules()
        self._readings = dict(self._read())

    def changes(self, made_files: Iterable[str]) -> list[Leak]:
        """What differs since the last call."""
        before, after = self._readings, dict(self._read())
        self._readings = after
        found = [
            change
            for change in {**before, **after}
            if before.get(change) != after.get(change)
            and (change.kind != "random" or (change in before and change in after))
        ]
        found += self._graph.changes()
        found += self._module_changes()
        found += [Leak(path.removeprefix(self._root), "file") for path in made_files]
        return found[:50]

    def _read(self) -> Iterator[tuple[Leak, object]]:
        for name, value in self._environ.items():
            if name != "PYTEST_CURRENT_TEST":
                yield Leak(f"os.environ[{name!r}]", "environ"), value
        try:
            yield Leak("os.getcwd()", "cwd"), self._getcwd()
        except OSError:
            yield Leak("os.getcwd()", "cwd"), "deleted"
        yield Leak("sys.path", "sys.path"), list(map(id, sys.path))
        yield Leak("sys.meta_path", "other"), list(map(id, sys.meta_path))
        yield Leak("sys.argv", "list", "sys", "sys.argv"), list(map(id, sys.argv))
        yield Leak("sys.getrecursionlimit()", "other"), sys.getrecursionlimit()
        yield Leak("warnings.filters", "other"), list(map(id, warnings.filters))
        yield Leak("threading.enumerate()", "threads"), set(map(id, threading.enumerate()))
        if self._seeder and self._seeder.project_seeds:
            yield Leak("random.getstate()", "random"), self._random_state()
        for name in ("unittest.mock", "mock.mock"):
            patches = getattr(namespace(sys.modules.get(name)).get("_patch"), "_active_patches", ())
            if patches:
                yield Leak(f"{name.removesuffix('.mock')}.mock.patch", "patch"), len(patches)
        yield from self._read_logging()

    def _read_logging(self) -> Iterator[tuple[Leak, object]]:
        yield Leak("logging.disable()", "logging-disable"), logging.root.manager.disable
        for name, logger in [("", logging.root), *logging.root.manager.loggerDict.items()]:
            if not issubclass(type(logger), logging.Logger):
                continue
            fields = namespace(logger)
            handlers = [
                (id(handler), *(id(namespace(handler).get(key)) for key in ("formatter", "stream")))
                for handler in fields["handlers"]
                if not type(handler).__module__.startswith("_pytest")
            ]
            filters = list(map(id, fields["filters"]))
            reading = (fields["level"], fields["propagate"], fields["disabled"], handlers, filters)
            if reading != (0, True, False, [], []):
                yield Leak(f"logging.getLogger({name!r})", "logging"), reading

    def _module_changes(self) -> list[Leak]:
        now, before = sys.modules, self._modules
        found = [
            Leak(f"sys.modules[{name!r}]", "sys.modules")
            for name, module in before.items()
            if now.get(name) is not module
        ]
        if found or len(now) != len(before):
            found += [
                Leak(f"sys.modules[{name!r}]", "import")
                for name in list(now)
                if name not in before and name.rpartition(".")[0] in ("", *before)
            ][:5]
            self._watch_new_modules()
        return found

    def _watch_new_modules(self) -> None:
        known, self._modules = self._modules, dict(sys.modules)
        new = {name: each for name, each in self._modules.items() if known.get(name) is not each}
        own = {name: module for name, module in new.items() if self._is_own(module)}
        self._graph.own_modules.update(own)
        # Source first: an object is named after the first module that is seen to hold it.
        for name in sorted(own, key=lambda name: ("test" in name, name)):
            self._graph.add_module(name, own[name], deep=True)
        used = {name for name in _ALWAYS_WATCHED if name in new}
        by_identity = {id(module): name for name, module in self._modules.items()}
        for module in own.values():
            used.update(filter(None, map(by_identity.get, map(id, namespace(module).values()))))
        for name in sorted(used - self._graph.own_modules):
            package = name.partition(".")[0]
            if package not in _NEVER_WATCHED:
                deep = package not in sys.stdlib_module_names
                self._graph.add_module(name, self._modules[name], deep=deep)

    def _is_own(self, module: object) -> bool:
        file = namespace(module).get("__file__")
        if type(file) is not str or "site-packages" in file:
            return False
        return file.startswith(self._root) and f"{os.sep}pytest_flakedetect{os.sep}" not in file
