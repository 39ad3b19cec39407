"""Read what one CI job's pytest log or JUnit report tells of its failures."""

from __future__ import annotations

import contextlib
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta, timezone

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.factors.hash_seed import HASH_SEED
from pytest_flakedetect.factors.random_seed import RANDOM_SEED
from pytest_flakedetect.model import Conditions, Execution, Failure, Outcome, Purpose, Trace
from pytest_flakedetect.nodeid import file_of, function_of, names_of, short_name
from pytest_flakedetect.search.causes.clues import Clue
from pytest_flakedetect.team.importers.decoding import CHUNK_BYTES, clean_chunks
from pytest_flakedetect.team.importers.limits import BadReport
from pytest_flakedetect.team.importers.sources import Reader, Refused
from pytest_flakedetect.team.logs import LINE_BYTES, sample_of, unframed
from pytest_flakedetect.team.pytest_log import FAILING, PytestLog, PytestRun, Result, id_by_shape

# The collected order under a seed of pytest-randomly, or under none. None if that is unknown.
Order = Callable[[str | None], Sequence[str] | None]

_SEEDS = {
    HASH_SEED: re.compile(r"PYTHONHASHSEED['\"]?(?: value)? ?[=:] ?['\"]?(\d{1,10})\b"),
    RANDOM_SEED: re.compile(r"randomly[-_]seed(?:\" value=\"|[= ])(\d{1,30})\b"),
}
_JUNIT = re.compile(r"\s*(?:<[!?][^<>]*>\s*)*<testsuites?[\s>]")
_SUITE_SECONDS = re.compile(r'<testsuite [^>]*\btime="(\d+\.?\d*)"')
_SUITE_ZONE = re.compile(r'<testsuite [^>]*\btimestamp="[^"]*([-+]\d\d):(\d\d)"')
_MESSAGE = re.compile(r"(?m)^(?:E {3,}|(?:FAILED|ERROR|SUBFAILED.*?) \S+::.*? - )(\S.*)")


def read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            if (head := file.read(CHUNK_BYTES)).startswith((b"PK\3\4", b"\x1f\x8b")):
                raise InputError(f"{path} is an archive. Unpack it, and give the job's own file.")
            return b"".join(clean_chunks(head, file)).decode()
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
        self._by_last_name: dict[str, list[tuple[str, str]]] = defaultdict(list)
        for test in tests:
            self._by_names[names_of(test)].append(test)
            file, *classes, name = function_of(test).split("::") if "::" in test else ("", test)
            dotted = ".".join([file.removesuffix(".py").replace("/", "."), *classes])
            self._by_last_name[name + test[len(function_of(test)) :]].append((dotted, test))

    def at_start(self, line: str) -> str | None:
        file, _, rest = line[:2_000].partition("::")
        ends = [match.start() for match in re.finditer(r"[ @]|$", rest)] if rest else []
        found = (t for end in ends[::-1] for t in self._by_names.get(rest[:end], ()))
        alike = [test for test in found if _same_file(file, file_of(test))]
        return min(alike, key=lambda test: file_of(test) != file, default=None)

    def in_log(self, line: str) -> str | None:
        return self.at_start(line) or id_by_shape(line)

    def in_report(self, test: str) -> str:
        """A dotted class name may have more before it, as with --junit-prefix, or less."""
        theirs, _, name = test.partition("::")
        alike = [
            (abs(len(ours) - len(theirs)), each)
            for ours, each in self._by_last_name.get(name, ())
            if f".{theirs}".endswith(f".{ours}") or ours.endswith(f".{theirs}")
        ]
        return self.at_start(test) or (min(alike)[1] if alike else test)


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
        ran = (each._replace(test=ids.in_report(each.test)) for each in report.executions())
        trace = Trace(tuple(ran), Purpose.ORDINARY, Conditions(_seeds_in(text)))
        # Only workers side by side can spend more time than the whole run took.
        wall = sum(map(float, _SUITE_SECONDS.findall(text)))
        parallel = wall > 0 and sum(each.seconds for each in trace.executions) > 1.1 * wall + 0.1
        began = report.started_at and datetime.fromtimestamp(report.started_at, zone)
        for test in dict.fromkeys(each.test for each in trace.executions if each.failure):
            yield Clue.of_report(test, replace(trace, parallel=parallel), began or None)


