"""flakedetect explain"""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import click

from pytest_flakedetect import text
from pytest_flakedetect.cli.fix import agent_timeout_option, count_option
from pytest_flakedetect.cli.printing import say, write_text
from pytest_flakedetect.cli.project import db_option, find_project, json_option
from pytest_flakedetect.cli.scores import filter_options, no_runs_in, project_boards
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.reports import wording
from pytest_flakedetect.reports.markdown_text import code, fenced
from pytest_flakedetect.reports.replay_command import command
from pytest_flakedetect.shell import shell_line
from pytest_flakedetect.team.explain import DIAGNOSIS, GUESS, HINT, OPEN, Explanation, add_guesses
from pytest_flakedetect.team.plain import plain
from pytest_flakedetect.team.scores import Filters, ranked
from pytest_flakedetect.workflows.fix.agent_command import Command

_SECTIONS = {
    DIAGNOSIS: ("Diagnosed", "An experiment with a control showed each of these causes."),
    HINT: ("Hints", "These rest on words in the failure messages, and on no experiment."),
    GUESS: ("The model's guesses", "A model wrote these from the messages. Nothing checked them."),
    OPEN: ("Unexplained", "Neither a diagnosis nor the failure messages point to a cause."),
}
_ADVICE = {
    "timeout": "something is sometimes slower than its limit; wait for a condition instead",
    "network": "it relies on a connection; fake the service, or wait until it is ready",
    "race": "threads or tasks finish in varying order; synchronise on the result",
    "shared state": "something from another test or run is still there; isolate or clean it",
    "resources": "memory, disk, ports or handles run out; look for what is never released",
}


def _cause(each: Explanation) -> str | None:
    return wording.cause_sentence(each.finding) if each.finding else None


def _paragraphs(each: Explanation, with_repo: bool) -> Iterator[str]:
    yield f"### {code(each.test)}" + (f" in {code(each.repo)}" if with_repo else "")
    if cause := _cause(each):
        yield f"Diagnosis: {code(cause, 600)}"
    if each.source == HINT:
        for hint in each.hints:
            yield f"Hint: **{hint}**" + (f": {_ADVICE[hint]}." if hint in _ADVICE else "")
    if each.guess:
        yield f"The model's guess:\n\n{fenced(each.guess).rstrip()}"
    yield (
        "\n".join(
            f"- {text.count(one.count, 'failure')}: {code(one.message)}"
            + (f" at {code(one.location)}" if one.location else "")
            for one in each.messages
        )
        or "The history has no failure message for it."
    )
    if each.finding and each.finding.replay:
        yield f"Replay:\n\n{fenced(command(each.finding.replay) or '', 'sh').rstrip()}"
    elif file_of(each.test).endswith(".py"):
        yield f"To diagnose it: {code(shell_line(['flakedetect', 'why', each.test]), 1_000)}"


def _note(explanations: Sequence[Explanation], total: int) -> str:
    opening = f"The history holds {text.count(total, 'flaky test')}."
    if total > len(explanations):
        opening += f" These are the worst {len(explanations)}; `--limit` covers more."
    parts = ["# Likely causes of flaky tests", opening]
    with_repo = len({each.repo for each in explanations}) > 1
    for source, (heading, meaning) in _SECTIONS.items():
        if members := [each for each in explanations if each.source == source]:
            parts += [f"## {heading}", meaning]
            parts += [part for each in members for part in _paragraphs(each, with_repo)]
    return "\n\n".join(parts) + "\n"


def _entry(each: Explanation) -> dict[str, Any]:
    return {
        "id": each.test,
        "repo": each.repo,
        "source": each.source,
        "diagnosis": _cause(each),
        "hints": each.hints,
        "guess": each.guess,
        "messages": plain(list(each.messages)),
    }


@click.command()
@click.option("--agent", metavar="CMD", help="Ask this command about tests that hints leave open.")
@agent_timeout_option(120)
@count_option("--limit", 20, "Cover the worst N tests.")
@click.option("--markdown", "markdown_path", metavar="PATH", help="Also write the note here.")
@filter_options
@db_option
@json_option
def explain(
    agent: str | None,
    agent_timeout: float,
    limit: int,
    markdown_path: str | None,
    days: int | None,
    branch: str | None,
    repo: str | None,
    db: str | None,
    as_json: bool,
) -> None:
    """Write a Markdown note on the likely root causes of the flaky tests."""
    command = None if agent is None else Command("--agent", agent, agent_timeout)
    project = find_project()
    with project.history(db) as history:
        boards = {b.repo: b for b in project_boards(project, history, Filters(days, branch, repo))}
        if not boards:
            say(no_runs_in(history.path))
        scores = ranked(score for board in boards.values() for score in board.top())
        flaky = [score for score in scores if score.status == "flaky" and score.life != "resolved"]
        explanations = [Explanation.of(boards[s.repo].detail(s.id)) for s in flaky[:limit]]
    if command:
        add_guesses(explanations, command, say)
    note = _note(explanations, len(flaky))
    if as_json:
        click.echo(json.dumps({"tests": list(map(_entry, explanations)), "markdown": note}))
    else:
        click.echo(text.inert(note), nl=False)
    if markdown_path:
        write_text(markdown_path, note)
