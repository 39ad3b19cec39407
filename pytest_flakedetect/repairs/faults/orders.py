"""A listing, a set or rows came in another order. That is a bug only if an order was promised."""

from __future__ import annotations

import ast
import contextlib
import re

from pytest_flakedetect.repairs.bandaids.syntax import Function, last_name
from pytest_flakedetect.repairs.editor import NoRepair
from pytest_flakedetect.repairs.faults.fault import CODE, TEST, Fault
from pytest_flakedetect.repairs.flake import Flake, named_by
from pytest_flakedetect.repairs.statements import equality, own_statements, words_of

_SHOWS_SEQUENCES = re.compile(r"(assert |AssertionError: )[\[(]|(Lists|Tuples|Sequences) differ")
_NO_ORDER = re.compile(
    r"\bun(ordered|sorted)\b|\bnot (sorted|ordered)\b"
    r"|\b(no|any|arbitrary|random|unspecified|undefined|whatever)( \w+)? order\b"
    r"|\border (is|does|may|can)( not| un| arbitrary| vary| differ|n't)"
)
# "Order" alone is as often what a customer places.
_AN_ORDER = re.compile(
    r"\b(sort(s|ed)?|ordered|ordering|alphabetical(ly)?|chronological(ly)?|(a|de)scending|stable"
    r"|deterministic|reproducible|newest|oldest|latest|earliest|(comes?|\w+est) first"
    r"|first (seen|appear\w*|occurr\w*)|by (name|date|time|id)"
    r"|(in|keep\w*|preserv\w+|same)( \w+){0,2} order)\b"
)


def denies_order(function: Function) -> bool:
    results = (each.value for each in own_statements(function) if isinstance(each, ast.Return))
    gives_set = any(
        isinstance(value, ast.Set | ast.SetComp) or last_name(value) in ("set", "frozenset")
        for value in results
    )
    return gives_set or bool(_NO_ORDER.search(words_of(function)))


def promised_order(function: Function) -> str | None:
    """The words with which its name or docstring promises an order."""
    found = _AN_ORDER.search(words_of(function))
    return found[0] if found and not denies_order(function) else None


def compares_sequences(flake: Flake) -> bool:
    """Whether the failing assertion holds one list or tuple against another."""
    if not flake.in_tests(flake.failure.location) or not (
        found := equality(flake.failing().statement)
    ):
        return False
    is_listed = any(isinstance(side, ast.List | ast.ListComp) for side in found[:2])
    return is_listed or bool(_SHOWS_SEQUENCES.search(flake.failure.message.partition("\n")[0]))


def fault(flake: Flake) -> Fault:
    where, test = flake.finding.where, flake.test().function
    if flake.in_tests(where):
        return Fault(TEST, f"{where} is the test's own line, and asks for no order")
    involved = named_by(test, flake.covered_code()) or flake.covered_code()
    with contextlib.suppress(NoRepair):
        involved = [*involved, (flake.at(where).file, flake.at(where).function)]
    for file, function in involved:
        if words := promised_order(function):
            return Fault(CODE, f'{function.name} ({file}:{function.lineno}) says "{words}"')
    for file, function in involved:
        if denies_order(function):
            return Fault(TEST, f"{function.name} ({file}:{function.lineno}) gives no order")
    if words := promised_order(test):
        return Fault(None, f'the test asks for "{words}", which the code does not promise')
    if flake.finding.cause == "row-order":
        return Fault(None, "rows mostly come as they were stored, so callers may rely on that too")
    if not compares_sequences(flake):
        return Fault(None, "the order shapes what the code does, which its users may notice too")
    return Fault(TEST, "it expects an order that no name or docstring of the code promises")
