"""Findings in the forms that earlier schemas had."""

import base64
import json
import sqlite3
from contextlib import closing

import pytest

from pytest_flakedetect.history import History
from pytest_flakedetect.history.packing import pack_json, unpack_finding
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.model import Finding, Provenance, Verdict
from pytest_flakedetect.reports.replay_command import command

CODE = Provenance("repo", "c1", "main", "", "env")
AS_WORDS = {"replay": "pytest a t", "notes": ["find the cause: flakedetect why t -x", "words"]}
AS_FIELDS = {
    "replay": {"tests": ["a", "t"], "imports": [], "command": None, "earlier": None},
    "notes": [["ASK_WHY", "t", "-x"], ["TEXT", "words"]],
}


def store_in_schema_2(path, body):
    with History(path) as history:
        history.put_run(Run("run", "detect", CODE, 1, 2, {}), (), [Finding("t", Verdict.FLAKY)])
    details = json.dumps({"shared_failures": {"fixture": base64.b64encode(body).decode()}})
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE findings SET body = ?", [body])
        database.execute("UPDATE runs SET details = ?", [details])
        database.execute("ALTER TABLE runs DROP COLUMN project")
        database.execute("PRAGMA user_version = 2")


@pytest.mark.parametrize("old", [AS_WORDS, AS_FIELDS])
@pytest.mark.parametrize("written_to", [False, True])
def test_replays_and_notes_say_what_they_said(tmp_path, old, written_to):
    path = tmp_path / "history.db"
    store_in_schema_2(
        path, pack_json({"verdict": "flaky", "cause": None, "failed_attempts": []} | old)
    )
    with History(path) as history:
        if written_to:
            history.start_run(CODE, "detect", {})
        shared = base64.b64decode(history.runs()[0].details["shared_failures"]["fixture"])
        for finding in (*history.findings("run"), unpack_finding("fixture", shared)):
            assert command(finding.replay) == AS_WORDS["replay"]
            assert list(map(str, finding.notes)) == AS_WORDS["notes"]
