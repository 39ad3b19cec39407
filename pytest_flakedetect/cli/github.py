"""`flakedetect github`: read workflow runs, file issues, and comment on pull requests."""

from __future__ import annotations

import json
import os
import time
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

import click

from pytest_flakedetect import extras, text
from pytest_flakedetect.checkout.vcs.changes import Changes
from pytest_flakedetect.checkout.vcs.git import GitError
from pytest_flakedetect.checkout.vcs.naming import hosted_as_stored
from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.cli.project import (
    Command,
    Project,
    db_option,
    find_project,
    json_option,
    other_histories,
)
from pytest_flakedetect.cli.scores import now, project_boards
from pytest_flakedetect.cli.services import DAYS, LOCK_PATIENCE_SECONDS, max_wait_option, resumable
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History
from pytest_flakedetect.history.scope import scopes
from pytest_flakedetect.paths import is_inside
from pytest_flakedetect.team.github.ledger import Ledger, Scope
from pytest_flakedetect.team.scores import Filters, Triage
from pytest_flakedetect.team.scores.formulas import DAY
from pytest_flakedetect.team.scores.states import State

if TYPE_CHECKING:
    from pytest_flakedetect.team.github.client import GitHub
    from pytest_flakedetect.team.github.importing import Imported
    from pytest_flakedetect.team.github.issues import Issue
    from pytest_flakedetect.team.github.tally import FlakeSurvey

HISTORY_DAYS = 14
_COMMENTED = {
    "created": "Wrote the comment.",
    "updated": "Updated the comment.",
    "unchanged": "The comment is up to date.",
    "none": "Nothing is new, so no comment was written.",
    "summary": "The token may not comment, so the job summary has the comment.",
}


@click.group()
def github() -> None:
    """Import workflow runs from GitHub, file issues, and comment on pull requests."""


repo_option = click.option(
    "--repo", metavar="OWNER/NAME", help="Default: GITHUB_REPOSITORY, or the origin remote."
)
max_open_option = click.option(
    "--max-open",
    type=click.IntRange(min=0),
    default=3,
    envvar="FLAKEDETECT_MAX_OPEN_ISSUES",
    metavar="N",
    help="Keep to N open issues. Default: FLAKEDETECT_MAX_OPEN_ISSUES, or 3.",
)


