"""The test failed when something came late. If waiting cures that, it only looked too early."""

from __future__ import annotations

import ast
import contextlib
import re

from pytest_flakedetect.notes import Race
from pytest_flakedetect.repairs.bandaids.syntax import Function, Loop, calls, last_name, names, walk
from pytest_flakedetect.repairs.editor import NoRepair
from pytest_flakedetect.repairs.faults import moments
from pytest_flakedetect.repairs.faults.fault import CODE, TEST, UNTOLD, Fault
from pytest_flakedetect.repairs.faults.orders import promised_order
from pytest_flakedetect.repairs.flake import Flake, Spot, named_by
from pytest_flakedetect.repairs.statements import own_statements, sleep_of, sources
from pytest_flakedetect.repairs.workers import STARTS, last_sleep

_MORE_SECONDS = 1  # longer than all the delays that a probe puts into one test
_FINISHES = re.compile(r"(flush|close|stop|join|wait|drain|shutdown|sync|finish|commit)\w*")
_BEGINS = re.compile(r"start|spawn|submit|schedule|enqueue|background|async|later|soon")
_MANY = ast.ListComp | ast.SetComp | ast.GeneratorExp | Loop


def _passes_after_waiting(flake: Flake, spot: Spot) -> bool:
    is_async = isinstance(spot.function, ast.AsyncFunctionDef)
    module = "await __import__('asyncio')" if is_async else "__import__('time')"
    return flake.passes_after(spot, f"{module}.sleep({_MORE_SECONDS})")


def _last_request(flake: Flake, spot: Spot) -> ast.stmt:
    """The test's last call of the code, but for those that only fetch what it then checks."""
    code, fetches = flake.covered_code(), sources(spot.statement, spot.earlier)
    simple = [each for each in spot.earlier if calls(each) and not hasattr(each, "body")]
    requests = [each for each in simple if each not in fetches and named_by(each, code)]
    return [spot.statement, *simple, *requests][-1]


def _builds_with_a_thread(statement: ast.stmt, flake: Flake) -> bool:
    """Whether it makes an object whose methods say that they work in the background."""
    is_a_class = any(last_name(call)[:1].isupper() for call in calls(statement))
    builders = [each for _, each in flake.covered_code() if each.name == "__init__"]
    return is_a_class and any(_BEGINS.search(last_name(call)) for call in calls(builders))


def counts_a_mocks_calls(flake: Flake) -> bool:
    """A mock adds to its `call_count` with no lock, so calls from two threads may count as one."""
    is_in_mock = "/mock.py:" in flake.value and flake.in_tests(flake.failure.location)
    return is_in_mock and "call_count" in names(flake.failing().statement)


def _looks_too_early(flake: Flake) -> Fault | None:
    if sleep := last_sleep(flake):
        place = sleep.place(sleep.statement)
        if not _passes_after_waiting(flake, sleep):
            return None
        return Fault(TEST, f"the sleep at {place} stands for a wait: a longer one passes")
    spot = flake.failing()
    if not _passes_after_waiting(flake, spot):
        return None
    last = _last_request(flake, spot)
    called = named_by(last, flake.covered_code())
    for file, function in called:
        if _FINISHES.fullmatch(function.name):
            place = f"{function.name} ({file}:{function.lineno})"
            return Fault(CODE, f"{place} returns before the work is done")
    begins = any(_BEGINS.search(function.name) for _, function in called)
    begins |= _builds_with_a_thread(last, flake)
    if begins or names(spot.earlier) & {*STARTS, "result"}:
        return Fault(TEST, "it does not wait for the work that it starts: with a pause it passes")
    if names(spot.statement) & {"active_count", "is_alive"}:
        return Fault(TEST, "it expects a thread to have ended, and does not wait for that")
    return Fault(None, "a pause helps, but the code may be meant to finish before it returns")


def is_reordered(flake: Flake) -> bool:
    """Whether the failure shows the expected items in another order."""
    shown = re.search(r"(\[.*\]) [=!]= (\[.*\])", flake.failure.message.partition("\n")[0])
    try:
        sides = [sorted(map(repr, ast.literal_eval(x))) for x in (shown.groups() if shown else ())]
    except (ValueError, SyntaxError, TypeError):
        return False
    return bool(sides) and sides[0] == sides[1]


def _starts_many(flake: Flake) -> bool:
    functions = [each for _, each in (*flake.covered_tests(), *flake.covered_code())]
    starts = {call for call in calls(functions) if last_name(call) in STARTS}
    repeated = calls(node for node in walk(functions) if isinstance(node, _MANY))
    pooled = any(re.search(r"\.(map|gather)$", ast.unparse(c.func)) for c in calls(functions))
    return len(starts) > 1 or not starts.isdisjoint(repeated) or pooled


def _sets_a_time(functions: list[Function]) -> bool:
    sleeps = any(sleep_of(each) for function in functions for each in own_statements(function))
    given = (each.arg or "" for call in calls(functions) for each in call.keywords)
    return sleeps or "Timer" in names(functions) or any("timeout" in name for name in given)


def _racing_in_the_code(flake: Flake) -> list[str]:
    """No lines where it may be only a time of the test's own choosing that ran out."""
    races = [note for note in flake.finding.notes if isinstance(note, Race)]
    lines = [line for race in races for line in (race.first, race.second)]
    lines = list(dict.fromkeys(lines or [flake.finding.where or ""]))
    is_timed = _sets_a_time([each for _, each in flake.covered_tests()])
    shares = not races or any(race.shared for race in races) or flake.value.startswith("middle:")
    is_sure = (_starts_many(flake) and shares) or (bool(races) and not is_timed)
    return lines if is_sure and all(map(flake.in_code, lines)) else []


def fault(flake: Flake) -> Fault:
    with contextlib.suppress(NoRepair):
        if found := _looks_too_early(flake):
            return found
    test, where = flake.test().function, flake.finding.where
    if counts_a_mocks_calls(flake):
        return Fault(TEST, "it reads a mock's call_count, which loses calls that overlap")
    if is_reordered(flake):
        involved = [test, *(each for _, each in named_by(test, flake.covered_code()))]
        if words := next(filter(None, map(promised_order, involved)), None):
            return Fault(None, f'results come in the order in which they end, not "{words}"')
        return Fault(TEST, "it expects work that runs side by side to end in one order")
    if flake.value.startswith("step:"):
        return Fault(TEST, "it minds what asyncio logs of a slow step", suits_repairs=False)
    if flake.value.startswith("reading:") and flake.in_code(where):
        return moments.between_readings(flake)
    if places := _racing_in_the_code(flake):
        return Fault(CODE, f"workers race at {' and '.join(places)}, and no wait in the test helps")
    if flake.in_tests(where) and (sleep_of(flake.at(where).statement) or not flake.covered_code()):
        return Fault(TEST, f"it relies on how long its own line {where} takes", suits_repairs=False)
    return UNTOLD
