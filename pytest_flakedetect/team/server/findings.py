"""The body of POST /findings: a run's causes, conditions and replays, to JSON and back."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import astuple, replace
from typing import Any, NamedTuple

from pytest_flakedetect import factors, notes
from pytest_flakedetect.model import (
    Conditions,
    Failure,
    Finding,
    Note,
    Provenance,
    Replay,
    Verdict,
)
from pytest_flakedetect.redaction import redact
from pytest_flakedetect.reports.replay_command import command
from pytest_flakedetect.shell import without_secrets
from pytest_flakedetect.team.importers.values import MESSAGE_LIMIT
from pytest_flakedetect.team.server.protocol import Fields, body_of, provenance_of

LONGEST_REPLAY = 30_000  # Windows takes no longer command
_VERDICTS = {one.value: one for one in (Verdict.FLAKY, Verdict.FRAGILE, Verdict.BROKEN)}
_CAUSES = {cause: cause for cause in factors.CAUSES}
_FAILURE_FIELDS = ("phase", "kind", "location", "message")


class Findings(NamedTuple):
    provenance: Provenance
    key: str  # of the request that holds the run's results
    ran_at: float
    findings: list[Finding]
    counts: bool  # whether the verdicts are about the code that `provenance` names


def to_json(finding: Finding) -> dict[str, Any]:
    # A file of ids stays on the machine that wrote it.
    replay = command(finding.replay and replace(finding.replay, ids_file=None))
    failures = [
        {name: getattr(one, name)[:MESSAGE_LIMIT] for name in _FAILURE_FIELDS}
        for one in finding.failed_attempts[:1]
    ]
    return {
        "test_name": finding.test,
        "verdict": finding.verdict.value,
        "runs": finding.runs,
        "failures": finding.failures,
        "cause": finding.cause,
        "culprits": finding.culprits,
        "state": finding.state,
        "conditions": dict(finding.conditions),
        "where": finding.where,
        "replay": replay if replay and len(replay) <= LONGEST_REPLAY else None,
        "program": finding.replay and finding.replay.program,
        "options": finding.replay and finding.replay.options,
        "notes": [
            {"text": str(one), "remark": one.kind(), "values": astuple(one)}
            for one in finding.notes
        ],
        "errors": failures,
    }


def parse(body: bytes) -> Findings:
    fields = body_of(body)
    provenance, key = provenance_of(fields), fields.label("request_id")
    findings = [_finding(one) for one in fields.objects("findings")]
    if not findings:
        raise fields.bad("findings", "must be a list of at least one finding")
    counts = fields.optional("counts", bool, "true or false") is not False
    return Findings(provenance, key, fields.moment("ran_at"), findings, counts)


def _finding(fields: Fields) -> Finding:
    replay = without_secrets(fields.optional_text("replay"))
    program = fields.texts("program") or Replay.program
    return Finding(
        fields.name("test_name"),
        fields.choice("verdict", _VERDICTS),
        runs=fields.optional("runs", int, "a whole number") or 0,
        failures=fields.optional("failures", int, "a whole number") or 0,
        cause=fields.choice("cause", _CAUSES) if fields.has("cause") else None,
        culprits=fields.texts("culprits"),
        state=fields.texts("state"),
        conditions=_conditions(fields),
        where=fields.optional_text("where") or None,
        replay=Replay(quoted=replay, program=program, options=fields.texts("options"))
        if replay
        else None,
        notes=tuple(map(_note, fields.objects("notes"))),
        failed_attempts=tuple(
            Failure(*(redact(one.optional_text(name))[:MESSAGE_LIMIT] for name in _FAILURE_FIELDS))
            for one in fields.objects("errors")
        ),
    )


def _conditions(fields: Fields) -> Conditions:
    conditions = Conditions(fields.optional("conditions", dict, "a JSON object"))
    for factor, value in factors.known(conditions):
        try:
            factor.describe(value)
        except Exception:  # stored, it would break every page
            raise fields.bad(f"conditions.{factor.name}", "is no value of that factor") from None
    return conditions


def _note(fields: Fields) -> Note:
    """It stays data where this release words it as the sender did, and is mere text otherwise."""
    words, values = fields.optional_text("text"), fields.optional("values", list, "a list")
    with suppress(Exception):
        typed = notes.KINDS[fields.optional_text("remark")](*values or ())
        if str(typed) == words:
            return typed
    return notes.Quoted(words)
