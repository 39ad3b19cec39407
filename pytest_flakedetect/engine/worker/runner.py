"""Run one job's tests through pytest's own protocol, and report each as it ends."""

from __future__ import annotations

import contextlib
import dataclasses
import operator
import signal
import time
import traceback
from typing import TYPE_CHECKING, Any
from warnings import WarningMessage

import pytest

from pytest_flakedetect.engine import internals, messages, outcomes, system
from pytest_flakedetect.engine.sequencing import ItemFinder
from pytest_flakedetect.engine.worker.channel import Channel
from pytest_flakedetect.engine.worker.effects import Effects
from pytest_flakedetect.engine.worker.output import output_of
from pytest_flakedetect.engine.worker.readings import Readings
from pytest_flakedetect.factors.applied import Applied
from pytest_flakedetect.model import Conditions, Failure, Outcome
from pytest_flakedetect.nodeid import function_of
from pytest_flakedetect.redaction import redact

if TYPE_CHECKING:
    from pytest_flakedetect.engine.worker.watch import Watch


class JobRunner:
    def __init__(
        self,
        session: pytest.Session,
        channel: Channel,
        finder: ItemFinder,
        applied: Applied,
        effects: Effects,
    ) -> None:
        self.collection_errors: dict[str, Failure] = {}
        self._session = session
        self._selected = list(session.items)
        self._config = session.config
        self._channel = channel
        self._finder = finder
        self._applied = applied
        self._effects = effects
        self._clock = time.monotonic  # tests may freeze the module's
        self._origins = outcomes.FailureOrigins(self._config)
        self._reports: list[pytest.TestReport] = []
        self._warnings: list[WarningMessage] = []
        self._call: pytest.CallInfo[None] | None = None
        self._traceback_style = self._config.option.tbstyle
        self._watch: Watch | None = None
        self._arm_timer = system.prepare_round_process(channel.log)
        self._config.pluginmanager.register(self)

    def run(self, job: messages.Run) -> None:
        self._job = job
        self._readings = Readings(set(job.data_files).__contains__) if job.data_files else None
        try:
            self._applied.begin(self._config, Conditions(job.conditions))
            self._match_moving_ids(job.tests)
            found = self._finder.resolve(job.tests)
            self._report_missing([index for index, item in enumerate(found) if item is None])
            plan = [(index, item) for index, item in enumerate(found) if item is not None]
            if job.watch:
                from pytest_flakedetect.engine.worker.watch import Watch

                self._watch = Watch(self._config, self._applied)
            self._run_plan(plan)
        except KeyboardInterrupt as error:
            self._channel.queue(
                messages.Interrupted(self._origins.origin(error, "call")["location"])
            )
            self._tear_down()
        except pytest.exit.Exception as error:
            self._report_exit(error)
            self._tear_down()
        except BaseException:
            self._channel.send(messages.Trouble(f"internal error\n{traceback.format_exc()}"))
            self._tear_down()

    def _match_moving_ids(self, tests: list[str]) -> None:
        """An id that is made from the clock, say, is another in each process."""
        absent = {function_of(test) for test in tests if test not in self._finder.items}
        if absent:
            self._channel.send(messages.Cases({function: [] for function in absent}))
            for function, theirs in self._channel.expect(messages.Cases).by_function.items():
                here = [item for item in self._selected if function_of(item.nodeid) == function]
                if matched := self._finder.match(theirs, here):
                    self._channel.queue(messages.Renamed(matched))

    def _report_missing(self, indexes: list[int]) -> None:
        """A test whose file fails to import under these seeds has failed."""
        for index in indexes:
            test = self._job.tests[index]
            errors = self.collection_errors.items()
            failure = next(
                (f for name, f in errors if test.startswith((f"{name}::", f"{name}/"))), None
            )
            self._channel.queue(messages.Missing(test, _fields(failure)))

    def _run_plan(self, plan: list[tuple[int, pytest.Item]]) -> None:
        job, channel, protocol = self._job, self._channel, self._config.hook.pytest_runtest_protocol
        if job.state_experiment:
            from pytest_flakedetect.engine.worker.state_experiment import Inquirer

            protocol = Inquirer(self._config, channel, *job.state_experiment).protocol  # type: ignore[assignment]
        self._session.items = [item for _, item in plan]
        deadline = None if job.seconds is None else self._clock() + job.seconds
        group = None
        clocks = (system.steady_clock(), time.process_time) if job.is_first else ()
        for place, (index, item) in enumerate(plan, 1):
            if job.lockstep or job.locks.get(job.tests[index]) != group:
                group = job.locks.get(job.tests[index])
                channel.send(messages.Wait(index))
                channel.expect(messages.Go)
            began = self._clock()
            # Deciding before the test lets its teardown take the shared fixtures with it.
            last = place == len(plan) or (deadline is not None and began >= deadline)
            channel.queue_line(f'["Begin",{index}]\n')  # much quicker than encoding it
            channel.flush()
            if self._arm_timer:
                self._arm_timer(job.timeout)
            self._reports.clear()
            self._warnings.clear()
            before = [clock() for clock in clocks]
            protocol(item=item, nextitem=None if last else plan[place][1])
            if clocks:
                seconds, cpu_seconds = map(operator.sub, (clock() for clock in clocks), before)
                may_reach_out = self._effects.reached_out or self._effects.may_act_unseen
                channel.queue(messages.Usage(seconds, cpu_seconds, may_reach_out))
            self._report(item, began)
            if last:
                channel.send(messages.Done(place < len(plan)))
                return
        channel.send(messages.Done(False))

    def _report(self, item: pytest.Item, began: float) -> None:
        ended = self._clock()
        failure = shared_failure = None
        outcome, _, failed = outcomes.reduce_reports(self._reports)
        if failed and (shared := next(filter(outcomes.shared_fixture_of, self._reports), None)):
            shared_failure = outcomes.failure_of(shared)
            own = [report for report in self._reports if not outcomes.shared_fixture_of(report)]
            outcome, _, failed = outcomes.reduce_reports(own)
            if shared.when == "setup" and not failed:  # the test never got to run
                outcome = Outcome.DISCOUNTED
        if failed is not None:
            failure = outcomes.failure_of(failed, with_traceback=False)
            if not self._was_formatted(item, failure):
                failure = outcomes.failure_of(failed)
        reached_out, self._effects.reached_out = self._effects.reached_out, False
        formatted = failed if failure and failure.traceback else None
        if self._job.is_first or formatted:
            shown = output_of(self._reports, self._warnings, formatted)
            if any(shown):
                self._channel.queue(shown)
        for read in self._readings.take() if self._readings else ():
            self._channel.queue(read)
        made = self._effects.take_made()
        if self._watch is not None:
            self._channel.queue(self._watch.take(made, reached_out))
        if not self._reports:  # a plugin's own protocol ran nothing, which is no evidence
            outcome = Outcome.SKIPPED
        properties = [(str(key), redact(str(value))) for key, value in item.user_properties]
        span = (began, ended) if self._job.spans else None
        extras = (_fields(failure), _fields(shared_failure), properties, span, self._applied.take())
        if any(extras):
            self._channel.queue(messages.End(outcome.value, ended - began, *extras))
        else:
            self._channel.queue_line(f'["End",{outcome.value},{ended - began:.6f}]\n')

    def _report_exit(self, error: BaseException) -> None:
        origin = self._origins.origin(error, "call")
        text = f"{origin['message']}\nThe test ended its pytest session at {origin['location']}."
        failure = dataclasses.asdict(Failure("call", traceback=text, **origin))
        self._channel.queue(messages.End(Outcome.CRASHED.value, 0.0, failure))
        self._channel.send(messages.Interrupted())

    def _tear_down(self) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # if it takes too long, it is killed
        with contextlib.suppress(KeyboardInterrupt):
            self._channel.flush()
        with contextlib.suppress(BaseException):
            internals.tear_down_everything(self._session)

    def _was_formatted(self, item: pytest.Item, failure: Failure) -> bool:
        return failure.fingerprint in self._job.formatted.get(item.nodeid, ())

    # Plain hooks, since a wrapper around every phase costs tiny tests a few per cent.
    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        self._call = call
        if call.excinfo is not None:
            seen = Failure(call.when, **self._origins.origin(call.excinfo.value, call.when))
            if call.when == "setup" and (name := internals.failed_fixture(call.excinfo.value)):
                self._channel.queue(messages.FixtureFailed(seen.fingerprint, name))
            # pytest's traceback costs more than most tests, so skip it where nobody will read it.
            unread = self._was_formatted(item, seen) or _expected_to_fail(item)
            self._config.option.tbstyle = "native" if unread else self._traceback_style

    def pytest_warning_recorded(self, warning_message: WarningMessage) -> None:
        self._warnings.append(warning_message)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)
        if self._call is not None and self._call.excinfo is not None:
            self._origins.note(report, self._call)
            self._config.option.tbstyle = self._traceback_style
        self._call = None


def _fields(failure: Failure | None) -> dict[str, Any] | None:
    return dataclasses.asdict(failure) if failure else None


def _expected_to_fail(item: pytest.Item) -> bool:
    marker = item.get_closest_marker("xfail")
    return marker is not None and not marker.args and marker.kwargs.keys() <= {"reason", "strict"}
