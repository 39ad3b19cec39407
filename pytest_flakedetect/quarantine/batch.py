"""Quarantine many tests with one collection, and one edit of each file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from pytest_flakedetect.checkout.source.file import read_source, write_source
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.nodeid import file_of, function_of
from pytest_flakedetect.quarantine import changes
from pytest_flakedetect.quarantine.changes import Request, Target
from pytest_flakedetect.quarantine.marker import Marker, split_id
from pytest_flakedetect.quarantine.scan import Scan
from pytest_flakedetect.quarantine.survey import Survey, ask_pytest


@dataclass
class Batch:
    markers: list[Marker] = field(default_factory=list)
    already: list[str] = field(default_factory=list)  # their markers stay as they are
    refused: dict[str, str] = field(default_factory=dict)  # test -> why it got no marker
    warnings: list[str] = field(default_factory=list)


def add_all(requests: Mapping[str, Request], root: Path, dry_run: bool) -> Batch:
    """Ids start at `root`. A test that cannot be marked keeps no other from it."""
    batch, root = Batch(), root.resolve()
    by_file: dict[str, dict[str, Request]] = defaultdict(dict)
    for test, request in requests.items():
        # A merged history may name anything.
        file = (root / file_of(test)).resolve()
        if not file.is_relative_to(root) or not file.is_file():
            batch.refused[test] = f"The project has no file {file_of(test)}."
        elif file.suffix != ".py":
            batch.refused[test] = f"It is in no Python file. {changes.BY_HOOK}"
        else:
            by_file[file_of(test)][test] = request
    if by_file:
        survey = ask_pytest(root, [root / name for name in by_file], root=root)
        for name, tests in sorted(by_file.items()):
            try:
                _add_in_file(batch, name, tests, survey, dry_run)
            except InputError as error:
                batch.refused |= {test: str(error) for test in tests if test not in batch.already}
    return batch


def _add_in_file(
    batch: Batch, name: str, requests: Mapping[str, Request], survey: Survey, dry_run: bool
) -> None:
    file = survey.root / name
    source = original = read_source(file, name)
    markers = [*survey.markers, *(site.marker for site in Scan(source).sites if not site.param)]
    marked = {test for marker in markers for test in marker.tests}
    batch.already += filter(marked.__contains__, requests)
    wanted = {test: request for test, request in requests.items() if test not in marked}
    done: set[str] = set()
    for test, request in _by_function(wanted, survey).items():
        target = Target(file, original, *split_id(test)[1:], survey)
        try:
            warnings = changes.confirm_exists(target)
            source = changes.with_new_marker(target, request, source)
        except InputError as error:
            batch.refused[test] = str(error)
        else:
            batch.warnings += warnings
            done.add(test)
    if done and not dry_run:
        write_source(file, source)
    written = (site.marker for site in Scan(source).sites if not site.param)
    batch.markers += [marker for marker in written if done.intersection(marker.tests)]


def _by_function(requests: Mapping[str, Request], survey: Survey) -> dict[str, Request]:
    """One marker serves a function of which every case is wanted."""
    spared = {function_of(test) for test in survey.tests if test not in requests}
    served: dict[str, list[Request]] = defaultdict(list)
    for test, request in requests.items():
        alone = function_of(test) in spared or test not in survey.tests
        served[test if alone else function_of(test)].append(request)
    return {test: _for_all(each) for test, each in served.items()}


def _for_all(requests: list[Request]) -> Request:
    raises = dict.fromkeys(name for each in requests for name in each.raises or ())
    return replace(requests[-1], raises=tuple(raises) if all(r.raises for r in requests) else None)
