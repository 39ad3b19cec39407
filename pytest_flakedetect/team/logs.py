"""The test failures that a job's log shows: pytest's result lines, and Go's --- FAIL."""

from __future__ import annotations

import contextlib
import json
import re
from collections import deque
from collections.abc import Iterable, Iterator
from typing import IO

from pytest_flakedetect import text
from pytest_flakedetect.model import Failure
from pytest_flakedetect.redaction import learn_options, redact

SAMPLE_LINES = 15
_LINE_BYTES = 4096
_SAMPLE_WIDTH = 200
# Output is held until a later line says whose it was, so a log of any size needs a bound.
_TESTS_WITH_OUTPUT = 500

# What GitHub and its `gh`, GitLab, Jenkins, Azure, Buildkite and Compose put before a line.
PREFIX = re.compile(
    r"(?:[^\t]*\t[^\t]*\t(?=\ufeff?\d{4}-))?\ufeff?"
    r"(?:\[?(?P<iso>\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)[\d.]*(?P<zone>Z|[-+]\d\d:?\d\d)?\]?"
    r"(?: \d\d[OE][+ ]| |$)|_bk;t=(?P<epoch>\d{10})\d{3}|\[?\d\d:\d\d:\d\d\]? +)?"
    r"(?:[\w.-]+ +\| |#\d+ [\d.]+ )?(?:##\[\w+\])?"
)
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Parameters may hold anything, " - " included. One space only: log records are padded with more.
_ID = r"(?P<test>[^\s:]+\.(?:py|\w+(?:::[^\s\[:]+)+(?:\[.*?\])?))"
# A subtest's message and values stand beside the word, where pytest 9 or pytest-subtests puts them.
_SUBTEST = r"[\[(].*?[\])]"
_WORD = rf"(?:FAILED|ERROR|SUBFAILED{_SUBTEST}|(?:{_SUBTEST} )?SUBFAIL)"
_SUMMARY = re.compile(rf"(?:\[gw\d+\] (?:\[[ \d%/]+\] )?)?{_WORD} {_ID}(?: - .*)?")
_VERBOSE = re.compile(rf"{_ID}(?: <- \S+)? {_WORD}(?: +\[[ \d%/]+\])?")
_SECTION = re.compile(r"_+ (?:ERROR (?:at \w+ of|collecting) )?(?P<title>[^_ ].*?|_\w.*?) _+")
_SECTION_END = re.compile(r"=+ .* =+|-+ (?:Captured|generated|coverage).* -+")
_GO_TEST = re.compile(
    r"\s*(?:=== (?:RUN|CONT|NAME)|--- (?P<end>FAIL|PASS|SKIP):) +"
    r"(?P<test>(?:Test|Example|Fuzz|Benchmark)\S*).*"
)
_GO_PACKAGE = re.compile(r"FAIL\s+(?P<package>\S+)\s+[\d.]+s")


def lines_of(file: IO[bytes]) -> Iterator[str]:
    """Without timestamps and colours, and cut to a length."""
    while start := file.readline(_LINE_BYTES):
        rest = start
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(_LINE_BYTES)
        line = PREFIX.sub("", _ESCAPES.sub("", start.decode(errors="replace")), count=1)
        if line.startswith('{"Time":'):  # go test -json
            with contextlib.suppress(ValueError):
                line = str(json.loads(line).get("Output", ""))
        yield line.rstrip()


def failures_in(lines: Iterable[str]) -> dict[str, list[str]]:
    """Each test that failed, with the end of its output."""
    python, go = _Pytest(), _Go()
    for line in filter(None, lines):
        if "pytest " in line and " -" in line:  # the job's command tells which values are secret
            learn_options([word.strip("'\"") for word in line.split()])
        python.read(line)
        go.read(line)
    return python.failures() | go.failures()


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


class _Pytest:
    def __init__(self) -> None:
        self._summaries: dict[str, str] = {}
        self._sections: deque[tuple[str, deque[str]]] = deque(maxlen=_TESTS_WITH_OUTPUT)
        self._open: deque[str] | None = None

    def read(self, line: str) -> None:
        if match := _SUMMARY.fullmatch(line) or _VERBOSE.fullmatch(line):
            self._summaries[_portable(match["test"])] = line
            self._open = None
        elif match := _SECTION.fullmatch(line):
            self._open = deque(maxlen=SAMPLE_LINES)
            self._sections.append((match["title"], self._open))
        elif _SECTION_END.fullmatch(line):
            self._open = None
        elif self._open is not None:
            self._open.append(line)

    def failures(self) -> dict[str, list[str]]:
        return {
            test: sample_of([*self._output(test), summary])
            for test, summary in self._summaries.items()
        }

    def _output(self, test: str) -> Iterable[str]:
        name, bracket, parameters = test.partition("[")
        path, *inner = name.split("::")
        title = ".".join(inner) + bracket + parameters or path
        found = [
            lines
            for heading, lines in self._sections
            if heading.startswith((f"{title} (", f"{title} ["))
        ]
        found = found or [lines for heading, lines in self._sections if heading == title]
        # A heading leaves out the file, so two files' tests can share one.
        if len(found) > 1:
            found = [lines for lines in found if any(path in line for line in lines)]
        return found[0] if found else ()


def _portable(test: str) -> str:
    path, colons, rest = test.partition("::")
    return path.replace("\\", "/") + colons + rest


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
        if len(self._output) > _TESTS_WITH_OUTPUT:
            del self._output[next(iter(self._output))]
        return self._output.setdefault(test, deque(maxlen=SAMPLE_LINES))

    def failures(self) -> dict[str, list[str]]:
        return {test: sample_of(lines) for test, lines in (self._placed | self._failed).items()}
