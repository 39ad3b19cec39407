"""Quarantine a test by its node id, or release it: choose the place, then edit the file."""

from __future__ import annotations

import ast
import difflib
import functools
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

from pytest_flakedetect.checkout.source.file import Source, read_source, write_source
from pytest_flakedetect.checkout.source.scopes import definitions
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.nodeid import find_test
from pytest_flakedetect.quarantine import editor, layout
from pytest_flakedetect.quarantine.marker import Marker, join_id, split_id
from pytest_flakedetect.quarantine.policy import Policy, assess
from pytest_flakedetect.quarantine.scan import Scan, Site, python_files
from pytest_flakedetect.quarantine.survey import Survey, ask_pytest

DEFAULT_DAYS = 14


@dataclass(frozen=True)
class Request:
    """What to write. None leaves an existing marker's value as it is."""

    days: int | None = None
    until: date | None = None
    reason: str | None = None
    owner: str | None = None
    issue: str | None = None
    run: bool | None = None
    raises: tuple[str, ...] | None = None  # the names of exceptions
    match: str | None = None


@dataclass(frozen=True)
class MarkerEdit:
    action: str  # "added", "renewed" or "removed"
    test: str
    markers: list[Marker]
    warnings: list[str]


@dataclass(frozen=True)
class Target:
    """A test, a parameter case, a class or a file."""

    file: Path
    source: Source
    name: str  # inside the file; empty for all of it
    case: str | None
    survey: Survey

    @property
    def id(self) -> str:
        return join_id(self.source.name, self.name, self.case)

    @property
    def holder(self) -> str:
        return self.name.replace("::", ".")

    def includes(self, test: str) -> bool:
        path, name, case = split_id(test)
        inside = not self.name or f"{name}::".startswith(f"{self.name}::")
        return path == self.source.name and inside and self.case in (None, case)

    @property
    def tests(self) -> set[str]:
        return set(filter(self.includes, self.survey.tests))

    def collected_at(self, site: Site) -> set[str]:
        """The tests that, by pytest's collection, have this site's marker."""
        markers = (one for one in self.survey.markers if one.place == site.marker.place)
        return {test for marker in markers for test in marker.tests}


def add(
    target: Target, request: Request, dry_run: bool = False, seen: tuple[str, ...] = ()
) -> MarkerEdit:
    """A new marker excuses the exceptions `seen`. A renewal never widens what one excuses."""
    warnings = confirm_exists(target)
    source, sites, style = target.source, Scan(target.source).sites, layout.style_of(target.file)
    own = [site for site in sites if _is_exactly_on(target, site)]
    for site in _last_first(own):
        source = editor.renew(source, site, _arguments(request, target.survey.policy), style)
    if own:
        source = layout.fitted(target.source, source, style)
    else:
        source = with_new_marker(target, replace(request, raises=request.raises or seen), source)
    markers = _written(target, source, sites, own)
    if not dry_run:
        write_source(target.file, source)
    warnings += _also_covered(target, own)
    return MarkerEdit("renewed" if own else "added", target.id, markers, warnings)


def remove(test: str, folder: Path) -> MarkerEdit:
    """Delete the markers that are on this test alone, or on parts of it."""
    target = resolve(test, folder)
    own, others = own_sites(target)
    write_source(target.file, editor.release(target.source, own))
    return MarkerEdit("removed", target.id, [site.marker for site in own], others)


def own_sites(target: Target) -> tuple[list[Site], list[str]]:
    """The markers on it alone or on parts of it, and a warning for each that covers more."""
    own = [site for site in Scan(target.source).sites if _is_within(target, site)]
    others = _also_covered(target, own)
    if not own:
        if others:
            raise InputError(f"{target.id} has no marker of its own. {' '.join(others)}")
        confirm_exists(target)
        raise InputError(f"{target.id} is not quarantined. See `flakedetect quarantine list`.")
    return own, others


def _last_first(sites: list[Site]) -> list[Site]:
    distinct = {(site.node.lineno, site.node.col_offset): site for site in sites}
    return [distinct[place] for place in sorted(distinct, reverse=True)]


def resolve(test: str, folder: Path) -> Target:
    return resolve_all([test], folder)[0]


def resolve_all(tests: Iterable[str], folder: Path) -> list[Target]:
    ask = functools.cache(ask_pytest)  # each file is collected once
    return [_resolve(test, folder, ask) for test in tests]


