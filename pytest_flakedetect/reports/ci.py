"""Annotations and a summary on GitHub Actions and Azure Pipelines."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.git import Git, GitError
from pytest_flakedetect.model import Finding, Report
from pytest_flakedetect.nodeid import file_of
from pytest_flakedetect.reports import markdown

# GitHub shows 10 annotations of each level a step, and drops a summary of over 1 MiB whole.
# Azure gets the same limits.
ANNOTATION_LIMIT = 10
SUMMARY_LIMIT = 1024 * 1024
MESSAGE_LIMIT = 4_000
TITLE_LIMIT = 250

_LINE_BREAKS = {"\r": "%0D", "\n": "%0A"}
_GITHUB_TEXT = {"%": "%25", **_LINE_BREAKS}
_GITHUB_PROPERTY = {**_GITHUB_TEXT, ":": "%3A", ",": "%2C"}
_AZURE_TEXT = {"%": "%AZP25", **_LINE_BREAKS}
_AZURE_PROPERTY = {**_AZURE_TEXT, "]": "%5D", ";": "%3B"}


class Annotation(NamedTuple):
    level: str  # "error" or "warning"
    title: str
    lines: Sequence[str]
    file: str | None = None  # from the rootdir
    line: int | None = None


def system_in(environ: Mapping[str, str]) -> str:
    for system, sign in (("github", "GITHUB_ACTIONS"), ("azure", "TF_BUILD")):
        if environ.get(sign, "").lower() == "true":
            return system
    return "none"


def publish(
    report: Report,
    system: str,
    root: str | os.PathLike[str],
    write_line: Callable[[str], object],
    environ: Mapping[str, str] = os.environ,
    markers: Sequence[Annotation] = (),
) -> None:
    """Tell `system` (auto, github, azure or none). Trouble is added to `report.warnings`.

    `root` is pytest's rootdir. `write_line` must print each line unchanged, from the first column.
    `markers` are the quarantines that need attention.
    """
    system = system_in(environ) if system == "auto" else system
    if system == "none":
        return
    top = _checkout_top(root, environ)
    command = _github_command if system == "github" else _azure_command
    for annotation in _within_limit([*markers, *_annotations(report, root)]):
        file = annotation.file and _from_top(Path(root, annotation.file), top)
        write_line(command(annotation._replace(file=file, line=annotation.line if file else None)))
    try:
        if system == "github":
            _append_step_summary(report, markers, environ)
        else:
            path = _write_azure_summary(report, markers, environ)
            write_line(f"##vso[task.uploadsummary]{_escape(path, _AZURE_TEXT)}")
    except OSError as error:
        report.warnings.append(
            f"cannot write the CI summary: {error}. Use --flake-markdown=PATH instead."
        )


def summary(report: Report, markers: Sequence[Annotation], limit: int) -> str:
    return markdown.to_markdown(report, limit, [_message(marker) for marker in markers])


def _annotations(report: Report, root: str | os.PathLike[str]) -> Iterator[Annotation]:
    if "incomplete" in report.exit_reasons:
        lines = ["planned rounds are missing", *map(text.one_line, report.warnings)]
        yield Annotation("error", "flake detection is incomplete", lines)
    for group in markdown.needing_attention(report):
        finding = group[0]
        yield Annotation(
            "error" if finding.test in report.failing else "warning",
            f"{finding.verdict.value.upper()} {text.one_line(finding.test)}",
            [markdown.standing(report, group), *markdown.details(report, group)],
            *_place(report, finding, root),
        )


def _place(
    report: Report, finding: Finding, root: str | os.PathLike[str]
) -> tuple[str | None, int | None]:
    """The line of the cause, else the test's own, else the one that failed, else its file."""
    if finding.where:
        file, _, line = finding.where.rpartition(":")
        return file, int(line)
    if finding.test in report.locations:
        return report.locations[finding.test]
    for failure in finding.failed_attempts:
        file, _, line = failure.location.rpartition(":")
        if line.isdecimal() and not os.path.isabs(file) and os.path.isfile(Path(root, file)):
            return file, int(line)
    file = file_of(finding.test)
    return file if os.path.isfile(Path(root, file)) else None, None


def _within_limit(annotations: list[Annotation]) -> Iterator[Annotation]:
    for level in ("error", "warning"):
        found = [annotation for annotation in annotations if annotation.level == level]
        if len(found) > ANNOTATION_LIMIT:
            more = text.count(len(found) - ANNOTATION_LIMIT + 1, f"more {level}")
            found[ANNOTATION_LIMIT - 1 :] = [Annotation(level, more, ["see the summary"])]
        yield from found


def _checkout_top(root: str | os.PathLike[str], environ: Mapping[str, str]) -> str:
    try:
        return Git().top(os.fspath(root))
    except GitError:  # as in a container without git
        workspace = environ.get("GITHUB_WORKSPACE") or environ.get("BUILD_SOURCESDIRECTORY")
        return os.path.realpath(workspace or root)


def _from_top(file: Path, top: str) -> str | None:
    real = Path(os.path.realpath(file))
    return real.relative_to(top).as_posix() if real.is_relative_to(top) else None


def _message(annotation: Annotation) -> str:
    """Whole lines only: a replay command that was cut would run something else."""
    message = annotation.title
    for line in annotation.lines:
        if len(message) + len(line) < MESSAGE_LIMIT:
            message += f"\n{line}"
    return message


def _escape(value: object, escapes: dict[str, str]) -> str:
    return text.inert(str(value)).translate(str.maketrans(escapes))


def _github_command(annotation: Annotation) -> str:
    title = text.one_line(annotation.title, TITLE_LIMIT)
    given = {"file": annotation.file, "line": annotation.line, "title": title}
    properties = ",".join(f"{k}={_escape(v, _GITHUB_PROPERTY)}" for k, v in given.items() if v)
    return f"::{annotation.level} {properties}::{_escape(_message(annotation), _GITHUB_TEXT)}"


def _azure_command(annotation: Annotation) -> str:
    given = {"type": annotation.level, "sourcepath": annotation.file, "linenumber": annotation.line}
    properties = ";".join(f"{k}={_escape(v, _AZURE_PROPERTY)}" for k, v in given.items() if v)
    return f"##vso[task.logissue {properties}]{_escape(_message(annotation), _AZURE_TEXT)}"


def _append_step_summary(
    report: Report, markers: Sequence[Annotation], environ: Mapping[str, str]
) -> None:
    if not (path := environ.get("GITHUB_STEP_SUMMARY")):
        return
    with open(path, "ab") as file:
        held = os.fstat(file.fileno()).st_size
        gap = "\n\n" if held else ""
        if content := summary(report, markers, SUMMARY_LIMIT - held - len(gap)):
            file.write(f"{gap}{content}".encode())
        else:
            report.warnings.append(
                "the step summary is at GitHub's limit of 1 MiB, so nothing was added to it. "
                "Run this in a step of its own."
            )


def _write_azure_summary(
    report: Report, markers: Sequence[Annotation], environ: Mapping[str, str]
) -> str:
    # The agent uploads the file later, and empties this folder after the job.
    folder = environ.get("AGENT_TEMPDIRECTORY") or None
    descriptor, path = tempfile.mkstemp(".md", "flakedetect-", folder)
    with open(descriptor, "wb") as file:
        file.write(summary(report, markers, SUMMARY_LIMIT).encode())
    os.chmod(path, 0o644)  # in a container job, the agent is another user
    return path
