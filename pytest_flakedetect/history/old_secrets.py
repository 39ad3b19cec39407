"""Earlier releases stored secrets. Whatever reads their rows must leave those out."""

from __future__ import annotations

import base64
import contextlib
import json
from typing import Any
from weakref import WeakSet

from pytest_flakedetect.history import packing
from pytest_flakedetect.history.database import Database
from pytest_flakedetect.history.packing import DAMAGE
from pytest_flakedetect.redaction import learn_options, redact_within

_studied: WeakSet[Database] = WeakSet()


def learn_secrets(database: Database) -> None:
    """A value in a traceback shows as a secret only by the stored option that gave it."""
    with database.reading() as exists:
        if exists:
            learn_while_reading(database)


def learn_while_reading(database: Database) -> None:
    if database in _studied:
        return
    remembered = database.rows("SELECT details FROM runs WHERE details LIKE ?", '%"words": [[%')
    # All replays of one run have the same options.
    findings = database.rows(
        "SELECT body FROM findings WHERE (run, test) IN"
        " (SELECT run, MIN(test) FROM findings WHERE cause IS NOT NULL GROUP BY run, cause)"
    )
    for (details,) in remembered:
        with contextlib.suppress(*DAMAGE):
            learn_options(
                [word for each in json.loads(details)["own_options"]["words"] for word in each]
            )
    for (body,) in findings:
        with contextlib.suppress(*DAMAGE):
            packing.learn_from_finding(body)
    _studied.add(database)


def redacted_details(details: dict[str, Any]) -> dict[str, Any]:
    """A run's details, without secrets in the failures that they quote."""
    kept = dict(details)
    if "reasons" in kept:
        kept["reasons"] = redact_within(kept["reasons"])
    if "shared_failures" in kept:
        kept["shared_failures"] = {
            name: _repacked(packed) for name, packed in kept["shared_failures"].items()
        }
    if run := kept.get("github_run"):
        sources = {
            name: source | {"failures": redact_within(source["failures"])}
            for name, source in run["sources"].items()
        }
        kept["github_run"] = run | {"sources": sources}
    return kept


def _repacked(packed: str) -> str:
    finding = packing.unpack_finding("", base64.b64decode(packed))
    return base64.b64encode(packing.pack_finding(finding)).decode()
