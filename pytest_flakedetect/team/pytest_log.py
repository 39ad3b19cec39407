"""The one reader of the lines that pytest prints. `logs` and `red_job` use what it finds."""

from __future__ import annotations

import re
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple

from pytest_flakedetect.nodeid import names_of
from pytest_flakedetect.redaction import learn_options

SAMPLE_LINES = 15
# Output is held until a later line says whose it was, so a log of any size needs a bound.
TESTS_WITH_OUTPUT = 500
FAILING = ("FAILED", "ERROR", "RERUN", "SUBFAILED", "CRASHED")

# A share or a count, or a duration under console_output_style=times.
_PROGRESS = r"(?:\[[ \d%/]+\]|[\d.]+[um]?s|\d+[hm] \d+[ms])"
# A subtest's message and values stand beside the word, where pytest 9 or pytest-subtests puts them.
_SUBTEST = r"[\[(].*?[\])]"
_WORD = (
    r"(?:(?P<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN)"
    rf"|(?:{_SUBTEST} )?SUB(?P<subtest>FAIL|PASS|SKIP|XFAIL)(?:P?ED)?(?:{_SUBTEST})?)"
)
_FILE = r"[^\s:]+\.\w+"
_NAMES = r"(?:::[^\s\[:@]+)+"
# Parameters may hold anything, " - " included, so their end is known only by what follows it.
_IDS = (
    re.compile(rf"{_FILE}{_NAMES}\[.*?\](?= - | <- |@\S*$|$| {_WORD})"),
    re.compile(rf"{_FILE}{_NAMES}(?:\[.*?\])?(?=[ @]|$)"),
    re.compile(r"[^\s:]+\.py(?= - |$)"),  # a file that could not be collected
)
# One space only: log records are padded with more.
_WORD_FIRST = re.compile(
    rf"(?:\[(?P<worker>gw\d+)\] (?:{_PROGRESS} )?)?{_WORD} (?P<rest>{_FILE}(?:::| - |$).*)"
)
_WORD_LAST = re.compile(rf"(?<!\S(?=[\[(])){_WORD}(?: \(.*\))?(?: +{_PROGRESS})?$")
_CRASH = "Fatal Python error"
_CRASH_LINES = 100
_MARKS = re.compile(
    rf"(?:(?P<file>\S+\.\w+) )??(?P<marks>[.FEsxXRuy,-]*)(?: +{_PROGRESS}|(?P<crash>{_CRASH}.*))?"
)
_XDIST = re.compile(r"\[gw\d+\] |bringing up nodes|\d+ workers? \[|scheduling tests via")
_PART = re.compile(r"=+ (?P<title>.*) =+")
_TOTALS = re.compile(r"=* ?\d+ \w+(?:, \d+ [\w ]+)* in [\d.]+s.*")
_HEADING = re.compile(r"_+ (?:ERROR (?:at \w+ of|collecting) )?(?P<title>[^_ ].*?|_\w.*?) _+")
_OUTPUT_END = re.compile(r"-+ (?:Captured|generated|coverage).* -+")
_WORD_OF_MARK = {".": "PASSED", "F": "FAILED", "E": "ERROR", "s": "", "x": "", "X": ""}

# Gives the id with which a text begins.
Identify = Callable[[str], str | None]
# When the text from each offset on was printed.
Stamps = Sequence[tuple[int, datetime]]


class Result(NamedTuple):
    test: str  # empty for a mark, which does not name its test
    word: str  # empty where the test ran, and the log does not say how it ended
    worker: str = ""
    line: int = 0
    at: datetime | None = None


class _Marks(NamedTuple):
    file: str
    text: str
    offset: int
    stamps: Stamps


def id_by_shape(text: str) -> str | None:
    """For a reader that does not know the project's tests."""
    if not (match := next(filter(None, (shape.match(text) for shape in _IDS)), None)):
        return None
    path, colons, rest = match[0].partition("::")
    return path.replace("\\", "/") + colons + rest


