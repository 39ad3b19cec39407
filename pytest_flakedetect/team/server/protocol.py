"""The body of POST /ingest, and why one is refused."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import timezone
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

from dateutil.parser import isoparse

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history.ingesting import Result
from pytest_flakedetect.model import Execution, Outcome, Provenance, Purpose
from pytest_flakedetect.team.importers.values import MAX_SECONDS, failure_of

T = TypeVar("T")

KEY_HEADER, KEY_VARIABLE = "X-API-Key", "INGEST_API_KEY"
NO_BRANCH = "(unknown)"  # for a sender that cannot tell, since the field is required
MAX_BODY_BYTES = 16 * 2**20
MAX_LABEL_BYTES = 500  # three of them share an entry in an index of PostgreSQL's
STATUSES = {"passed": Outcome.PASSED, "failed": Outcome.FAILED, "skipped": Outcome.SKIPPED}
UNFIT_CHARACTERS = re.compile("[\0\ud800-\udfff]")

_PURPOSES = {one.value: one for one in (Purpose.ORDINARY, Purpose.RETRY, Purpose.ROUND)}
_YEARS = range(1970, 3000)  # Go writes the year 1 for a time that was never set


class BadField(InputError):
    def __init__(self, field: str, complaint: str) -> None:
        super().__init__(f"{field} {complaint}.")
        self.field = field


class Submission(NamedTuple):
    provenance: Provenance
    key: str  # the same for the same request, however its JSON is laid out
    results: list[Result]


def parse(body: bytes) -> Submission:
    fields = body_of(body)
    provenance = provenance_of(fields)
    results = [_result(one) for one in fields.objects("tests")]
    if not results:
        raise BadField("tests", "must be a list of at least one result")
    key = fields.optional_label("request_id") or _digest(provenance, results)
    return Submission(provenance, key, results)


def body_of(body: bytes) -> Fields:
    try:
        return Fields(json.loads(body), "")
    except RecursionError:
        raise BadField("body", "is JSON that is nested too deeply") from None
    except ValueError as error:
        raise BadField("body", f"is malformed JSON ({error})") from None


def provenance_of(fields: Fields) -> Provenance:
    fields.number_to_text("ci_run_id")  # CI systems count their runs
    repo, branch = fields.label("repo"), fields.label("branch")
    return Provenance(
        repo=repo,
        branch=None if branch == NO_BRANCH else branch,
        commit=fields.label("commit_sha"),
        ci_run=fields.label("ci_run_id"),
        fingerprint=fields.optional_label("fingerprint"),
        environment=fields.optional_label("environment"),
        pipeline=fields.optional_label("pipeline") or None,
        project=fields.optional_label("project") or None,
    )


def _result(fields: Fields) -> Result:
    test, outcome = fields.name("test_name"), fields.choice("status", STATUSES)
    duration = fields.required("duration_ms")
    if type(duration) not in (int, float) or not 0 <= duration < MAX_SECONDS * 1000:
        raise fields.bad("duration_ms", "must be a number of milliseconds, from 0 to below 1e12")
    ran_at = fields.moment("ran_at")
    message = fields.optional_text("failure_message")
    failure = failure_of(message) if message and outcome is Outcome.FAILED else None
    purpose = fields.choice("purpose", _PURPOSES) if fields.has("purpose") else Purpose.ORDINARY
    return Result(ran_at, Execution(test, outcome, duration / 1000, failure), purpose)


@lru_cache(maxsize=1024)
def _moment(written: str) -> float | None:
    with suppress(ValueError, OverflowError):
        moment = isoparse(written)
        if moment.year in _YEARS and len(written) >= len("2026-01-31T12:00:00"):
            whole = moment.replace(microsecond=0, tzinfo=moment.tzinfo or timezone.utc)
            # With the digits that a datetime drops, since `_digest` takes them in.
            return float(whole.timestamp()) + float(
                "0." + "".join(re.findall(r"[.,](\d+)", written))
            )
    return None


def _digest(provenance: Provenance, results: list[Result]) -> str:
    """Resending must add nothing after an upgrade too, so what goes in here never changes."""
    branch = provenance.branch or NO_BRANCH
    origin = [*provenance.code, branch, provenance.ci_run, provenance.pipeline]
    origin += [provenance.project] if provenance.project else []
    rows = [(at, one.test, one.outcome, one.seconds, why.value) for at, one, why in results]
    return hashlib.sha256(json.dumps([origin, rows]).encode()).hexdigest()


class Fields:
    """One JSON object. No complaint quotes a value, which could be long or a secret."""

    def __init__(self, values: Any, path: str) -> None:
        if not isinstance(values, dict):
            raise BadField(path or "body", "must be a JSON object")
        self._values, self._path = values, path

    def bad(self, field: str, complaint: str) -> BadField:
        return BadField(self._named(field), complaint)

    def _named(self, field: str) -> str:
        return f"{self._path}.{field}" if self._path else field

    def has(self, field: str) -> bool:
        return self._values.get(field) is not None

    def required(self, field: str) -> Any:
        if (value := self._values.get(field)) is None:
            raise self.bad(field, "is required")
        return value

    def number_to_text(self, field: str) -> None:
        if type(self._values.get(field)) is int:
            self._values[field] = str(self._values[field])

    def name(self, field: str) -> str:
        value = self.required(field)
        if not isinstance(value, str) or not value.strip():
            raise self.bad(field, "must be a string that is not empty")
        if UNFIT_CHARACTERS.search(value):
            raise self.bad(field, "must not hold a NUL or a lone surrogate")
        return value

    def label(self, field: str) -> str:
        value = self.name(field)
        if len(value.encode()) > MAX_LABEL_BYTES:
            raise self.bad(field, f"must not be longer than {MAX_LABEL_BYTES} bytes")
        return value

    def moment(self, field: str) -> float:
        written = self.required(field)
        seconds = _moment(written) if isinstance(written, str) and len(written) < 50 else None
        if seconds is None:
            raise self.bad(field, "must be a time from 1970 on, such as 2026-01-31T12:00:00Z")
        return seconds

    def optional(self, field: str, kind: type[T], described: str) -> T | None:
        value = self._values.get(field)
        if value is not None and not isinstance(value, kind):
            raise self.bad(field, f"must be {described}")
        return value

    def optional_text(self, field: str) -> str:
        return self.optional(field, str, "a string") or ""

    def texts(self, field: str) -> tuple[str, ...]:
        values = self.optional(field, list, "a list of strings") or []
        if not all(isinstance(value, str) for value in values):
            raise self.bad(field, "must be a list of strings")
        return tuple(values)

    def objects(self, field: str) -> Iterator[Fields]:
        for index, value in enumerate(self.optional(field, list, "a list") or ()):
            yield Fields(value, f"{self._named(field)}[{index}]")

    def optional_label(self, field: str) -> str:
        return self.optional_text(field) and self.label(field)

    def choice(self, field: str, choices: Mapping[str, T]) -> T:
        value = self.required(field)
        if not isinstance(value, str) or value not in choices:
            raise self.bad(field, f"must be one of: {', '.join(choices)}")
        return choices[value]
