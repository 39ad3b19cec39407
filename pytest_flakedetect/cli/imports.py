"""flakedetect import: fill the history from the reports that CI already writes."""

from __future__ import annotations

import gc
import json
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import click

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.ci import current_build
from pytest_flakedetect.checkout.vcs.naming import branch_at, commit_named, project_name, repo_name
from pytest_flakedetect.checkout.vcs.worktree import Worktree
from pytest_flakedetect.cli.printing import say
from pytest_flakedetect.cli.project import Project, db_option, find_project, json_option
from pytest_flakedetect.cli.services import LOCK_PATIENCE_SECONDS
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.history import History
from pytest_flakedetect.history.importing import Added, store_results
from pytest_flakedetect.model import Provenance
from pytest_flakedetect.paths import is_inside
from pytest_flakedetect.team.importers.report import ParsedReport
from pytest_flakedetect.team.importers.sources import Found, Reader, Refused

_COUNTS = ("passed", "failed", "skipped", "reports", "already_there", "without_commit")


@dataclass
class ImportTotals:
    counts: Counter[str] = field(default_factory=Counter)
    undated: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def add(self, report: ParsedReport, added: Added, commit: str | None) -> None:
        self.counts.update({name: int(count) for name, count in added._asdict().items()})
        if added.already_there:
            return
        self.counts.update(report.remarks, reports=1)
        if commit is None:
            self.counts["without_commit"] += added.passed + added.failed + added.skipped
        if report.started_at is None and report.unread_date:
            self.undated.append(f"{text.one_line(report.name)} ({report.unread_date!r})")

    def summary(self) -> str:
        counts = self.counts
        total = text.count(counts["passed"] + counts["failed"] + counts["skipped"], "execution")
        line = (
            f"Added {total} from {text.count(counts['reports'], 'report')}: "
            f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped."
        )
        if counts["already_there"]:
            line += f" Already in the history: {text.count(counts['already_there'], 'report')}."
        return line

    def warnings(self) -> Iterator[str]:
        if count := self.counts["without_commit"]:
            yield (
                f"No commit is known for {text.count(count, 'execution')}: stored, but left out "
                "of the commit score. Give --commit, or a commit_sha property in the report."
            )
        if count := self.counts["reruns"]:
            yield (
                f"Counted {text.count(count, 'empty earlier case')} of a repeated pytest test as "
                "failed, which is how pytest-rerunfailures writes them. If it was not in use, "
                "import with --no-pytest-reruns."
            )
        if count := self.counts["cached"]:
            yield (
                f"Counted {text.count(count, 'dated result')} that Go marked as cached, which "
                "may repeat an earlier run. Run go test with -count=1."
            )
        if count := self.counts["replayed"]:
            yield (
                f"Left out {text.count(count, 'result')} that Go replayed from its cache. "
                "Run go test with -count=1."
            )
        if count := self.counts["damaged"]:
            yield (
                f"Left out {text.count(count, 'damaged line')} of Go results. Keep other output "
                "away from the file, as with go test -json > report.json."
            )
        if self.counts["garbled"]:
            yield (
                "Some test names hold bytes that are not of their report's encoding, so they are "
                "stored with U+FFFD and may not match other runs'. Write reports as UTF-8."
            )
        if self.undated:
            yield (
                f"The date is unreadable or ambiguous in {text.some(self.undated)}, so the time "
                "of import is used. Write dates as 2026-01-31T12:00:00Z or with +01:00."
            )


@click.command("import")
@click.argument("files", nargs=-1)
@click.option("--commit", metavar="SHA", help="For reports that name none. Default: from CI.")
@click.option("--branch", metavar="NAME", help="Default: from CI, or that of --commit HEAD.")
@click.option("--run", metavar="ID", help="The CI run, to tell identical reports apart.")
@click.option("--pipeline", metavar="NAME", help="Default: from CI.")
@click.option("--repo", metavar="NAME", help="Default: the name that pytest runs here get.")
@click.option("--env", metavar="LABEL", default="", help="Compare only within this environment.")
@click.option(
    "--pytest-reruns/--no-pytest-reruns",
    default=True,
    help="Count the empty earlier cases of a repeated pytest test as failed, or leave them out.",
)
@db_option
@json_option
def import_reports(
    files: tuple[str, ...],
    repo: str | None,
    env: str,
    pytest_reruns: bool,
    db: str | None,
    as_json: bool,
    **given: str | None,
) -> None:
    """Add JUnit XML or `go test -json` reports to the history.

    FILES are files, folders, globs or zip archives; - is standard input.
    """
    if not files and sys.stdin.isatty():
        raise InputError("Name the reports to import, or pipe one in: flakedetect import FILE...")
    # Millions of short-lived elements and rows would set off the cycle collector all the time.
    gc.set_threshold(200_000)
    project, tally = find_project(), ImportTotals()
    with project.history(db) as history:
        history.wait_for_locks(LOCK_PATIENCE_SECONDS)
        origin = report_origin(project, history, repo, env, given)
        for report in read_reports(
            Reader(project.root, pytest_reruns=pytest_reruns), files or ("-",)
        ):
            if isinstance(report, Refused):
                tally.errors.append(text.one_line(f"{report.name}: {report.cause}", 1000))
                continue
            provenance = replace(origin, commit=report.commit or origin.commit)
            details = {"source": report.name}
            added = store_results(
                history, report.batches(), provenance, report.digest, report.started_at, details
            )
            tally.add(report, added, provenance.commit)
    warnings = list(tally.warnings())
    if as_json:
        counts = {name: tally.counts[name] for name in _COUNTS}
        click.echo(json.dumps({**counts, "warnings": warnings, "errors": tally.errors}))
    else:
        click.echo(tally.summary())
    for warning in warnings:
        click.echo(text.inert(warning), err=as_json)
    if tally.errors:
        heading = f"{text.count(len(tally.errors), 'file')} not imported:"
        raise InputError("\n  ".join([heading, *tally.errors]))


def read_reports(reader: Reader, files: tuple[str, ...]) -> Iterator[Found]:
    for file in files:
        if file == "-":
            yield from reader.read_stream(sys.stdin.buffer, "standard input")
        else:
            yield from reader.read_path(file)


def report_origin(
    project: Project,
    history: History | None,
    repo: str | None,
    env: str,
    given: dict[str, str | None],
) -> Provenance:
    """From the options, else from CI. A `history` may know the project by an earlier name.

    Never the checkout's own HEAD unless asked: a downloaded report may be of any commit.
    """
    root, build = str(project.root), current_build()._asdict()
    options = {name: (value or "").strip() for name, value in given.items()}
    options["commit"] = commit_named(root, options["commit"])
    commit, branch, run, pipeline = (
        options.get(name) or build[name] for name in ("commit", "branch", "run", "pipeline")
    )
    if options["commit"] and not branch:
        branch = branch_at(root, options["commit"])
    if not repo:
        tree = Worktree(root)
        ours = repo_name(tree)
        repo = ours.name
        if ours.is_guess and tree.git_trouble and (refusal := tree.git.refusal(root)):
            say(f"warning: the repository is named {repo}, after its folder.{refusal}")
        if history is not None:
            repo = ours.as_stored(history.repos, commit, is_inside(history.path, root))
    folder = project_name(root) if project.has_settings else None
    return Provenance(repo, commit, branch, "", env, env, run, pipeline, folder)
