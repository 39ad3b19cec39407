"""Send local runs and reports to the team server, in requests that are safe to repeat."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timezone
from hashlib import sha256
from typing import Any, NamedTuple

from pytest_flakedetect.history import History, evidence
from pytest_flakedetect.history.importing import run_uid
from pytest_flakedetect.history.old_secrets import learn_secrets
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.history.timeline import Timeline
from pytest_flakedetect.model import Execution, Finding, Outcome, Provenance, Purpose
from pytest_flakedetect.team.http import Patience, Service
from pytest_flakedetect.team.importers.report import ParsedReport
from pytest_flakedetect.team.importers.values import MAX_SECONDS, MESSAGE_LIMIT
from pytest_flakedetect.team.server import findings, protocol
from pytest_flakedetect.team.server.snapshot import Snapshot

# A request's id depends on how its run was split, so changing this would send large runs twice.
PART_BYTES = 4 * 2**20
_ADVICE = {
    401: f"Set {protocol.KEY_VARIABLE} to the key that the server has.",
    404: "Check that --url is the address of `flakedetect serve`.",
    413: f"Let the proxy in front of the server take bodies of {PART_BYTES // 2**20 + 1} MiB.",
}

Payload = dict[str, Any]


class Parcel(NamedTuple):
    """One run or report. `identity` is the same whenever it is sent."""

    identity: str
    provenance: Provenance
    ran_at: float
    executions: Sequence[tuple[Execution, Purpose]]
    findings: Sequence[Finding] = ()
    only_diagnoses: bool = False


class Sent(NamedTuple):
    """One request that was acknowledged."""

    items: int
    new: int


def report_parcel(report: ParsedReport, provenance: Provenance, now: float) -> Parcel:
    """As `import` reads it: a test's later executions in one report are retries."""
    seen: set[str] = set()
    executions = []
    for execution in report.executions():
        executions.append(
            (execution, Purpose.RETRY if execution.test in seen else Purpose.ORDINARY)
        )
        seen.add(execution.test)
    # The uid that `import` gives it, so that pushing the history as well adds nothing.
    identity = run_uid(provenance, report.digest)
    return Parcel(identity, provenance, report.started_at or now, executions)


def local_parcels(
    history: History, repo: str, since: float, left_out: Counter[str]
) -> Iterator[Parcel]:
    """What the local history takes as evidence. Other runs are counted in `left_out`, by reason."""
    learn_secrets(history.database)
    dropped = {one.run.uid: one.reason for one in Timeline(history, repo, since, None).dropped}
    for run in history.runs():
        if run.provenance.repo != repo or run.started_at < since:
            continue
        if run.finished_at is None:
            left_out["unfinished"] += 1
        elif run.uid in dropped:
            left_out[dropped[run.uid]] += 1
        else:
            found = history.findings(run.uid)
            executions = list(_evidence(history, run, found))
            shown = [
                one for one in found if evidence.is_worth_showing(one.verdict.value, one.cause)
            ]
            if not (executions or shown):
                continue
            if run.provenance.commit:
                only_diagnoses = run.kind in evidence.DIAGNOSING_KINDS
                origin = (run.uid, run.provenance, run.started_at)
                yield Parcel(*origin, executions, shown, only_diagnoses)
            else:
                left_out["no-commit"] += 1


def _evidence(
    history: History, run: Run, found: Sequence[Finding]
) -> Iterator[tuple[Execution, Purpose]]:
    overruled = evidence.cleared_by({n: one.verdict.value for n, one in enumerate(found)})
    cleared = {found[n].test for n in overruled}
    for trace in history.traces(run.uid):
        if trace.purpose is Purpose.PROBE:
            continue
        seen = set()
        for execution in trace.executions:
            test, outcome, _, failure = execution
            repeated = trace.purpose is Purpose.ROUND and test in seen
            seen.add(test)
            blameless = test in cleared or (failure and failure.shared_fixture is not None)
            discounted = outcome is Outcome.DISCOUNTED or (outcome.is_failure and blameless)
            if not (repeated or discounted):
                yield execution, trace.purpose


def connect(url: str, key: str, patience: Patience) -> Service:
    return Service(
        "The server",
        url.strip().rstrip("/").removesuffix("/ingest"),
        credentials={protocol.KEY_HEADER: key},
        advice=_ADVICE,
        patience=patience,
    )


