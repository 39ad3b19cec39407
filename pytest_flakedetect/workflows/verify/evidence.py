"""What a verification found, and its place in the history."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pytest_flakedetect.history import History
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.model import Finding, Provenance, new_uid
from pytest_flakedetect.repairs.bandaids import BandAid

VERIFIED, BAND_AID = "verified", "band-aid"
NOT_PROVEN, NOT_REPRODUCED = "not-proven", "not-reproduced"
NO_BAND_AID = "no-band-aid"  # of a scan alone, which proves no fix
RUN_KIND = "verify"


@dataclass
class OrderResult:
    """One test's runs in one order, before and after the change."""

    test: str
    order: str
    base_runs: int = 0
    base_failures: int = 0
    runs: int = 0
    failures: int = 0


@dataclass
class Verification:
    verdict: str
    tests: list[str]
    base: str | None  # the commit, or None where the base was the working tree
    patch_digest: str
    files: list[str]
    reasons: list[str] = field(default_factory=list)
    band_aids: list[BandAid] = field(default_factory=list)
    allowed: list[BandAid] = field(default_factory=list)  # overruled by a person
    allowed_kinds: list[str] = field(default_factory=list)
    warnings: list[BandAid] = field(default_factory=list)  # doubtful: for the reviewer
    causes: dict[str, str] = field(default_factory=dict)  # test -> a sentence
    bounds: dict[str, str] = field(default_factory=dict)  # test -> what its passes prove
    orders: list[OrderResult] = field(default_factory=list)
    whole_suite_rounds: int = 0
    searched_again: bool = False  # with other seeds, and that found nothing
    bugs_caught: dict[str, int] = field(default_factory=dict)  # test -> planted, and still caught

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Verification:
        known = {name: value for name, value in fields.items() if name in cls.__dataclass_fields__}
        known["orders"] = [OrderResult(**row) for row in known["orders"]]
        for name in ("band_aids", "allowed", "warnings"):
            known[name] = [BandAid(**found) for found in known.get(name, ())]
        return cls(**known)


def store(
    history: History,
    provenance: Provenance,
    evidence: Verification,
    diagnoses: Sequence[Finding] = (),
    details: Mapping[str, Any] | None = None,
) -> str:
    """Returns the run's uid. `diagnoses` are of the base."""
    now, uid = time.time(), new_uid()
    fields = {**evidence.to_json(), **(details or {})}
    history.put_run(Run(uid, RUN_KIND, provenance, now, now, fields), (), diagnoses)
    return uid


def stored(history: History, repo: str | None = None) -> list[tuple[Run, Verification]]:
    """Oldest first."""
    runs = [r for r in history.runs() if r.kind == RUN_KIND and repo in (None, r.provenance.repo)]
    return [(run, Verification.from_json(run.details)) for run in runs]