def _resolve(test: str, folder: Path, ask: Callable[..., Survey]) -> Target:
    path, name, case = split_id(test.strip())
    # pytest prints ids from the rootdir and takes them from the current folder: allow both.
    candidates = (base / path.replace("\\", "/") for base in (folder, *folder.parents))
    file = next((one for one in candidates if os.path.isfile(one)), None)
    if file is None and not name and not re.search(r"[/\\]|\.py$", path):
        return _resolve_name(test.strip(), folder, ask)
    if file is None:
        raise InputError(
            f"There is no file {path!r}. Give a node id, such as tests/test_a.py::test_usd."
        )
    if file.suffix != ".py":
        raise InputError(f"{path} is no Python file. {BY_HOOK}")
    file = file.parent.resolve() / file.name
    survey = ask(folder, (file,))
    root = survey.root.resolve()
    shown = (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()
    return Target(file, read_source(file, shown), name, case, survey)


def _resolve_name(name: str, folder: Path, ask: Callable[..., Survey]) -> Target:
    survey = ask(folder)
    functions = [join_id(*split_id(test)[:2], None) for test in survey.tests]
    known = dict.fromkeys(survey.tests if "[" in name else functions)
    return _resolve(find_test(name, known, "that pytest collects"), survey.root, ask)


BY_HOOK = "Add the marker to its tests from pytest_collection_modifyitems in a conftest.py."


def confirm_exists(target: Target) -> list[str]:
    """Raise unless there is such a test. Returns a warning where pytest could not confirm it."""
    if target.tests:
        named = all(part.isidentifier() for part in target.name.split("::") if part)
        if not named or target.tests <= set(target.survey.unmarkable):
            raise InputError(f"{target.id} is no function or class. {BY_HOOK}")
        return []
    survey = target.survey
    in_source = not target.name or definitions(target.source, target.holder)
    if in_source and (survey.errors or not survey.tests):
        why = survey.errors[0] if survey.errors else "it finds no test in the file"
        return [f"pytest could not confirm that {target.id} exists ({why})."]
    close = difflib.get_close_matches(target.id, survey.tests, n=3)
    if survey.errors:
        advice = f"pytest cannot collect {survey.errors[0]}"
    elif close:
        advice = f"Did you mean {' or '.join(close)}?"
    else:
        advice = f"List the ids with `pytest --collect-only -q {target.source.name}`."
    raise InputError(f"There is no test {target.id}. {advice}")


def _arguments(request: Request, policy: Policy) -> editor.Arguments:
    return {"until": end_date(request, policy).isoformat()} | {
        name: value
        for name in ("raises", "match", "reason", "owner", "issue", "run")
        if (value := getattr(request, name)) not in (None, ())
    }


def end_date(request: Request, policy: Policy) -> date:
    days = min(DEFAULT_DAYS, policy.max_days or DEFAULT_DAYS)
    try:
        return request.until or policy.today + timedelta(
            days if request.days is None else request.days
        )
    except OverflowError:
        raise InputError(f"{request.days} days is too far ahead. Give fewer.") from None


def _is_exactly_on(target: Target, site: Site) -> bool:
    if site.param:
        return target.case is not None and target.collected_at(site) == {target.id}
    return site.marker.tests == (target.id,)


def _is_within(target: Target, site: Site) -> bool:
    if site.param and (collected := target.collected_at(site)):
        return all(map(target.includes, collected))
    return bool(site.marker.tests) and all(map(target.includes, site.marker.tests))


def _also_covered(target: Target, own: list[Site]) -> list[str]:
    places = {site.marker.place for site in own}
    advice = {
        site.marker.place: f"To renew or remove that one, give {site.marker.tests[0]} as TEST."
        for site in Scan(target.source).sites
        if site.marker.tests and not site.param
    }
    return [
        f"The marker at {marker.path}:{marker.line} (until {marker.until or 'no date'}) covers it "
        f"and may cover other tests. {advice.get(marker.place, 'Edit that one there.')}"
        for marker in target.survey.markers
        if marker.place not in places
        and not marker.matches_nothing
        and (target.tests or {target.id}) <= set(marker.tests)
    ]


def with_new_marker(target: Target, request: Request, source: Source) -> Source:
    """Mark the closest thing in this file, and narrow the marker where it would cover more.

    `source` is the target's, but may have gained other markers since pytest collected it.
    """
    parts = target.name.split("::") if target.name else []
    holder = list(parts)
    while holder and not definitions(target.source, ".".join(holder)):
        holder.pop()  # inherited, imported or generated
    arguments = dict(_arguments(request, target.survey.policy))
    if holder != parts or any(_has_subclass(target, part) for part in _classes(target, parts)):
        arguments["test"] = target.name
    if target.case is not None:
        arguments["case"] = target.case
    style = layout.style_of(target.file)
    if holder:
        definition = definitions(source, ".".join(holder))[_collected_namesake(target, holder)]
        marked = editor.decorate(source, definition, arguments, style)
    else:
        marked = editor.mark_module(source, arguments, style)
    source = layout.fitted(source, marked, style)
    _written(target, source, [], [])
    return source


def _collected_namesake(target: Target, holder: list[str]) -> int:
    """Which of the definitions with this name pytest runs."""
    lines = [line + 1 for test in target.tests if (line := target.survey.tests[test]) is not None]
    for place, definition in enumerate(definitions(target.source, ".".join(holder))):
        first = min(node.lineno for node in (definition, *definition.decorator_list))
        if any(first <= line <= (definition.end_lineno or first) for line in lines):
            return place
    return -1


def _classes(target: Target, parts: list[str]) -> list[str]:
    return [
        definition.name
        for depth in range(len(parts))
        for definition in definitions(target.source, ".".join(parts[: depth + 1]))
        if isinstance(definition, ast.ClassDef)
    ]


def _has_subclass(target: Target, name: str) -> bool:
    """May err towards yes, which only costs a keyword."""
    word = re.escape(name)
    pattern = re.compile(rf"\bclass\s+\w+\s*\([^)]*\b{word}\b|\b{word}\s+as\s")
    for path in (target.file, *python_files(target.survey.root)):
        try:
            if pattern.search(path.read_text(encoding="utf-8", errors="replace")):
                return True
        except OSError:
            continue
    return False


def _written(target: Target, source: Source, before: list[Site], own: list[Site]) -> list[Marker]:
    """The markers that an edit made or changed, read back and held to the gate."""
    after = Scan(source).sites
    if own:  # a renewal keeps the order of the markers that tests carry
        found = [new for old, new in zip(before, after, strict=False) if old in own]
    else:
        found = [site for site in after if not site.param and site.marker.tests == (target.id,)]
    if not found:
        raise InputError(f"The marker does not fit into {source.name}. Add it by hand.")
    for site in found:
        if (verdict := assess(site.marker, replace(target.survey.policy, warn_only=False))).fails:
            raise InputError(f"Nothing was changed, because the quarantine {verdict.message}.")
    return [replace(site.marker, tests=(target.id,)) for site in found]
