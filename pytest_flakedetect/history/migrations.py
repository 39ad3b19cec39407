"""Move stored data to a newer form. Like the steps in `schema`, these never change."""

from __future__ import annotations

import base64
import contextlib
import json
from typing import Any

from pytest_flakedetect.history.database import Database
from pytest_flakedetect.history.packing import DAMAGE, pack_json, unpack_json


def give_findings_one_form(database: Database) -> None:
    """Schema 1 kept replays and notes as words, and schema 2 kept both words and fields."""
    for run, test, body in database.rows("SELECT run, test, body FROM findings"):
        with contextlib.suppress(*DAMAGE):
            sql = "UPDATE findings SET body = ? WHERE run = ? AND test = ?"
            database.execute(sql, _finding(body), run, test)
    sql = "SELECT id, details FROM runs WHERE details LIKE ?"
    for run, text in database.rows(sql, '%"shared_failures": {"%'):
        with contextlib.suppress(*DAMAGE):
            details = json.loads(text)
            details["shared_failures"] = {
                name: base64.b64encode(_finding(base64.b64decode(body))).decode()
                for name, body in details["shared_failures"].items()
            }
            database.execute("UPDATE runs SET details = ? WHERE id = ?", json.dumps(details), run)


def forget_unknown_branches(database: Database) -> None:
    """The server took the word that `push` sends in the place of a branch for a branch."""
    database.execute("UPDATE runs SET branch = NULL WHERE branch = '(unknown)'")


def _finding(body: bytes) -> bytes:
    fields = unpack_json(body)
    fields["replay"] = _replay(fields["replay"])
    fields["notes"] = list(map(_note, fields["notes"]))
    return pack_json(fields)


def _replay(stored: dict[str, Any] | str | None) -> dict[str, Any] | None:
    if not stored:
        return None
    if isinstance(stored, str):
        return {"quoted": stored}
    stored["quoted"] = stored.pop("command", None)
    return stored | {"earlier": _replay(stored.get("earlier"))}


def _note(stored: list[Any] | str) -> list[Any]:
    if isinstance(stored, str):
        return ["QUOTED", stored]
    kind, *values = stored
    if kind == "ASK_WHY":
        return [kind, values]
    return ["QUOTED" if kind == "TEXT" else kind, *values]
