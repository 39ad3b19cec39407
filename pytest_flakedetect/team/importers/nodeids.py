"""Map pytest's dotted class names back to node ids."""

from __future__ import annotations

import os
from functools import lru_cache


class NodeIds:
    def __init__(self, root: str | os.PathLike[str] | None) -> None:
        self._root = root
        self._entries = lru_cache(maxsize=1024)(self._list)

    def container(self, dotted: str, file: str | None = None) -> str | None:
        """`tests.test_a.TestB` as `tests/test_a.py::TestB`, if `file` or the project has it."""
        if file and file.endswith(".py"):
            file = file.replace("\\", "/")
            module = file.removesuffix(".py").replace("/", ".")
            if f"{dotted}.".startswith(f"{module}."):
                return file + dotted[len(module) :].replace(".", "::")
        return self._find("", dotted.split(".")[:100])

    def _find(self, folder: str, parts: list[str]) -> str | None:
        # Only names from a folder's listing are followed, so a report cannot lead outside.
        entries = self._entries(folder)
        for count in range(1, len(parts) + 1 if entries else 0):
            name, rest = ".".join(parts[:count]), parts[count:]  # a name may hold dots itself
            if name in entries and (found := self._find(f"{folder}{name}/", rest)):
                return found
            if f"{name}.py" in entries:
                return "::".join([f"{folder}{name}.py", *rest])
        return None

    def _list(self, folder: str) -> frozenset[str]:
        if self._root is None:
            return frozenset()
        try:
            return frozenset(os.listdir(os.path.join(self._root, folder)))
        except OSError:
            return frozenset()
