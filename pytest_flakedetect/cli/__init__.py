"""The `flakedetect` command. Exit codes: 0 fine, 1 a gate failed, 2 bad usage or input."""

from __future__ import annotations

import importlib
import io
import sys
from typing import Any

import click

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.text import inert

# Command name -> "module:attribute" in this package. Each loads only when it is used.
COMMANDS = {
    "quarantine": "quarantine:quarantine",
    "why": "why:why",
    "bisect": "bisect:bisect",
    "verify": "verify:verify",
    "fix": "fix:fix",
    "sync": "sync:sync",
    "merge": "shards:merge",
    "verdicts": "shards:verdicts",
    "import": "imports:import_reports",
    "top": "scores:top",
    "show": "scores:show",
    "report": "report:report",
    "prune": "prune:prune",
    "explain": "explain:explain",
    "mcp": "mcp:mcp",
    "serve": "serve:serve",
    "push": "push:push",
    "github": "github:github",
    "action": "action:action",
    "azure": "azure:azure",
}


class BadInput(click.ClickException):
    exit_code = 2


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module, attribute = COMMANDS[cmd_name].split(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            raise BadInput(inert(str(error))) from error
        except KeyboardInterrupt:  # click would exit with 1, as a gate that failed does
            raise BadInput("Interrupted before the command was done.") from None


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="pytest-flakedetect")
def main() -> None:
    """Manage flaky tests. To find them, run `pytest --flake-detect=20`."""
    # A test's name may hold characters that the output's encoding lacks, as in a Windows pipe.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