def send(server: Service, parcel: Parcel) -> Iterator[Sent]:
    """The results, which every release of the server takes."""
    ran_at = _time_of(parcel)
    for number, part in enumerate(_results_in_parts(parcel)):
        tests = [row | {"ran_at": ran_at} for row in part]
        yield Sent(len(part), _post(server, "/ingest", _head(parcel, number) | {"tests": tests}))


def send_findings(server: Service, parcel: Parcel) -> Iterator[Sent]:
    """After `send`. Each finding joins the request that held its test's results."""
    if not parcel.findings:
        return
    parts = enumerate(_results_in_parts(parcel))
    part_of = {row["test_name"]: number for number, part in parts for row in part}
    by_part = defaultdict(list)
    for finding in parcel.findings:
        row = findings.to_json(finding) | {"test_name": _fit(finding.test)}
        by_part[part_of.get(row["test_name"], 0)].append(row)
    facts = {"ran_at": _time_of(parcel), "counts": not parcel.only_diagnoses}
    for number, rows in by_part.items():
        for some in _parts(rows):
            body = _head(parcel, number) | facts | {"findings": _encodable(some)}
            yield Sent(len(some), _post(server, "/findings", body))


def send_checkout(server: Service, seen: Snapshot) -> None:
    _post(server, "/checkout", _encodable(seen.to_json()))


def _post(server: Service, path: str, body: Payload) -> int:
    answer = server.json(server.post(path, body, repeatable=True))
    if not isinstance(answer, dict) or not isinstance(answer.get("recorded"), int):
        raise server.error(f"did not say what it recorded. {_ADVICE[404]}")
    return int(answer["recorded"])


def _time_of(parcel: Parcel) -> str:
    return datetime.fromtimestamp(parcel.ran_at, timezone.utc).isoformat()


def _results_in_parts(parcel: Parcel) -> Iterator[list[Payload]]:
    return _parts([_row(execution, purpose) for execution, purpose in parcel.executions])


def _head(parcel: Parcel, part: int) -> Payload:
    origin = parcel.provenance
    labels = {
        "repo": origin.repo,
        "branch": origin.branch or protocol.NO_BRANCH,
        "commit_sha": origin.commit,
        "ci_run_id": origin.ci_run or "local",
        "fingerprint": origin.fingerprint,
        "environment": origin.environment,
        "pipeline": origin.pipeline,
        "project": origin.project,
    }
    head = {name: _fit(value) for name, value in labels.items() if value}
    identity = sha256(parcel.identity.encode()).hexdigest()
    return head | {"request_id": f"{identity}-{part}"}


def _row(execution: Execution, purpose: Purpose) -> Payload:
    test, outcome, seconds, failure = execution
    unfailed = "passed" if outcome is Outcome.PASSED else "skipped"
    row = {
        "test_name": _fit(test),
        "status": "failed" if outcome.is_failure else unfailed,
        "duration_ms": round(seconds * 1000, 3) if 0 < seconds < MAX_SECONDS else 0,
    }
    if failure and outcome.is_failure:
        row["failure_message"] = _fit(failure.message[:MESSAGE_LIMIT])
    if purpose is not Purpose.ORDINARY:
        row["purpose"] = purpose.value
    return row


def _fit(words: str) -> str:
    return protocol.UNFIT_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], words)


def _encodable(value: Any) -> Any:
    if isinstance(value, dict):
        return {_fit(name): _encodable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_encodable, value))
    return _fit(value) if isinstance(value, str) else value


def _parts(rows: list[Payload]) -> Iterator[list[Payload]]:
    """Tests are dealt out like cards, each with all its executions.

    Cut into slices, one failing module could fill a part, which would then pass for an outage.
    """
    date_bytes = 50
    count = math.ceil((len(json.dumps(rows)) + date_bytes * len(rows)) / PART_BYTES)
    if count == 1 or len(rows) <= 1:
        yield from filter(None, [rows])
        return
    hands: dict[str, int] = {}
    parts = defaultdict(list)
    for row in rows:
        parts[hands.setdefault(row["test_name"], len(hands) % count)].append(row)
    halves = [rows[: len(rows) // 2], rows[len(rows) // 2 :]]
    for part in parts.values() if len(parts) > 1 else halves:
        yield from _parts(part)
