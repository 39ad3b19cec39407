"""Find the test that a person means."""

from __future__ import annotations

import difflib
from collections.abc import Collection

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.text import listing


def near_matches(name: str, known: Collection[str], limit: int = 5) -> list[str]:
    by_short_name: dict[str, list[str]] = {}
    for test in known:
        by_short_name.setdefault(test.rpartition("::")[2], []).append(test)
    close = difflib.get_close_matches(name.rpartition("::")[2], by_short_name, limit)
    return [test for short_name in close for test in by_short_name[short_name]][:limit]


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
