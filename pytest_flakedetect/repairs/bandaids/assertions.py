"""Assertions that were removed, loosened or put under a condition."""

from __future__ import annotations

import ast
import builtins
import math
from collections import Counter
from collections.abc import Iterator

from .change import Change
from .checks import Check, read_checks
from .finding import BandAid, finding
from .project import Module
from .strength import RANKS, Strength, always_holds, compare, is_bracketed, words
from .syntax import (
    Function,
    assignments,
    calls,
    is_set_up,
    keyword,
    last_name,
    line_of,
    parameters,
    walk,
)

_WEAKER = "weaker-assertion"


def _missing(checks: list[Check], others: list[Check]) -> list[Check]:
    spare = [(each.text, each.guards, each.cases) for each in others]
    missing = []
    for check in checks:
        if (key := (check.text, check.guards, check.cases)) in spare:
            spare.remove(key)
        else:
            missing.append(check)
    return missing


def _more_guarded(old: Check, new: Check) -> bool:
    if len(new.guards) != len(old.guards):
        return len(new.guards) > len(old.guards)
    return any(
        now != was and (now in ("False", "0") or " and " in now.replace(was, ""))
        for was, now in zip(old.guards, new.guards, strict=True)
    )


def _loss(
    old: Check, heirs: dict[Check, Strength], fresh: list[Check]
) -> tuple[str, Check, str, bool] | None:
    """The kind, place, words and sureness of what is lost, given the new checks of its subject."""
    always = {new: each for new, each in heirs.items() if not _more_guarded(old, new)}
    if is_bracketed(old, always):
        return None
    # Of those that always run the strongest counts, and of branches the weakest.
    new = max(always, key=heirs.__getitem__) if always else min(heirs, key=heirs.__getitem__)
    if heirs[new] is Strength.WEAKER:
        is_split = all("split" in words(each) for each in always)
        in_parts = old.op == "==" and (is_split or not isinstance(old.right, ast.Constant))
        in_parts &= len(always) > 1 or new.loops > old.loops
        in_parts &= all(each.op in ("==", "in", "has") for each in always)
        return _WEAKER, new, "An assertion accepts more than it did.", not (in_parts or new.waits)
    if not always:
        # Another branch may check it in other words, and a new loop may pick its subject.
        others = (n for n in fresh if n.guards == new.guards and n.op == old.op and n is not new)
        sure = len(heirs) == 1 and new.loops <= old.loops
        sure &= not any(words(other) >= words(old) for other in others)
        return "skip", new, "An assertion now runs only under a condition.", sure
    if old.cases and new.cases is not None and new.cases < old.cases:
        return _WEAKER, new, "An assertion is tried on fewer cases.", not new.waits
    if heirs[new] is Strength.DOUBTFUL:
        return _WEAKER, new, "An assertion changed, and may accept more.", False
    return None


def _compare(
    change: Change, before: list[Check], module: Module, function: Function, after: list[Check]
) -> Iterator[BandAid]:
    lost = [old for old in _missing(before, after) if not old.waits and not always_holds(old)]
    gained = _missing(after, before)
    fresh = [new for new in gained if not always_holds(new)]
    fresh += [new for new in after if new.waits and any(new.text == old.text for old in lost)]
    related = {
        old: {new: s for new in fresh if (s := compare(old, new, module.number)) is not None}
        for old in lost
    }

    def may_replace(old: Check, new: Check) -> bool:
        forebears = [other for other in lost if new in related[other]]
        as_strict = new.waits or RANKS.get(new.op, 5) >= min(RANKS.get(old.op, 0), 2)
        own_words = words(new).difference(*map(words, forebears))
        return bool(own_words & words(old)) or (as_strict and not forebears)

    # Where other strict checks say something new, they may cover what went.
    explained = {n for heirs in related.values() for n in heirs if heirs[n] != Strength.DOUBTFUL}
    rewritten = any(RANKS.get(new.op, 5) > 2 for new in fresh if new not in explained)
    for old, heirs in related.items():
        alike = {new: strength for new, strength in heirs.items() if new.op == old.op}
        if heirs and max(heirs.values()) > Strength.WEAKER and alike and old.op != "==":
            heirs = alike
        loss = _loss(old, heirs, fresh) if heirs else None
        if not heirs:
            if new := next((each for each in fresh if may_replace(old, each)), None):
                loss = _WEAKER, new, "An assertion was replaced by a different one.", False
            elif new := next(filter(always_holds, gained), None):
                loss = _WEAKER, new, "An assertion can no longer fail.", True
            else:
                line = min(max(line_of(old.node), function.lineno), function.end_lineno or 1)
                detail = f"An assertion was removed from {function.name}."
                yield finding(_WEAKER, module.path, line, detail, not rewritten)
        if loss:
            kind, new, detail, sure = loss
            yield change.report(kind, change.new.module(new.path) or module, new.node, detail, sure)


