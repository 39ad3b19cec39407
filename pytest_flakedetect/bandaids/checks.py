"""Reduce every spelling of an assertion to one form, so that two can be compared."""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from .project import Project
from .syntax import (
    Function,
    Loop,
    Module,
    bound_arguments,
    calls,
    is_fixture,
    keyword,
    last_name,
    line_of,
    walk,
)

_OPERATORS = {
    ast.Eq: "==",
    ast.Is: "==",
    ast.NotEq: "!=",
    ast.IsNot: "!=",
    ast.In: "in",
    ast.NotIn: "not in",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_OPPOSITES = {"==": "!=", "in": "not in", "<": ">=", "<=": ">"}
_OPPOSITES |= {b: a for a, b in _OPPOSITES.items()}
_MIRRORED = {"<": ">", ">": "<", "<=": ">=", ">=": "<="}
_METHODS = {
    r"(Count|Dict|List|Set|Tuple|Sequence|MultiLine|Items)?Equals?|Is": "==",
    r"_(\w+_)?(?<!almost_)equal": "==",
    r"NotEquals?|IsNot": "!=",
    "In": "in",
    "NotIn": "not in",
    "Less": "<",
    "LessEqual": "<=",
    "Greater": ">",
    "GreaterEqual": ">=",
}
_EXPECTS = re.compile(r"raises|warns|assert(Raises|Warns)(Regexp?)?")
_DEEPEST = 3
NOTHING = ast.Constant(None)


@dataclass(frozen=True, eq=False)
class Check:
    """`op` is a comparison, "~" (close to), "true", "false", "or", "raises" or a method name."""

    op: str
    left: ast.expr
    right: ast.expr = NOTHING
    slack: Mapping[str, ast.expr] = field(default_factory=dict)  # tolerances, or match=
    options: tuple[Check, ...] = ()
    node: ast.AST = NOTHING
    path: str = ""
    guards: tuple[str, ...] = ()
    remembers: bool = False  # compares with a value from earlier in the test
    cases: int | None = None  # how often a loop over literal values runs it

    @property
    def text(self) -> str:
        slack = sorted(f"{key}={ast.unparse(value)}" for key, value in self.slack.items())
        options = [option.text for option in self.options]
        return " ".join(
            [self.op, ast.unparse(self.left), ast.unparse(self.right), *slack, *options]
        )


def is_failure(node: ast.AST) -> bool:
    if isinstance(node, ast.Raise):
        return last_name(node.exc) in ("AssertionError", "TimeoutError")
    if isinstance(node, ast.Assert):
        return isinstance(node.test, ast.Constant) and not node.test.value
    return isinstance(node, ast.Call) and ast.unparse(node.func) in (
        *("pytest.fail", "self.fail", "fail"),
    )


def is_assertion(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return last_name(node).startswith("assert") or bool(_EXPECTS.fullmatch(last_name(node)))
    return isinstance(node, ast.Assert)


def _compare(op: str, left: ast.expr, right: ast.expr) -> Iterator[Check]:
    if is_literal(left) and not is_literal(right) and "in" not in op:
        op, left, right = _MIRRORED.get(op, op), right, left
    if last_name(left) == "approx":
        left, right = right, left
    match left:
        case ast.Call(args=[ast.BinOp(op=ast.Sub()) as gap]) if last_name(left) == "abs":
            if op in ("<", "<="):
                yield Check("~", gap.left, gap.right, {"abs": right})
                return
    if op == "==" and isinstance(right, ast.Call) and last_name(right) == "approx" and right.args:
        slack = dict(zip(("rel", "abs"), right.args[1:], strict=False))
        slack |= {k.arg: k.value for k in right.keywords if k.arg in ("rel", "abs")}
        yield Check("~", left, right.args[0], slack or {"rel": ast.Constant(1e-6)})
    elif op == "==" and isinstance(right, ast.Constant) and isinstance(right.value, bool):
        yield from _claims(left, right.value)
    elif op == "==" and isinstance(left, ast.Tuple) and isinstance(right, ast.Tuple):
        for pair in zip(left.elts, right.elts, strict=False):
            yield from _compare(op, *pair)
    else:
        yield Check(op, left, right)


def is_literal(node: ast.expr) -> bool:
    return not any(isinstance(part, ast.Name) for part in ast.walk(node))


def _claims(test: ast.expr, holds: bool = True) -> Iterator[Check]:
    match test:
        case ast.UnaryOp(op=ast.Not()):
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
        case ast.Call(args=[left, right, *_]) if last_name(test) in ("isclose", "allclose"):
            yield Check("~", left, right, _tolerances(test) or {"rel": ast.Constant(1e-9)})
        case ast.Call(args=[ast.Lambda() as condition, *_]) if holds:
            yield from _claims(condition.body)  # wait_until(lambda: ...)
        case ast.Call(func=ast.Name(id="all"), args=[ast.GeneratorExp() as each]) if holds:
            yield from _claims(each.elt)
        case _:
            yield Check("true" if holds else "false", test)


def _tolerances(call: ast.Call) -> dict[str, ast.expr]:
    given = {
        "rel": keyword(call, "rel_tol", "rtol"),
        "abs": keyword(call, "abs_tol", "atol", "delta"),
    }
    return {name: value for name, value in given.items() if value}


def _of_call(call: ast.Call) -> Iterator[Check]:
    name, args = last_name(call), call.args
    method = name.removeprefix("assert")
    op = next((op for words, op in _METHODS.items() if re.fullmatch(words, method)), None)
    if _EXPECTS.fullmatch(name):
        pattern = args[1] if "Regex" in name and args[1:] else keyword(call, "match")
        yield Check(
            "raises", args[0] if args else NOTHING, slack={"match": pattern} if pattern else {}
        )
    elif op and len(args) > 1:
        yield from _compare(op, args[0], args[1])
    elif method in ("True", "False", "_") and args:
        yield from _claims(args[0], method != "False")
    elif method in ("IsNone", "IsNotNone") and args:
        yield Check("==" if method == "IsNone" else "!=", args[0])
    elif method == "IsInstance":
        yield Check("true", ast.Call(ast.Name("isinstance"), args[:2], []))
    elif re.search("almost_?equal|close", method, re.IGNORECASE) and len(args) > 1:
        places = keyword(call, "places", "decimal") or next(iter(args[2:]), ast.Constant(7))
        rounded = ast.BinOp(ast.Constant(0.1), ast.Pow(), places)
        yield Check("~", args[0], args[1], _tolerances(call) or {"abs": rounded})
    else:
        subject = call.func.value if isinstance(call.func, ast.Attribute) else NOTHING
        yield Check(name, subject, ast.Tuple([*args, *(k.value for k in call.keywords)]))


def checks_of(node: ast.AST) -> list[Check]:
    """One assertion's checks, with its variables as they are written."""
    if isinstance(node, ast.Assert):
        return [*_claims(node.test)]
    return [*_of_call(node)] if isinstance(node, ast.Call) and is_assertion(node) else []


class Reader:
    """Lists a function's checks, with those of the helpers that it calls."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def checks(
        self,
        module: Module,
        function: Function,
        given: Mapping[str, ast.expr] | None = None,
        depth: int = 0,
    ) -> Iterator[Check]:
        def spell(node: ast.expr) -> ast.expr:
            return self._spell_out(module, node, given or {}, 0)

        for node in (part for statement in function.body for part in ast.walk(statement)):
            found: list[Check] = []
            if is_failure(node):
                parent = next(u for u in module.ancestors(node) if not isinstance(u, ast.Expr))
                if isinstance(parent, ast.If):
                    negated = any(node in ast.walk(statement) for statement in parent.body)
                    found, node = [*_claims(spell(parent.test), not negated)], parent
                else:
                    found = [c for test in _ways_out(parent, node) for c in _claims(spell(test))]
            elif isinstance(node, ast.Assert):
                found = [*_claims(spell(node.test))]
            elif isinstance(node, ast.Call):
                helper = self._project.function(module, node.func)
                if helper and helper[0].is_test_code and not is_fixture(helper[1]):
                    if depth < _DEEPEST and helper[0].function_of(helper[1]) is None:
                        values = {k: spell(v) for k, v in bound_arguments(node, helper[1]).items()}
                        for check in self.checks(*helper, values, depth + 1):
                            yield replace(check, guards=check.guards + _guards(module, node))
                elif is_assertion(node) and isinstance(call := spell(node), ast.Call):
                    found = [*_of_call(call)]
                if re.search("wait|eventually|until|poll", last_name(node)) and _fails(helper):
                    conditions = (a.body for a in node.args if isinstance(a, ast.Lambda))
                    found += [check for body in conditions for check in _claims(spell(body))]
            for check in found:
                yield replace(
                    check,
                    node=node,
                    path=module.path,
                    guards=_guards(module, node),
                    cases=self._cases(module, node),
                    remembers=_remembers(self._project, module, node),
                )

    def _cases(self, module: Module, node: ast.AST) -> int | None:
        loop = next((up for up in module.ancestors(node) if isinstance(up, ast.For)), None)
        return count_of(self._project, module, loop.iter) if loop else None

    def _spell_out(
        self, module: Module, node: ast.expr, given: Mapping[str, ast.expr], depth: int
    ) -> ast.expr:
        """A copy with variables replaced by their values, so that their names do not matter."""
        if isinstance(node, ast.Name) and node.id in given:
            return given[node.id]
        found = self._project.definition(module, node) if depth < _DEEPEST else None
        if found and isinstance(found.node, ast.expr) and _stands_for(module, *found):
            return self._spell_out(found.module, found.node, given, depth + 1)
        if isinstance(node, ast.Name) and node.id in module.imports:
            return ast.Name(module.imports[node.id].rpartition(".")[2])
        result = copy.copy(node)

        def spell(part: object) -> object:
            if isinstance(part, ast.keyword):
                return ast.keyword(part.arg, self._spell_out(module, part.value, given, depth))
            if isinstance(part, list):
                return [spell(item) for item in part]
            return (
                self._spell_out(module, part, given, depth) if isinstance(part, ast.expr) else part
            )

        for name, value in ast.iter_fields(node):
            setattr(result, name, spell(value))
        return result


def _stands_for(user: Module, home: Module, value: ast.AST) -> bool:
    """Whether a name keeps the value that it was given. Shared state and empty containers don't."""
    if isinstance(home.parents.get(value), ast.AugAssign):
        return False
    if home.function_of(value):
        empty = ast.unparse(value) in ("[]", "{}", "set()", "None", "False", "0")
        return not empty and not isinstance(home.parents[value], ast.arguments)
    name = last_name(next(iter(getattr(home.parents[value], "targets", [])), None))
    return (
        home.is_test_code
        and name.isupper()
        and not calls(value)
        and ast.unparse(value) not in ("[]", "{}")
    )


def _ways_out(block: ast.AST, failure: ast.AST) -> list[ast.expr]:
    """The conditions on which a loop gets past the failure that follows it."""
    loops = [block] if isinstance(block, Loop) else getattr(block, "body", [])
    return [
        node.test
        for loop in loops
        if isinstance(loop, Loop) and loop.lineno < line_of(failure)
        for node in loop.body
        if isinstance(node, ast.If)
        and isinstance(node.body[-1], ast.Break | ast.Return if loop is block else ast.Return)
    ]


def _remembers(project: Project, module: Module, node: ast.AST) -> bool:
    """Whether an assertion uses a value that was noted before the test did something."""
    used = [part for part in ast.walk(node) if isinstance(part, ast.Name)]
    once = [name for name in used if [other.id for other in used].count(name.id) == 1]
    values = filter(None, (project.definition(module, name) for name in once))
    function = module.function_of(node)
    noted = [line_of(v.node) for v in values if module.function_of(v.node) is function]
    steps = [line_of(step) for step in walk(function or []) if isinstance(step, ast.Expr)]
    return any(line < step < line_of(node) for line in noted for step in steps)


def _fails(helper: tuple[Module, Function] | None) -> bool:
    nodes = ast.walk(helper[1]) if helper else ()
    return helper is None or any(
        isinstance(n, ast.Raise | ast.Assert) or is_failure(n) for n in nodes
    )


def _guards(module: Module, node: ast.AST) -> tuple[str, ...]:
    """The conditions under which a node runs."""
    guards, child = [], node
    for up in module.ancestors(node):
        if isinstance(up, ast.If | ast.IfExp | ast.While) and child is not up.test:
            if not isinstance(up, ast.While) or ast.unparse(up.test) in ("False", "0"):
                guards.append(ast.unparse(up.test))
        elif isinstance(up, ast.For) and ast.unparse(up.iter) in ("[]", "()", "range(0)"):
            guards.append("never")
        elif isinstance(up, Function) and (outer := module.function_of(up)):
            used = any(isinstance(n, ast.Name) and n.id == up.name for n in ast.walk(outer))
            guards += (
                [] if used or up.decorator_list or module.scopes(up)[0] is not outer else ["never"]
            )
        child = up
    return tuple(guards)


def count_of(project: Project, module: Module, node: ast.AST) -> int | None:
    """How many values a literal collection, a slice of one or a range holds."""
    module, node = project.follow(module, node)
    match node:
        case ast.List() | ast.Tuple() | ast.Set():
            return len(node.elts)
        case ast.Call(func=ast.Name(id="range")):
            ends = [project.number(module, arg) for arg in node.args]
            if None not in ends and 0 < len(ends) < 3:
                return int(min((ends[-1] or 0) - sum(filter(None, ends[:-1])), 1e12))
        case ast.Call(func=ast.Name(id="sorted" | "list" | "tuple"), args=[inner]):
            return count_of(project, module, inner) if not isinstance(inner, ast.Name) else None
        case ast.Subscript(slice=ast.Slice() as cut):
            whole = project.follow(module, node.value).node
            if isinstance(whole, ast.List | ast.Tuple):
                ends = [project.number(module, end) for end in (cut.lower, cut.upper, cut.step)]
                return len(whole.elts[slice(*(int(end) if end else None for end in ends))])
    return None
