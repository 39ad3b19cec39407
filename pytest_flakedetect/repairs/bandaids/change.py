"""Both sides of a change, and which of its code the verified tests depend on."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator, Mapping
from difflib import SequenceMatcher
from fnmatch import fnmatch
from functools import cache, cached_property, partial

from .finding import BandAid, finding
from .project import Module, Place, Project, folders_above
from .syntax import Function, Tree, is_set_up, last_name, line_of, names, walk

Changes = Mapping[str, tuple[bytes | None, bytes | None]]
_MOST_MODULES = 200
_RENAMED = 0.6


def _likeness(*tests: Function) -> float:
    old, new = ([name for n in walk(test.body) if (name := last_name(n))] for test in tests)
    return SequenceMatcher(None, old, new, autojunk=False).quick_ratio()


def _split(node_id: str) -> tuple[str, str]:
    path, _, name = node_id.partition("::")
    return path, name.partition("[")[0]


class Change:
    def __init__(
        self,
        changes: Changes,
        tests: Collection[str],
        culprits: Collection[str],
        read: Callable[[str], bytes | None],
    ) -> None:
        def content(side: int, path: str) -> bytes | None:
            return changes[path][side] if path in changes else read(path)

        self.victims = {_split(test) for test in tests}
        self.culprits = {_split(culprit) for culprit in culprits}
        self.targets = self.victims | self.culprits
        test_files = {path for path, _ in self.targets if path.endswith(".py")}
        self.changed = sorted(path for path, (old, new) in changes.items() if old != new)
        load = cache(partial(Tree, test_files))  # both sides share a file that is the same
        self.old, self.new = (Project(partial(content, side), load) for side in (0, 1))
        self._python = [path for path in self.changed if path.endswith(".py")]
        for path in self._python:  # what cannot be read on one side is left out on both
            self.old.module(path), self.new.module(path)
            if path in self.old.unreadable | self.new.unreadable:
                self.old.modules[path] = self.new.modules[path] = None
        self.renamed = [test for path in self._python for test in self._undo_renaming(path)]
        self._reached: set[tuple[str, str]] = set()
        self.used: set[str] = set()
        self._reach(self.old, test_files)
        self._reach(self.new, test_files)
        # Unchanged files take part because a changed constant changes what they do.
        self.paths = sorted({*self._python, *test_files, *(path for path, _ in self._reached)})
        self._old_tests = {t.name for old in self.modules(self.old) for t in old.tests.values()}
        self._old_names = {last_name(n) for old in self.modules(self.old) for n in old.nodes}
        old, new = (
            {each for module in self.modules(project) for each in module.definitions}
            for project in (self.old, self.new)
        )
        self._edits = old ^ new
        self._edited = self._edited_names({each[:2] for each in old})

    def modules(self, project: Project) -> Iterator[Module]:
        return filter(None, map(project.module, self.paths))

    def _edited_names(self, known: set[tuple[str, str]]) -> set[str]:
        """Constants and test code whose definition changed, or uses such a name."""
        edited = {name for path, name, _, shared in self._edits if shared and (path, name) in known}
        defined = [
            (name, module.names_in(value))
            for module in self.modules(self.new)
            for (scope, name), (*_, value) in module.bindings.items()
            if not isinstance(scope, Function) and module.shapes_its_users(value)
        ]
        for _ in range(3):
            edited |= {name for name, words in defined if edited & words}
        return edited

    def affects(self, module: Module, function: Function) -> bool:
        own = any(edit[:2] == (module.path, function.name) for edit in self._edits)
        return own or bool(self._edited & module.names_in(function))

    def nodes(self, module: Module) -> list[ast.AST]:
        """All but those of functions that mean the same on both sides, which saves most time."""
        parts = module.parts.items()
        return [n for f, nodes in parts if f is None or self.affects(module, f) for n in nodes]

    def _undo_renaming(self, path: str) -> Iterator[Function]:
        """A renamed test gets its old name back, so that it is compared with its old self."""
        old, new = self.old.module(path), self.new.module(path)
        if not (old and new):
            return
        was, now = ({test.name: test for test in side.tests.values()} for side in (old, new))
        added = [test for name, test in now.items() if name not in was]
        for before in (test for name, test in was.items() if name not in now):
            likeness = {after: _likeness(before, after) for after in added}
            if added and likeness[after := max(added, key=likeness.__getitem__)] > _RENAMED:
                added.remove(after)
                after.name = before.name
                yield after
        new.name_functions()

    @cached_property
    def counterparts(self) -> list[tuple[Module, Function, Module, Function]]:
        """Each function of the base's test code and its new version, perhaps in another file."""
        added = {
            function.name: (new, function)
            for new in self.modules(self.new)
            for name, function in new.tests.items()
            if name not in getattr(self.old.module(new.path), "tests", ())
        }
        pairs = []
        for old in self.modules(self.old):
            new = self.new.module(old.path)
            for name, before in old.functions.items() if old.is_test_code else ():
                if new and name in new.functions:
                    pairs.append((old, before, new, new.functions[name]))
                elif name in old.tests and before.name in added:
                    pairs.append((old, before, *added[before.name]))
        return pairs

    def _reach(self, project: Project, test_files: set[str]) -> None:
        """Follow calls by bare name, since the type of an object is not known."""
        conftests = [f"{up}/conftest.py".lstrip("/") for f in test_files for up in folders_above(f)]
        modules = list(filter(None, map(project.module, sorted({*test_files, *conftests}))))
        changed = list(filter(None, map(project.module, self._python)))
        # The list grows as it goes, unless only tests changed: then their own imports are enough.
        for module in modules[:] if all(each.holds_tests for each in changed) else modules:
            for dotted in [*module.imports.values(), *module.star_imports]:
                for name in (dotted, dotted.rpartition(".")[0] + "."):
                    found = module.imported(name) if name != "." or dotted[0] == "." else None
                    if found and found not in modules and len(modules) < _MOST_MODULES:
                        modules.append(found)
        modules += [module for module in changed if module not in modules]
        waiting = [(m, name, node) for m in modules for name, node in m.functions.items()]
        used: set[str] = set()
        while True:
            ready = {entry for entry in waiting if self._is_used(*entry, used)}
            if not ready:
                self.used |= used
                return
            waiting = [entry for entry in waiting if entry not in ready]
            for module, name, node in ready:
                self._reached.add((module.path, name))
                for word in module.names_in(node):
                    used |= {word, module.imports.get(word, word).rpartition(".")[2]}
                    values = module.bindings.get((module.tree, word), [])
                    used |= names(value for value in values if isinstance(value, ast.expr))

    def _is_used(self, module: Module, name: str, node: Function, used: set[str]) -> bool:
        if module.is_test(node):
            inherited = any(wanted.endswith(f"::{node.name}") for _, wanted in self.targets)
            return inherited or self.is_target(module.path, name)
        implicit = node.name.startswith("__") or node.name == "run"
        if node.name in used or (implicit and name.split("::")[0] in used):
            return node.name not in ("__init__", "__call__") or name.split("::")[0] in used
        return module.is_test_code and is_set_up(node)

    def may_hold_tests(self, pattern: str) -> bool:
        """Whether ignoring a path or glob could lose tests. `build` and `setup.py` cannot."""
        glob = f"*/{pattern.removeprefix('./').rstrip('/')}"
        paths = [f"/{path}" for path, _ in self.targets]
        known = any(fnmatch(path, glob) or fnmatch(path, f"{glob}/*") for path in paths)
        return known or "test" in pattern.lower()

    def is_target(self, path: str, name: str) -> bool:
        return any(
            path == file and (not wanted or f"{name}::".startswith(f"{wanted}::"))
            for file, wanted in self.targets
        )

    def matters(self, module: Module, node: ast.AST) -> bool:
        """All test code matters, as any test may be a polluter; source only if a test uses it."""
        function = module.outermost(node)
        if function is None:
            old = self.old.module(module.path)
            tests = module.tests.values()
            return bool(old) or not tests or any(self.matters(module, test) for test in tests)
        if (module.path, module.qualified(function)) in self._reached:
            return True
        if module.is_test(function):
            return function.name in self._old_tests
        known = function.name in self._old_names or function.name.startswith("pytest_")
        return module.is_test_code and (known or self._is_mentioned(module, function))

    def _is_mentioned(self, module: Module, helper: Function) -> bool:
        """Whether anything but a newly added test uses a helper."""
        added = {t for t in module.tests.values() if t.name not in self._old_tests}
        users = [n for n in module.nodes if isinstance(n, ast.Name) and n.id == helper.name]
        return not users or any(module.outermost(user) not in added for user in users)

    def before(self, module: Module, node: ast.AST) -> Function | None:
        """The base's version of the function around a node."""
        old = self.old.module(module.path)
        return old.functions.get(module.owner(node)) if old else None

    def report(
        self, kind: str, module: Module, node: ast.AST, detail: str, sure: bool = True
    ) -> BandAid:
        """Point at the line that was edited, which may be a constant that the node uses."""
        places = module.origins(node) if not isinstance(node, Function) else ()
        home, edited = next(filter(self._is_edited, places), (module, node))
        return finding(kind, home.path, line_of(edited), detail, sure)

    def _is_edited(self, place: Place) -> bool:
        now, old = place.module, self.old.module(place.module.path)
        return not old or any(
            now.lines.count(n) > old.lines.count(n) for n in now.lines_of(place.node)
        )
