"""Fixed pauses, and time limits that grew."""

from __future__ import annotations

import ast
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from .change import Change
from .checks import is_assertion
from .config import configured_timeout
from .finding import BandAid, Doubt, finding
from .loops import in_waiting_loop, is_poll, rounds_of
from .project import CLOCKS, Module, Project
from .signs import Sign
from .syntax import (
    arguments,
    assignments,
    bound_arguments,
    calls,
    last_name,
    line_of,
    named_values,
    names,
    statements,
    walk,
)

_SLEEP = re.compile(r"(time|asyncio|trio|anyio|curio|gevent|eventlet|tornado\.gen)\.sleep")
_DIGITS = re.compile(r"[\d.]+(e-\d+|m?s\b)?")
_HYPOTHESIS_DEADLINE = 200
_PAUSES = ("wait_for_timeout", "qWait", "msleep")
_LIMIT = re.compile(
    r"time_?out|deadline|time_?limit|max_wait|wait_(time|sec|s$|for$)|patience|^wait$", re.I
)
# Where a function without a definition in the project takes its limit.
_FIRST = "wait join result exception timeout poll Timeout settimeout setdefaulttimeout alarm"
_FIRST += " fail_after move_on_after implicitly_wait set_default_timeout"
_SECOND = "wait_for get acquire WebDriverWait create_connection wait_until eventually poll_until"
_POSITIONS = dict.fromkeys(_FIRST.split(), 0) | dict.fromkeys(_SECOND.split(), 1)
_POSITIONS |= {"waitUntil": 1, "select": 3}


def _pause(module: Module, call: ast.Call) -> ast.expr | None:
    """The length of a call that only lets time pass."""
    name, given = module.dotted(call), arguments(call)
    if not given or (isinstance(call.func, ast.Call) and "sleep" not in name):
        return None
    if _SLEEP.fullmatch(name) or last_name(call) in _PAUSES:
        return given[0]
    if last_name(call) == "deferLater" and given[1:] and not names(given[2:]):
        return given[1]
    if name == "threading.Timer" and not names(given[1:]):
        return given[0]
    if name.startswith(("subprocess.", "os.system")):
        return call if re.match(r"\W*sleep\b", ast.unparse(given[0])) else None
    if name.endswith(("Event.wait", "Condition.wait")) and isinstance(call.func, ast.Attribute):
        event = call.func.value
        uses = [n for n in module.nodes if isinstance(n, ast.Name) and n.id == last_name(event)]
        private = isinstance(event, ast.Name) and module.definition(event)
        if isinstance(event, ast.Call) or (private and len(uses) == 2):  # nothing can set it
            return given[0]
    return None


def _pause_of_helper(change: Change, module: Module, call: ast.Call) -> ast.expr | None:
    found = module.function(call.func)
    if not found or not change.before(*found):
        return None  # a new helper shows its own sleep
    match statements(found[1]):
        case [ast.Expr(ast.Call() as inner) | ast.Expr(ast.Await(ast.Call() as inner))]:
            if length := _pause(found[0], inner):
                return bound_arguments(call, found[1]).get(last_name(length), call)
    return None


def _time_is_faked(module: Module, node: ast.AST) -> bool:
    patched = (
        name for call in calls(module.outermost(node) or []) for name, _ in named_values(call)
    )
    return "sleep" in patched


def _spins(module: Module, node: ast.AST) -> bool:
    if not isinstance(node, ast.While) or not names(node.test) & CLOCKS:
        return False
    return all(isinstance(s, ast.Pass) for s in node.body) and not is_poll(module, node)


