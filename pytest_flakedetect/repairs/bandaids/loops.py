"""Tell a retry, which does the failing thing again, from a poll, which only looks again."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .change import Change
from .checks import is_assertion, is_failure
from .project import CLOCKS, Module
from .signs import Sign
from .syntax import (
    Function,
    Loop,
    arguments,
    assignments,
    calls,
    last_name,
    names,
    parameters,
    walk,
)

_HARMLESS = re.compile(
    r"len|all|any|bool|str|int|float|list|set|dict|tuple|sorted|min|max|sum|abs|range|print|"
    r"isinstance|(get|has)attr|sleep|wait|fail|format|append|debug|info|warning|timedelta|"
    r"strip|a?close|pop(left|item)?|\w*(Error|Exception)|_?assert\w*"
)
_LOOKS = re.compile(
    r"_?((is|has|was|can)(_|[A-Z])\w*|(\w+_)?(done|ready|finished|completed?|exists|status|state|"
    r"running|alive|started|stopped|closed|count|size|pending|empty|results?|value)|poll|qsize|"
    r"locked|read(_text|_bytes)?|stat|listdir|r?glob|iterdir|is(file|dir)|keys|values|items|"
    r"get_nowait|(create_)?connect(ion|_ex)?|predicate|cond(ition)?|check|peek|snapshot|"
    r"_?a?next(__)?|recv\w*|receive\w*|readline)"
)
_NOT_YET = re.compile(r"Empty|FileNotFoundError|ConnectionRefusedError|KeyError|IndexError")
_ATTEMPTS = re.compile(r"attempt|retry|retries|tries|rerun", re.I)
_FEW = 5


def swallows(handler: ast.ExceptHandler) -> bool:
    """Whether some way through a handler ends without failing."""
    for node in handler.body:
        if isinstance(node, ast.Raise) or is_failure(getattr(node, "value", None) or node):
            return False
        if any(isinstance(part, ast.Return | ast.Continue | ast.Break) for part in walk(node)):
            break
    return True


def _actions(nodes: ast.AST | list[ast.stmt]) -> list[ast.Call]:
    return [
        c for c in calls(nodes) if not _HARMLESS.fullmatch(n := last_name(c)) and n not in CLOCKS
    ]


def _repeats(module: Module, loop: Loop | ast.comprehension) -> bool:
    """Whether a loop does one thing several times, rather than go through data."""
    if isinstance(loop, ast.While):
        return True
    source = module.follow(loop.iter).node
    literal = isinstance(source, ast.Tuple | ast.List)
    if not literal and last_name(source) not in ("range", "count", "repeat"):
        return False
    body = module.parents[loop] if isinstance(loop, ast.comprehension) else loop.body
    passed = names(arg for call in _actions(body) for arg in [call.func, *arguments(call)])
    indexes = names(node.slice for node in walk(body) if isinstance(node, ast.Subscript))
    used = names(loop.target) & (passed | indexes)
    return not used or any(map(_ATTEMPTS.search, used))


def _exit_conditions(module: Module, loop: Loop) -> list[ast.expr]:
    conditions = [loop.test] if isinstance(loop, ast.While) else []
    for node in walk(loop.body):
        if isinstance(node, ast.If) and module.function_of(node) is module.function_of(loop):
            exits = ast.Break | ast.Return | ast.Continue
            if any(isinstance(part, exits) for part in walk(node)):
                conditions.append(node.test)
    return conditions


def _watched(module: Module, loop: Loop) -> list[ast.AST]:
    """What decides whether a loop goes on."""
    deciding: list[ast.AST] = [*_exit_conditions(module, loop)]
    for _ in range(2):
        used = names(deciding)
        pairs = (pair for node in walk(loop.body) for pair in assignments(node))
        deciding += [value for target, value in pairs if names(target) & used]
    return deciding


def _catches(module: Module, loop: Loop) -> list[ast.Try | ast.With]:
    """The blocks that survive a failure, in a loop that ends on success."""
    ends = any(isinstance(node, ast.Break | ast.Return) for node in walk(loop.body))
    if not ends and not isinstance(loop, ast.While):
        return []
    return [
        node
        for node in walk(loop.body)
        if (isinstance(node, ast.Try) and any(swallows(h) for h in node.handlers))
        or (isinstance(node, ast.With) and "suppress" in names(node.items))
    ]


def _only_looks(call: ast.Call) -> bool:
    name = last_name(call)
    if name == "get" and isinstance(call.func, ast.Attribute):
        target = ast.unparse(call.func.value) + "".join(map(ast.unparse, call.args[:1]))
        return not re.search(r"client|session|requests|http|url|api|/", target, re.I)
    return bool(_LOOKS.fullmatch(name))


def _is_retry(module: Module, loop: Loop) -> bool:
    if not _repeats(module, loop):
        return False
    header = [loop.test] if isinstance(loop, ast.While) else [loop.target, loop.iter]
    function = module.function_of(loop)
    counts_tries = any(map(_ATTEMPTS.search, [*names(header), function.name if function else ""]))
    pauses = _pauses(loop)
    for block in _catches(module, loop):
        caught = names(h.type for h in getattr(block, "handlers", []) if h.type)
        if any(map(is_assertion, walk(block.body))) or "AssertionError" in caught:
            return True
        waits_for_it = pauses and caught and all(map(_NOT_YET.fullmatch, caught))
        drains = caught & {"Empty", "StopIteration", "IndexError", "KeyError", "EOFError"}
        actions = _actions(block.body)
        impatient = not pauses or counts_tries or _few(module, loop)
        if not (waits_for_it or drains) and any(not _only_looks(a) or impatient for a in actions):
            return True
    deciding = [call for node in _watched(module, loop) for call in _actions(node)]
    counted = not isinstance(loop, ast.While)
    if not pauses:
        if not (module.is_test_code or counts_tries or _few(module, loop)):
            return False  # searching, or drawing until a value is free, is ordinary code
        return any(not _only_looks(c) or counts_tries or counted for c in deciding)
    callbacks = parameters(function) if function else []
    acting = (call for call in deciding if not _only_looks(call))
    repeated = {last_name(c) for c in acting if counts_tries or last_name(c) not in callbacks}
    if counts_tries or _few(module, loop):
        return bool(repeated)
    # A patient loop is a poll if something else in the function started the work.
    others = {
        last_name(c) for c in _actions(function.body if function else []) if c not in calls(loop)
    }
    return bool(repeated) and others <= repeated and module.is_test(function)


def _pauses(loop: Loop) -> bool:
    return bool(names(loop) & {"sleep", "wait", *CLOCKS})


def _few(module: Module, loop: Loop) -> bool:
    return not isinstance(loop, ast.While) and 0 < rounds_of(module, loop) <= _FEW


def rounds_of(module: Module, loop: Loop) -> float:
    header = loop.test if isinstance(loop, ast.While) else loop.iter
    return max(filter(None, (module.number(n) for n in walk(header))), default=0)


def in_waiting_loop(module: Module, node: ast.AST) -> bool:
    """Whether a node is part of a poll, which is honest, or of a retry, which is reported whole."""
    loops = (up for up in module.ancestors(node) if isinstance(up, Loop))
    own = (loop for loop in loops if module.function_of(loop) is module.function_of(node))
    return any(is_poll(module, loop) or _is_retry(module, loop) for loop in own)


def is_poll(module: Module, loop: Loop) -> bool:
    if not _repeats(module, loop) or _is_retry(module, loop):
        return False
    if _catches(module, loop):
        return True
    counters = {last_name(n.target) for n in walk(loop) if isinstance(n, ast.AugAssign)}
    counters |= set() if isinstance(loop, ast.While) else names(loop.target)

    def about_the_world(test: ast.expr) -> bool:
        if isinstance(test, ast.BoolOp):
            return any(map(about_the_world, test.values))
        timed = any(module.dotted(c).rpartition(".")[2] in CLOCKS for c in calls(test))
        return bool(names(test)) and not timed and not names(test) & counters

    return any(map(about_the_world, _exit_conditions(module, loop)))


def _tries_again(module: Module, node: ast.Try | ast.If) -> bool:
    """A second go without a loop: the same call again, or the function calling itself."""
    function = module.function_of(node)
    if function is None:
        return False
    if isinstance(node, ast.Try):
        first = {ast.dump(call) for call in _actions(node.body)}
        again = [call for handler in node.handlers for call in _actions(handler.body)]
        return any(ast.dump(c) in first or _recurses(c, function) for c in again)
    if any(_recurses(call, function) for call in calls([*node.body, *node.orelse])):
        counted = any(map(_ATTEMPTS.search, [*parameters(function), function.name]))
        return counted or module.is_test(function)
    return any(
        ast.dump(earlier) == ast.dump(target) and ast.dump(first) == ast.dump(value)
        for target, value in (pair for statement in node.body for pair in assignments(statement))
        if names(target) & names(node.test) and _actions(value)
        for earlier, first in (pair for part in walk(function) for pair in assignments(part))
        if earlier.lineno < node.lineno
    )


def _recurses(call: ast.Call, function: Function) -> bool:
    own = isinstance(call.func, ast.Name) or last_name(getattr(call.func, "value", None)) == "self"
    return own and last_name(call) == function.name


def _best_of_several(module: Module, node: ast.AST) -> bool:
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
        tried = [ast.dump(value) for value in node.values if _actions(value)]
        return len(set(tried)) < len(tried)
    match node:
        case ast.Compare(ops=[ast.In()], comparators=[results]):
            tries = module.follow(results).node
            if isinstance(tries, ast.ListComp | ast.SetComp | ast.GeneratorExp):
                return bool(_actions(tries.elt)) and _repeats(module, tries.generators[0])
        case ast.For(body=[ast.Assign(targets=[flag], value=ast.BoolOp(op=ast.Or()) as either)]):
            return last_name(flag) in names(either) and _repeats(module, node)
        case ast.Call(args=[ast.GeneratorExp() | ast.ListComp() as each, *_]):
            picks = last_name(node) in ("any", "next", "min", "max") and bool(_actions(each.elt))
            picks |= last_name(node) == "next" and bool(_actions(each))
            return picks and _repeats(module, each.generators[0])
    return False


def find_retries(change: Change, module: Module, node: ast.AST) -> Iterator[Sign]:
    if isinstance(node, Loop) and _is_retry(module, node):
        detail = "A loop tries again until it succeeds."
        rounds = rounds_of(module, node)
        # One that pauses often, or until a deadline, may only be waiting.
        sure = not _pauses(node) or _few(module, node)
        if isinstance(node, ast.While):  # the base's own loop may merely read differently now
            was = (n for n in walk(change.before(module, node) or []) if isinstance(n, ast.While))
            sure &= ast.dump(node.test) not in (ast.dump(loop.test) for loop in was)
        yield Sign("retry", module, node, "loop", detail, rounds, sure)
    elif (isinstance(node, ast.Try | ast.If) and _tries_again(module, node)) or (
        module.is_test_code and _best_of_several(module, node)
    ):
        yield Sign("retry", module, node, "again", "The call is made again after a failure.")
