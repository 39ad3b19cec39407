"""What the commands that import results share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from pytest_flakedetect import text
from pytest_flakedetect.cli.project import Command
from pytest_flakedetect.errors import InputError

LOCK_PATIENCE_SECONDS = 60  # another import holds the lock for a whole report
DAYS = click.IntRange(1, 3650)


def max_wait_option(command: Command) -> Command:
    return click.option(
        "--max-wait",
        type=click.IntRange(min=0),
        default=900,
        show_default=True,
        metavar="SECONDS",
        help="The longest that one call waits out rate limits.",
    )(command)


@contextmanager
def resumable(runs_stored: Callable[[], int]) -> Iterator[None]:
    """Makes an error say what was kept."""
    try:
        yield
    except InputError as error:
        runs = runs_stored()
        kept = f"\nKept {text.count(runs, 'run')}; the next import goes on from there."
        raise InputError(f"{error}{kept if runs else ''}") from error
