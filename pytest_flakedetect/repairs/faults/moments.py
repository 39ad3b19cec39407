"""The test failed at some moment, or in some time zone."""

from __future__ import annotations

import ast
import contextlib
import re

from pytest_flakedetect.notes import FromThenOn
from pytest_flakedetect.repairs.bandaids.syntax import calls, last_name
from pytest_flakedetect.repairs.editor import NoRepair
from pytest_flakedetect.repairs.faults.fault import CODE, TEST, UNTOLD, Fault
from pytest_flakedetect.repairs.flake import Flake, named_by
from pytest_flakedetect.repairs.statements import assigned, clock_readings, words_of


def is_between_readings(flake: Flake) -> bool:
    return ",after=" in flake.value or flake.value.startswith("reading:")


def _test_reads_clock(flake: Flake) -> bool:
    constants = list(filter(assigned, flake.test().editor.source.tree.body))
    return bool(clock_readings([*constants, *(each for _, each in flake.covered_tests())]))


def between_readings(flake: Flake) -> Fault:
    test, reads = flake.test().function, _test_reads_clock(flake)
    for file, function in flake.covered_code():
        lines = flake.coverage()[file]
        if len([each for each in clock_readings(function) if each.lineno in lines]) > 1:
            evidence = f"{function.name} ({file}:{function.lineno}) reads the clock twice"
            return Fault(None, f"{evidence}, and the test too") if reads else Fault(CODE, evidence)
    if reads:
        return Fault(TEST, "it reads the clock itself, and expects another reading to agree")
    names = [last_name(call) for call in calls(test)]
    if any(names.count(each.name) > 1 for _, each in flake.covered_code()):
        return Fault(TEST, "it expects two calls to read the same time")
    return UNTOLD


def clock_fault(flake: Flake) -> Fault:
    failure = flake.failure
    if is_between_readings(flake):
        return between_readings(flake)
    if flake.in_tests(failure.location) and failure.kind in ("ValueError", "OverflowError"):
        return Fault(TEST, f"its own line {failure.location} raises {failure.kind} on that day")
    if FromThenOn() in flake.finding.notes:
        year = int(flake.value[:4])
        if re.search(rf"\b({year - 1}|{year})\b", flake.test().editor.source.text):
            return Fault(TEST, "it holds a date that passes on that day")
    return Fault(None, "either the code or what the test expects is wrong at that moment")


def zone_fault(flake: Flake) -> Fault:
    where, test = flake.finding.where, flake.test().function
    involved = [function for _, function in named_by(test, flake.covered_code())]
    with contextlib.suppress(NoRepair):
        involved += [flake.at(where).function] if flake.in_code(where) else []
    for function in involved:
        stamps_utc = re.search(r"""(%S|%f|\})Z['"]|['"]Z['"]| GMT['"]""", ast.unparse(function))
        words = set(re.findall(r"\w+", words_of(function)))
        if flake.in_code(where) and (
            stamps_utc or (words & {"utc", "gmt"} and "local" not in words)
        ):
            return Fault(CODE, f"{function.name} promises UTC, and {where} uses local time")
    if flake.in_tests(where):
        return Fault(TEST, f"its own line {where} uses local time")
    if any("local" in words_of(function) for function in involved):
        return Fault(TEST, "the code promises local time, and the test assumes one zone")
    naive = (c for c in calls(test) if last_name(c) == "datetime" and "tz" not in ast.unparse(c))
    if any(naive) and not re.search("utc", ast.unparse(test), re.I):
        return Fault(TEST, "it gives a time without a zone, and expects the result of one zone")
    return Fault(None, f"nothing says whether {where or 'the code'} is meant to use local time")
