"""Reduce every spelling of an assertion or a wait to one form, so that two can be compared."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from .patterns import as_search
from .project import Module
from .syntax import Function, bound_arguments, calls, is_fixture, keyword, last_name, names

_OPERATORS = {ast.Eq: "==", ast.Is: "==", ast.NotEq: "!=", ast.IsNot: "!=", ast.In: "in"}
_OPERATORS |= {ast.NotIn: "not in", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
_OPPOSITES = {"==": "!=", "in": "not in", "<": ">=", "<=": ">"}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}
MIRRORED = {"==": "==", "!=": "!=", "~": "~", "<": ">", "<=": ">=", "in": "has", "not in": "lacks"}
MIRRORED |= {b: a for a, b in MIRRORED.items()}
_METHODS = {
    r"(Count|Dict|List|Set|Tuple|Sequence|MultiLine|Items)?Equals?|Is(None)?": "==",
    r"_(\w+_)?(?<!almost_)equal": "==",
    r"NotEquals?|IsNot(None)?": "!=",
    "In": "in",
    "NotIn": "not in",
    "Less": "<",
    "LessEqual": "<=",
    "Greater": ">",
    "GreaterEqual": ">=",
    "IsInstance": "is a",
    "Regex(pMatches)?": "matches",
}
_EXPECTS = re.compile(r"raises|warns|assert(Raises|Warns)(Regexp?)?")
_CAUGHT = re.compile(r"exc_?info|caught|raised", re.I)
_WAITS = re.compile(r"wait|eventually|until|poll|expect|check|verify", re.I)
_SEARCHES = ("search", "match", "fullmatch")
_DEEPEST = 3
NOTHING = ast.Constant(None)
_RAISED = ast.Name("<error>")


@dataclass(frozen=True, eq=False)
class Check:
    """What is demanded of the subject, `left`. `strength.RANKS` lists the usual values of `op`."""

    op: str
    left: ast.expr
    right: ast.expr = NOTHING
    slack: Mapping[str, ast.expr] = field(default_factory=dict)  # the tolerances of "~"
    options: tuple[Check, ...] = ()  # of "or"
    node: ast.AST = NOTHING
    path: str = ""
    guards: tuple[str, ...] = ()
    loops: int = 0
    cases: int | None = None  # how often a loop over literal values runs it
    waits: bool = False  # the test goes on only once this holds

    @cached_property
    def text(self) -> str:
        slack = sorted(f"{key}={ast.unparse(value)}" for key, value in self.slack.items())
        return " ".join([self.op, ast.unparse(self.left), ast.unparse(self.right), *slack])


def is_failure(node: ast.AST) -> bool:
    if isinstance(node, ast.Raise):
        return last_name(node.exc) in ("AssertionError", "TimeoutError")
    if isinstance(node, ast.Assert):
        return isinstance(node.test, ast.Constant) and not node.test.value
    return isinstance(node, ast.Call) and last_name(node) == "fail"


def is_assertion(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = last_name(node)
        of_error = name == "match" and _CAUGHT.search(last_name(getattr(node.func, "value", None)))
        is_known = re.match("assert|(fn|re_)match_lines", name) or _EXPECTS.fullmatch(name)
        return bool(is_known or of_error)
    return isinstance(node, ast.Assert)


def is_literal(node: ast.expr) -> bool:
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))


def _compare(op: str, left: ast.expr, right: ast.expr = NOTHING) -> Iterator[Check]:
    if op in MIRRORED and not is_literal(right) and (is_literal(left) or "approx" in names(left)):
        op, left, right = MIRRORED[op], right, left
    match op, left, right:
        case "<" | "<=", ast.Call(ast.Name("abs"), [ast.BinOp(a, ast.Sub(), b)]), _:
            yield Check("~", a, b, {"abs": right})
        case "==", _, ast.Call(args=[value, *rest]) as call if last_name(call) == "approx":
            slack = dict(zip(("rel", "abs"), rest, strict=False))
            yield Check("~", left, value, slack | _tolerances(call))
        case "==", _, ast.Constant(bool(holds)):
            yield from _claims(left, holds)
        case "!=", ast.Call(), ast.Constant(None) if last_name(left) in _SEARCHES:
            yield from _claims(left)
        case "matches", _, _:
            yield Check(op, left, as_search(right))
        case "==", ast.Tuple(lefts), ast.Tuple(rights):
            for pair in zip(lefts, rights, strict=False):
                yield from _compare(op, *pair)
        case _:
            yield Check(op, left, right)


def _claims(test: ast.expr, holds: bool = True) -> Iterator[Check]:
    match test:
        case ast.UnaryOp(ast.Not()):
            yield from _claims(test.operand, not holds)
        case ast.Await():
            yield from _claims(test.value, holds)
        case ast.BoolOp():
            parts = tuple(check for value in test.values for check in _claims(value, holds))
            both = isinstance(test.op, ast.And) == holds
            yield from parts if both else [Check("or", test, options=parts)]
        case ast.IfExp():
            parts = (*_claims(test.body, holds), *_claims(test.orelse, holds))
            yield Check("or", test, options=parts)
        case ast.Compare() if holds or len(test.ops) == 1:
            sides = [test.left, *test.comparators]
            for index, operator in enumerate(test.ops):
                op = _OPERATORS[type(operator)]
                yield from _compare(op if holds else _OPPOSITES[op], *sides[index : index + 2])
        case _ if not holds:
            yield Check("false", test)
        case ast.Call(args=[left, right, *_]) if last_name(test) in ("isclose", "allclose"):
            yield Check("~", left, right, _tolerances(test))
        case ast.Call(ast.Name("isinstance"), [left, right]):
            yield Check("is a", left, right)
        case ast.Call(ast.Attribute(ast.Name("re"), how), [pattern, left, *flags]):
            yield Check("matches", left, as_search(pattern, how, [*flags, *test.keywords]))
        case ast.Call(ast.Attribute(pattern, how), [left]) if last_name(pattern) == "compile":
            yield Check("matches", left, as_search(pattern, how))
        case ast.Call(args=[left, pattern]) if last_name(test).startswith("fnmatch"):
            yield Check("matches", left, as_search(pattern, "glob"))
        case ast.Call(ast.Attribute(left, "startswith" | "endswith"), [part]):
            yield Check("has", left, part)
        case ast.Call(ast.Name("all"), [ast.GeneratorExp() | ast.ListComp() as each]):
            yield from (replace(check, loops=1) for check in _claims(each.elt))
        case _:
            yield Check("true", test)


def _tolerances(call: ast.Call) -> dict[str, ast.expr]:
    given = {
        "rel": keyword(call, "rel", "rel_tol", "rtol"),
        "abs": keyword(call, "abs", "abs_tol", "atol", "delta"),
    }
    if places := keyword(call, "places", "decimal"):
        given["abs"] = ast.BinOp(ast.Constant(0.1), ast.Pow(), places)
    return {name: value for name, value in given.items() if value}


def _of_call(call: ast.Call) -> Iterator[Check]:
    name, args = last_name(call), call.args
    owner = getattr(call.func, "value", NOTHING)
    method = name.removeprefix("assert")
    op = next((op for words, op in _METHODS.items() if re.fullmatch(words, method)), None)
    if _EXPECTS.fullmatch(name):
        yield Check("is a", _RAISED, args[0] if args else ast.Name("Exception"))
        if pattern := args[1] if "Regex" in name and args[1:] else keyword(call, "match"):
            yield Check("matches", _RAISED, as_search(pattern))
    elif op and args:
        yield from _compare(op, *args[: 1 if "None" in method else 2])
    elif method in ("True", "False", "_") and args:
        yield from _claims(args[0], method != "False")
    elif re.search("almost_?equal|close", method, re.I) and args[1:]:
        yield Check("~", args[0], args[1], _tolerances(call))
    elif "match_lines" in name and args:
        how, lines = "glob" if "fnmatch" in name else "match", getattr(args[0], "elts", args[:1])
        yield from (Check("matches", owner, as_search(line, how)) for line in lines)
    elif name == "match" and args:  # of what pytest.raises has caught
        yield Check("matches", _RAISED, as_search(args[0]))
    elif mock := re.fullmatch(r"_(not_|any_)?(?:call|await)(?:ed)?(_once)?(_with)?", method):
        exact = mock[2] or mock[1] == "not_"
        times = ast.Constant(int(mock[1] != "not_"))
        yield Check("==" if exact else ">=", ast.Attribute(owner, "call_count"), times)
        if mock[3] or mock[1] == "any_":
            given = ast.Call(ast.Name("call"), args, call.keywords)
            yield Check("==" if mock[3] else "has", ast.Attribute(owner, "call_args"), given)
    else:
        yield Check(name, call)


def checks_of(node: ast.AST) -> list[Check]:
    node = node.value if isinstance(node, ast.Expr) else node
    if isinstance(node, ast.Assert):
        return [*_claims(node.test)]
    return [*_of_call(node)] if isinstance(node, ast.Call) and is_assertion(node) else []


def read_checks(
    module: Module, function: Function, given: Mapping[str, ast.expr], depth: int = 0
) -> Iterator[Check]:
    """A function's checks, with those of its helpers. `given` says what some names stand for."""

    def spell(node: ast.expr) -> ast.expr:
        return _spell_out(module, node, given, 0)

    for node in (part for statement in function.body for part in ast.walk(statement)):
        found: list[Check] = []
        awaited: list[Check] = []
        if isinstance(node, ast.If):
            last = node.body[-1]
            if is_failure(last.value if isinstance(last, ast.Expr) else last):
                found = [*_claims(spell(node.test), False)]
            elif isinstance(last, ast.Break | ast.Return) and _may_fail(module, node):
                awaited = [*_claims(spell(node.test))]
        elif isinstance(node, ast.While):
            awaited = [*_claims(spell(node.test), False)]
        elif isinstance(node, ast.Assert) and not is_failure(node):
            found = [*_claims(spell(node.test))]
        elif isinstance(node, ast.Call):
            helper = module.function(node.func)
            if helper and helper[0].is_test_code and not is_fixture(helper[1]):
                if depth < _DEEPEST and helper[0].function_of(helper[1]) is None:
                    values = {k: spell(v) for k, v in bound_arguments(node, helper[1]).items()}
                    for check in read_checks(*helper, values, depth + 1):
                        yield replace(check, guards=check.guards + _guards(module, node))
            elif is_assertion(node):
                found = checks_of(spell(node))
            if _WAITS.search(last_name(node)):
                conditions = [a.body for a in node.args if isinstance(a, ast.Lambda)]
                awaited = [c for body in conditions or [node] for c in _claims(spell(body))]
        for check in found + awaited:
            loops = [up for up in module.ancestors(node) if isinstance(up, ast.For)]
            yield replace(
                check,
                node=node,
                path=module.path,
                guards=_guards(module, node),
                loops=len(loops) + check.loops,
                cases=module.count(loops[0].iter) if loops else None,
                waits=check in awaited,
            )


