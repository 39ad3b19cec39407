"""Which quarantine marker a test has. pytest is asked only where the source cannot tell."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path

from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.quarantine.scan import Scan, Site, scan_project
from pytest_flakedetect.quarantine.survey import survey_projects


class Markers:
    """Those that are `given`, or else those of the project at `root`."""

    def __init__(self, root: Path | None, given: Sequence[Marker] | None = None) -> None:
        self._root = root
        self._given = given

    @cached_property
    def all(self) -> Sequence[Marker]:
        if self._given is not None or not (self._root and self._unsure):
            return self._written
        found = self._written
        with suppress(InputError):
            found = survey_projects(self._root)[0].markers
        # Where pytest could not collect, one case's marker must not pass for the whole function's.
        on_cases = {(s.marker.place, s.marker.tests) for s in self._sites if s.param}
        return [
            replace(one, tests=()) if (one.place, one.tests) in on_cases else one for one in found
        ]

    def of(self, test: str) -> Marker | None:
        may_differ = any(not one.tests or one.path == file_of(test) for one in self._unsure)
        return marker_of(test, self.all if may_differ else self._written)

    def holder(self, marker: Marker) -> str | None:
        """The id that names just this marker to `flakedetect quarantine`. None for a hook's."""
        if self._root is None:
            return next(iter(marker.tests), None)
        for site in self._sites:
            if site.marker.place == marker.place:
                tests = marker.tests if site.param and site.marker.tests else site.marker.tests
                return tests[0] if len(tests) == 1 else None
        return None

    @cached_property
    def _written(self) -> Sequence[Marker]:
        if self._given is not None:
            return self._given
        return scan_project(self._root) if self._root else []

    @cached_property
    def _sites(self) -> list[Site]:
        sites = []
        for path in dict.fromkeys(marker.path for marker in self._written) if self._root else ():
            with suppress(OSError):
                sites += sites_in(Path(self._root or "", path).read_bytes(), path)
        return sites

    @cached_property
    def _unsure(self) -> list[Marker]:
        """Those on one `pytest.param`, in a hook, or with a computed date."""
        if self._given is not None:
            return []
        return [
            site.marker
            for site in self._sites
            if site.param or not site.marker.tests or "until" in site.marker.computed
        ]


def lies_under(test: str, name: str) -> bool:
    """By full ids: `name` is the test, or its class or file, or the function of a case."""
    return test == name or test.startswith((f"{name}::", f"{name}["))


def marker_of(test: str, markers: Iterable[Marker]) -> Marker | None:
    """Of several, the one that ends first, since that is when the gate fails."""
    found = [marker for marker in markers if any(lies_under(test, n) for n in marker.tests)]
    return min(found, key=lambda marker: marker.until or date.min, default=None)


def sites_in(content: bytes, path: str) -> list[Site]:
    with suppress(InputError):
        if b"quarantine" in content:
            return Scan(Source.decode(content, path)).sites
    return []
