"""Put a report where the options ask for it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import pytest

from pytest_flakedetect import text
from pytest_flakedetect.model import Report
from pytest_flakedetect.paths import relative_path
from pytest_flakedetect.plugin import quarantine
from pytest_flakedetect.plugin.options import path_setting, setting
from pytest_flakedetect.quarantine import wording
from pytest_flakedetect.reports import ci, json_report, terminal
from pytest_flakedetect.reports.markdown_text import COMMENT_LIMIT
from pytest_flakedetect.reports.progress import LiveProgress


def reporter_of(config: pytest.Config) -> Any:
    return config.pluginmanager.get_plugin("terminalreporter")


def root_from_here(config: pytest.Config) -> str:
    return relative_path(config.rootpath, config.invocation_params.dir).replace(os.sep, "/")


def live_progress(config: pytest.Config) -> LiveProgress:
    reporter = reporter_of(config)
    if reporter is None or config.option.verbose < -1:
        return LiveProgress(lambda _: None, is_terminal=False, width=0)
    width = config.get_terminal_writer().fullwidth
    return LiveProgress(lambda line: reporter.write(line, flush=True), bool(reporter.isatty), width)


def show(config: pytest.Config, lines: Iterable[terminal.Line]) -> None:
    reporter = reporter_of(config)
    for line in lines if reporter else ():
        markup = {line.colour: True} if line.colour else {}
        if line.rule:
            reporter.write_sep(line.rule, text.inert(line.text), **markup)
        else:
            reporter.write_line(text.inert(line.text), **markup)


def leave_out_of_summary(config: pytest.Config, results: Sequence[object]) -> None:
    """Our own summary tells of these results, so pytest's does only where an option asks."""
    reporter = reporter_of(config)
    if reporter is None:
        return
    reporter.summary_failures = lambda: None
    if config.option.reportchars == "fE":  # the default
        reporter.reportchars = reporter.reportchars.replace("f", "")
    pytests_own, ours = reporter.build_summary_stats_line, set(map(id, results))

    def build() -> Any:
        stats = reporter.stats
        reporter.stats = {k: [r for r in v if id(r) not in ours] for k, v in stats.items()}
        try:
            return pytests_own()
        finally:
            reporter.stats = stats

    reporter.build_summary_stats_line = build


def replace_totals(config: pytest.Config, report: Report, failed: bool) -> None:
    """Have pytest's closing line count verdicts, beside its own warnings and deselections."""
    reporter = reporter_of(config)
    if reporter is None:
        return
    pytests_own = reporter.build_summary_stats_line

    def build() -> tuple[list[tuple[str, dict[str, bool]]], str]:
        ours = [(words, {colour: True}) for words, colour in terminal.totals(report)]
        others = [part for part in pytests_own()[0] if part[0] != "no tests ran"]
        clean = all("red" not in markup for _, markup in ours)
        others = others if ours or others else [("no tests ran", {"yellow": True})]
        return ours + others, "red" if failed else "green" if clean else "yellow"

    reporter.build_summary_stats_line = build


def write_file(path: str, content: str, warnings: list[str]) -> None:
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "w", encoding="utf-8") as file:
            file.write(content)
    except OSError as error:
        warnings.append(f"cannot write {path}: {error.strerror}. Choose another path.")


def publish(config: pytest.Config, report: Report) -> None:
    """Write the CI system's annotations and summary, and the report files."""
    known_warnings = len(report.warnings)
    markers = _marker_annotations(config)
    system = setting(config, "flake_ci")
    ci.publish(report, system, config.rootpath, partial(_write_command, config), markers=markers)
    if path := path_setting(config, "flake_markdown"):
        write_file(path, ci.summary(report, markers, COMMENT_LIMIT), report.warnings)
    if path := path_setting(config, "flake_json"):
        write_file(path, json_report.to_json(report), report.warnings)
    if config.getoption("no_summary", False):
        new = report.warnings[known_warnings:]
        show(config, (terminal.Line(f"flakedetect: warning: {one}", "yellow") for one in new))


def _write_command(config: pytest.Config, line: str) -> None:
    if reporter_of(config) is None:
        print(line, flush=True)
        return
    writer = config.get_terminal_writer()
    # A command counts only at the start of a line.
    writer.write(f"\n{line}\n" if writer.width_of_current_line else f"{line}\n", flush=True)


def _marker_annotations(config: pytest.Config) -> list[ci.Annotation]:
    gate = quarantine.lookout(config).gate
    annotations = []
    for one in gate.assessments if gate else ():
        if lines := [line.strip() for line, _ in wording.findings([one])]:
            level, marker = "error" if one.fails else "warning", one.marker
            annotations.append(ci.Annotation(level, lines[0], lines[1:], marker.path, marker.line))
    return annotations
