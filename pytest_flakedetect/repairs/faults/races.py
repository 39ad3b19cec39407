"""The test failed when something came late. If waiting cures that, it only looked too early."""

from __future__ import annotations

import ast
import contextlib
import re

from pytest_flakedetect.notes import Race
from pytest_flakedetect.repairs.bandaids.syntax import Loop, calls, last_name, names, walk
from pytest_flakedetect.repairs.editor import NoRepair
from pytest_flakedetect.repairs.faults.fault import CODE, TEST, UNTOLD, Fault
from pytest_flakedetect.repairs.faults.orders import promised_order
from pytest_flakedetect.repairs.flake import Flake, Spot, named_by
from pytest_flakedetect.repairs.statements import own_statements, sleep_of
from pytest_flakedetect.repairs.workers import STARTS, last_sleep

_MORE_SECONDS = 1  # longer than all the delays that a probe puts into one test
_FINISHES = re.compile(r"(flush|close|stop|join|wait|drain|shutdown|sync|finish|commit)\w*")
_BEGINS = re.compile(r"start|spawn|submit|schedule|enqueue|background|async|later|soon")
_MANY = ast.ListComp | ast.SetComp | ast.GeneratorExp | Loop


def _passes_after_waiting(flake: Flake, spot: Spot) -> bool:
    is_async = isinstance(spot.function, ast.AsyncFunctionDef)
    module = "await __import__('asyncio')" if is_async else "__import__('time')"
    return flake.passes_after(spot, f"{module}.sleep({_MORE_SECONDS})")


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
    last = next((each for each in reversed(spot.earlier) if calls(each)), spot.statement)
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
    races = [note for note in flake.finding.notes if isinstance(note, Race)]
    lines = [line for race in races for line in (race.first, race.second)] or [where or ""]
    is_timed = "Timer" in names(test) or any(map(sleep_of, own_statements(test)))
    if all(map(flake.in_code, lines)) and (_starts_many(flake) or (races and not is_timed)):
        places = " and ".join(dict.fromkeys(lines))
        return Fault(CODE, f"workers race at {places}, and no wait in the test helps")
    if flake.in_tests(where) and (sleep_of(flake.at(where).statement) or not flake.covered_code()):
        return Fault(TEST, f"it relies on how long its own line {where} takes", suits_repairs=False)
    return UNTOLD