def _shared_options(command: Command) -> Command:
    options = [
        repo_option,
        click.option("--workflow", metavar="NAME", help="Only this one: its name, file or id."),
        click.option("--branch", metavar="NAME", help="Only this branch."),
        click.option("--days", type=DAYS, metavar="N", help="Only the last N days."),
        click.option("--job", metavar="TEXT", help="Only jobs with this in their name."),
        max_wait_option,
        db_option,
        json_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def _connect(repo: str | None, max_wait: int) -> GitHub:
    with extras.needing("github"):
        from pytest_flakedetect.team.github.client import GitHub
        from pytest_flakedetect.team.http import Patience

    return GitHub.from_environment(repo, patience=Patience(max_wait=max_wait, say=say))


@github.command("import")
@_shared_options
@click.option("--artifact", default="*", metavar="GLOB", help="Download only these artifacts.")
def import_runs(
    repo: str | None, artifact: str, max_wait: int, db: str | None, as_json: bool, **scope: Any
) -> None:
    """Read workflow runs: their JUnit artifacts, or else the logs of failed jobs.

    By default, those of the last 3 days on the default branch. The token is in GITHUB_TOKEN or
    GH_TOKEN.
    """
    project = find_project()
    with _connect(repo, max_wait) as api, project.history(db) as history:
        from pytest_flakedetect.team.github.importing import Importer
        from pytest_flakedetect.team.importers.sources import Reader

        history.wait_for_locks(LOCK_PATIENCE_SECONDS)
        ours = not repo and is_inside(history.path, str(project.root))
        ledger = Ledger(history, hosted_as_stored(api.repo, _repos(history), ours))
        importer = Importer(api, ledger, Reader(project.root), Scope(**scope), artifact)
        with resumable(lambda: importer.done.runs):
            done = importer.run(time.time())
    click.echo(json.dumps(asdict(done)) if as_json else text.inert(_summary(done)))
    for warning in done.warnings:
        say(warning)


def _summary(done: Imported) -> str:
    lines = [
        f"Read {text.count(done.runs, 'run')} on {done.branch}. Already in the history: "
        f"{done.already_there}. Cancelled, stale or never started: {done.left_out}. "
        f"From forks: {done.from_forks}."
    ]
    if done.reports:
        lines.append(
            f"From {text.count(done.reports, 'report')} in artifacts: {done.passed} passed, "
            f"{done.failed} failed, {done.skipped} skipped."
        )
    if done.logs or done.expired_logs:
        lines.append(
            f"From {text.count(done.logs, 'log')}: {text.count(done.log_failures, 'failure')}, "
            f"which count for issues and for no score. Expired logs: {done.expired_logs}."
        )
    return "\n".join(lines)


@github.command()
@_shared_options
@click.option(
    "--source",
    type=click.Choice(["github", "history"]),
    help="Count imported workflow runs, or the history's own. Default: the first, if it has any.",
)
@max_open_option
@click.option("--dry-run", is_flag=True, help="Print the issues instead. Needs no token.")
def issues(
    repo: str | None,
    source: str | None,
    max_open: int,
    dry_run: bool,
    max_wait: int,
    db: str | None,
    as_json: bool,
    **scope: Any,
) -> None:
    """File an issue for each test that fails in 20% of the runs or more.

    By default, it looks at what the last `github import` read; without one, at the last 14 days of
    the history on the default branch.
    """
    with extras.needing("github"):
        from pytest_flakedetect.team.github.client import find_repo, token_in
        from pytest_flakedetect.team.github.issues import file_all, plan

    project = find_project()
    with project.history(db) as history:
        stored_as = stored_name(history, find_repo(repo))
        if not _repos(history):
            say(f"the history {history.path} has no runs. {other_histories(history.path)}")
        tally = tally_of(project, history, stored_as, Scope(**scope), source)
        states = states_of(project, history, stored_as, tally)
    with ExitStack() as stack:
        api = None
        named = find_repo(repo) or (stored_as if "/" in stored_as else None)
        if (token_in() and named) or not dry_run:
            api = stack.enter_context(_connect(named, max_wait))
        filing = plan(tally, states, api, max_open)
        if api and not dry_run:
            file_all(filing, api, lambda issue: (say if as_json else click.echo)(_filed(issue)))
    if as_json:
        click.echo(json.dumps({"dry_run": dry_run, **asdict(filing)}))
    else:
        for issue in filing.issues if dry_run else ():
            click.echo(text.inert(f"Would file: {issue.title}\n\n{issue.body}"))
        click.echo(text.inert(filing.summary))
    for warning in filing.warnings:
        say(warning)


@github.command()
@click.argument("report")
@click.option(
    "--pr", type=click.IntRange(min=1), required=True, metavar="N", help="The pull request."
)
@click.option(
    "--fixes", metavar="FILE", help="What `fix --json` printed, for its verified patches."
)
@click.option("--name", default="", metavar="TEXT", help="Each name has a comment of its own.")
@click.option("--dry-run", is_flag=True, help="Print the comment instead. Needs no token.")
@repo_option
@max_wait_option
@json_option
def comment(
    report: str,
    pr: int,
    fixes: str | None,
    name: str,
    dry_run: bool,
    repo: str | None,
    max_wait: int,
    as_json: bool,
) -> None:
    """Write or update our one comment on a pull request, from a --flake-json REPORT.

    A clean pull request gets none. Where the token may not write, as on a fork's pull request,
    the job summary gets the comment.
    """
    from pytest_flakedetect.team.github.comment_text import body_of
    from pytest_flakedetect.team.github.results import read_patches, read_report

    results, patches = read_report(report), read_patches(fixes) if fixes else {}
    body = body_of(results, patches, name, mended=False)
    if dry_run:
        click.echo(json.dumps({"body": body}) if as_json else text.inert(body))
        return
    with _connect(repo, max_wait) as api:
        from pytest_flakedetect.team.github import comments
        from pytest_flakedetect.team.http import ServiceError

        try:
            done = comments.comment(api, pr, results, patches, name)
        except ServiceError as error:
            if error.status != 403 or not add_to_job_summary(api.service.redact(body)):
                raise
            say(f"warning: {error}")
            done = comments.Commented("summary")
    said = f"{_COMMENTED[done.action]} {done.url or ''}".rstrip()
    click.echo(json.dumps(done._asdict()) if as_json else text.inert(said))


def add_to_job_summary(markdown: str) -> bool:
    with suppress(OSError, KeyError), open(os.environ["GITHUB_STEP_SUMMARY"], "ab") as file:
        file.write(f"\n{markdown}\n".encode())
        return True
    return False


def _filed(issue: Issue) -> str:
    return text.inert(f"Filed #{issue.number}: {issue.title}  {issue.url or ''}".rstrip())


def _repos(history: History) -> list[str]:
    """Unlike `History.repos`, with those of which only logs were read."""
    return sorted({run.provenance.repo for run in history.runs()})


def stored_name(history: History, repo: str | None) -> str:
    """The history's name for the repository, or for its only one."""
    known = _repos(history)
    if repo is None and len(known) == 1:
        return known[0]
    name = hosted_as_stored(repo, known, adopt_folder=True) if repo else ""
    if known and name not in known:
        problem = f"no runs of {repo}" if repo else "several repositories"
        raise InputError(
            text.inert(f"The history has {problem}. Choose with --repo: {text.some(known, 10)}.")
        )
    return name


def tally_of(
    project: Project, history: History, repo: str, asked: Scope, source: str | None
) -> FlakeSurvey:
    from pytest_flakedetect.team.github.tally import from_history, from_ledger

    ledger = Ledger(history, repo)
    if source == "github" or (source is None and ledger.entries):
        given = {name: value for name, value in asked._asdict().items() if value is not None}
        scope = (ledger.last_scope or Scope())._replace(**given)
        days = scope.days or HISTORY_DAYS
        tally = from_ledger(ledger, scope._replace(days=days), now() - days * DAY)
        if tally.runs or source or asked.job:
            return tally
    if asked.job:
        raise InputError("--job applies only to runs from flakedetect github import. Leave it out.")
    days = asked.days or HISTORY_DAYS
    scope = asked._replace(days=days, branch=asked.branch or _default_branch(project))
    # Of several pytest roots, only the one at hand counts. `scope` chooses the branch.
    roots = scopes(history, repo, project.root) if repo in history.repos() else []
    root = replace(roots[0], lineage=None) if len(roots) == 1 else None
    return from_history(history, repo, scope, now() - days * DAY, root)


def _default_branch(project: Project) -> str | None:
    with suppress(GitError):
        changes = Changes(str(project.root))
        ref = changes.default_branch()
        return ref and changes.branch_name(ref)
    return None


def states_of(
    project: Project, history: History, repo: str, tally: FlakeSurvey
) -> dict[str, State]:
    """As `top` and the page give them. A test that only logs have named has none."""
    branch, states = tally.scope.branch, dict[str, State]()
    boards = project_boards(project, history, Filters(repo=repo)) if repo in history.repos() else []
    for board in boards:
        if branch and branch != (board.scope.lineage and board.scope.lineage.branch):
            board = board.narrowed(Filters(branch=branch))
        triage = Triage(board)
        states |= {t.test: triage.state(t.test) for t in tally.tests if board.has_news_of(t.test)}
    return states
