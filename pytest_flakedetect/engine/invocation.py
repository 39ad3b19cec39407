"""How the user started pytest, captured so that rounds and replay commands can do the same."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import sys
import time
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import chain

import pytest

from pytest_flakedetect import redaction
from pytest_flakedetect.engine.other_options import is_kept_in_replays
from pytest_flakedetect.engine.sequencing import in_collection_order
from pytest_flakedetect.paths import relative_path

_PATH_OPTIONS = ("-c", "--config-file", "--rootdir", "--confcutdir")
DISPOSABLE = "--flake-disposable"
_NO_PATH = re.compile(r"all|[^/\\]*:\d+|~.*")


def is_relative_disposable(what: str) -> bool:
    return not (_NO_PATH.fullmatch(what) or os.path.isabs(what))


def learn_secrets(config: pytest.Config) -> None:
    """Those among pytest's options, wherever they were given."""
    words = [*map(str, config.invocation_params.args), *config.getini("addopts")]
    with contextlib.suppress(ValueError):  # pytest refuses these itself
        words += shlex.split(os.environ.get("PYTEST_ADDOPTS", ""))
    redaction.learn_options(words)
    # Only its destination tells what a short option is for, and defaults are among these.
    for name, value in list(vars(config.option).items()):
        for each in value if isinstance(value, list) and name != "file_or_dir" else [value]:
            if isinstance(each, str):
                redaction.learn_value(name, each)


class Invocation:
    """Make it before any conftest.py has had the chance to change the environment."""

    def __init__(self, config: pytest.Config, parser: pytest.Parser) -> None:
        self._config = config
        self._parser = parser
        redaction.learn_later(partial(learn_secrets, config))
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
        return [*paths, *chain(*self._lasting(self.folder)), f"--rootdir={root}"]

    def lasting_options(self, folder: str) -> list[str]:
        return [word for words in self.lasting(folder) for word in words]

    def lasting(self, folder: str) -> list[list[str]]:
        """The words of each option that bears on outcomes, fit to print and to store.

        Paths are as seen from `folder`, and a variable stands for each secret.
        """
        learn_secrets(self._config)
        return redaction.options_with_references(list(self._lasting(folder)))

    def _lasting(self, folder: str) -> Iterator[list[str]]:
        for name, value, given in self._options:
            is_disposable = name == DISPOSABLE
            if value and (
                name in _PATH_OPTIONS or (is_disposable and is_relative_disposable(value))
            ):
                path = relative_path(os.path.join(self.folder, value), folder)
                if is_disposable and _NO_PATH.fullmatch(path):  # a folder that is called "all"
                    path = f"./{path}"
                yield [name, path] if name == "-c" else [f"{name}={path}"]
            elif is_disposable:
                yield [f"{name}={value}"]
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
