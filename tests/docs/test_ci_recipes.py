"""The recipes are valid, and name only commands and options that exist."""

import re
import shlex
import shutil
import subprocess

import click
import pytest
import yaml
from documents import TOP, commands_in

from pytest_flakedetect.cli import main
from pytest_flakedetect.plugin.options import OPTIONS

RECIPES = sorted((TOP / "examples/ci").glob("*.yml"))
HOOKS = TOP / ".pre-commit-hooks.yaml"
FLAGS = {option.flag_name: option for option in OPTIONS.values() if option.flag}


def commands(node):
    """The words of each pytest and flakedetect command, with 1 for every variable."""
    if isinstance(node, dict):
        for key, value in node.items():
            if key in ("run", "bash", "script", "entry"):
                for line in value if isinstance(value, list) else [value]:
                    if line.startswith(("pytest ", "flakedetect ")):
                        yield shlex.split(re.sub(r"\$\w+", "1", line.partition(" || ")[0]))
            else:
                yield from commands(value)
    elif isinstance(node, list):
        for child in node:
            yield from commands(child)


def check_pytest(words):
    for word in words:
        flag, _, value = word.partition("=")
        if flag.startswith("-") and flag not in ("-m", "--junitxml"):
            assert bool(value) == bool(FLAGS[flag].metavar), word
            FLAGS[flag].parse(value or "true")


def check_flakedetect(words):
    command = main
    while isinstance(command, click.Group):
        name, *words = words
        command = command.get_command(click.Context(command), name)
        assert command, f"no command {name}"
    known = {flag for parameter in command.params for flag in parameter.opts}
    assert {word.partition("=")[0] for word in words if word.startswith("-")} <= known


@pytest.mark.parametrize("path", [*RECIPES, HOOKS], ids=lambda path: path.name)
def test_every_command_and_option_exists(path):
    found = list(commands(yaml.safe_load(path.read_text())))
    assert found
    for program, *words in found:
        (check_pytest if program == "pytest" else check_flakedetect)(words)


@pytest.mark.parametrize("page", ["agents", "github-and-azure", "server"])
def test_the_commands_on_pages_about_services_exist(page):
    lines = [shlex.split(line) for line in commands_in(TOP / f"docs/{page}.md")]
    ours = [words for program, *words in lines if program == "flakedetect"]
    assert ours
    for words in ours:
        check_flakedetect(words)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_github_workflows_pass_actionlint():
    workflows = [path for path in RECIPES if path.name.startswith("github-")]
    assert workflows
    workflows += TOP.glob(".github/workflows/*.yml")
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
