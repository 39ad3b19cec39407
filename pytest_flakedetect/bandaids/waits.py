"""Fixed pauses, and time limits that grew."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator

from .change import CodeChange
from .finding import BandAid
from .loops import is_poll, poll_around, rounds_of
from .project import CLOCKS, Project
from .signs import Sign
from .syntax import (
    Function,
    Module,
    arguments,
    assignments,
    bound_arguments,
    calls,
    defaults,
    last_name,
    names,
    statements,
    walk,
)

_SLEEP = re.compile(r"(time|asyncio|trio|anyio|curio|gevent|eventlet|tornado\.gen)\.sleep")
_HYPOTHESIS_DEADLINE = 200
_PAUSES = ("wait_for_timeout", "qWait", "msleep")
_LIMIT = re.compile(
    r"time_?out|deadline|time_?limit|max_wait|wait_(time|s|for)|patience|^wait$", re.I
)
# Where a function without a definition in the project takes its limit.
_POSITIONS = {
    **dict.fromkeys(["wait", "join", "result", "exception", "timeout", "poll", "Timeout"], 0),
    **dict.fromkeys(["settimeout", "setdefaulttimeout", "fail_after", "move_on_after"], 0),
    **dict.fromkeys(["alarm", "implicitly_wait", "set_default_timeout"], 0),
    **dict.fromkeys(["wait_for", "get", "acquire", "WebDriverWait", "create_connection"], 1),
    **dict.fromkeys(["wait_until", "eventually", "poll_until", "waitUntil"], 1),
    "select": 3,
}


def _pause(project: Project, module: Module, call: ast.Call) -> ast.expr | None:
    """The length of a call that only lets time pass."""
    name, given = project.dotted(module, call), arguments(call)
    if not given or (isinstance(call.func, ast.Call) and "sleep" not in name):
        return None
    if _SLEEP.fullmatch(name) or last_name(call) in _PAUSES:
        return given[0]
    if name == "threading.Timer" and isinstance(given[-1], ast.Lambda) and not names(given[-1]):
        return given[0]
    if name == "select.select" and not names(given[:3]):
        return given[-1]
    if name.startswith(("subprocess.", "os.system")):
        return call if re.match(r"\W*sleep\b", ast.unparse(given[0])) else None
    if name.endswith(("Event.wait", "Condition.wait")) and isinstance(call.func, ast.Attribute):
        event = call.func.value
        uses = [n for n in module.nodes if isinstance(n, ast.Name) and n.id == last_name(event)]
        private = isinstance(event, ast.Name) and project.definition(module, event)
        if isinstance(event, ast.Call) or (private and len(uses) == 2):  # nothing can set it
            return given[0]
    return None


def _pause_of_helper(
    change: CodeChange, project: Project, module: Module, call: ast.Call
) -> ast.expr | None:
    found = project.function(module, call.func)
    if not found or not change.before(*found):
        return None  # a new helper shows its own sleep
    match statements(found[1]):
        case [ast.Expr(value=ast.Call() as inner) | ast.Expr(ast.Await(ast.Call() as inner))]:
            if length := _pause(project, found[0], inner):
                return bound_arguments(call, found[1]).get(last_name(length), call)
    return None


def _time_is_faked(module: Module, node: ast.AST) -> bool:
    function = module.outermost(node)
    return any(
        last_name(call) in ("setattr", "patch", "object")
        and any(re.search(r"\bsleep'$", ast.unparse(arg)) for arg in call.args[:2])
        for call in calls(function or [])
    )


def _spins(project: Project, module: Module, node: ast.AST) -> bool:
    if not isinstance(node, ast.While) or not names(node.test) & CLOCKS:
        return False
    return all(isinstance(s, ast.Pass) for s in node.body) and not is_poll(project, module, node)


def find_sleeps(change: CodeChange, project: Project, module: Module) -> Iterator[Sign]:
    for node in module.nodes:
        if _spins(project, module, node):
            yield Sign("sleep", module, node, "spin", "A loop only lets time pass.")
        if not isinstance(node, ast.Call):
            continue
        length = _pause(project, module, node) or _pause_of_helper(change, project, module, node)
        if length and not poll_around(project, module, node) and not _time_is_faked(module, node):
            seconds = project.number(module, length)
            what = "sleep"
            if seconds is None:  # a length with unknown parts still grows with its known ones
                what = "sleep of unknown length"
                seconds = sum(project.number(module, part) or 0 for part in walk(length))
            detail = "A fixed pause is new or longer; wait for a condition instead."
            yield Sign("sleep", module, node, what, detail, seconds)


def _seconds(project: Project, module: Module, node: ast.AST, zero_is_off: bool) -> float | None:
    value = project.follow(module, node).node
    if isinstance(value, ast.Constant) and value.value is None:
        return math.inf
    seconds = project.number(module, node)
    return math.inf if zero_is_off and seconds == 0 else seconds


def _limit_of_call(
    project: Project, module: Module, call: ast.Call
) -> tuple[ast.AST, float | None] | None:
    name = project.dotted(module, call)
    found = project.function(module, call.func)
    given = {k.arg or "": k.value for k in call.keywords}
    bound = bound_arguments(call, found[1]) if found else given
    value = next((v for key, v in bound.items() if _LIMIT.search(key)), None)
    if last_name(call) == "join" and not arguments(call):
        return None  # waits for the work itself, so no race is left
    if value is None:
        position = _POSITIONS.get(last_name(call), _POSITIONS.get(name.rpartition(".")[2]))
        if last_name(call) == "get" and not (call.args and ast.unparse(call.args[0]) == "True"):
            position = None  # a dict's get, not a queue's
        if position is None or position >= len(call.args):
            return (call, math.inf) if not found else None
        value = call.args[position]
    if found and value not in arguments(call):
        return call, _seconds(project, found[0], value, False)
    return value, _seconds(project, module, value, name.endswith(("mark.timeout", ".alarm")))


Limits = dict[tuple[str, str], list[tuple[ast.AST, float]]]


def _limits(project: Project, module: Module) -> Limits:
    """Every time limit, by the function that it is in and the thing that it limits."""
    limits: Limits = {}

    def note(label: str, node: ast.AST, seconds: float | None) -> None:
        if seconds is not None:
            limits.setdefault((module.owner(node), label), []).append((node, seconds))

    for node in module.nodes:
        pairs = [(last_name(target), value) for target, value in assignments(node)]
        if isinstance(node, Function):
            pairs = list(defaults(node).items())
        elif isinstance(node, ast.Dict):
            keys = (key.value if isinstance(key, ast.Constant) else "" for key in node.keys)
            pairs = list(zip(map(str, keys), node.values, strict=True))
        elif isinstance(node, ast.Call):
            if limit := _limit_of_call(project, module, node):
                name = project.dotted(module, node)
                note("marker" if ".mark.timeout" in name else name.rpartition(".")[2], *limit)
            named = [given for given in node.keywords if _LIMIT.search(given.arg or "")]
            for given in named[1:]:
                note(given.arg or "", given.value, _seconds(project, module, given.value, False))
            if patched := _patched_limit(node):
                pairs = [patched]
        elif isinstance(node, ast.For) and is_poll(project, module, node):
            pauses = filter(None, (_pause(project, module, call) for call in calls(node)))
            pause = sum(project.number(module, length) or 0 for length in pauses)
            note("poll", node.iter, rounds_of(project, module, node) * pause)
        elif isinstance(node, ast.Compare) and names(node) & CLOCKS:
            asserted = any(isinstance(up, ast.Assert) for up in module.ancestors(node))
            seconds = None if asserted else project.number(module, node.comparators[-1])
            note("deadline", node, seconds)
        for name, value in pairs:
            from_now = isinstance(value, ast.BinOp) and isinstance(value.op, ast.Add)
            if _LIMIT.search(name) or (from_now and names(value) & CLOCKS):
                note(f"={name}", value, _seconds(project, module, value, False))
    return limits


def _patched_limit(call: ast.Call) -> tuple[str, ast.expr] | None:
    if last_name(call) in ("setattr", "setitem", "setenv", "patch", "object"):
        match call.args:
            case [*_, ast.Constant(value=str(name)), value]:
                return name.rpartition(".")[2], value
    return None


def _longer(old: list[float], new: list[tuple[ast.AST, float]]) -> Iterator[tuple[ast.AST, float]]:
    """Pair off the limits that stayed or shrank; what is left grew, if it replaced one."""
    old, grown = sorted(old), []
    for node, seconds in sorted(new, key=lambda limit: limit[1]):
        if (match := next((was for was in old if was >= seconds), None)) is None:
            grown.append(node)
        else:
            old.remove(match)
    return zip(grown, old, strict=False)


def _inherited(change: CodeChange, module: Module, label: str, node: ast.AST) -> list[float]:
    """The limit that a new setting overrides."""
    if label == "settings":
        return [_HYPOTHESIS_DEADLINE] if isinstance(module.parents[node], ast.keyword) else []
    if not label.startswith("=") or not module.is_test_code:
        return []
    if isinstance(module.parents[node], ast.arguments) or any(
        isinstance(target, ast.Name) for target, _ in assignments(module.parents[node])
    ):
        return []
    values = [
        change.old.number(old, value)
        for old in change.modules(change.old)
        for part in old.nodes
        for target, value in assignments(part)
        if last_name(target) == label[1:]
    ]
    return sorted(filter(None, values))[-1:]


def longer_timeouts(change: CodeChange, configured: float | None) -> Iterator[BandAid]:
    """`configured` is the base's limit for every test, which a new marker overrides."""
    olds = {old.path: _limits(change.old, old) for old in change.modules(change.old)}
    news = {new.path: _limits(change.new, new) for new in change.modules(change.new)}
    gone = {
        key: limits
        for path, old in olds.items()
        for key, limits in old.items()
        if key not in news.get(path, {})
    }
    for module in change.modules(change.new):
        old, new = olds.get(module.path, {}), news[module.path]
        for (owner, label), limits in new.items():
            earlier = old.get((owner, label)) or gone.get((owner, label), [])
            was = [seconds for _, seconds in earlier]
            if label == "marker" and not was:
                outer = [s for (o, k), v in old.items() for _, s in v if k == label and o in owner]
                was = outer[-1:] or ([configured] if configured else [])
            for node, seconds in _longer(
                was or _inherited(change, module, label, limits[0][0]), limits
            ):
                if change.matters(module, node) and _is_used(change, module, node, label):
                    detail = f"A time limit of {seconds:g} is longer now, or gone."
                    yield change.report("timeout", module, node, detail)
        for owner, label in old.keys() - new.keys():
            function = module.functions.get(owner)
            finite = any(seconds < math.inf for _, seconds in old[owner, label])
            limits_a_block = label in ("marker", "timeout", "fail_after", "wait_for", "settimeout")
            replaced = any(o == owner or k == label for o, k in new.keys() - old.keys())
            if label == "marker":
                replaced = any(k == label for _, k in new.keys() - old.keys())
            if finite and limits_a_block and not replaced and (function or label == "marker"):
                line = function.lineno if function else 1
                yield BandAid("timeout", module.path, line, "A time limit was removed.")


def _is_used(change: CodeChange, module: Module, node: ast.AST, label: str) -> bool:
    """A setting of the source counts only if code that the tests reach names it."""
    return module.is_test_code or bool(module.outermost(node)) or change.uses(label.lstrip("="))