def _case_counts(module: Module, function: Function) -> Iterator[tuple[ast.AST, int | None]]:
    """Each decorator argument that multiplies a test, and by how much."""
    scopes = [function, *module.scopes(function)[:-1]]
    for decorator in (d for scope in scopes for d in getattr(scope, "decorator_list", [])):
        for call in calls(module.follow(decorator).node)[:1]:
            values = keyword(call, "params", "argvalues")
            if last_name(call) == "parametrize" and call.args[1:]:
                values = call.args[1]
            if values:
                yield values, module.count(values)
            if examples := keyword(call, "max_examples"):
                number = module.number(examples)
                yield examples, int(min(number, 1e9)) if number else None


def case_count(module: Module, function: Function) -> int | None:
    """None where only running the code could tell."""
    counts = [count for _, count in _case_counts(module, function)]
    return None if None in counts else math.prod(count or 0 for count in counts)


def _results(function: Function) -> set[tuple[str, str]]:
    """Each variable that holds what the project's code returned, and the name of that code."""
    return {
        (target.id, last_name(value))
        for node in walk(function)
        for target, value in assignments(node)
        if isinstance(target, ast.Name) and isinstance(value, ast.Call | ast.Await)
        if last_name(value) not in ("approx", "timedelta", *dir(builtins))
    }


def _read_again(before: Function, after: Function) -> set[str]:
    """The variables whose call is now made once more, which only spelling them out can show."""
    added = Counter(map(ast.dump, calls(after))) - Counter(map(ast.dump, calls(before)))
    pairs = (pair for node in walk(before) for pair in assignments(node))
    return {last_name(target) for target, value in pairs if ast.dump(value) in added}


def weakened_assertions(change: Change) -> Iterator[BandAid]:
    for old, before, new, after in change.counterparts:
        # Helpers are read through the tests that call them, with their arguments filled in.
        read = (
            old.is_test(before) or is_set_up(before) or not (old.tests or old.function_of(before))
        )
        added = new.tests.keys() - old.tests.keys()  # a case or a check may move into one
        had, has = case_count(old, before), case_count(new, after)
        if had is not None and has is not None and has < had:
            node = next((values for values, _ in _case_counts(new, after)), after)
            yield change.report(_WEAKER, new, node, f"{after.name} has fewer cases.", not added)
        if not (read and change.affects(new, after)):
            continue
        # A variable that holds the same result on both sides is not spelled out.
        kept = {name for name, _ in _results(before) & _results(after)} - _read_again(before, after)
        results = {name: ast.Name(name) for name in kept}
        was, now = [*read_checks(old, before, results)], [*read_checks(new, after, results)]
        if lost := {check.text for check in _missing(was, now)}:
            homes = added | (new.functions.keys() & parameters(after))  # or into a fixture
            moved = (c for name in sorted(homes) for c in read_checks(new, new.functions[name], {}))
            now += [check for check in moved if check.text in lost and len(now) < len(was)]
            yield from _compare(change, was, new, after, now)
