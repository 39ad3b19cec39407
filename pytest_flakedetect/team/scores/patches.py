"""The changes that `verify` and `fix` have judged, and whether the checkout has them now."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from pathlib import Path

from pytest_flakedetect.history import History
from pytest_flakedetect.history.timeline import Timeline
from pytest_flakedetect.redaction import redact
from pytest_flakedetect.team.scores.results import moment
from pytest_flakedetect.workflows.verify.delivery import Delivery, Origin
from pytest_flakedetect.workflows.verify.evidence import RUN_KIND, VERIFIED, Verification

Read = Callable[[str], str | None]  # a file's text, by its path from the top of the checkout

_FILE = re.compile(r"^--- (?:a/(.*)|/dev/null)\n\+\+\+ (?:b/(.*)|/dev/null)\n(?=@@ )", re.M)
_HUNK = re.compile(r"^@@ .*\n", re.M)


@dataclass(frozen=True)
class Fix:
    uid: str
    at: datetime
    commit: str | None
    fingerprint: str
    branch: str | None
    evidence: Verification
    origin: Origin
    applied: bool
    patch: str = ""  # as a unified diff
    outlived_by: tuple[str, ...] = ()  # the tests that have failed with it since

    @property
    def is_verified(self) -> bool:
        return self.evidence.verdict == VERIFIED


def judged_changes(
    history: History, timeline: Timeline, root: Path | None, read: Read
) -> list[Fix]:
    """Newest first. One from another branch counts once its lines have reached this one."""
    ours = {run.uid for run in timeline.runs if run.kind == RUN_KIND}
    others = {run.uid for run in timeline.on_other_branches if run.kind == RUN_KIND}
    fixes = []
    for run in reversed(history.runs(RUN_KIND) if ours or others else []):
        if run.uid not in ours and run.uid not in others:
            continue
        delivery = Delivery.of_run(run)
        patch = redact(delivery.patch)
        by_lines = holds(patch, read) if root else None
        applied = delivery.is_in_place(root) if by_lines is None else by_lines
        evidence = Verification.from_json(run.details)
        evidence.reasons = list(map(redact, evidence.reasons))  # they quote failures
        if run.uid in ours or (by_lines and evidence.verdict == VERIFIED):
            code = run.provenance
            place = (moment(run.started_at), code.commit, code.fingerprint, code.branch)
            fixes.append(Fix(run.uid, *place, evidence, delivery.origin, applied, patch))
    return fixes


def holds(patch: str, read: Read) -> bool | None:
    """Whether the files have the patch's lines, whatever else has changed. None if it has none."""
    answers = [_has(_squeezed(redact(read(name) or "")), hunk) for name, hunk in _hunks(patch)]
    telling = [answer for answer in answers if answer is not None]
    return all(telling) if telling else None


def _hunks(patch: str) -> Iterator[tuple[str, list[str]]]:
    parts = _FILE.split(patch)
    for old, new, text in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        for hunk in _HUNK.split(text)[1:]:
            yield new or old or "", [x for x in hunk.split("\n") if x.startswith((" ", "+", "-"))]


def _has(source: str, hunk: list[str]) -> bool | None:
    def side(signs: str) -> str:
        return _squeezed("".join(line[1:] for line in hunk if line[0] in signs))

    def blocks(sign: str) -> list[str]:
        runs = (lines for kind, lines in groupby(hunk, lambda line: line[0]) if kind == sign)
        texts = (_squeezed("".join(line[1:] for line in lines)) for lines in runs)
        # A marker comes and goes by itself, so it tells nothing of the repair beside it.
        return [text for text in texts if text and "mark.quarantine" not in text]

    added, removed = blocks("+"), blocks("-")
    if not (added or removed):
        return None
    before, after = side(" -"), side(" +")
    # The longer comes first, because it may contain the other.
    for text in sorted(filter(None, (before, after)), key=len, reverse=True):
        if text in source:
            return text == after
    # The lines around it have changed too.
    return all(t in source for t in added) if added else not any(t in source for t in removed)


def _squeezed(text: str) -> str:
    """Without what a formatter changes."""
    return re.sub(r"""[\s'",]+""", "", text)
