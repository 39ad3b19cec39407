"""A JSON report as a pull request's author needs it: one finding for each cause."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import TROUBLED
from pytest_flakedetect.reports.json_report import SCHEMA
from pytest_flakedetect.workflows.verify.evidence import VERIFIED

T = TypeVar("T")
Entry = dict[str, Any]  # of one test, as `json_report` writes it
_TROUBLED = [verdict.value for verdict in TROUBLED]


@dataclass(frozen=True)
class Flake:
    """The tests that fail for one cause. The fields are those of the first."""

    tests: list[str]
    verdict: str
    cause: str | None
    culprits: list[str]
    where: str | None
    tally: str
    sentences: list[str]
    replay: str | None
    fails_run: bool
    quarantined: bool

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> Flake:
        first = next((each for each in entries if each["id"] == each.get("group")), entries[0])
        errors = [
            error["message"].partition("\n")[0] + f"   ({error['location']})"
            for error in first.get("errors", [])[:2]
        ]
        tally = f"failed {first.get('failures', 0):d} of {first.get('runs', 0):d}"
        provoked = first["verdict"] == "fragile" and not first.get("failures")
        return cls(
            list(dict.fromkeys(str(each["id"]) for each in (first, *entries))),
            first["verdict"],
            first.get("cause") and str(first["cause"]),
            list(map(str, first.get("culprits", []))),
            first.get("where") and str(first["where"]),
            "passes as you run it now" if provoked else tally,
            list(map(str, [*first.get("explanation", []), *errors, *first.get("notes", [])])),
            first.get("replay") and str(first["replay"]),
            any(each.get("fails_run") for each in entries),
            bool(first.get("quarantined")),
        )


class Results:
    def __init__(self, report: dict[str, Any]) -> None:
        if report["schema"] != SCHEMA:
            raise ValueError(f"it has schema {report['schema']}, not {SCHEMA}")
        entries = [*report["tests"], *report.get("shared_failures", [])]
        troubled = [each for each in entries if each["verdict"] in _TROUBLED]
        flaky_before = set(report.get("flaky_before", []))

        def is_known(entry: Entry) -> bool:
            new = entry["id"] not in flaky_before if entry.get("new") is None else entry["new"]
            return not entry.get("fails_run") and (not new or bool(entry.get("quarantined")))

        self.new = _grouped([each for each in troubled if not is_known(each)])
        self.known = _grouped([each for each in troubled if is_known(each)])
        self.tests = [str(each["id"]) for each in report["tests"]]
        self.passed = {each["id"] for each in entries if each["verdict"] == "passed"}
        self.troubled = {each["id"] for each in troubled}
        self.commit = str(report.get("commit") or "")
        self.warnings = list(map(str, report.get("warnings", [])))
        self.expired = "expired" in report.get("exit_reasons", [])
        self.lost_rounds = "incomplete" in report.get("exit_reasons", [])
        self.complete = bool(report.get("complete", True)) and not self.lost_rounds

    @property
    def fails(self) -> bool:
        return self.expired or any(flake.fails_run for flake in self.new)

    @property
    def needs_attention(self) -> bool:
        return bool(self.new) or self.expired or self.lost_rounds


def _grouped(entries: Sequence[Entry]) -> list[Flake]:
    groups: dict[str, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry.get("group") or entry["id"], []).append(entry)
    return sorted(map(Flake.of, groups.values()), key=lambda flake: not flake.fails_run)


def read_report(path: str | Path) -> Results:
    return _read(path, Results, "Give the file that `pytest --flake-json=PATH` wrote.")


def read_patches(path: str | Path) -> dict[str, str]:
    return _read(path, verified_patches, "Give what `flakedetect fix --json` printed.")


def verified_patches(answer: Any) -> dict[str, str]:
    """By test, from the JSON of `fix` or `fix --all`."""
    return {
        str(test): str(each["patch"])
        for each in (answer if isinstance(answer, list) else [answer])
        if each["verdict"] == VERIFIED and each["patch"]
        for test in [each["diagnosis"]["id"], *each.get("also_fixes", [])]
    }


def _read(path: str | Path, interpret: Callable[[Any], T], advice: str) -> T:
    try:
        return interpret(json.loads(Path(path).expanduser().read_bytes()))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {advice}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot use {path}: {cause}. {advice}") from error
