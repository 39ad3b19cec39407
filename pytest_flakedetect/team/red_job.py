"""Read what one CI job's pytest log or JUnit report tells of its failures."""

from __future__ import annotations

import contextlib
import io
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta, timezone
from functools import lru_cache

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.factors.random_seed import RANDOM_SEED
from pytest_flakedetect.model import Conditions, Execution, Failure, Outcome, Purpose, Trace
from pytest_flakedetect.nodeid import file_of, names_of
from pytest_flakedetect.search.causes.clues import Clue
from pytest_flakedetect.team.importers.decoding import CHUNK_BYTES, clean_chunks
from pytest_flakedetect.team.importers.limits import BadReport
from pytest_flakedetect.team.importers.sources import Reader, Refused
from pytest_flakedetect.team.importers.values import moment_of
from pytest_flakedetect.team.logs import PREFIX, failures_in

# The collected order under a seed of pytest-randomly, or under none. None if that is unknown.
Order = Callable[[str | None], Sequence[str] | None]

_SPELLED_COLOUR = re.compile(r"\^\[\[[0-9;]*m")  # as `gh` writes it
_SEEDS = {
    HASH_SEED: re.compile(r"PYTHONHASHSEED['\"]?(?: value)? ?[=:] ?['\"]?(\d{1,10})\b"),
    RANDOM_SEED: re.compile(r"randomly[-_]seed(?:\" value=\"|[= ])(\d{1,30})\b"),
}
_WORD = r"(?P<word>PASSED|FAILED|ERROR|SKIPPED|XFAIL|XPASS|RERUN)"
_RESULT_FIRST = re.compile(rf"(?:\[(?P<worker>gw\d+)\] (?:\[[ \d%/]+\] )?)?{_WORD} (?P<rest>.+)")
_RESULT_LAST = re.compile(rf"{_WORD}(?: \(.*\))?(?: +(?:\[[ \d%/]+\]|[\d.]+\w+))?$")
_MARKS = re.compile(r"(?:(?P<file>\S+\.\w+) )?(?P<marks>[.FEsxXR]+)(?: +\[[ \d%/]+\])?")
_XDIST = re.compile(r"\[gw\d+\] |bringing up nodes|\d+ workers \[|scheduling tests via")
_SECTION = re.compile(r"=+ (?P<title>.*) =+")
_TOTALS = re.compile(r"=* ?\d+ \w+(?:, \d+ [\w ]+)* in [\d.]+s.*")
_JUNIT = re.compile(r"\s*(?:<[!?][^<>]*>\s*)*<testsuites?[\s>]")
_SUITE_SECONDS = re.compile(r'<testsuite [^>]*\btime="(\d+\.?\d*)"')
_SUITE_ZONE = re.compile(r'<testsuite [^>]*\btimestamp="[^"]*([-+]\d\d):(\d\d)"')
_MESSAGE = re.compile(r"(?m)^(?:E {3,}|(?:FAILED|ERROR) .*? - )(\S.*)")
_FAILING = ("FAILED", "ERROR", "RERUN")
_WORDS = {".": "PASSED", "F": "FAILED", "E": "ERROR"}


def read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            if (head := file.read(CHUNK_BYTES)).startswith((b"PK\3\4", b"\x1f\x8b")):
                raise InputError(f"{path} is an archive. Unpack it, and give the job's own file.")
            return _SPELLED_COLOUR.sub("", b"".join(clean_chunks(head, file)).decode())
    except (OSError, UnicodeError, BadReport) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}. Check the file.") from None


def clues_in(text: str, root: str, tests: Collection[str], order: Order) -> list[Clue]:
    """One for each failure. A test that is not among `tests` keeps the file's own spelling."""
    ids = _Ids(tests)
    return list(_junit(text, root, ids) if _JUNIT.match(text) else _log(text, ids, order))


class _Ids:
    """A log spells ids from its own folder, with its own slashes, and with more after them."""

    def __init__(self, tests: Collection[str]) -> None:
        self._by_names: dict[str, list[str]] = defaultdict(list)
        for test in tests:
            self._by_names[names_of(test)].append(test)

    def at_start(self, line: str) -> str | None:
        file, _, rest = line[:2_000].partition("::")
        ends = [match.start() for match in re.finditer(r"[ @]|$", rest)] if rest else []
        found = (t for end in ends[::-1] for t in self._by_names.get(rest[:end], ()))
        alike = [test for test in found if _same_file(file, file_of(test))]
        return min(alike, key=lambda test: file_of(test) != file, default=None)


