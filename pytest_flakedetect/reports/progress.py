"""Live progress: one line that is redrawn on a terminal, and occasional plain lines elsewhere."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Sequence

from pytest_flakedetect import text
from pytest_flakedetect.engine.jobs import Job, JobResult
from pytest_flakedetect.lab.surroundings import Progress

REDRAW_SECONDS = 0.1
PLAIN_SECONDS = 10.0
ROUNDS_FOR_AN_ESTIMATE = 2


class LiveProgress(Progress):
    def __init__(self, write: Callable[[str], None], is_terminal: bool, width: int) -> None:
        self._write = write
        self._is_terminal = is_terminal
        self._width = width
        self._waiting: Counter[int | None] = Counter()  # each round's jobs that have not ended
        self._executions = self._done = 0
        self._failing: set[str] = set()
        self._created = self._began = self._shown = time.monotonic()
        self._drawn = 0
        self._topic = ""

    @property
    def _rounds(self) -> int:
        return len(self._waiting)

    @property
    def _rounds_done(self) -> int:
        return self._rounds - len(+self._waiting)

    def rounds_begin(self, jobs: Sequence[Job]) -> None:
        if not self._waiting:
            self._began = time.monotonic()
        self._waiting.update(job.round for job in jobs)
        self._executions += sum(len(job.tests) for job in jobs)

    def executed(self, count: int) -> None:
        self._done += count
        self._show(self._rounds_line, force=False)

    def round_ended(self, result: JobResult) -> None:
        self._waiting[result.job.round] -= 1
        self._failing.update(result.failures)
        if result.output:
            self.clear()
            self._write(f"{text.inert(result.output)}\n")
        self._show(self._rounds_line, force=self._rounds_done in (1, self._rounds))

    def forget_failures(self) -> None:
        self._failing.clear()

    def status(self, text: str) -> None:
        topic = text.partition(":")[0]
        self._show(lambda: text, force=topic != self._topic)
        self._topic = topic

    def alert(self, line: str) -> None:
        self.clear()
        self._write(f"{text.inert_line(f'flakedetect: {line}')}\n")

    def _rounds_line(self) -> str:
        # The first round of --flake-changed decides how many follow.
        line = f"{self._rounds_done} of {self._rounds} rounds done"
        if self._rounds == 1:
            line = "1 round done" if self._rounds_done else "first round"
        if self._failing:
            line += f", {text.count(len(self._failing), 'test')} failed so far"
        # The first rounds say little: they wait for start-ups that later ones do not.
        if self._done and ROUNDS_FOR_AN_ESTIMATE <= self._rounds_done < self._rounds:
            pace = (time.monotonic() - self._began) / self._done
            line += f", about {text.duration(pace * max(0, self._executions - self._done))} left"
        return line

    def _show(self, describe: Callable[[], str], force: bool) -> None:
        now = time.monotonic()
        # A log gets fewer lines as the run goes on.
        plain_gap = max(PLAIN_SECONDS, (now - self._created) / 3)
        gap = REDRAW_SECONDS if self._is_terminal else plain_gap
        if force or now - self._shown >= gap:
            self._shown = now
            line = text.inert(text.one_line(f"flakedetect: {describe()}"))
            if self._is_terminal:
                line = line[: self._width - 1]
                self._write(f"\r{line:<{self._drawn}}")
                self._drawn = len(line)
            else:
                self._write(f"{line}\n")

    def clear(self) -> None:
        if self._drawn:
            self._write(f"\r{'':<{self._drawn}}\r")
            self._drawn = 0
