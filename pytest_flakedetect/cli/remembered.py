"""Give pytest the options that the project was run with."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

import click

from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.history import History, HistoryError, red_runs

forget_option = click.option(
    "--no-remembered-options",
    "forget",
    is_flag=True,
    help="Do not reuse the pytest options of the run that saw the failure.",
)


def with_remembered(
    history: History, names: Sequence[str], given: Sequence[str], forget: bool
) -> list[str]:
    """What was given comes last, and so overrules."""
    try:
        options = () if forget else red_runs.own_options(history, names)
    except HistoryError:  # whoever reads the failures next will warn
        options = ()
    words = [word for each in options if not set(each) <= set(given) for word in each]
    if words:
        say(
            f"reusing the pytest options of an earlier run here: {shlex.join(words)} "
            "(--no-remembered-options leaves them out)"
        )
    return [*words, *given]