def _spell_out(
    module: Module, node: ast.expr, given: Mapping[str, ast.expr], depth: int
) -> ast.expr:
    """A copy with variables replaced by their values, so that their names do not matter."""
    if isinstance(node, ast.Name) and node.id in given:
        return given[node.id]
    if isinstance(node, ast.JoinedStr):  # before Python 3.12, not every value can go inside
        return node
    found = module.definition(node) if depth < _DEEPEST else None
    if found and isinstance(found.node, ast.expr) and _stands_for(*found):
        return _spell_out(found.module, found.node, given, depth + 1)
    if isinstance(node, ast.Name) and node.id in module.imports:
        return ast.Name(module.imports[node.id].rpartition(".")[2])

    def spell(part: object) -> object:
        if isinstance(part, ast.keyword):
            return ast.keyword(part.arg, _spell_out(module, part.value, given, depth))
        if isinstance(part, ast.expr):
            return _spell_out(module, part, given, depth)
        return [spell(item) for item in part] if isinstance(part, list) else part

    result = copy.copy(node)
    for name, value in ast.iter_fields(node):
        setattr(result, name, spell(value))
    return result


def _stands_for(home: Module, value: ast.AST) -> bool:
    """Whether a name keeps the value that it was given. Shared state and empty containers don't."""
    parent, text = home.parents[value], ast.unparse(value)
    if isinstance(parent, ast.AugAssign | ast.arguments) or text in ("[]", "{}"):
        return False
    if home.function_of(value):
        return text not in ("set()", "None", "False", "0") and "importorskip" not in text
    name = last_name(next(iter(getattr(parent, "targets", [])), None))
    return (
        home.is_test_code and name.isupper() and (not calls(value) or last_name(value) == "compile")
    )


def _may_fail(module: Module, node: ast.AST) -> bool:
    """Whether a way out of a loop is a way past a failure."""
    nodes = ast.walk(module.function_of(node) or node)
    looping = any(isinstance(up, ast.For | ast.While) for up in module.ancestors(node))
    return looping and any(isinstance(n, ast.Raise) or is_failure(n) for n in nodes)


def _guards(module: Module, node: ast.AST) -> tuple[str, ...]:
    """The conditions under which a node runs."""
    guards, child = [], node
    for up in module.ancestors(node):
        if isinstance(up, ast.If | ast.IfExp) and child is not up.test:
            guards.append(ast.unparse(up.test))
        elif isinstance(up, ast.For | ast.While):
            header = up.iter if isinstance(up, ast.For) else up.test
            if ast.unparse(header) in ("[]", "()", "range(0)", "False", "0"):
                guards.append("False")
        elif isinstance(up, Function) and isinstance(outer := module.scopes(up)[0], Function):
            is_called = up.name in names(outer) or up.decorator_list
            if not is_called:
                guards.append("False")
        child = up
    return tuple(guards)
