"""Markers, decorators and calls that skip, retry or order a test."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .change import Change
from .project import Module, Place
from .signs import ALWAYS, Sign
from .syntax import (
    Function,
    arguments,
    assignments,
    keyword,
    last_name,
    names,
    parameters,
    statements,
)

_MARK = re.compile(r"(?:^|\.)mark\.(\w+)(\.with_args|\.mark)?$")
_MARKS = {
    "skip": r"skip|skipif|xfail|quarantine",
    "retry": r"flaky|\w*retr(y|ies)\w*|reruns?",
    "pinned-order": r"order\w*|run|dependency|depends|keep_order|xdist_group|serial"
    r"|(try)?first|second|(try)?last|second_to_last|random_order|run_?(first|last|before|after)"
    r"|forked|isolated?",
}
_SKIPS = re.compile(
    r"(_?pytest|unittest2?|nose)\.(\w+\.)*"
    r"(skip(If|Unless)?|xfail|importorskip|expectedFailure|SkipTest|Skipped|XFailed|exit)"
    r"(\.Exception)?|.*\.skipTest|django\.test\.skip\w+"
)
_RETRY_LIBRARY = re.compile(
    r"(flaky\.flaky|flaky|tenacity\.(retry|\w*Retrying)|backoff\.on_\w+|stamina\.retry\w*"
    r"|(retry\w*|reretry|funcy)\.(\w+\.)*retry\w*|(urllib3|requests)\.(\w+\.)*Retry)"
)
_RETRY_NAME = re.compile(r"(^|_)(retry|retrying|retries|rerun|flaky)(_|$)", re.I)
_MAY_HIDE = re.compile(
    r"skip|fail|requir|only|disable|ignore|slow|long|unstable|broken|warn|\Bci$|^no", re.I
)
_TRIES = re.compile(r"(max_|num_|n_)?(retries|retry|retry_count|reruns|attempts|tries)", re.I)
_DETAILS = {
    "skip": "{} keeps a test from running or failing.",
    "retry": "{} tries again after a failure.",
    "pinned-order": "{} pins where a test runs.",
}


def _kind(name: str) -> str | None:
    if mark := _MARK.search(name):
        return next((k for k, words in _MARKS.items() if re.fullmatch(words, mark[1])), None)
    if _SKIPS.fullmatch(name):
        return "skip"
    return "retry" if _RETRY_LIBRARY.fullmatch(name) else None


def _marks_in(module: Module, node: ast.AST) -> Iterator[Place]:
    home, value = module.follow(node)
    if isinstance(value, ast.List | ast.Tuple | ast.BinOp | ast.IfExp | ast.Starred):
        for part in ast.iter_child_nodes(value):
            if isinstance(part, ast.Name):
                yield Place(home, part)
            elif isinstance(part, ast.expr):
                yield from _marks_in(home, part)
    else:
        yield Place(module, node)


def _applied(node: ast.AST) -> list[ast.expr]:
    """The expressions that a node applies as markers or decorators."""
    if isinstance(node, Function | ast.ClassDef):
        return node.decorator_list
    if isinstance(node, ast.keyword) and node.arg == "marks":
        return [node.value]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        adds = node.func.attr in ("add_marker", "applymarker")
        adds |= last_name(node.func.value) in ("pytestmark", "own_markers")
        return arguments(node)[:1] if adds else []
    return [value for target, value in assignments(node) if last_name(target) == "pytestmark"]


def applied_marks(module: Module, node: ast.AST) -> list[Place]:
    return [place for mark in _applied(node) for place in _marks_in(module, mark)]


def _full_name(module: Module, use: ast.AST) -> str:
    text = use.value if isinstance(use, ast.Constant) else None  # add_marker("skip")
    return f"pytest.mark.{text}" if isinstance(text, str) else module.dotted(use)


def marker_name(module: Module, use: ast.AST) -> str | None:
    mark = _MARK.search(_full_name(module, use))
    return mark[1] if mark else None


def _sign(module: Module, node: ast.AST, kind: str, name: str) -> Sign:
    home, call = module.follow(node)
    what, size = name.rpartition(".")[2], 0.0
    conditions = [up.test for up in module.ancestors(node) if isinstance(up, ast.If)]
    for up in module.ancestors(node):
        if isinstance(up, ast.ExceptHandler) and up.type:  # a failed import is `importorskip`
            tried = [n.name for n in ast.walk(module.parents[up]) if isinstance(n, ast.alias)]
            conditions += [ast.Constant(name) for name in tried] or [up.type]
    if isinstance(call, ast.Call):
        given = [*call.args, *(k.value for k in call.keywords if k.arg not in ("reason", "msg"))]
        if kind == "retry":
            numbers = (home.number(part) for a in given for part in ast.walk(a))
            size = max(filter(None, numbers), default=0)
        elif kind == "pinned-order":
            what += " ".join(ast.unparse(home.follow(a).node) for a in given)
        elif re.fullmatch(r".*(skip(if|unless)|importorskip|mark.xfail)", name, re.I):
            conditions += call.args[:1] or filter(None, [keyword(call, "condition")])
        elif what == "quarantine":
            until = keyword(call, "until") or next(iter(call.args), None)
            size = float(re.sub(r"\D", "", ast.unparse(until) if until else "") or "inf")
    if kind == "skip":
        texts = {ast.unparse(home.follow(each).node) for each in conditions} - {"True"}
        negation = "not " if what == "skipUnless" else ""
        what = negation + " and ".join(sorted(texts)) or ALWAYS
        size = size or "fail" not in name.lower()  # a test that is expected to fail still runs
    return Sign(kind, module, node, what, _DETAILS[kind].format(name), size)


def _skips_itself(module: Module, function: Function) -> bool:
    """Whether a helper does nothing but skip, or hand back a marker that does."""
    body = statements(function)
    inside = (n for n in ast.walk(body[0]) if isinstance(n, ast.Call)) if len(body) == 1 else ()
    return any(_kind(module.dotted(call)) == "skip" for call in inside)


def _kind_of_helper(change: Change, module: Module, node: ast.AST) -> str | None:
    """A helper that the base already has shows no sign of its own, so each use is one."""
    found = module.function(node.func if isinstance(node, ast.Call) else node)
    up = module.parents.get(node, node)
    bare = module.is_test_code and isinstance(node, ast.Name) and isinstance(up, Function)
    if found and bare and not names(found[1].body) & {*parameters(found[1])}:
        return "skip"  # a decorator that drops the test
    if found and not change.before(*found):
        return None
    if found and module.is_test_code and _skips_itself(*found):
        return "skip"
    wraps = not isinstance(node, ast.Call) or node in _applied(up)
    if isinstance(node, ast.Call) and found:
        wraps |= any(isinstance(a, ast.Lambda) or module.function(a) for a in node.args)
    name = module.dotted(node).rpartition(".")[2]
    return "retry" if wraps and _RETRY_NAME.search(name) else None


def find_markers(change: Change, module: Module, node: ast.AST) -> Iterator[Sign]:
    places = applied_marks(module, node)
    if isinstance(node, ast.Raise) and node.exc:
        places.append(Place(module, node.exc))
    elif isinstance(node, ast.Call) and _takes_effect(module, node):
        places.append(Place(module, node))
    for home, use in places:
        name = _full_name(home, use)
        kind = _kind(name) or _kind_of_helper(change, home, use)
        if kind:
            yield _sign(home, use, kind, name)
        elif use in _applied(node) and _MAY_HIDE.search(name.rpartition(".")[2]):
            detail = f"{name} may keep a test from running or failing."
            yield Sign("skip", home, use, ast.dump(use), detail, sure=False)
    yield from _settings(module, node)


def _takes_effect(module: Module, call: ast.Call) -> bool:
    """Making a marker does nothing until it is applied to something."""
    if ".mark." not in f".{module.dotted(call)}":
        return not isinstance(call.func, ast.Call)
    applied = any(module.function(arg) for arg in call.args)
    if isinstance(call.func, ast.Call) and call.args:
        return True
    return applied or isinstance(module.parents[call], ast.Return)


def _settings(module: Module, node: ast.AST) -> Iterator[Sign]:
    pairs = [(last_name(target), value) for target, value in assignments(node)]
    if isinstance(node, ast.Call) and _kind(module.dotted(node)) is None:
        pairs += [(given.arg or "", given.value) for given in node.keywords]
    for name, value in pairs:
        if name == "__unittest_skip__":
            yield Sign("skip", module, value, name, _DETAILS["skip"].format(name))
        elif name == "__test__" and ast.unparse(value) != "True":
            yield Sign("removed-test", module, value, name, "__test__ hides a test from pytest.")
        elif module.is_test_code and re.match(r"suppress|ignore(?!_errors)", name, re.I):
            detail = f"{name} may hide a failure."
            yield Sign("swallowed-error", module, value, ast.dump(value), detail, sure=False)
        elif _TRIES.fullmatch(name) and (tries := module.number(value) or 0) > 1:
            # A local counter is judged with its loop, which may be a poll.
            local = not isinstance(node, ast.Call) and module.function_of(node)
            if not local:
                yield Sign("retry", module, value, "tries", f"{name} allows more tries.", tries)
