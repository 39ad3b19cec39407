"""Renew or release several markers. Nothing is written until every edit has been worked out."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from pytest_flakedetect.checkout.source.file import Source, read_source, write_source
from pytest_flakedetect.checkout.vcs.top import top_of
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.quarantine import changes, editor, layout
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.quarantine.policy import assess
from pytest_flakedetect.quarantine.scan import Scan, Site
from pytest_flakedetect.quarantine.survey import Survey


class Chosen(NamedTuple):
    survey: Survey  # of the pytest root that it belongs to
    marker: Marker

    @property
    def file(self) -> Path:
        return self.survey.root / self.marker.path


@dataclass
class Edits:
    done: list[Chosen] = field(default_factory=list)  # with their new dates
    refused: list[tuple[Chosen, str]] = field(default_factory=list)
    files: dict[Path, tuple[Source, Source]] = field(default_factory=dict)  # before and after

    def patch(self, folder: Path) -> str | None:
        """From the top of the checkout that `folder` is in."""
        top = top_of(folder.resolve())
        names = {file: relative_path(file, top).replace(os.sep, "/") for file in self.files}
        pairs = {names[f]: (old.encode(), new.encode()) for f, (old, new) in self.files.items()}
        return Patch(dict(pairs)).text or None

    def write(self) -> None:
        for file, (source, _) in self.files.items():
            if not os.access(file, os.W_OK):
                raise InputError(f"{source.name} is read-only, so nothing was changed.")
        for file, (_, source) in self.files.items():
            write_source(file, source)


def named(tests: Iterable[str], folder: Path) -> tuple[list[Chosen], list[str]]:
    """The markers that are on these tests alone, or on parts of them; and warnings."""
    chosen: dict[object, Chosen] = {}
    warnings = []
    for target in changes.resolve_all(tests, folder):
        sites, others = changes.own_sites(target)
        collected = {marker.place: marker for marker in target.survey.markers}
        for site in sites:
            marker = collected.get(site.marker.place, site.marker)
            chosen[target.file, marker.place] = Chosen(target.survey, marker)
        warnings += others
    return list(chosen.values()), warnings


def is_owned_by(marker: Marker, owner: str) -> bool:
    """CODEOWNERS may give a marker several owners, each with an @."""
    names = [marker.owner or "", *(marker.owner or "").replace(",", " ").split()]
    return owner.lstrip("@").casefold() in (name.lstrip("@").casefold() for name in names)


def renew(chosen: Sequence[Chosen], request: changes.Request) -> Edits:
    def edit(source: Source, site: Site, one: Chosen) -> tuple[Source, Marker]:
        policy = replace(one.survey.policy, warn_only=False)
        until = changes.end_date(request, policy)
        if (request.days, request.until) == (None, None) and assess(one.marker, policy).in_force:
            until = max(until, one.marker.until or until)  # only a given date may shorten it
        marker = replace(one.marker, until=until, date_error=None)
        if (verdict := assess(marker, policy)).fails:
            raise InputError(f"The quarantine {verdict.message}.")
        arguments = {"until": until.isoformat()}
        return editor.renew(source, site, arguments, layout.style_of(one.file)), marker

    return _edited(
        chosen, edit, lambda file, old, new: layout.fitted(old, new, layout.style_of(file))
    )


def release(chosen: Sequence[Chosen]) -> Edits:
    return _edited(
        chosen,
        lambda source, site, one: (editor.delete(source, site), one.marker),
        lambda file, old, new: editor.without_unused_import(new),
    )


def _edited(
    chosen: Sequence[Chosen],
    edit: Callable[[Source, Site, Chosen], tuple[Source, Marker]],
    finish: Callable[[Path, Source, Source], Source],
) -> Edits:
    edits = Edits()
    # An edit leaves the places above it as they were.
    for one in sorted(_merged(chosen), key=_place, reverse=True):
        try:
            old, source = edits.files.get(one.file) or [read_source(one.file, one.marker.path)] * 2
            source, marker = edit(source, _site_of(one.marker, source), one)
        except InputError as error:
            edits.refused.insert(0, (one, str(error)))
        else:
            edits.files[one.file] = old, source
            edits.done.insert(0, one._replace(marker=marker))
    edits.files = {f: (old, finish(f, old, new)) for f, (old, new) in sorted(edits.files.items())}
    return edits


def _place(one: Chosen) -> tuple[Path, int, int]:
    return one.file, one.marker.line, one.marker.column or 0


def _merged(chosen: Sequence[Chosen]) -> Iterator[Chosen]:
    """A hook or a loop makes several markers from one piece of source."""
    by_place: dict[object, list[Chosen]] = {}
    for one in chosen:
        by_place.setdefault(_place(one), []).append(one)
    for first, *others in by_place.values():
        tests = dict.fromkeys(test for one in (first, *others) for test in one.marker.tests)
        yield first._replace(marker=replace(first.marker, tests=tuple(tests)))


def _site_of(marker: Marker, source: Source) -> Site:
    site = next((each for each in Scan(source).sites if each.marker.place == marker.place), None)
    if site is None or (site.holder is None and "until" in site.marker.computed):
        raise InputError("Code makes this marker, so edit it by hand.")
    return site
