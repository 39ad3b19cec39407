"""Decide whose fault a flake is. A flaky test is often right, and then must not be changed."""

from __future__ import annotations

import ast
import contextlib
import re
from collections.abc import Callable

from pytest_flakedetect.model import Cause
from pytest_flakedetect.repairs.editor import NoRepair
from pytest_flakedetect.repairs.faults import moments, orders, races
from pytest_flakedetect.repairs.faults.fault import CODE, TEST, UNTOLD, Fault
from pytest_flakedetect.repairs.flake import Flake
from pytest_flakedetect.repairs.statements import sources

__all__ = ["CODE", "TEST", "UNTOLD", "Fault", "whose_fault"]


def _shared_state(flake: Flake) -> Fault:
    finding = flake.finding
    if finding.cause == Cause.BRITTLE:
        return Fault(TEST, "it relies on what another test sets up")
    if not all("::" in culprit or flake.in_tests(culprit) for culprit in finding.culprits):
        return UNTOLD
    return Fault(TEST, "a test does not put back what it changes")


def _files(flake: Flake) -> Fault:
    return Fault(TEST, "a test has files written to a fixed place, and leaves them there")


def _draw(flake: Flake) -> Fault:
    where, location = flake.finding.where, flake.failure.location
    if not flake.in_tests(where):
        return Fault(None, "the code draws the value, so a seed would hide what it can do")
    if flake.in_code(location):
        return Fault(TEST, f"{where} draws an input that {location} refuses on purpose")
    if not flake.covered_code():
        return Fault(TEST, f"{where} draws the value, and no code of the project's runs")
    return Fault(None, "the code may be wrong for the input that was drawn")


def _variable(flake: Flake) -> Fault:
    name, where = flake.value.partition("=")[0], flake.finding.where
    if name != "encoding":
        return Fault(TEST, f"what it expects depends on {name}, which it does not set")
    if not where:
        return UNTOLD
    return Fault(TEST if flake.in_tests(where) else CODE, f"{where} names no encoding")


def _garbage(flake: Flake) -> Fault:
    """Code that loses an object which it still needs fails all the more for a collection."""
    spot = flake.failing()
    first = [*sources(spot.statement, spot.earlier), spot.statement][0]
    if flake.passes_after(spot._replace(statement=first), "__import__('gc').collect()"):
        return Fault(
            TEST, f"it counts garbage: with a collection before {spot.place(first)} it passes"
        )
    return UNTOLD


def _network(flake: Flake) -> Fault:
    ports = set(re.findall(r"\b\d{4,5}\b", flake.value))
    where = flake.finding.where
    spot = flake.at(where) if flake.in_tests(where) else flake.test()
    if ports & set(re.findall(r"\d+", spot.editor.source.text)):
        return Fault(TEST, f"it names the fixed port {min(ports)}")
    return UNTOLD


_BY_CAUSE: dict[str | None, Callable[[Flake], Fault]] = {
    Cause.POLLUTED: _shared_state,
    Cause.BRITTLE: _shared_state,
    Cause.NOT_IDEMPOTENT: _shared_state,
    Cause.LEFTOVER_FILES: _files,
    "network": _network,
    "timing": races.fault,
}
# Sound code does not crash under any of these.
_BY_INPUT: dict[str | None, Callable[[Flake], Fault]] = {
    "clock": moments.clock_fault,
    "time-zone": moments.zone_fault,
    "hash-seed": orders.fault,
    "file-order": orders.fault,
    "row-order": orders.fault,
    "random-seed": _draw,
    "environment": _variable,
    "garbage-collection": _garbage,
}


def _crashes_in_code(flake: Flake) -> bool:
    """A `raise` is no crash: the code may be right to refuse what the test gave it."""
    if not flake.in_code(flake.failure.location):
        return False
    with contextlib.suppress(NoRepair):
        return not isinstance(flake.at(flake.failure.location).statement, ast.Raise | ast.Assert)
    return True


def whose_fault(flake: Flake) -> Fault:
    cause, failure = flake.finding.cause, flake.failure
    if cause in _BY_INPUT and _crashes_in_code(flake):
        return Fault(CODE, f"{failure.location} itself raises {failure.kind}")
    with contextlib.suppress(NoRepair):
        if decide := (_BY_CAUSE | _BY_INPUT).get(cause):
            return decide(flake)
    return UNTOLD
