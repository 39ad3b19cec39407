"""The form in which a git remote keeps a history: a chain of JSON files, one for each sync.

A file holds only what is new. It lists the test names and failures that no earlier file has, and
its runs give them by number. A trace gives each test's number as the step from the one before, so
that the collected order is a row of ones, which git compresses to almost nothing.
"""

from __future__ import annotations

import base64
import json
import operator
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import asdict, astuple, fields, replace
from functools import cache
from itertools import accumulate, starmap
from typing import Any

from pytest_flakedetect.history import packing, schema
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.model import (
    FAILURES,
    Conditions,
    Execution,
    Failure,
    Finding,
    Outcome,
    Provenance,
    Purpose,
    Trace,
)

# The second number is the schema's, since findings and details are kept as it has them.
VERSION = [1, len(schema.MIGRATIONS)]
# An execution takes almost no room, but each fresh clone spends time on it.
_BYTES_FOR_AN_EXECUTION = 8
_OUTCOMES = {str(outcome.value): outcome for outcome in Outcome}
_DIGITS = {outcome: digit for digit, outcome in _OUTCOMES.items()}


class NewerVersion(Exception):
    """A later release wrote a file."""


class _Texts:
    """Numbered in the order in which they were first met."""

    def __init__(self) -> None:
        self.by_number: list[str] = []
        self._numbers: dict[str, int] = {}
        self._stored = 0

    def load(self, texts: list[str]) -> None:
        if not (isinstance(texts, list) and all(isinstance(text, str) for text in texts)):
            raise ValueError("a list of texts holds something else")
        self._numbers |= {text: n for n, text in enumerate(texts, self._stored)}
        self.by_number += texts
        self._stored = len(self.by_number)

    def number(self, text: str) -> int:
        if text not in self._numbers:
            self._numbers[text] = len(self.by_number)
            self.by_number.append(text)
        return self._numbers[text]

    @property
    def new(self) -> list[str]:
        return self.by_number[self._stored :]


class SharedHistory:
    """Whatever reads it belongs inside `decoding`, since a remote's files may hold anything."""

    def __init__(self, files: Iterable[str] = (), since: float = 0.0) -> None:
        self.since = since  # earlier runs were thinned out, and are not taken again
        self._tests, self._failures = _Texts(), _Texts()
        self._records: dict[str, dict[str, Any]] = {}
        self._new: list[dict[str, Any]] = []
        # Nearly all executions are equal to one in another run, and making them anew is slow.
        self._execution = cache(self._make_execution)
        for file in map(json.loads, files):
            if file["version"] > VERSION:
                raise NewerVersion
            self.since = float(file["since"])
            self._tests.load(file["tests"])
            self._failures.load(file["failures"])
            self._records |= {record["run"]["uid"]: record for record in file["runs"]}

    def next_file(self) -> str:
        """All that was put in since the files were read."""
        head = {"version": VERSION, "since": self.since}
        return _json(
            head | {"tests": self._tests.new, "failures": self._failures.new, "runs": self._new}
        )

    def weight(self, run: str | None = None) -> int:
        """What one run or all cost a fresh clone, counted in bytes."""
        records = self._records.values() if run is None else [self._records[run]]
        return sum(int(record["weight"]) for record in records)

    def runs(self) -> list[Run]:
        stored = (record["run"] for record in self._records.values())
        runs = (Run(**run | {"provenance": Provenance(**run["provenance"])}) for run in stored)
        return sorted(runs, key=lambda run: run.started_at)

    def traces(self, run: str) -> list[Trace]:
        return list(map(self._unpacked, self._records[run]["traces"]))

    def findings(self, run: str) -> list[Finding]:
        return [
            packing.unpack_finding(self._tests.by_number[test], packing.pack_json(body))
            for test, body in self._records[run]["findings"]
        ]

    def put_run(self, run: Run, traces: Sequence[Trace], findings: Sequence[Finding]) -> None:
        """Leaves out tracebacks, probes that passed, and the durations of tests that passed."""
        failed = {e.test for trace in traces for e in trace.executions if e.outcome in FAILURES}
        kept = [
            trace
            for trace in traces
            if trace.purpose is not Purpose.PROBE
            or any(each.outcome.is_failure for each in trace.executions)
        ]
        known = len(self._tests.by_number), len(self._failures.by_number)
        record: dict[str, Any] = {
            "run": run._asdict()
            | {"provenance": asdict(run.provenance), "details": _public_details(run.details)},
            "traces": [self._packed(trace, failed) for trace in kept],
            "findings": [
                [self._tests.number(each.test), packing.unpack_json(_public_finding(each))]
                for each in findings
            ],
        }
        added = [record, self._tests.by_number[known[0] :], self._failures.by_number[known[1] :]]
        executions = sum(len(trace.executions) for trace in kept)
        size = len(zlib.compress(_json(added).encode()))
        record["weight"] = size + _BYTES_FOR_AN_EXECUTION * executions
        self._records[run.uid] = record
        self._new.append(record)

    def _packed(self, trace: Trace, timed: set[str]) -> dict[str, Any]:
        executions = trace.executions
        numbers = [self._tests.number(each.test) for each in executions]
        return {field.name: getattr(trace, field.name) for field in fields(trace)} | {
            "purpose": trace.purpose.value,
            "conditions": dict(trace.conditions),
            "executions": {
                "steps": list(map(operator.sub, numbers, [0, *numbers])),
                "outcomes": "".join([_DIGITS[each.outcome] for each in executions]),
                "more": [
                    [position, each.seconds, self._failure_number(each.failure)]
                    for position, each in enumerate(executions)
                    if each.failure or each.test in timed
                ],
            },
        }

    def _failure_number(self, failure: Failure | None) -> int | None:
        return None if failure is None else self._failures.number(_json(astuple(_public(failure))))

    def _make_execution(self, test: int, digit: str) -> Execution:
        return Execution(self._tests.by_number[test], _OUTCOMES[digit], 0.0)

    def _unpacked(self, stored: dict[str, Any]) -> Trace:
        columns = stored["executions"]
        cells = zip(accumulate(columns["steps"]), columns["outcomes"], strict=True)
        executions = list(starmap(self._execution, cells))
        for position, seconds, number in columns["more"]:
            text = None if number is None else self._failures.by_number[number]
            failure = None if text is None else Failure(*json.loads(text))
            executions[position] = executions[position]._replace(
                seconds=float(seconds), failure=failure
            )
        typed: dict[str, Any] = {
            "executions": tuple(executions),
            "purpose": Purpose(stored["purpose"]),
            "conditions": Conditions(stored["conditions"]),
        }
        return Trace(**stored | typed)


def _public(failure: Failure) -> Failure:
    """All who can read the repository can read this, and output may hold secrets that we miss."""
    return replace(failure, traceback="")


def _public_finding(finding: Finding) -> bytes:
    attempts = tuple(map(_public, finding.failed_attempts))
    return packing.pack_finding(replace(finding, failed_attempts=attempts))


def _public_details(details: dict[str, Any]) -> dict[str, Any]:
    shared = {
        name: base64.b64encode(_public_finding(packing.unpack_finding("", base64.b64decode(body))))
        for name, body in details.get("shared_failures", {}).items()
    }
    as_text = {name: body.decode() for name, body in shared.items()}
    return details | {"shared_failures": as_text} if shared else details


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
