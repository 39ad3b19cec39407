"""`flakedetect quarantine`"""

from __future__ import annotations

import click

from pytest_flakedetect.cli.quarantine.adding import add, remove
from pytest_flakedetect.cli.quarantine.reading import check, list_
from pytest_flakedetect.cli.quarantine.several import release, renew


@click.group(commands=[check, list_, add, remove, renew, release])
def quarantine() -> None:
    """Excuse flaky tests until a date, and hold the project to it."""
