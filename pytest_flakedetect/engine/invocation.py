"""How the user started pytest, captured so that rounds and replay commands can do the same."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from functools import cached_property

import pytest

from pytest_flakedetect.engine.other_options import is_kept_in_replays
from pytest_flakedetect.engine.sequencing import in_collection_order
from pytest_flakedetect.paths import relative_path

_PATH_OPTIONS = ("-c", "--config-file", "--rootdir", "--confcutdir")


class Invocation:
    """Make it before any conftest.py has had the chance to change the environment."""

    def __init__(self, config: pytest.Config, parser: pytest.Parser) -> None:
        self._parser = parser
        self.began = time.monotonic()
        self.args = [str(arg) for arg in config.invocation_params.args]
        self.folder = str(config.invocation_params.dir)
        self.root = str(config.rootpath)
        self.plugins = [p for p in config.invocation_params.plugins or () if isinstance(p, str)]
        self.environment = dict(os.environ)
        self.sys_path = list(sys.path)
        self.argv = list(sys.argv)

    @property
    def program(self) -> list[str]:
        """`python -m pytest` puts the working folder on the path, which a project may rely on."""
        as_module = os.path.basename(self.argv[0]) == "__main__.py"
        return ["python", "-m", "pytest"] if as_module else ["pytest"]

    def args_for(self, files: tuple[str, ...] | None) -> list[str]:
        """The user's arguments, or else their lasting options and these files of the rootdir."""
        if files is None:
            return self.args
        paths = in_collection_order(os.path.normpath(os.path.join(self.root, f)) for f in files)
        # Relative, since a gateway's copy of the project may lie elsewhere.
        root, *paths = (relative_path(path, self.folder) for path in (self.root, *paths))
        # Paths first: after an option that their conftest.py adds, pytest 8 overlooks them.
        return [*paths, *self.lasting_options(self.folder), f"--rootdir={root}"]

    def lasting_options(self, folder: str) -> list[str]:
        return [word for words in self.lasting(folder) for word in words]

    def lasting(self, folder: str) -> Iterator[list[str]]:
        """The words of each option that bears on outcomes, with paths as seen from `folder`."""
        for name, value, given in self._options:
            if name in _PATH_OPTIONS and value is not None:
                path = relative_path(os.path.join(self.folder, value), folder)
                yield [name, path] if name == "-c" else [f"{name}={path}"]
            elif is_kept_in_replays(name):
                yield given

    @cached_property
    def _options(self) -> list[tuple[str, str | None, list[str]]]:
        return list(self._split(self.args))

    def _split(self, args: list[str]) -> Iterator[tuple[str, str | None, list[str]]]:
        """Each option's name, value and words. Paths and ids are left out."""
        rest = args[::-1]
        while rest and (word := rest.pop()) != "--":
            if word.startswith("@"):
                with open(os.path.join(self.folder, word[1:]), encoding="utf-8") as file:
                    rest += file.read().splitlines()[::-1]
            elif word.startswith("--") and "=" in word:
                name, _, value = word.partition("=")
                yield name, value, [word]
            elif word.startswith("-") and not word.startswith("--") and len(word) > 2:
                if self._takes(word[:2], word[2:]):
                    yield word[:2], word[2:].removeprefix("="), [word]
                else:  # several switches in one word
                    rest += [f"-{word[2:]}", word[:2]]
            elif word.startswith("-"):
                if rest and not rest[-1].startswith("-") and self._takes(word, rest[-1]):
                    value = rest.pop()
                    yield word, value, [word, value]
                else:
                    yield word, None, [word]

    def _takes(self, option: str, word: str) -> bool:
        try:
            return word not in self._parser.parse_known_args([option, word]).file_or_dir
        except pytest.UsageError:
            return True
