"""Handlers that keep an error from failing the test."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .change import Change
from .checks import is_assertion
from .loops import in_waiting_loop, swallows
from .project import Module
from .signs import ANY_ERROR, Sign
from .syntax import calls, is_set_up, last_name, names, walk

_TIDYING = re.compile(
    r"_?(remove\w*|unlink|rmdir|rmtree|pop\w*|discard|delattr|delenv|unsetenv|a?close|stop\w*|"
    r"terminate|kill|cancel|shutdown|mkdir|makedirs|chdir|clear|cache_clear|unregister|"
    r"disconnect|release|get_nowait|getattr|setattr|index|import_module|join|str|Path|"
    r"(clean|reset|restore|delete|drop)\w*)"
)
_STOPS_NO_FAILURE = {"ImportError", "ModuleNotFoundError", "CancelledError", "StopIteration"}


def _caught(module: Module, node: ast.AST | None) -> list[str]:
    if node is None:
        return ["Exception"]
    home, value = module.follow(node)
    if isinstance(value, ast.Tuple):
        return [home.dotted(part).rpartition(".")[2] for part in value.elts]
    return [module.dotted(node).rpartition(".")[2].replace("BaseException", "Exception")]


def _guards(module: Module, node: ast.AST) -> Iterator[tuple[ast.AST, list[str], list[ast.stmt]]]:
    """Each place that stops errors, which errors, and the statements that it covers."""
    if isinstance(node, ast.With | ast.AsyncWith):
        for item in node.items:
            call = module.follow(item.context_expr).node
            if isinstance(call, ast.Call) and module.dotted(call).endswith("suppress"):
                yield node, [n for a in call.args for n in _caught(module, a)], node.body
    elif isinstance(node, ast.Try) or type(node).__name__ == "TryStar":
        body, handlers, final = (getattr(node, f) for f in ("body", "handlers", "finalbody"))
        for handler in handlers:
            if swallows(handler):
                yield handler, _caught(module, handler.type), body
        own = (part for part in walk(final) if module.function_of(part) is module.function_of(node))
        yield from ((part, ["Exception"], body) for part in own if isinstance(part, ast.Return))


def _hides_a_failure(
    change: Change, module: Module, guard: ast.AST, error: str, body: list[ast.stmt]
) -> bool:
    if error == "AssertionError" or any(map(is_assertion, walk(body))):
        return True
    if error in _STOPS_NO_FAILURE:
        return False
    function, before = module.outermost(guard), change.before(module, guard)
    if function is None or (module.is_test_code and is_set_up(function) and before is None):
        return False
    made = {last_name(call) for call in calls(body)}
    work = {name for name in made if not _TIDYING.fullmatch(name)}
    if before is None:  # a new helper or decorator, which runs what it is handed
        handed = {arg.arg for arg in walk(function) if isinstance(arg, ast.arg)}
        yields = any(isinstance(node, ast.Yield) for node in walk(body))
        return bool(work & handed) or yields or (bool(work) and error == "Exception")
    if module.is_test(function) or error == "Exception":
        existing = {ast.dump(node) for node in before.body}
        if any(ast.dump(node) in existing for node in body) and (work or not made):
            return not all(isinstance(node, ast.Delete) for node in body)
    return bool(work & names(before))


def _inverts_a_check(change: Change, module: Module, node: ast.AST) -> bool:
    """A new assertion under `raises` is an honest test that something does fail."""
    if not isinstance(node, ast.With):
        return False
    expected = {
        error
        for call in calls(node.items)
        if call.args and re.fullmatch(r"raises|assertRaises\w*", last_name(call))
        for error in _caught(module, call.args[0])
    }
    if not expected & {"Exception", "AssertionError"}:
        return False
    existing = set(map(ast.dump, walk(change.before(module, node) or [])))
    return any(is_assertion(part) and ast.dump(part) in existing for part in walk(node.body))


def find_swallowed_errors(change: Change, module: Module, node: ast.AST) -> Iterator[Sign]:
    if _inverts_a_check(change, module, node):
        detail = "An assertion is now expected to fail."
        yield Sign("swallowed-error", module, node, "raises", detail)
    for guard, errors, body in _guards(module, node):
        if in_waiting_loop(module, guard):
            continue
        covered = sum(map(is_assertion, walk(body)))
        for error in errors:
            # The base's handlers all count, since any of them may have moved.
            if module.project is change.old or _hides_a_failure(change, module, guard, error, body):
                what = ANY_ERROR if error == "Exception" else f"except {error}"
                detail = f"{error} is caught and no longer fails the test."
                # A helper or a fake server may well expect one particular error.
                aside = module.is_test_code and not module.is_test(module.function_of(guard))
                sure = bool(covered) or not aside or error in ("Exception", "AssertionError")
                yield Sign("swallowed-error", module, guard, what, detail, covered, sure)
    if isinstance(node, ast.Return) and module.is_test_code:
        function = module.function_of(node)
        always = isinstance(node.value, ast.Constant) and node.value.value is True
        if always and function and function.name in ("__exit__", "__aexit__"):
            detail = "The context manager discards errors."
            yield Sign("swallowed-error", module, node, "exit", detail)
