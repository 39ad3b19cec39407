"""Assertions that were removed, loosened or put under a condition."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterator

from .change import CodeChange
from .checks import Check, Reader, count_of
from .finding import BandAid
from .project import Project
from .strength import is_weaker, likeness
from .syntax import Function, Module, calls, is_set_up, keyword, last_name, line_of, parameters


def counterparts(change: CodeChange) -> Iterator[tuple[Module, Function, Module, Function]]:
    """Each function of the base's test code with its new version, which may be in another file."""
    added = {
        function.name: (new, function)
        for new in change.modules(change.new)
        for name, function in new.tests.items()
        if name not in getattr(change.old.module(new.path), "tests", ())
    }
    for old in change.modules(change.old):
        new = change.new.module(old.path)
        for name, before in old.functions.items() if old.is_test_code else ():
            if new and name in new.functions:
                yield old, before, new, new.functions[name]
            elif name in old.tests and before.name in added:
                yield old, before, *added[before.name]


def _is_covered_by_parts(old: Check, new: list[Check]) -> bool:
    """One comparison of a collection, written as one check for each of its items."""
    items = getattr(old.right, "elts", None) or getattr(old.right, "values", None)
    stated = {ast.unparse(c.right if c.op == "==" else c.left) for c in new if c.op in ("==", "in")}
    sized = any(c.op == "==" and last_name(c.left) == "len" for c in new)
    return old.op == "==" and bool(items) and sized and {*map(ast.unparse, items or ())} <= stated


def _compare(
    change: CodeChange, before: list[Check], module: Module, function: Function, after: list[Check]
) -> Iterator[BandAid]:
    def weaker(old: Check, new: Check) -> bool:
        return is_weaker(old, new, lambda node: change.new.number(module, node))

    def report(kind: str, check: Check, detail: str) -> BandAid:
        home = change.new.module(check.path) or module
        return change.report(kind, home, check.node, detail)

    pairs = sorted(
        ((old, new) for old in before for new in after),
        key=lambda p: (
            p[0].text != p[1].text,
            -likeness(*p),
            weaker(*p),
            p[0].guards != p[1].guards,
        ),
    )
    twins: dict[Check, Check] = {}
    for accept_weaker in (False, True):
        for old, new in pairs:
            free = old not in twins and new not in twins.values()
            waits = old.op == "true" and last_name(new.left).startswith("wait")
            related = likeness(old, new) > 0 or waits or (accept_weaker and weaker(old, new))
            if (
                free
                and related
                and (accept_weaker or (_stands_in(old, new, after) and not weaker(old, new)))
            ):
                twins[old] = new
    spare = [new for new in after if new not in twins.values()]
    for old in before:
        twin = twins.get(old)
        if twin is None:
            if not any(_merged_into(old, new) for new in after):
                line = min(max(line_of(old.node), function.lineno), function.end_lineno or 1)
                detail = f"An assertion was removed from {function.name}."
                yield BandAid("weaker-assertion", module.path, line, detail)
        elif weaker(old, twin) and not _is_covered_by_parts(old, [twin, *spare]):
            yield report("weaker-assertion", twin, "An assertion accepts more than it did.")
        elif _more_guarded(old, twin):
            yield report("skip", twin, "An assertion now runs only under a condition.")
        elif old.cases and twin.cases is not None and twin.cases < old.cases:
            yield report("weaker-assertion", twin, "An assertion is tried on fewer cases.")


def _stands_in(old: Check, new: Check, after: list[Check]) -> bool:
    """A check that was merely added does not excuse one that is plainly the old one, loosened."""
    best = max(likeness(old, other) for other in after)
    return old.text == new.text or likeness(old, new) >= best * 0.6


def _more_guarded(old: Check, new: Check) -> bool:
    if len(new.guards) != len(old.guards):
        return len(new.guards) > len(old.guards)
    return any(
        now != was and (now in ("False", "0") or " and " in now.replace(was, ""))
        for was, now in zip(old.guards, new.guards, strict=True)
    )


def _merged_into(old: Check, new: Check) -> bool:
    """`x[0] == 1` and `x[1] == 2`, now one comparison of the whole collection."""
    subject = old.right if old.op == "in" else old.left
    while isinstance(subject, ast.Subscript) or last_name(subject) in ("len", "list"):
        inner = subject.value if isinstance(subject, ast.Subscript) else None
        inner = inner or next(iter(getattr(subject, "args", [])), None)
        if inner is None:
            break
        subject = inner
    value = old.left if old.op == "in" else old.right
    stated = ast.unparse(value) in ast.unparse(new.right) or last_name(old.left) == "len"
    whole = not isinstance(new.right, ast.Constant) and not new.guards
    return new.op == "==" and whole and stated and ast.unparse(subject) in ast.unparse(new.left)


def _case_counts(
    project: Project, module: Module, function: Function
) -> Iterator[tuple[ast.AST, int | None]]:
    """Each decorator argument that multiplies a test, and by how much."""
    scopes = [function, *module.scopes(function)[:-1]]
    for decorator in (d for scope in scopes for d in getattr(scope, "decorator_list", [])):
        for call in calls(project.follow(module, decorator).node)[:1]:
            values = keyword(call, "params", "argvalues")
            if last_name(call) == "parametrize" and call.args[1:]:
                values = call.args[1]
            if values:
                yield values, count_of(project, module, values)
            if examples := keyword(call, "max_examples"):
                number = project.number(module, examples)
                yield examples, int(min(number, 1e9)) if number else None


def case_count(project: Project, module: Module, function: Function) -> int | None:
    """None where only running the code could tell."""
    counts = [count for _, count in _case_counts(project, module, function)]
    return None if None in counts else math.prod(count or 0 for count in counts)


def _fixture_checks(project: Project, module: Module, function: Function) -> Iterator[Check]:
    for name in parameters(function):
        if fixture := module.functions.get(name):
            yield from Reader(project).checks(module, fixture)


def weakened_assertions(change: CodeChange) -> Iterator[BandAid]:
    for old, before, new, after in counterparts(change):
        # Helpers are read through the tests that call them, with their arguments filled in.
        if not (old.is_test(before) or is_set_up(before) or _is_shared_helper(change, old, before)):
            continue
        was = list(Reader(change.old).checks(old, before))
        now = list(Reader(change.new).checks(new, after))
        if [(c.text, c.guards, c.cases) for c in was] != [(c.text, c.guards, c.cases) for c in now]:
            now += _fixture_checks(change.new, new, after) if len(now) < len(was) else ()
            now += _split_off(change, old, new, was) if len(now) < len(was) else ()
            yield from _compare(change, was, new, after, now)
        had, has = case_count(change.old, old, before), case_count(change.new, new, after)
        if had is not None and has is not None and has < had:
            node = next((values for values, _ in _case_counts(change.new, new, after)), after)
            yield change.report("weaker-assertion", new, node, f"{after.name} has fewer cases.")


def _is_shared_helper(change: CodeChange, module: Module, function: Function) -> bool:
    return not module.tests and module.function_of(function) is None


def _split_off(change: CodeChange, old: Module, new: Module, was: list[Check]) -> list[Check]:
    """Checks that moved, word for word, into a test that is new."""
    texts = {check.text for check in was}
    added = (test for name, test in new.tests.items() if name not in old.tests)
    return [c for test in added for c in Reader(change.new).checks(new, test) if c.text in texts]
