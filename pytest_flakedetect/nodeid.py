"""pytest's node ids: their parts, and the one that a person means."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.text import listing

_PARAMETER_WORD = re.compile(
    r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}-\d\d-\d\d[T ][\d:.]+|[^\W_]+", re.I
)


def file_of(test: str) -> str:
    return test.partition("::")[0]


def names_of(test: str) -> str:
    """What follows the file: TestCart::test_add[2]."""
    return test.partition("::")[2]


def function_of(test: str) -> str:
    """The id without its parameters. A bracket in the file's path is not one."""
    file, colons, names = test.partition("::")
    return file + colons + names.partition("[")[0] if colons else test.partition("[")[0]


def short_name(test: str) -> str:
    return test.rpartition("::")[2]


def near_matches(name: str, known: Collection[str], limit: int = 5) -> list[str]:
    by_short_name: dict[str, list[str]] = {}
    for test in known:
        by_short_name.setdefault(short_name(test), []).append(test)
    close = difflib.get_close_matches(short_name(name), by_short_name, limit)
    return [test for short in close for test in by_short_name[short]][:limit]


def find_test(name: str, known: Collection[str], where: str) -> str:
    """The id that is `name`, ends with it, or alone contains it."""
    if name in known:
        return name
    name = name.replace("\\", "/").removeprefix("./")
    containing = [test for test in known if name in test]
    ending = [test for test in containing if f"/{test}".endswith((f"::{name}", f"/{name}"))]
    matches = ending or containing
    if len(matches) == 1:
        return matches[0]
    if matches:
        shown = listing(matches)
        raise InputError(f"{name!r} matches {len(matches)} tests. Give more of its id:{shown}")
    near = near_matches(name, known)
    advice = f" Did you mean:{listing(near)}" if near else " Check its spelling."
    raise InputError(f"No test {where} matches {name!r}.{advice}")


def parameter_words(test: str) -> list[str]:
    """The words between its brackets. A UUID or a moment counts as one."""
    return _PARAMETER_WORD.findall(names_of(test).partition("[")[2])
