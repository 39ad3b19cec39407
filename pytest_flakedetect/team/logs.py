"""A job's log: its lines without the CI's additions, and the pytest and Go failures in them."""

from __future__ import annotations

import contextlib
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from datetime import datetime, timezone
from functools import lru_cache
from typing import IO

from pytest_flakedetect import text
from pytest_flakedetect.model import Failure
from pytest_flakedetect.redaction import redact
from pytest_flakedetect.team.importers.values import moment_of
from pytest_flakedetect.team.pytest_log import SAMPLE_LINES, TESTS_WITH_OUTPUT, PytestLog, Stamps

LINE_BYTES = 4096
_SAMPLE_WIDTH = 200

# What GitHub and its `gh`, GitLab, Jenkins, Azure and Compose put before a line.
_PREFIX = re.compile(
    r"(?:[^\t]*\t[^\t]*\t(?=\ufeff?\d{4}-))?\ufeff?"
    r"(?:\[?(?P<iso>\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)[\d.]*(?P<zone>Z|[-+]\d\d:?\d\d)?\]?"
    r"(?: \d\d[OE][+ ]| |$)|\[?\d\d:\d\d:\d\d\]? +)?"
    r"(?:[\w.-]+ +\| |#\d+ [\d.]+ )?(?:##\[\w+\])?"
)
# Buildkite also stamps the middle of a line, whenever its output pauses.
_BUILDKITE = re.compile(r"(?:\x1b|\^\[)?_bk;t=(\d{10})\d{3}(?:\x07|\^G)?")
_COLOURS = re.compile(r"(?:\x1b|\^\[)\[[0-9;?]*[A-Za-z]")  # `gh` spells the escape out
_GO_TEST = re.compile(
    r"\s*(?:=== (?:RUN|CONT|NAME)|--- (?P<end>FAIL|PASS|SKIP):) +"
    r"(?P<test>(?:Test|Example|Fuzz|Benchmark)\S*).*"
)
_GO_PACKAGE = re.compile(r"FAIL\s+(?P<package>\S+)\s+[\d.]+s")


def unframed(raw: str) -> tuple[str, Stamps]:
    """A line without colours and what a CI system adds to it, and the times that this gave."""
    first, *stamped = _BUILDKITE.split(_COLOURS.sub("", raw))
    line, stamps = first, []
    for epoch, part in zip(stamped[::2], stamped[1::2], strict=True):
        stamps.append((len(line), datetime.fromtimestamp(int(epoch), timezone.utc)))
        line += part
    prefix = _PREFIX.match(line)
    assert prefix is not None
    if prefix["iso"] and (at := _moment(prefix["iso"] + (prefix["zone"] or ""))):
        stamps.insert(0, (0, at))
    return line[prefix.end() :].rstrip(), [(start - prefix.end(), at) for start, at in stamps]


@lru_cache(maxsize=1)  # most lines share their second with the one before
def _moment(iso: str) -> datetime | None:
    try:
        seconds = moment_of(iso)
    except ValueError:
        return None
    return datetime.fromtimestamp(seconds, timezone.utc) if seconds else None


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """Unframed, and cut to a length."""
    while start := file.readline(LINE_BYTES):
        rest = start
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(LINE_BYTES)
        line, _ = unframed(start.decode(errors="replace").rstrip("\r\n"))
        if line.startswith('{"Time":'):  # go test -json
            with contextlib.suppress(ValueError):
                line = str(json.loads(line).get("Output", ""))
        yield line.rstrip()


def failures_in(lines: Iterable[str]) -> dict[str, list[str]]:
    """Each test that failed, with the end of its output."""
    python, go = PytestLog(), _Go()
    for line in filter(None, map(str.rstrip, lines)):
        python.read(line)
        go.read(line)
    python.end()
    found = {test: output for run in python.runs for test, output in run.failures.items()}
    return {test: sample_of(output) for test, output in found.items()} | go.failures()


def sample_of(lines: Iterable[str]) -> list[str]:
    kept = deque((line for line in lines if line.strip()), SAMPLE_LINES)
    whole = redact("\n".join(kept))  # a printed environment shows only in several lines
    return [text.one_line(line, _SAMPLE_WIDTH) for line in whole.split("\n") if line]


def output_of(failure: Failure | None) -> str:
    """Its traceback, and its message where the end of that does not give it."""
    if failure is None:
        return ""
    headline = failure.message.partition("\n")[0]
    if headline in "\n".join(failure.traceback.splitlines()[-SAMPLE_LINES:]):
        return failure.traceback
    return f"{failure.traceback}\n{headline}"


class _Go:
    def __init__(self) -> None:
        self._output: dict[str, deque[str]] = {}
        self._current = ""
        self._failed: dict[str, deque[str]] = {}  # in a package that is named only at its end
        self._placed: dict[str, deque[str]] = {}

    def read(self, line: str) -> None:
        if match := _GO_TEST.fullmatch(line):
            self._current = test = match["test"]
            if match["end"] == "FAIL":
                self._failed[test] = self._output_of(test)
                self._failed[test].append(line)
            elif match["end"]:
                self._output.pop(test, None)
                self._current = ""
        elif match := _GO_PACKAGE.fullmatch(line):
            package = match["package"]
            self._placed |= {f"{package}::{test}": out for test, out in self._failed.items()}
            self._failed, self._output, self._current = {}, {}, ""
        elif self._current and line.startswith((" ", "\t", "panic: ")):
            self._output_of(self._current).append(line)
        else:
            self._current = ""

    def _output_of(self, test: str) -> deque[str]:
        if len(self._output) > TESTS_WITH_OUTPUT:
            del self._output[next(iter(self._output))]
        return self._output.setdefault(test, deque(maxlen=SAMPLE_LINES))

    def failures(self) -> dict[str, list[str]]:
        return {test: sample_of(lines) for test, lines in (self._placed | self._failed).items()}
