"""Whether an earlier commit could run on the packages that are installed now."""

from __future__ import annotations

import contextlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from pytest_flakedetect.paths import is_installed

_MANIFEST = re.compile(
    r"(requirements|constraints)[^/]*(/[^/]*)?\.(txt|in)$|\.lock$"
    r"|(^|/)(pyproject\.toml|setup\.(py|cfg)|pylock[^/]*\.toml)$"
)
_VERSION = r"(?:===?|[~!<>]=|[<>])\s*\d[\w.*+!]*"
_REQUIREMENT = re.compile(
    rf"(?P<name>[A-Za-z][\w.-]*)\s*(?:\[[^\]]*\])?\s*\(?(?P<versions>{_VERSION}(?:\s*,\s*{_VERSION})*)"
)
# As uv, Poetry, PDM and pylock.toml have it, and then as Pipfile.lock does.
_LOCKED = re.compile(
    r'^name = "([^"]+)"\s+version = "([^"]+)"(?!\s+source = \{ (?:edit|virt))', re.M
)
_LOCKED_IN_JSON = re.compile(r'"([\w.-]+)": \{[^{}]*"version": "==([^"]+)"')


def is_manifest(name: str) -> bool:
    return bool(_MANIFEST.search(name))


def unmet(manifests: Iterable[tuple[str, str]], top: Path) -> str | None:
    """A requirement that the earlier commit had, on a package in use, and that no longer holds.

    `manifests` are the texts of the changed ones, then and now.
    """
    for before, now in manifests:
        current = _requirements(now)
        for name, wanted in _requirements(before).items():
            if wanted != current.get(name) and _is_in_use(name, top) and not _is_met(name, wanted):
                return f"{name}{min(wanted)}"
    return None


def _requirements(text: str) -> dict[str, set[str]]:
    """Each package's specifiers, of which one applies to this Python."""
    pins = [(name, f"=={v}") for name, v in _LOCKED.findall(text) + _LOCKED_IN_JSON.findall(text)]
    found = defaultdict(set)
    for name, versions in pins or _REQUIREMENT.findall(text):
        found[str(canonicalize_name(name))].add("".join(versions.split()))
    return found


def _is_in_use(name: str, top: Path) -> bool:
    """A linter's version does not matter, and the project's own code is the copy's."""
    modules = {name.replace("-", "_")}
    with contextlib.suppress(metadata.PackageNotFoundError):
        modules |= {file.parts[0].removesuffix(".py") for file in metadata.files(name) or ()}
    files = (
        getattr(sys.modules[each], "__file__", None) or "" for each in modules & {*sys.modules}
    )
    return any(is_installed(file) or not Path(file).is_relative_to(top) for file in files)


def _is_met(name: str, wanted: set[str]) -> bool:
    try:
        version = metadata.version(name)
        return any(SpecifierSet(each).contains(version, prereleases=True) for each in wanted)
    except (metadata.PackageNotFoundError, InvalidSpecifier):
        return False
