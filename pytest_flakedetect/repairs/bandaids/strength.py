"""Whether one check demands as much as another."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import IntEnum
from itertools import product

from .checks import MIRRORED, Check, is_literal
from .patterns import covers
from .project import CLOCKS
from .syntax import last_name, line_of, names

Number = Callable[[ast.expr], float | None]

_BOUNDS = ("<", "<=", ">", ">=")
# How much each kind of check says about its subject.
RANKS = {"==": 5, "false": 5, "~": 4, "true": 2, "is a": 1, "!=": 0, "not in": 0, "lacks": 0}
RANKS |= dict.fromkeys(["in", "has", "matches", *_BOUNDS], 3)
_ORDERLESS = {"sorted", "set", "frozenset", "Counter", "list", "tuple", "dict"}
_PICKS = {"len", "get", "keys", "sum"}
_BLURS = {"round", "bool", "type", "abs", "int", "lower", "upper", "casefold", "any", "strip"}
_BLURS |= {"hasattr", "callable", "floor", "ceil", "issubset", "issuperset", "replace", "sub"}


class Strength(IntEnum):
    WEAKER = 0
    DOUBTFUL = 1
    KEPT = 2


def _weaker_if(sure: object) -> Strength:
    return Strength.WEAKER if sure else Strength.DOUBTFUL


def _bare(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Call) and last_name(node) in _ORDERLESS and node.args:
        node = node.args[0]
    return node


def _text(node: ast.expr) -> str:
    """The same for the same items in any order."""
    node = _bare(node)
    return str(sorted(map(ast.unparse, node.elts))) if hasattr(node, "elts") else ast.unparse(node)


def words(check: Check) -> set[str]:
    return names([check.left, check.right]) - _ORDERLESS - _PICKS - {"self"}


def always_holds(check: Check) -> bool:
    """Equal sides from two lines are two readings, which may differ."""
    same = _text(check.left) == _text(check.right) and line_of(check.left) == line_of(check.right)
    return same or not words(check) or (check.op == "true" and isinstance(check.left, ast.Tuple))


def is_bracketed(old: Check, checks: Iterable[Check]) -> bool:
    """Whether `a == b` became `b <= a <= b`, with `b` read once before `a` and once after."""
    ends = {
        (_text(new.left), _text(new.right))[:: 1 if new.op == "<=" else -1]
        for new in checks
        if new.op in ("<=", ">=")
    }
    sides = (_text(old.left), _text(old.right))
    return old.op in ("==", "~") and {sides, sides[::-1]} <= ends


def _grew(number: Number, old: ast.expr, new: ast.expr, sign: int = 1) -> bool:
    was, now = number(old), number(new)
    if was is not None and now is not None:
        return sign * now > sign * was
    if not isinstance(new, ast.BinOp):
        return False
    shift = number(new.right) or number(new.left) or 0
    if isinstance(old, ast.BinOp) and type(old.op) is type(new.op):
        step = shift - (number(old.right) or number(old.left) or 0)
    elif _text(old) in (_text(new.left), _text(new.right)):
        step = shift - isinstance(new.op, ast.Mult | ast.Div)
    else:
        return False
    return sign * step * (-1 if isinstance(new.op, ast.Sub | ast.Div) else 1) > 0


def _covers(wide: ast.expr, narrow: ast.expr, op: str) -> bool:
    """Whether one class, text or pattern accepts all that another does."""
    if _text(wide) == _text(narrow):
        return True
    if op == "is a":
        a, b = (getattr(builtins, last_name(each), None) for each in (narrow, wide))
        known = isinstance(a, type) and isinstance(b, type) and issubclass(a, b)
        return known or b in (Exception, BaseException, Warning, object)
    match wide, narrow:
        case ast.Constant(str(now)), ast.Constant(str(was)) if op in ("has", "matches"):
            return now in was if op == "has" else covers(now, was)
    return False


def _of_one_subject(old: Check, new: Check, number: Number) -> Strength | None:
    same_value = _text(old.right) == _text(new.right)
    if old.op in _BOUNDS and new.op in _BOUNDS:
        if old.op[0] != new.op[0]:
            return None
        sign = 1 if old.op[0] == "<" else -1
        if same_value or _grew(number, new.right, old.right, sign):
            ties = same_value and len(new.op) > len(old.op)  # which two readings honestly may
            return _weaker_if(is_literal(new.right)) if ties else Strength.KEPT
        return _weaker_if(_grew(number, old.right, new.right, sign))
    if old.op != new.op:
        if old.op not in RANKS or new.op not in RANKS or names(new.right) & CLOCKS:
            return Strength.DOUBTFUL
        if old.op == "true" and new.op in ("in", ">="):
            return _weaker_if(re.search(r"False|None|^0$", _text(new.right)))
        reordered = {*map(_text, getattr(new.right, "elts", []))} == {_text(old.right)}
        if (new.op == "==" and old.op != "false") or (new.op == "in" and reordered):
            return Strength.KEPT
        rounding = new.op == "~" and not new.slack
        return _weaker_if(RANKS[new.op] < RANKS[old.op] and not rounding)
    if old.op == "~":
        slack = [(old.slack.get(key, ast.Constant(1e-6)), now) for key, now in new.slack.items()]
        return _weaker_if(any(_grew(number, *pair) for pair in slack))
    if same_value:
        return Strength.KEPT
    if old.op == "==":
        fixed_text = isinstance(getattr(old.right, "value", None), str)
        follows = fixed_text and isinstance(new.right, ast.JoinedStr | ast.BinOp)
        anything = ast.unparse(new.right).count("ANY") > ast.unparse(old.right).count("ANY")
        return _weaker_if(anything or (follows and names(new.right) & names(new.left)))
    was, now = (getattr(check.right, "elts", [check.right]) for check in (old, new))
    if RANKS.get(old.op) == 0:  # these list what is ruled out
        was, now = now, was
    if all(any(_covers(wide, each, old.op) for wide in was) for each in now):
        return Strength.KEPT
    return _weaker_if(all(any(_covers(wide, each, old.op) for wide in now) for each in was))


def _steps(outer: ast.AST, subject: str) -> list[ast.AST] | None:
    """What an expression does to a subject inside it, from the outside in."""
    if isinstance(outer, ast.expr) and _text(outer) == subject:
        return []
    for part in ast.iter_child_nodes(outer):
        if (steps := _steps(part, subject)) is not None:
            return [outer, *steps]
    return None


def _of_a_view(old: Check, new: Check, steps: list[ast.AST]) -> Strength:
    """The new check looks at something made from the old subject."""
    if any(isinstance(step, ast.comprehension) and step.ifs for step in steps):
        return Strength.DOUBTFUL  # may leave out only what other tests added
    made = {last_name(step) for step in steps if isinstance(step, ast.Call)}
    picks = made & _PICKS or isinstance(steps[0], ast.Subscript | ast.Attribute)
    # A part that is compared with the old value is the old subject in a new shape.
    lossy = made & _BLURS or (picks and _text(old.right) != _text(new.right))
    if old.op in ("true", "false") and not made & _BLURS:
        return _weaker_if(old.op == "false" and new.op in _BOUNDS)
    return _weaker_if(lossy or RANKS.get(new.op, 5) < RANKS.get(old.op, 0))


def _readings(check: Check) -> list[Check]:
    """Either side of a comparison may be its subject."""
    if check.op not in MIRRORED or is_literal(check.right):
        return [check]
    return [check, replace(check, op=MIRRORED[check.op], left=check.right, right=check.left)]


def compare(old: Check, new: Check, number: Number) -> Strength | None:
    """None if the two are about different things."""
    if old.text == new.text:
        return Strength.KEPT
    if old.options or new.options:
        pairs = product(old.options or [old], new.options or [new])
        if all(compare(*pair, number) is None for pair in pairs):
            return None
        return _weaker_if(len(new.options) > len(old.options) and not new.waits)
    for was, now in product(_readings(old), _readings(new)):
        if _text(was.left) == _text(now.left):
            strength = _of_one_subject(was, now, number)
            elsewhere = was is not old and now is not new and _text(was.right) != _text(now.right)
            return Strength.DOUBTFUL if elsewhere and was.op == "==" else strength
    if steps := _steps(new.left, _text(old.left)):
        return _of_a_view(old, new, steps)
    match old.left, new.left:
        case ast.Call(ast.Name("round"), [a, digits]), ast.Call(ast.Name("round"), [b, *fewer]):
            if _text(a) == _text(b):
                return _weaker_if(not fewer or _grew(number, fewer[0], digits))
    whole = old.left
    if isinstance(whole, ast.Call) and last_name(whole) == "len" and whole.args:
        whole = whole.args[0]
    while isinstance(whole := _bare(whole), ast.Subscript):
        whole = whole.value
    merged = new.op == "==" and _steps(new.left, _text(whole)) is not None
    return Strength.DOUBTFUL if merged else None