def find_sleeps(change: Change, module: Module, node: ast.AST) -> Iterator[Sign]:
    if _spins(module, node):
        yield Sign("sleep", module, node, "spin", "A loop only lets time pass.")
    if not isinstance(node, ast.Call):
        return
    length = known = _pause(module, node) or _pause_of_helper(change, module, node)
    if not known and re.search("sleep|pause", last_name(node)):
        length = next(filter(module.number, node.args), None)
        if not node.args and isinstance(module.parents[node], ast.Await):
            length = node
    if length and not in_waiting_loop(module, node):
        seconds = module.number(length)
        if seconds == 0 or _time_is_faked(module, node):  # sleep(0) only gives up its turn
            return
        what = "of known length"
        if seconds is None:  # a length with unknown parts still grows with its known ones
            what = "of unknown length"
            seconds = sum(module.number(part) or 0 for part in walk(length))
        detail = "A fixed pause is new or longer; wait for a condition instead."
        # In a callback, it may stand for the work that the test is about.
        sure = bool(known) and module.function_of(node) is module.outermost(node)
        yield Sign("sleep", module, node, what, detail, seconds, sure)


def _seconds(module: Module, node: ast.AST, zero_is_off: bool) -> float | None:
    value = module.follow(node).node
    if isinstance(value, ast.Constant) and value.value is None:
        return math.inf
    seconds = module.number(node)
    return math.inf if zero_is_off and seconds == 0 else seconds


class _Limit(NamedTuple):
    module: Module
    node: ast.AST
    value: float
    limits: str  # what it limits, as written


def _limits_of(module: Module, call: ast.Call) -> Iterator[tuple[str, _Limit]]:
    full = module.dotted(call)
    name = "marker" if ".mark.timeout" in full else full.rpartition(".")[2]
    found = module.function(call.func)
    given = {str(index): value for index, value in enumerate(call.args)}
    given |= {k.arg or "": k.value for k in call.keywords}
    given = bound_arguments(call, found[1]) if found else given
    position = _POSITIONS.get(last_name(call), _POSITIONS.get(name))
    if position is None and name.endswith("_timeout") and not name.startswith(("set", "get")):
        position = 0
    if name == "get" and "True" not in map(ast.unparse, call.args[:1]):
        position = None  # a dict's get, not a queue's
    main = next((key for key in given if _LIMIT.search(key)), str(position))
    written = ast.unparse(call.func)
    # A join with no limit waits for the work itself, so no race is left.
    if main not in given and not found and name != "join":
        yield name, _Limit(module, call, math.inf, written)
    for key, value in given.items():
        own = value in arguments(call) or not found
        if key == main or _LIMIT.search(key) or name.endswith("Timeout"):
            home = found[0] if found and not own else module
            if (seconds := _seconds(home, value, name in ("marker", "alarm"))) is not None:
                number = _Limit(module, value if own else call, seconds, written)
                yield name if key == main else f"{name}({key})", number


def _limits_at(module: Module, node: ast.AST) -> Iterator[tuple[str, _Limit]]:
    if isinstance(node, ast.Call) and not is_assertion(node):
        yield from _limits_of(module, node)
    elif isinstance(node, ast.For) and is_poll(module, node):
        pauses = filter(None, (_pause(module, call) for call in calls(node)))
        pause = sum(module.number(length) or 0 for length in pauses)
        yield "poll", _Limit(module, node.iter, rounds_of(module, node) * pause, "poll")
    elif isinstance(node, ast.Compare) and names(node) & CLOCKS:
        asserted = any(map(is_assertion, module.ancestors(node)))
        if not asserted and (seconds := module.number(node.comparators[-1])):
            yield "deadline", _Limit(module, node, seconds, "deadline")
    for name, value in named_values(node):
        from_now = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add)
        limits = _LIMIT.search(name) or (from_now and names(value) & CLOCKS)
        if limits and (seconds := _seconds(module, value, False)) is not None:
            yield f"={name}", _Limit(module, value, seconds, name)


def _limits(change: Change, project: Project) -> dict[tuple[str, str], list[_Limit]]:
    """Every time limit, by its function and the place that it fills."""
    numbers = defaultdict(list)
    for module in change.modules(project):
        for node in change.nodes(module):
            for label, number in _limits_at(module, node):
                numbers[module.owner(node).rpartition("::")[2], label].append(number)
    return numbers


