"""Read pytest's settings, from any of its files, as one flat list."""

from __future__ import annotations

import configparser
import re
import shlex
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FILES = re.compile(r"(^|/)(\.?pytest\.(ini|toml)|pyproject\.toml|tox\.(ini|toml)|setup\.cfg)$")
UNREADABLE = (ValueError, AttributeError, TypeError, configparser.Error)
_LISTS = {"testpaths", "norecursedirs", "python_files", "python_classes", "python_functions"}
_PINNED_HASH = re.compile(r"^[^#;]*?(PYTHONHASHSEED|--hashseed)\W+(?:value\W+)?(\d+)")


class Setting(NamedTuple):
    name: str  # an ini name, or a flag such as --reruns
    value: str
    file: str
    line: int


def _entries(path: str, text: str) -> dict[str, Any]:
    if path.endswith(".toml"):
        document = tomllib.loads(text)
        table = document.get("pytest") or document.get("tool", {}).get("pytest", {})
        return {**table, **table.get("ini_options", {})}
    ini = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    ini.read_string(text, path)
    return {
        key: value or ""
        for section in ini.sections()
        for key, value in ini.items(section)
        if section in ("pytest", "tool:pytest")
        or (section.startswith("testenv") and key == "commands")
    }


def _words(value: object) -> list[str]:
    if isinstance(value, list):
        return [str(word) for word in value]
    try:
        return shlex.split(str(value))
    except ValueError:
        return str(value).split()


def _flags(words: list[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], "-"], strict=False):
        if short := re.fullmatch(r"(-[kmpo])[ =]?(.+)", word, re.DOTALL):
            name, value = short[1], short[2]
        elif word.startswith("-"):
            name, value = [*re.split("[= ]", word, maxsplit=1), ""][:2]
            value = value or ("" if following.startswith("-") else following)
        else:
            continue
        if name in ("-o", "--override-ini"):
            name, _, value = value.partition("=")
        yield name, value


def read_settings(path: str, data: bytes | None) -> Iterator[Setting]:
    lines = (data or b"").decode("utf-8-sig", "replace").splitlines()

    def line_with(name: str, value: str = "") -> int:
        found = [n for n, line in enumerate(lines, 1) if name in line.partition("#")[0]]
        return min(found, key=lambda number: value not in lines[number - 1], default=1)

    for key, value in _entries(path, "\n".join(lines)).items():
        if key in ("addopts", "commands"):
            words = _words(value)
            if key == "commands":
                words = _words(" ".join(re.findall(r"\bpytest\b(.*)", str(value))))
            for name, text in _flags(words):
                yield Setting(name, text, path, line_with(name, text))
        else:
            text = " ".join(_words(value)) if key in _LISTS else str(value)
            yield Setting(key, text, path, line_with(key))
    for number, line in enumerate(lines, 1):
        if pinned := _PINNED_HASH.match(line):
            yield Setting("PYTHONHASHSEED", pinned[2], path, number)
        if extra := re.match(r"[^#;]*PYTEST_ADDOPTS\W*?=(.*)", line):
            for name, text in _flags(_words(extra[1].strip(" \"',}"))):
                yield Setting(name, text, path, number)
