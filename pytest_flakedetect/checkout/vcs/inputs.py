"""Which untracked files a test may read, going by what the project's source names.

The answer is needed before any test runs, and must be the same for any selection of tests, so
it cannot come from watching them. Counting a note only splits the evidence, while missing a data
file could call a fix flakiness, so every doubt counts the file.
"""

from __future__ import annotations

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase

# Tools find these with no name in the source: other languages, settings, tests that are not Python.
_BY_CONVENTION = re.compile(
    r"\..*|test_.*|.*\.(c|cc|cpp|h|hpp|pxd|rs|go|js|ts|sh|sql|so|pyd|dll|pth|feature|ipynb)", re.S
)
_DATA_FOLDERS = frozenset({"__snapshots__", "snapshots", "cassettes", "fixtures", "templates"})
_STRING = re.compile(r""""([^"\n]*)"|'([^'\n]*)'""")
_WORD = re.compile(r"[\w.-]+")
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%[sd]|^(?=\.\w+$)")
_PATTERN = re.compile(r"[\w.-]*[*?][\w.*?-]*\.\w+|[\w.-]+\*")
_LISTS_A_FOLDER = re.compile(r"""\b(?:listdir|scandir|iterdir|walk)\(|glob\(.*\*["']""")
_TEST_CODE = re.compile(r"test_.*|.*_test\.py|tests\.py|conftest\.py")


class NamedFiles:
    def __init__(self, sources: Iterable[tuple[str, str]], root: str) -> None:
        """`sources` are paths with their text. They and `root` start at the checkout's top."""
        self._words: set[str] = set()
        self._patterns: dict[str, set[str]] = defaultdict(set)  # by the folder that they cover
        self._code_folders: set[str] = set()
        self._roots = {*_ancestors(f"{root}/file")}
        for path, text in sources:
            if path.endswith(".py"):
                self._add_python(*posixpath.split(path), text)
            else:
                self._words.update(_WORD.findall(text))

    def _add_python(self, folder: str, name: str, text: str) -> None:
        self._code_folders.add(folder)
        if _LISTS_A_FOLDER.search(text):
            self._patterns[folder].add("*")
        patterns = self._patterns["" if _TEST_CODE.fullmatch(name) else folder]
        for string in {double or single for double, single in _STRING.findall(text)}:
            self._words.update(_WORD.findall(string))
            last = _PLACEHOLDER.sub("*", string).rpartition("/")[2]
            if _PATTERN.fullmatch(last):
                patterns.add(last)

    def may_be_read(self, path: str) -> bool:
        name = posixpath.basename(path)
        if _BY_CONVENTION.fullmatch(name) or self._is_named(name):
            return True
        folders = _ancestors(path)
        if any(fnmatchcase(name, p) for folder in folders for p in self._patterns.get(folder, ())):
            return True
        data_folders: list[str] = []
        for folder in folders:
            if folder in self._roots:
                break
            if folder in self._code_folders:
                return bool(data_folders)  # a package's or a suite's own data
            data_folders.append(posixpath.basename(folder))
        return any(folder in _DATA_FOLDERS or self._is_named(folder) for folder in data_folders)

    def _is_named(self, name: str) -> bool:
        return self._words.issuperset(_WORD.findall(name))


def _ancestors(path: str) -> list[str]:
    """Nearest first, ending with "" for the top."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in reversed(range(len(parts)))]
