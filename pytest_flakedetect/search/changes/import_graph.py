"""Which of the project's files import which, read from the modules that are loaded."""

from __future__ import annotations

import ast
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from pytest_flakedetect.engine.attributes import namespace
from pytest_flakedetect.paths import is_installed


class ImportGraph:
    def __init__(self, top: Path) -> None:
        self._top = os.path.join(top, "")

    @cached_property
    def _imports(self) -> dict[Path, set[str]]:
        """Each file, and the dotted names that it imports anywhere, even inside a function."""
        imports = {}
        for module in list(sys.modules.values()):
            file = namespace(module).get("__file__")
            path = os.path.realpath(file) if type(file) is str else ""
            if path.startswith(self._top) and path.endswith(".py") and not is_installed(path):
                package = namespace(module).get("__package__") or ""
                imports[Path(path)] = set(_imported_names(Path(path), package))
        return imports

    def naming(self, word: str) -> list[Path]:
        """The files whose text holds it."""
        files = filter(Path.is_file, self._imports)
        return [path for path in files if os.fsencode(word) in path.read_bytes()]

    def importers_of(self, source: Path, among: Iterable[Path]) -> list[Path]:
        """Those files that import `source`, directly or through others."""
        reached, names = {source}, set(_names_of(source))
        while more := [p for p, used in self._imports.items() if p not in reached and used & names]:
            reached.update(more)
            names.update(name for path in more for name in _names_of(path))
        return [file for file in among if file in reached]


def _names_of(path: Path) -> Iterator[str]:
    module = path.parent if path.stem == "__init__" else path.with_suffix("")
    for entry in sys.path:
        folder = Path(os.path.realpath(entry))
        if module != folder and module.is_relative_to(folder):
            yield ".".join(module.relative_to(folder).parts)
    top = module.parent
    while (top / "__init__.py").exists():  # an editable install may add no path entry
        top = top.parent
    yield ".".join(module.relative_to(top).parts)


def _imported_names(path: Path, package: str) -> Iterator[str]:
    try:
        tree = ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package.rsplit(".", node.level - 1)[0] if node.level else ""
            module = ".".join(filter(None, (start, node.module)))
            names = [f"{module}.{alias.name}" for alias in node.names]
        for name in names:
            parts = name.split(".")
            yield from (".".join(parts[:length]) for length in range(1, len(parts) + 1))