def _log(text: str, ids: _Ids, order: Order) -> Iterator[Clue]:
    log, seeds = PytestLog(ids.in_log), defaultdict[PytestRun, dict[str, str]](dict)
    for raw in text.splitlines():
        line, stamps = unframed(raw)
        if not log.runs[-1].has_begun:
            seeds[log.runs[-1]] |= _seeds_in(line)
        log.read(line[:LINE_BYTES], stamps)
    log.end()
    hash_seed = None
    for run in log.runs:
        # The environment is printed once, and serves every command of the job.
        hash_seed = seeds[run].get(HASH_SEED, hash_seed)
        yield from _clues(run, Conditions({**seeds[run], HASH_SEED: hash_seed}), order)


def _clues(run: PytestRun, seeds: Conditions, order: Order) -> Iterator[Clue]:
    results, failures = run.results, dict(run.failures)
    if not results and (failures or run.crash):
        results = _from_marks(run, None if run.parallel else order(seeds.get(RANDOM_SEED)))
        failures |= {each.test: run.crash for each in results if each.word == "CRASHED"}
    for test, lines in failures.items():
        own = [each for each in results if each.test == test]
        mine = next((each for each in own if each.word in FAILING), own[0] if own else None)
        mine = mine or Result(test, "FAILED")
        earlier = results[: results.index(mine)] if own else []
        before = [e for e in earlier if e.worker == mine.worker and e.test not in ("", test)]
        output = "\n".join(sample_of(lines))
        message = _MESSAGE.search(output)
        failure = Failure("call", "Failed", "", message[1] if message else "", output)
        # A test has several lines where it has subtests or reruns, or its teardown fails.
        ran = [Execution(t, Outcome.PASSED, 0.0) for t in dict.fromkeys(e.test for e in before)]
        trace = Trace(
            (*ran, Execution(test, Outcome.FAILED, 0.0, failure)),
            Purpose.ORDINARY,
            seeds,
            worker=mine.worker,
            parallel=run.parallel,
        )
        began = before[-1] if before else Result("", "")
        beside = _overlapping(results, mine, began.line) if mine.worker else ()
        moments = [mine.at or run.ended_at, began.at]
        ordered = bool(own) and run.parallel == bool(mine.worker)
        yield Clue(test, trace, tuple(filter(None, moments)), beside, ordered)


def _from_marks(run: PytestRun, collected: Sequence[str] | None) -> list[Result]:
    """The tests that the dots stand for: by -rA's lists, or else by the order of collection."""
    marks = run.marks()
    if run.listed["PASSED"]:
        lists = {word: iter(tests) for word, tests in run.listed.items()}
        return [mark._replace(test=next(lists.get(mark.word, iter(())), "")) for _, mark in marks]
    if collected is None:
        return []
    by_file: dict[str, list[str]] = defaultdict(list)
    for test in collected:
        by_file[file_of(test)].append(test)
    tests_in = {
        logged: [t for file, tests in by_file.items() if _same_file(logged, file) for t in tests]
        for logged in dict.fromkeys([*(file for file, _ in marks), run.last_file])
        if logged
    }
    waiting = {logged: iter(tests) for logged, tests in tests_in.items()} | {"": iter(collected)}
    results: list[Result] = []
    for file, mark in marks:
        last = results[-1] if results else Result("", "")
        # A teardown that fails adds an E to the test's own mark.
        again = mark.word == "ERROR" != last.word and last.test in run.listed["ERROR"]
        results.append(mark._replace(test=last.test if again else next(waiting[file], "")))
    if run.crash:
        # The stack names the function, and the marks tell which of its parameters was next.
        stack = {line.rpartition(" in ")[2] for line in run.crash}
        suspects = [next(waiting[run.last_file], ""), *tests_in.get(run.last_file, collected)]
        if not (
            test := next((t for t in suspects if short_name(function_of(t)) in stack - {""}), "")
        ):
            return []
        before = itertools.takewhile(lambda each: each.test != test, results)
        return [*before, Result(test, "CRASHED")]
    marked = {each.test for each in results if each.word in FAILING}
    # A unittest test whose subtest failed still gets a dot.
    fits = marked <= run.failures.keys() <= marked.union(run.listed["SUBFAILED"])
    if fits and (marked or len(results) == len(collected)):
        return results
    # Other tests were selected there, but the files' order still holds.
    return [Result(test, "") for tests in tests_in.values() for test in tests]


def _overlapping(results: Sequence[Result], mine: Result, began: int) -> tuple[str, ...]:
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
    nearest = sorted(found, key=lambda each: abs(each.line - mine.line))
    return tuple(dict.fromkeys(each.test for each in nearest))
