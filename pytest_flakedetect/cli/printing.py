"""What the commands print and write."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import click

from pytest_flakedetect import text
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.reports.terminal import Line


def echo_lines(lines: Iterable[Line], err: bool = False) -> None:
    width = shutil.get_terminal_size().columns
    for line in lines:
        words = text.inert(line.text)
        shown = f" {words} ".center(width, line.rule) if line.rule else words
        click.secho(shown, fg=line.colour, err=err)


def say(words: str) -> None:
    """Progress and warnings, which stay out of a command's result."""
    click.echo(text.inert(f"flakedetect: {words}"), err=True)


def write_text(path: str, content: str) -> None:
    target = Path(os.path.expanduser(path))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(content, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another path.") from error
