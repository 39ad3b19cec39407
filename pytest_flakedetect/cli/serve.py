"""`flakedetect serve`: one history for a team."""

from __future__ import annotations

import os
from contextlib import suppress
from functools import partial

import click

from pytest_flakedetect import extras
from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.cli.project import db_option, find_project
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import is_url
from pytest_flakedetect.team.scores import Thresholds
from pytest_flakedetect.team.server.protocol import KEY_VARIABLE


@click.command()
@click.option(
    "--addr",
    metavar="HOST:PORT",
    envvar="HTTP_ADDR",
    default="127.0.0.1:8080",
    help="Where to listen; :PORT is every interface. Default: HTTP_ADDR, then 127.0.0.1:8080.",
)
@db_option
def serve(addr: str, db: str | None) -> None:
    """Take results over HTTP, and serve the dashboard and queries.

    Needs a key in INGEST_API_KEY. With DATABASE_URL set, the history is in that PostgreSQL.
    """
    key, location = _key(), _location(db)
    with extras.needing("server"):
        from pytest_flakedetect.team.server import app, listening
    project = find_project()
    thresholds = Thresholds.from_settings(project.settings)
    with listening.listen(*listening.parse_address(addr)) as listener:
        with project.history(location) as history:
            history.wait_for_locks(app.LOCK_PATIENCE_SECONDS)
            with history.writing():  # creates it, or says now why it cannot be used
                pass
        routes = app.create_app(partial(project.history, location), key, thresholds, _log)
        say(f"serving {history.path} at {listening.url_of(listener)}")
        with suppress(KeyboardInterrupt):
            listening.run(routes, listener)


def _log(words: str) -> None:
    # A closed or full log must not turn a stored request into an error.
    with suppress(OSError):
        say(words)


def _key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not key:
        raise InputError(
            f"{KEY_VARIABLE} is not set, and the server does not run without a key. Make one: "
            f"export {KEY_VARIABLE}=$(python -c 'import secrets; print(secrets.token_hex())')"
        )
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{KEY_VARIABLE} travels in a header, so keep it to printable ASCII.")
    return key


def _location(db: str | None) -> str | None:
    url = os.environ.get("DATABASE_URL", "").strip()
    if not url:
        return db
    if not is_url(url):
        raise InputError("DATABASE_URL is not a postgresql:// URL. Correct it, or unset it.")
    if (db or os.environ.get("FLAKEDETECT_DB") or url) != url:
        say("DATABASE_URL is set, so --db and FLAKEDETECT_DB are not used")
    return url