def _same_file(logged: str, ours: str) -> bool:
    logged, ours = "/" + logged.replace("\\", "/").lstrip("./"), f"/{ours}"
    return logged.endswith(ours) or ours.endswith(logged)


def _seeds_in(text: str) -> dict[str, str]:
    found = {name: match[1] for name, seed in _SEEDS.items() if (match := seed.search(text))}
    return {name: seed for name, seed in found.items() if name != HASH_SEED or int(seed) < 2**32}


def _junit(text: str, root: str, ids: _Ids) -> Iterator[Clue]:
    zone = timezone.utc
    if offset := _SUITE_ZONE.search(text):
        minutes = int(offset[2]) * (-1 if offset[1].startswith("-") else 1)
        with contextlib.suppress(ValueError):
            zone = timezone(timedelta(hours=int(offset[1]), minutes=minutes))
    # The text is UTF-8 by now, and has lost any declaration to the contrary.
    for report in Reader(root).read_stream(io.BytesIO(text.encode()), ""):
        if isinstance(report, Refused):
            raise InputError(f"That JUnit report cannot be used: {report.cause}")
        ran = (
            each._replace(test=ids.at_start(each.test) or each.test) for each in report.executions()
        )
        trace = Trace(tuple(ran), Purpose.ORDINARY, Conditions(_seeds_in(text)))
        # Only workers side by side can spend more time than the whole run took.
        wall = sum(map(float, _SUITE_SECONDS.findall(text)))
        parallel = wall > 0 and sum(each.seconds for each in trace.executions) > 1.1 * wall + 0.1
        began = report.started_at and datetime.fromtimestamp(report.started_at, zone)
        for test in dict.fromkeys(each.test for each in trace.executions if each.failure):
            yield Clue.of_report(test, replace(trace, parallel=parallel), began or None)


@dataclass
class _Result:
    test: str
    word: str
    worker: str = ""
    line: int = 0
    at: datetime | None = None


