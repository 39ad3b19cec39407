"""Give pytest the options that the project was run with."""

from __future__ import annotations

import os
from collections.abc import Sequence

import click

from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.cli.project import find_project
from pytest_flakedetect.engine.invocation import DISPOSABLE, is_relative_disposable
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History, HistoryError, red_runs
from pytest_flakedetect.redaction import REFERENCE, SETS_INI, learn_options, with_references
from pytest_flakedetect.shell import shell_line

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
    learn_options(given)
    words = [word for each in options if not _is_given(each, given) for word in each]
    if words:
        say(
            f"reusing the pytest options of an earlier run here: {shell_line(words)} "
            "(--no-remembered-options leaves them out)"
        )
    usable = [_with_secret(_anchored(word)) for word in words]
    learn_options(usable)
    return [*usable, *given]


def _is_given(option: Sequence[str], given: Sequence[str]) -> bool:
    """A secret that is given again needs no variable, however it is spelled."""
    needed = _variables(option)
    if needed and needed <= _variables(with_references(given)):
        return True
    name = option[0].partition("=")[0]
    if needed and name not in SETS_INI and any(word.partition("=")[0] == name for word in given):
        return True
    return set(option) <= set(given)


def _variables(words: Sequence[str]) -> set[str]:
    return {secret[1] for word in words if (secret := REFERENCE.search(word))}


def _anchored(word: str) -> str:
    """pytest may start in another folder, where the same path would give up other files."""
    name, _, what = word.partition("=")
    if name == DISPOSABLE and is_relative_disposable(what):
        return f"{name}={os.path.normpath(find_project().root / what)}"
    return word


def _with_secret(word: str) -> str:
    if not (secret := REFERENCE.search(word)):
        return word
    if not (value := os.environ.get(secret[1])):
        raise InputError(
            f"{secret[1]} is not set. The earlier run had a secret in that option, and secrets "
            "are not stored. Set the variable to the option's whole value, give the option "
            "again, or add --no-remembered-options."
        )
    return word[: secret.start()] + value
