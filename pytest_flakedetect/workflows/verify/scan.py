"""The band-aid scan's part of the evidence: with the gate's reruns, or alone."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from pytest_flakedetect import nodeid
from pytest_flakedetect.checkout.source.file import Source
from pytest_flakedetect.checkout.source.roles import TEST_FILE
from pytest_flakedetect.checkout.vcs.copies import files_under
from pytest_flakedetect.lab.patches import Patch, content
from pytest_flakedetect.quarantine.policy import Policy, assess
from pytest_flakedetect.quarantine.scan import Scan
from pytest_flakedetect.repairs import bandaids
from pytest_flakedetect.repairs.bandaids.change import Changes
from pytest_flakedetect.repairs.bandaids.syntax import UNPARSABLE, Tree
from pytest_flakedetect.workflows.verify.evidence import BAND_AID, NO_BAND_AID, Verification


def from_rootdir(patch: Patch, prefix: Path) -> Changes:
    return {posixpath.relpath(name, prefix.as_posix()): pair for name, pair in patch.files.items()}


def place_of(found: bandaids.BandAid) -> str:
    """What `--allow` takes to accept this finding alone."""
    return f"{found.file}:{found.line}"


def add_findings(
    evidence: Verification,
    patch: Patch,
    candidate: Path,
    prefix: Path,
    culprits: Collection[str],
    allow: Collection[str],
) -> None:
    """`prefix` is the rootdir within the candidate tree. `allow` holds kinds and places."""
    evidence.allowed_kinds = sorted({*allow} & {*bandaids.KINDS})
    changes, root = from_rootdir(patch, prefix), candidate / prefix
    found = bandaids.scan(changes, evidence.tests, culprits, lambda name: content(root / name))
    add(evidence, found, allow)


def add(
    evidence: Verification, findings: Iterable[bandaids.BandAid], allow: Collection[str]
) -> None:
    for found in findings:
        if found.kind in allow or place_of(found) in allow:
            evidence.allowed.append(found)
        elif isinstance(found, bandaids.Doubt):
            evidence.warnings.append(found)
        else:
            evidence.band_aids.append(found)


def _tests_in(path: str, data: bytes | None) -> dict[str, list[bytes]]:
    """Each test's id and lines. There are none in a file that cannot be read."""
    try:
        module = Tree((), path, data if data and path.endswith(".py") else b"")
    except UNPARSABLE:
        return {}
    return {f"{path}::{name}": module.lines_of(test) for name, test in module.tests.items()}


def edited_tests(changes: Changes) -> list[str]:
    sides = [(_tests_in(path, old), _tests_in(path, new)) for path, (old, new) in changes.items()]
    return [test for old, new in sides for test in old if old[test] != new.get(test)]


def find_in_source(name: str, roots: Sequence[Path]) -> str:
    """Without collecting. An id in a file that exists is trusted: the test may be inherited."""
    file, wanted = nodeid.file_of(name), nodeid.function_of(name)
    known: set[str] = set()
    for root in roots:
        if os.path.isfile(root / file):
            return name
        for path in (path for path in files_under(root) if path.endswith(".py")):
            data = content(root / path) or b""
            if os.fsencode(nodeid.short_name(wanted)) in data or wanted in path:
                known.update(_tests_in(path, data))
    if not known:  # a slip of the keys, for which near matches are worth reading every file
        files = ((root, f) for root in roots for f in files_under(root) if TEST_FILE.search(f))
        known = {test for root, path in files for test in _tests_in(path, content(root / path))}
    return nodeid.find_test(wanted, known, "in the source")


def scan_only(
    base: Path,
    candidate: Path,
    prefix: Path,
    names: Sequence[str],
    commit: str,
    allow: Collection[str],
    policy: Policy,
) -> Verification:
    """With no names, it stands for the tests that the change edits."""
    patch = Patch.between(base, candidate)
    tests = [find_in_source(name, (base / prefix, candidate / prefix)) for name in names]
    tests = tests or edited_tests(from_rootdir(patch, prefix))
    evidence = Verification(NO_BAND_AID, tests, commit, patch.digest, list(patch.files))
    add_findings(evidence, patch, candidate, prefix, (), allow)
    for found in [
        x for x in evidence.band_aids if _is_valid_quarantine(x, candidate / prefix, policy)
    ]:
        evidence.band_aids.remove(found)
        detail = "A quarantine excuses the test until its date, and is no fix."
        evidence.warnings.append(bandaids.Doubt(found.kind, found.file, found.line, detail))
    if evidence.band_aids:
        evidence.verdict = BAND_AID
    return evidence


def _is_valid_quarantine(found: bandaids.BandAid, root: Path, policy: Policy) -> bool:
    """That is the approved way to set a test aside, so a commit may bring one."""
    if "mark.quarantine " not in found.detail:
        return False
    sites = Scan(Source.decode(content(root / found.file) or b"", found.file)).sites
    markers = [
        site.marker
        for site in sites
        for node in filter(None, (site.node, site.call))
        if node.lineno <= found.line <= (node.end_lineno or 0)
    ]
    strict = replace(policy, warn_only=False)
    return bool(markers) and all(assess(marker, strict).in_force for marker in markers)
