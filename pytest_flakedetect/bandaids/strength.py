"""Whether one check demands as much as another."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Callable

from .checks import Check
from .syntax import calls, last_name, names, walk

Number = Callable[[ast.expr], float | None]

_ORDERLESS = {"sorted", "set", "frozenset", "Counter", "list", "tuple", "dict"}
_LOSSY = {"len", "round", "bool", "type", "abs", "int", "lower", "upper", "casefold", "any"}
_LOSSY |= {"isinstance", "hasattr", "callable", "floor", "ceil", "strip"}
_LOSSY |= {"startswith", "endswith", "issubset", "issuperset", "ANY", "sum"}
_BOUNDS = ("<", "<=", ">", ">=")
_EMPTY = ("[]", "{}", "()", "set()", "0", "''", "None")
# What each of mock's assertions also proves.
_IMPLIES = {
    "assert_called_once_with": r"assert_(called(_once|_with)?|any_call)",
    "assert_called_with": r"assert_(called|any_call)",
    "assert_called_once": "assert_called",
    "assert_any_call": "assert_called",
}


def _words(check: Check) -> set[str]:
    parts = [check.left, check.right]
    values = {
        repr(n.value) for n in walk(parts) if isinstance(n, ast.Constant) and n.value is not None
    }
    return (names(parts) | values) - _ORDERLESS - {"self"}


def _shape(check: Check) -> str:
    text = ast.dump(check.left) + ast.dump(check.right)
    return re.sub(r"Name\(id='\w+'(, ctx=\w+\(\))?\)", "_", text)


def likeness(old: Check, new: Check) -> float:
    """Above 0 if the two are about the same thing."""
    a, b = _words(old), _words(new)
    same_subject = ast.unparse(old.left) == ast.unparse(new.left)
    return same_subject + (_shape(old) == _shape(new)) / 2 + len(a & b) / (len(a | b) or 1)


def _bare(node: ast.expr) -> str:
    while isinstance(node, ast.Call) and last_name(node) in _ORDERLESS and node.args:
        node = node.args[0]
    return ast.unparse(node)


def _always_holds(check: Check) -> bool:
    if check.op in ("raises", "or") or check.op.startswith("assert"):
        return False
    same = _bare(check.left) == _bare(check.right) and not check.remembers
    return (
        same
        or not names([check.left, check.right])
        or (isinstance(check.left, ast.Tuple) and check.op == "true")
    )


def _losses(check: Check) -> list[str]:
    """The steps between the value and the comparison that throw information away."""
    found = ["ANY"] * ("ANY" in names(check.right))
    for node in (check.left, check.right):
        while True:
            if isinstance(node, ast.Call) and last_name(node) in _LOSSY | _ORDERLESS:
                found += {last_name(node)} & _LOSSY
                method = isinstance(node.func, ast.Attribute) and not node.args
                if not method and not node.args:
                    break
                node = node.func.value if method else node.args[0]  # type: ignore[attr-defined]
            elif isinstance(node, ast.Subscript) and isinstance(node.slice, ast.Slice):
                found, node = [*found, "slice"], node.value
            else:
                filtered = any(g.ifs for g in getattr(node, "generators", []))
                masked = isinstance(node, ast.BinOp) and isinstance(
                    node.op, ast.BitAnd | ast.FloorDiv
                )
                found += ["filter"] * (filtered or masked)
                break
    return found


def _loses_more(old: Check, new: Check) -> bool:
    return bool(set(_losses(new)) - set(_losses(old)))


def _follows_the_result(old: Check, new: Check) -> bool:
    """A fixed expected text now takes its words from state that the test never set."""
    if not (
        isinstance(old.right, ast.Constant) and isinstance(new.right, ast.JoinedStr | ast.BinOp)
    ):
        return False
    is_text = isinstance(old.right.value, str) or isinstance(new.right, ast.JoinedStr)
    same_subject = _bare(old.left) == _bare(new.left)
    return is_text and same_subject and bool(names(new.right) & names(new.left))


def _checks_a_part(old: Check, new: Check) -> bool:
    """`f() == [1, 2]` became `f()[0] == 1`."""
    if last_name(new.left) in ("replace", "sub") and _bare(old.left) in ast.unparse(new.left):
        return _bare(old.left) != _bare(new.left)
    part: ast.expr = new.left
    picked = False
    while isinstance(part, ast.Subscript | ast.Attribute | ast.Call) and _bare(part) != _bare(
        old.left
    ):
        picked |= isinstance(part, ast.Subscript) or (
            part is new.left and isinstance(part, ast.Attribute)
        )
        picked |= last_name(part) in ("get", "keys") and isinstance(old.right, ast.Dict)
        part = part.func if isinstance(part, ast.Call) else part.value
    found = picked and _bare(part) == _bare(old.left)
    return found and ast.unparse(new.right) != ast.unparse(old.right)


def _size(node: ast.expr) -> int | None:
    return len(node.elts) if isinstance(node, ast.List | ast.Tuple | ast.Set) else None


def _errors(node: ast.expr) -> list[str]:
    return [last_name(part) for part in (node.elts if isinstance(node, ast.Tuple) else [node])]


def _wider_error(old: str, new: str) -> bool:
    a, b = getattr(builtins, old, None), getattr(builtins, new, None)
    if isinstance(a, type) and isinstance(b, type):
        return not issubclass(b, a)
    return old != new and new in ("Exception", "BaseException", "Warning", "")


def _expects_less(old: Check, new: Check) -> bool:
    before, after = _errors(old.left), _errors(new.left)
    if len(after) > len(before) or any(all(_wider_error(a, b) for a in before) for b in after):
        return True
    if "match" not in old.slack:
        return False
    was, now = (str(getattr(c.slack.get("match"), "value", "")) for c in (old, new))
    loose = now.count("|") > was.count("|") or now.strip(".*+^$") == ""
    return "match" not in new.slack or (
        bool(was) and now != was and bool(now) and (loose or now in was)
    )


def _grew(number: Number, old: ast.expr, new: ast.expr, sign: int = 1) -> bool:
    was, now = number(old), number(new)
    if was is not None and now is not None:
        return sign * now > sign * was
    if not isinstance(new, ast.BinOp):
        return False
    shift = number(new.right) or number(new.left) or 0
    if isinstance(old, ast.BinOp) and type(old.op) is type(new.op):
        step = shift - (number(old.right) or number(old.left) or 0)
    elif ast.unparse(old) in (ast.unparse(new.left), ast.unparse(new.right)):
        step = shift - isinstance(new.op, ast.Mult | ast.Div)
    else:
        return False
    return sign * step * (-1 if isinstance(new.op, ast.Sub | ast.Div) else 1) > 0


def _same_kind_is_weaker(old: Check, new: Check, number: Number) -> bool:
    if old.op == "~":
        return any(
            key not in old.slack or _grew(number, old.slack[key], value)
            for key, value in new.slack.items()
        )
    if old.op == "in" and (was := _size(old.right)) and (now := _size(new.right)):
        return now > was
    if old.op == "in" and isinstance(old.left, ast.Constant) and isinstance(new.left, ast.Constant):
        was_text, now_text = str(old.left.value), str(new.left.value)
        return now_text != was_text and now_text in was_text
    if old.op == "true" and last_name(old.left) == last_name(new.left) == "isinstance":
        return len(names(calls(new.left)[0].args[1:])) > len(names(calls(old.left)[0].args[1:]))
    if last_name(old.left) == last_name(new.left) == "round":
        was_digits, now_digits = (calls(check.left)[0].args[1:] for check in (old, new))
        return bool(was_digits) and (
            not now_digits or _grew(number, was_digits[0], now_digits[0], -1)
        )
    return _checks_a_part(old, new) or _follows_the_result(old, new)


def is_weaker(old: Check, new: Check, number: Number) -> bool:
    if old.text == new.text:
        return False
    if new.op == "or":
        return old.op != "or" or len(new.options) > len(old.options)
    if old.op == "or":
        return _always_holds(new)
    if _always_holds(new) and not _always_holds(old):
        return True
    if "raises" in (old.op, new.op):
        return old.op != new.op or _expects_less(old, new)
    if old.op == "==" and ast.unparse(old.right) in _EMPTY:
        if new.op == "false" or (new.op == "==" and ast.unparse(new.right) in _EMPTY):
            return False
    elif (old.op not in ("true", "false") or new.op == old.op) and _loses_more(old, new):
        return True
    if old.op in _BOUNDS and new.op in _BOUNDS:
        if old.op[0] != new.op[0]:
            return ast.unparse(old.left) != ast.unparse(new.right)
        sign = 1 if old.op[0] == "<" else -1
        now_inclusive = len(new.op) > len(old.op) and ast.unparse(old.right) == ast.unparse(
            new.right
        )
        return (
            now_inclusive
            or _grew(number, old.right, new.right, sign)
            or _grew(number, old.left, new.left, -sign)
        )
    if old.op == new.op:
        return _same_kind_is_weaker(old, new, number)
    if old.op.startswith("assert") and new.op.startswith("assert"):
        return bool(re.fullmatch(_IMPLIES.get(old.op, ""), new.op))
    if new.op == "assertRegex":
        return old.op == "=="
    if new.op == "==" or new.op.startswith("assert"):
        return False
    if old.op in ("true", "false"):
        return (
            new.op == "!="
            or (new.op == "in" and ast.unparse(new.left) == ast.unparse(old.left))
            or (new.op == ">=" and number(new.right) == 0)
            or (old.op == "false" and new.op in _BOUNDS and (new.op, number(new.right)) != ("<", 1))
        )
    if old.op == "!=":
        return new.op not in ("true", "~", "<", ">", "in", "not in")
    return not (old.op in _BOUNDS and new.op == "~" and _bare(old.left) != _bare(new.left))
