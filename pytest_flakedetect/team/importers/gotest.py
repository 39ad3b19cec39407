"""Read the events that `go test -json` writes."""

from __future__ import annotations

import json
import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from pytest_flakedetect.model import Outcome
from pytest_flakedetect.redaction import redact
from pytest_flakedetect.team.importers import limits
from pytest_flakedetect.team.importers.report import BATCH_SIZE, ParsedCase, ParsedReport
from pytest_flakedetect.team.importers.values import TRACEBACK_LIMIT, failure_of, seconds_of

_ENDINGS = {"pass": Outcome.PASSED, "fail": Outcome.FAILED, "skip": Outcome.SKIPPED}
_RESULT = re.compile(rb'"Action": ?"(?:pass|fail|skip)"')
_OUTPUT_PIECES = 100


@dataclass
class _Output:
    """The start and the end of what a test printed."""

    first: list[str] = field(default_factory=list)
    last: deque[str] = field(default_factory=lambda: deque(maxlen=_OUTPUT_PIECES))

    def add(self, text: str) -> None:
        if len(text) > TRACEBACK_LIMIT:  # the rest is redacted only if the test fails
            text = redact(text)[:TRACEBACK_LIMIT]
        (self.first if len(self.first) < _OUTPUT_PIECES else self.last).append(text)

    def text(self) -> str:
        return "".join([*self.first, *self.last])


@dataclass
class _Package:
    # Held until the package ends, since only its last line says that they came from the cache.
    rows: list[ParsedCase] = field(default_factory=list)
    running: dict[str, _Output] = field(default_factory=dict)
    started: bool = False
    cached: bool = False
    dated: bool = False


class GoReader:
    def __init__(self, report: ParsedReport) -> None:
        self._report = report
        self._packages: defaultdict[str, _Package] = defaultdict(_Package)

    def read(self, chunks: Iterable[bytes]) -> None:
        any_event = False
        for event in _events(chunks, self._report.remarks):
            any_event = True
            if self._report.started_at is None and event.get("Time"):
                self._report.saw_date(str(event["Time"]))
            name = str(event.get("Package") or "")
            if event.get("Test"):
                self._test_event(name, str(event["Test"]), event)
            else:
                self._package_event(name, event)
        if not any_event:
            raise limits.ForeignFile("no line of it is a test event")
        for name, package in self._packages.items():
            if package.started or package.running:
                raise limits.Truncated(f"package {name:.200} has no final event")
            self._report.add(package.rows)

    def _test_event(self, name: str, test: str, event: dict[str, Any]) -> None:
        package, action = self._packages[name], event["Action"]
        if action == "run":
            package.running[test] = _Output()
        elif action == "output" and test in package.running:
            package.running[test].add(str(event.get("Output") or ""))
        elif action == "bench":
            package.running.pop(test, None)
        elif action in _ENDINGS:
            package.dated |= bool(event.get("Time"))
            output = package.running.pop(test, None)
            trace = output.text() if output else ""
            failure = failure_of("", "", trace) if action == "fail" else None
            seconds = seconds_of(str(event.get("Elapsed", "")))
            package.rows.append((_id(name, test), _ENDINGS[action], seconds, failure, None))
            if len(package.rows) >= 5 * BATCH_SIZE:
                self._report.add(package.rows)
                package.rows.clear()

    def _package_event(self, name: str, event: dict[str, Any]) -> None:
        package, action = self._packages[name], event["Action"]
        if action == "start":
            package.started = True
        elif action == "output":
            line = str(event.get("Output", ""))
            package.cached |= line.startswith("ok") and "(cached)" in line
        elif action in _ENDINGS:
            del self._packages[name]
            # Go documents a replay as having no Time. Alone, that is also true of a converted log.
            if package.cached and not package.dated:
                self._report.remarks["replayed"] += len(package.rows)
                return
            if package.cached:
                self._report.remarks["cached"] += len(package.rows)
            # A damaged line may have been the pass of a test that seems to be running still.
            unfinished = action == "fail" and not self._report.remarks["damaged"]
            for test, output in package.running.items() if unfinished else ():
                trace = output.text()
                # A benchmark that ran well has no final event either.
                if not (test.startswith("Benchmark") and "ns/op" in trace):
                    failure = failure_of("", "Unfinished", trace)
                    package.rows.append((_id(name, test), Outcome.FAILED, 0.0, failure, None))
            self._report.add(package.rows)


def _id(package: str, test: str) -> str:
    return f"{package}::{test}" if package else test


def _events(chunks: Iterable[bytes], remarks: Counter[str]) -> Iterator[dict[str, Any]]:
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            for line in lines:
                if event := _event(line):
                    yield event
                elif _RESULT.search(line):
                    remarks["damaged"] += 1
        if len(pending) > limits.PIECE_BYTES:
            raise limits.TooLarge("one line", limits.PIECE_BYTES)
    if last := _event(pending):
        yield last
    elif pending.lstrip().startswith(b"{") and not pending.rstrip().endswith(b"}"):
        raise limits.Truncated("its last line is cut short")


def _event(line: bytearray) -> dict[str, Any] | None:
    try:
        # A CI log may put a timestamp before each line.
        event = json.loads(line[max(0, line.find(b"{")) :].rstrip(b", ").decode(), strict=False)
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) and isinstance(event.get("Action"), str) else None