class PytestRun:
    """One run of the several that a log may hold."""

    def __init__(self, identify: Identify, outputs: deque[tuple[str, deque[str]]]) -> None:
        self.results: list[Result] = []  # as -v prints them
        self.listed: dict[str, list[str]] = defaultdict(list)  # by word, as -r prints them
        self.failures: dict[str, list[str]] = {}  # with their output, once the run has ended
        self.crash: list[str] = []  # what the interpreter said as it died
        self.parallel = False
        self.announced = False  # its header was seen
        self.reporting = False  # the tests are over, and their output may look like anything
        self.ended_at: datetime | None = None
        self._identify = identify
        self._marks: list[_Marks] = []
        self._running: Result | None = None
        self._last_words: dict[str, str] = {}  # by failed test
        self._outputs = outputs
        self._output: deque[str] | None = None
        self._lines = 0

    @property
    def has_begun(self) -> bool:
        return bool(self.results or self._marks or self._running or self.reporting)

    def marks(self) -> list[tuple[str, Result]]:
        """What the dots and letters say, each with its file. Reruns and subtests are left out."""
        return [
            (line.file, Result("", _WORD_OF_MARK[mark], at=_moment_at(line.stamps, offset)))
            for line in self._marks
            for offset, mark in enumerate(line.text, line.offset)
            if mark in _WORD_OF_MARK
        ]

    @property
    def last_file(self) -> str:
        return self._marks[-1].file if self._marks else ""

    def read(self, line: str, stamps: Stamps) -> None:
        self._lines += 1
        self.parallel |= bool(_XDIST.match(line))
        if stamps and not (self.reporting or self.crash):
            self.ended_at = stamps[-1][1]
        if (first := _WORD_FIRST.fullmatch(line)) and (test := self._identify(first["rest"])):
            self._output = None
            result = Result(test, _word(first), first["worker"] or "", self._lines, self.ended_at)
            if result.worker:
                self._add(result, line)
            else:
                self.listed[result.word].append(test)
                self._note(result, line)
        elif part := _PART.fullmatch(line):
            self._output = None
            self.announced |= part["title"] == "test session starts"
            self.reporting |= bool(re.match("FAILURES|ERRORS|PASSES|.* summary", part["title"]))
        elif heading := _HEADING.fullmatch(line):
            self._output = deque(maxlen=SAMPLE_LINES)
            self._outputs.append((heading["title"], self._output))
        elif _OUTPUT_END.fullmatch(line):
            self._output = None
        else:
            if self._output is not None:
                self._output.append(line)
            if not self.reporting:
                self._read_progress(line, stamps)

    def _read_progress(self, line: str, stamps: Stamps) -> None:
        if "::" in line and (test := self._identify(line)):
            if self._running and self._running.test != test and not self.parallel:
                self.results.append(self._running)
            self._running, self.crash = Result(test, "", "", self._lines, self.ended_at), []
        if _CRASH in line and not self.crash:
            self.crash = [line[line.index(_CRASH) :]]
        elif 0 < len(self.crash) < _CRASH_LINES:
            self.crash.append(line)
        if self._running:
            # With -s or live logs, the outcome comes on a later line than the id.
            if (last := _WORD_LAST.search(line)) and self._is_no_output(line[: last.start()]):
                ended = self._running._replace(word=_word(last), line=self._lines, at=self.ended_at)
                self._add(ended, line)
                if not last["subtest"]:
                    self._running, self.crash = None, []
        elif (marks := _MARKS.fullmatch(line)) and (marks["marks"].strip("uy,-") or marks["crash"]):
            file = marks["file"] or self.last_file
            self._marks.append(_Marks(file, marks["marks"], marks.start("marks"), stamps))

    def _is_no_output(self, before: str) -> bool:
        """Under -s a test may print "status: ERROR". pytest puts a space only after the id."""
        names = names_of(self._running.test) if self._running else ""
        after_id = before.partition(" <- ")[0].rstrip().endswith(f"::{names}")
        return after_id or not re.search(r"[\s:=_]$", before)

    def _add(self, result: Result, line: str) -> None:
        if result.word in FAILING or not result.word.startswith("SUB"):
            self.results.append(result)
            self._note(result, line)

    def _note(self, result: Result, line: str) -> None:
        if result.word in FAILING:
            self._last_words[result.test] = line

    def end(self, with_totals: bool) -> None:
        self.failures = {
            test: [*self._output_of(test), line] for test, line in self._last_words.items()
        }
        if with_totals or self.reporting or self.parallel:
            self.crash = []
        elif self._running and (self.announced or any(each.word for each in self.results)):
            self.results.append(self._running._replace(word="CRASHED"))
            said = self.crash[:SAMPLE_LINES] or ["pytest ended inside this test"]
            self.failures[self._running.test] = said

    def _output_of(self, test: str) -> Sequence[str]:
        name, bracket, parameters = test.partition("[")
        path, *inner = name.split("::")
        title = ".".join(inner) + bracket + parameters or path
        of_subtests = (f"{title} (", f"{title} [")
        found = [lines for heading, lines in self._outputs if heading.startswith(of_subtests)]
        found = found or [lines for heading, lines in self._outputs if heading == title]
        # A heading leaves out the file, so two files' tests can share one.
        if len(found) > 1:
            file = path.rpartition("/")[2]
            found = [lines for lines in found if any(path in line for line in lines)] or [
                lines for lines in found if any(file in line for line in lines)
            ]
        return found[0] if found else ()


class PytestLog:
    """Give it the lines without what a CI system adds, and then call `end`."""

    def __init__(self, identify: Identify = id_by_shape) -> None:
        self._identify = identify
        self._outputs: deque[tuple[str, deque[str]]] = deque(maxlen=TESTS_WITH_OUTPUT)
        self.runs = [PytestRun(identify, self._outputs)]

    def read(self, line: str, stamps: Stamps = ()) -> None:
        if "pytest " in line and " -" in line:  # the job's command tells which values are secret
            learn_options([word.strip("'\"") for word in line.split()])
        run = self.runs[-1]
        if " test session starts " in line and run.has_begun and not run.reporting:
            run = self._next_run(with_totals=False)
        if _TOTALS.fullmatch(line):
            self._next_run(with_totals=True)
        elif line:
            run.read(line, stamps)

    def end(self) -> None:
        self.runs[-1].end(with_totals=False)

    def _next_run(self, with_totals: bool) -> PytestRun:
        self.runs[-1].end(with_totals)
        # Totals before any summary may be those of a pytest that a failed test ran.
        if self.runs[-1].failures:
            self._outputs.clear()
        self.runs.append(PytestRun(self._identify, self._outputs))
        return self.runs[-1]


def _word(match: re.Match[str]) -> str:
    return match["word"] or ("SUBFAILED" if match["subtest"] == "FAIL" else "SUBTEST")


def _moment_at(stamps: Stamps, offset: int) -> datetime | None:
    return next((at for start, at in reversed(stamps) if start <= offset), None)