@dataclass
class _Session:
    """One pytest run of the several that a log may hold."""

    ids: _Ids
    seeds: dict[str, str]
    lines: list[str] = field(default_factory=list)
    results: list[_Result] = field(default_factory=list)  # as -v prints them
    marks: list[tuple[str, str, datetime | None]] = field(default_factory=list)  # with their file
    listed: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # by -r
    running: str | None = None
    reporting: bool = False  # the tests are over, and their output may look like anything
    parallel: bool = False
    ended_at: datetime | None = None

    def read(self, line: str, at: datetime | None) -> None:
        self.lines.append(line)
        self.parallel |= bool(_XDIST.match(line))
        if at and not self.reporting:
            self.ended_at = at
        if not (self.results or self.marks or self.reporting):
            self.seeds |= _seeds_in(line)
        first, section = _RESULT_FIRST.fullmatch(line), _SECTION.fullmatch(line)
        named = self.ids.at_start(first["rest"]) if first else None
        if section:
            self.reporting |= bool(re.match("FAILURES|ERRORS|PASSES|.* summary", section["title"]))
        elif first and named and first["worker"]:
            self.results.append(_Result(named, first["word"], first["worker"], len(self.lines), at))
        elif first and named:
            self.listed[first["word"]].append(named)
        elif not self.reporting:
            self._read_progress(line, at)

    def _read_progress(self, line: str, at: datetime | None) -> None:
        # With -s or live logs, the outcome comes on a later line than the id.
        self.running = self.ids.at_start(line) or self.running
        if self.running and (last := _RESULT_LAST.search(line)):
            self.results.append(_Result(self.running, last["word"], "", len(self.lines), at))
            self.running = None
        elif not self.running and (marks := _MARKS.fullmatch(line)):
            file = marks["file"] or (self.marks[-1][0] if self.marks else "")
            self.marks += [(file, mark, at) for mark in marks["marks"]]

    def _from_marks(self, failed: Collection[str], order: Order) -> list[_Result] | None:
        """The tests that the dots stand for: by -rA's lists, or else by the order of collection."""
        if self.listed["PASSED"]:
            lists = {word: iter(tests) for word, tests in self.listed.items()}
            marks = [(_WORDS[mark], at) for _, mark, at in self.marks if mark in _WORDS]
            return [_Result(next(lists.get(w, iter(())), ""), w, at=at) for w, at in marks]
        collected = order(self.seeds.get(RANDOM_SEED))
        if collected is None or self.parallel:
            return None
        by_file: dict[str, list[str]] = defaultdict(list)
        for test in collected:
            by_file[file_of(test)].append(test)
        waiting = {
            logged: iter(
                [t for f, tests in by_file.items() if _same_file(logged, f) for t in tests]
            )
            for logged in {file for file, _, _ in self.marks}
        } | {"": iter(collected)}
        results = [
            _Result(next(waiting[file], ""), _WORDS.get(mark, ""), at=at)
            for file, mark, at in self.marks
            if mark != "R"
        ]
        if {each.test for each in results if each.word in _FAILING} == set(failed):
            return results
        # Other tests were selected there, but the files' order still holds.
        files = dict.fromkeys(file for file, _, _ in self.marks if file)
        tests = [
            t for logged in files for f in by_file if _same_file(logged, f) for t in by_file[f]
        ]
        return [_Result(test, "") for test in tests] or None

    def clues(self, order: Order) -> Iterator[Clue]:
        said = {
            self.ids.at_start(test) or test: "\n".join(lines)
            for test, lines in failures_in(self.lines).items()
        }
        failed = dict.fromkeys(each.test for each in self.results if each.word in _FAILING) | said
        results = self.results or (self._from_marks(failed, order) if failed else None) or []
        for test in failed:
            own = [each for each in results if each.test == test]
            mine = next((each for each in own if each.word in _FAILING), own[0] if own else None)
            mine = mine or _Result(test, "FAILED")
            earlier = results[: results.index(mine)] if own else []
            before = [each for each in earlier if each.worker == mine.worker and each.test]
            output = said.get(test, "")
            message = _MESSAGE.search(output)
            failure = Failure("call", "Failed", "", message[1] if message else "", output)
            ran = [Execution(each.test, Outcome.PASSED, 0.0) for each in before]
            trace = Trace(
                (*ran, Execution(test, Outcome.FAILED, 0.0, failure)),
                Purpose.ORDINARY,
                Conditions(self.seeds),
                worker=mine.worker,
                parallel=self.parallel,
            )
            began = before[-1] if before else _Result("", "")
            beside = _overlapping(results, mine, began.line) if mine.worker else ()
            moments = [mine.at or self.ended_at, began.at]
            ordered = bool(own) and self.parallel == bool(mine.worker)
            yield Clue(test, trace, tuple(filter(None, moments)), beside, ordered)


def _overlapping(results: Sequence[_Result], mine: _Result, began: int) -> tuple[str, ...]:
    """A worker begins a test as its last one ends. Those that ended nearest come first."""
    starts: dict[str, int] = {}
    found = []
    for each in results:
        if (
            each.worker != mine.worker
            and starts.get(each.worker, 0) < mine.line
            and each.line > began
        ):
            found.append(each)
        starts[each.worker] = each.line
    return tuple(each.test for each in sorted(found, key=lambda e: abs(e.line - mine.line)))


@lru_cache(maxsize=1)  # most lines share their second with the one before
def _moment(iso: str | None, epoch: str | None) -> datetime | None:
    try:
        seconds = moment_of(iso) if iso else int(epoch or 0)
    except ValueError:
        return None
    return datetime.fromtimestamp(seconds, timezone.utc) if seconds else None


def _log(text: str, ids: _Ids, order: Order) -> Iterator[Clue]:
    session = _Session(ids, {})
    for whole in text.splitlines():
        prefix = PREFIX.match(whole)
        assert prefix is not None
        line = whole[prefix.end() :].rstrip()
        iso = prefix["iso"] and prefix["iso"] + (prefix["zone"] or "")
        session.read(line, _moment(iso, prefix["epoch"]))
        if _TOTALS.fullmatch(line):
            yield from session.clues(order)
            # The environment is printed once, and serves every command of the job.
            session = _Session(ids, {k: v for k, v in session.seeds.items() if k == HASH_SEED})
    yield from session.clues(order)
