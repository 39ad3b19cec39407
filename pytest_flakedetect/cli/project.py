"""Find the project around the current folder: its root, its settings and its history."""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import click

from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History, default_path, is_url
from pytest_flakedetect.settings import from_ini
from pytest_flakedetect.text import some

Command = TypeVar("Command", bound=Callable[..., Any])

# In pytest's own order. The first four count even without the section.
_CONFIG_FILES = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), "pytest"),
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
_ROOT_SIGNS = (".flakedetect", "pyproject.toml", "setup.py", ".git")


@dataclass(frozen=True)
class Project:
    root: Path
    settings: dict[str, Any]  # pytest's ini values, as written
    has_settings: bool = True  # or the root is only a guess

    def _db_flag(self) -> str | None:
        """The last --flake-db in addopts and PYTEST_ADDOPTS."""
        words: list[str] = []
        for given in (self.settings.get("addopts", ""), os.environ.get("PYTEST_ADDOPTS", "")):
            with contextlib.suppress(ValueError):  # pytest refuses these itself
                words += given if isinstance(given, list) else shlex.split(str(given))
        found = None
        for word, following in pairwise([*map(str, words), ""]):
            if word.partition("=")[0] == "--flake-db":
                found = word.partition("=")[2] or following
        return found

    def history_path(self, chosen: str | None) -> str | None:
        """The history that was asked for, or None for the default one. The order is pytest's."""
        if given := chosen or self._db_flag() or os.environ.get("FLAKEDETECT_DB"):
            return os.path.expanduser(given)
        named: str | None = from_ini("flake_db", self.settings)
        if named is None or is_url(named):
            return named
        return str(self.root / os.path.expanduser(named))

    def history(self, chosen: str | None) -> History:
        path = self.history_path(chosen)
        return History(path or default_path(self.root), own_folder=path is None)


def find_project(start: Path | None = None) -> Project:
    """Without importing pytest, which would double the time that a query takes."""
    start = start or Path.cwd()
    folders = (start, *start.parents)
    top = next((folder for folder in folders if (folder / ".git").exists()), folders[-1])
    if found := _nearest_settings(folders[: folders.index(top) + 1]):
        path, settings = found
        return Project(path.parent, settings)
    # We stop at the checkout, since `fix` would copy all that is below the file. pytest goes on.
    with contextlib.suppress(InputError):
        if outer := _nearest_settings(top.parents):
            say(
                f"warning: pytest takes its rootdir from {outer[0]}, outside this checkout, and "
                f"keeps another history there. Add an empty pytest.ini to {top}"
            )
    roots = (folder for folder in folders if any((folder / sign).exists() for sign in _ROOT_SIGNS))
    return Project(next(roots, folders[0]), {}, has_settings=False)


def _nearest_settings(folders: Iterable[Path]) -> tuple[Path, dict[str, Any]] | None:
    for folder in folders:
        for name, section in _CONFIG_FILES.items():
            path = folder / name
            if os.path.isfile(path) and (settings := _read(path, section)) is not None:
                return path, settings
    return None


def _pytest_has_native_toml() -> bool:
    from _pytest import version_tuple  # this loads nothing else of pytest

    return version_tuple >= (9,)


def _read(path: Path, section: str) -> dict[str, Any] | None:
    if path.name.endswith("pytest.toml") and not _pytest_has_native_toml():
        return None
    try:
        text = path.read_text(encoding="utf-8-sig")
        found = _toml(text, section) if path.suffix == ".toml" else _ini(path, text, section)
    except Exception as error:  # each parser has errors of its own
        raise InputError(f"Cannot read {path}: {error}. Correct that file.") from error
    return {} if found is None and path.stem.lstrip(".") == "pytest" else found


def _toml(text: str, section: str) -> dict[str, Any] | None:
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib

    table: Any = tomllib.loads(text)
    for key in section.split("."):
        table = table.get(key) if table else None
    if table and "ini_options" in table:
        return dict(table["ini_options"])
    return dict(table) if table and _pytest_has_native_toml() else None


def _ini(path: Path, text: str, section: str) -> dict[str, Any] | None:
    import iniconfig

    sections = iniconfig.IniConfig(path, text).sections
    return dict(sections[section]) if section in sections else None


def other_histories(path: str) -> str:
    """How to choose another history than this one, and where the nearest are."""
    patterns = (f"{'*/' * depth}.flakedetect/history.db" for depth in (1, 2))
    near: list[Path] = []
    with contextlib.suppress(OSError):
        near = [each for p in patterns for each in sorted(Path().glob(p))]
    folders = [str(each.parents[1]) for each in near if str(each.absolute()) != path]
    found = f" Or run this in a folder that has one: {some(folders)}." if folders else ""
    return f"Choose another history with --db PATH or FLAKEDETECT_DB.{found}"


def db_option(command: Command) -> Command:
    return click.option(
        "--db",
        metavar="PATH",
        help="The history: a file or a postgresql:// URL. "
        "Default: FLAKEDETECT_DB, flake_db, then .flakedetect/history.db.",
    )(command)


def json_option(command: Command) -> Command:
    return click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command)