def _inherited(change: Change, module: Module, label: str, node: ast.AST) -> list[float]:
    """The limit that a new setting overrides."""
    parent = module.parents[node]
    if label == "settings":
        return [_HYPOTHESIS_DEADLINE] if isinstance(parent, ast.keyword) else []
    patched = isinstance(parent, ast.Call) or any(
        not isinstance(target, ast.Name) for target, _ in assignments(parent)
    )
    if not (label.startswith("=") and module.is_test_code and patched):
        return []
    values = [
        old.number(value)
        for old in change.modules(change.old)
        for part in old.nodes
        for target, value in assignments(part)
        if last_name(target) == label[1:]
    ]
    return sorted(filter(None, values))[-1:]


def longer_timeouts(change: Change) -> Iterator[BandAid]:
    old, new = _limits(change, change.old), _limits(change, change.new)
    for (owner, label), numbers in new.items():
        earlier = old.get((owner, label), [])
        was = sorted(number.value for number in earlier)
        module, node, *_ = numbers[0]
        if not was and label == "marker":  # it overrides the limit of its class, file or project
            outer = {"", *module.owner(node).split("::")}
            above = (limit for name in outer for limit in old.get((name, label), []))
            was = [limit.value for limit in above if limit.module.path == module.path]
            was = was or list(filter(None, [configured_timeout(change)]))
        elif not was:
            was = _inherited(change, module, label, node)
        grown = []
        for module, node, value, limits in sorted(numbers, key=lambda limit: limit.value):
            if (kept := next((each for each in was if each >= value), None)) is None:
                grown.append((module, node, limits))
                continue
            was.remove(kept)
            if value < kept == math.inf and change.matters(module, node):
                detail = "A time limit is new, and may be longer than the default."
                yield change.report("timeout", module, node, detail, False)
        for (module, node, limits), value in zip(grown, was, strict=False):
            # A setting of the source counts only if code that the tests reach names it.
            used = module.is_test_code or module.outermost(node) or label[1:] in change.used
            if used and change.matters(module, node):
                sure = not earlier or any(n.limits == limits for n in earlier)
                detail = f"A time limit of {value:g} is longer now, or gone."
                yield change.report("timeout", module, node, detail, sure)
    added = new.keys() - old.keys()
    for owner, label in sorted(old.keys() - new.keys()):
        module, node, value, _ = old[owner, label][0]
        now = change.new.module(module.path)
        function = now.functions.get(module.owner(node)) if now else None
        replaced = any(k == label or (o == owner and label != "marker") for o, k in added)
        if value < math.inf and not replaced and (function or not owner):
            detail = "A time limit was removed."
            yield finding("timeout", module.path, line_of(function), detail, label == "marker")


def _needs_no_tuning(module: Module, number: ast.Constant) -> bool:
    """The pause of a poll, and the port 0 of an address."""
    match module.parents[number]:
        case ast.Tuple([ast.Constant(str()), ast.Constant(0)]):
            return True
        case parent:
            return last_name(parent) == "sleep" and in_waiting_loop(module, number)


def tuned_numbers(change: Change) -> Iterator[BandAid]:
    """The same test code with other digits, whatever they stand for."""
    for new in change.modules(change.new):
        if (old := change.old.module(new.path)) and new.is_test_code and old.tree is not new.tree:
            was, now = (
                [
                    (side.owner(node) + ast.dump(side.parents[node]), node.lineno)
                    for node in change.nodes(side)
                    if isinstance(node, ast.Constant) and re.search(r"\d", str(node.value))
                    if not isinstance(side.parents[node], ast.Expr)
                    if not _needs_no_tuning(side, node)
                ]
                for side in (old, new)
            )
            surplus = Counter(key for key, _ in was)
            surplus.subtract(key for key, _ in now)
            gone = {_DIGITS.sub("", key) for key in +surplus}
            for key, line in now:
                if surplus[key] < 0 and _DIGITS.sub("", key) in gone:
                    detail = "A number changed, which may only make the failure rarer."
                    yield Doubt("number", new.path, line, detail)
