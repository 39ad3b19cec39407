"""The recipes are valid, and name only commands and options that exist."""

import re
import shlex
import shutil
import subprocess

import click
import pytest
import yaml
from documents import PAGES, TOP, commands_in

from pytest_flakedetect.cli import main
from pytest_flakedetect.plugin.options import OPTIONS

RECIPES = sorted((TOP / "examples/ci").glob("*.yml"))
SET_UP = TOP / "examples/ci/github.yml"
HOOKS = TOP / ".pre-commit-hooks.yaml"
FLAGS = {option.flag_name: option for option in OPTIONS.values() if option.flag}


def commands(node):
    """The words of each pytest and flakedetect command, with 1 for every variable."""
    if isinstance(node, dict):
        for key, value in node.items():
            if key == "PYTEST_ADDOPTS":
                yield ["pytest", *shlex.split(value)]
            elif key in ("run", "bash", "script", "after_script", "entry"):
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
    assert found or path == SET_UP
    for program, *words in found:
        (check_pytest if program == "pytest" else check_flakedetect)(words)


@pytest.mark.parametrize("page", ["agents", "github-and-azure", "server"])
def test_the_commands_on_pages_about_services_exist(page):
    lines = [shlex.split(line) for line in commands_in(TOP / f"docs/{page}.md")]
    ours = [words for program, *words in lines if program == "flakedetect"]
    assert ours
    for words in ours:
        check_flakedetect(words)


@pytest.mark.parametrize("name", ["github", "gitlab-ci", "azure-pipelines"])
def test_a_set_up_has_at_most_15_lines(name):
    assert len((TOP / f"examples/ci/{name}.yml").read_text().splitlines()) <= 15


def test_the_pages_show_the_set_up_as_it_is_checked():
    blocks = [b for page in PAGES for b in re.findall(r"(?s)```yaml\n(.*?)```", page.read_text())]
    assert {block for block in blocks if "runs-on" in block} == {SET_UP.read_text()}


def test_no_input_of_the_action_is_pasted_into_a_shell_line():
    steps = yaml.safe_load((TOP / "action.yml").read_text())["runs"]["steps"]
    for step in steps:
        assert "${{" not in step["run"]
        assert "$" not in re.sub(r'"[^"]*"', "", step["run"])


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_github_workflows_and_the_action_pass_actionlint(project):
    # actionlint reads an action only where a workflow uses it from the same repository.
    project.commit()
    shutil.copy(TOP / "action.yml", project.root)
    local = SET_UP.read_text().replace("OWNER/pytest-flakedetect@main", "./")
    workflows = [
        project.write(".github/workflows/local.yml", local),
        *(path for path in RECIPES if path.name.startswith("github")),
        *TOP.glob(".github/workflows/*.yml"),
    ]
    done = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
