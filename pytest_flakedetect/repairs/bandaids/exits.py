"""Tests that end in success before their checks, or whose body no longer starts."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from .change import Change
from .checks import is_assertion, is_failure
from .finding import BandAid
from .loops import in_waiting_loop
from .project import Module
from .signs import Sign
from .syntax import Function, Loop, calls, is_set_up, last_name, line_of, names, walk

_EXITS = ("sys.exit", "os._exit", "exit", "quit", "SystemExit")
_SUCCESS = ("0", "None", "False", "os.EX_OK")
_EVENT_LOOPS = {"asyncio", "anyio", "trio", "gen_test", "IsolatedAsyncioTestCase"}


def _exits_with_success(module: Module, node: ast.AST) -> bool:
    match node:
        case ast.Raise(exc=ast.expr() as leaving) | ast.Expr(ast.Call() as leaving):
            codes = (module.follow(code).node for code in getattr(leaving, "args", ()))
            succeeds = all(ast.unparse(code) in _SUCCESS for code in codes)
            return succeeds and module.dotted(leaving) in _EXITS
    return False


def _ends_the_run(module: Module, node: ast.AST, through_helper: bool = True) -> bool:
    """Not so an exit that the test expects, or one in a child process or a script."""
    for up in module.ancestors(node):
        if isinstance(up, ast.With) and any(map(is_assertion, calls(up.items))):
            return False
        if isinstance(up, ast.Try) and "SystemExit" in names(up.handlers):
            return False
        if isinstance(up, ast.Lambda) or (isinstance(up, ast.If) and "__name__" in names(up.test)):
            return False
    function = module.function_of(node)
    if function is None:
        return module.holds_tests
    if names(function) & {"fork", "forkpty"}:
        return False
    if module.is_test(function) or is_set_up(function) or function.name.startswith("pytest_"):
        return True
    uses = (call for call in calls(module.tree) if last_name(call) == function.name)
    return through_helper and any(_ends_the_run(module, use, False) for use in uses)


def _cuts_short(change: Change, module: Module, node: ast.Return | ast.Continue) -> bool:
    function = module.function_of(node)
    kind = Loop if isinstance(node, ast.Continue) else Function
    block: ast.AST = next((up for up in module.ancestors(node) if isinstance(up, kind)), node)
    later = [
        n
        for n in walk(block)
        if line_of(n) > (node.end_lineno or 0) and module.function_of(n) is function
    ]
    if any(is_assertion(part) and not is_failure(part) for part in later):
        known = block is module.outermost(node) and change.before(module, node)
        return module.is_test(function) or bool(known)
    if any(map(is_failure, later)) or ast.ExceptHandler in map(type, module.ancestors(node)):
        return False  # it is the way past a failure
    return module.is_test(function) and kind is Function and bool(later)


def find_exits(change: Change, module: Module, node: ast.AST) -> Iterator[Sign]:
    if not module.is_test_code:
        return
    if _exits_with_success(module, node) and _ends_the_run(module, node):
        yield Sign("skip", module, node, "exit", "An exit ends the test early.")
    leaves = isinstance(node, ast.Return | ast.Continue) and _cuts_short(change, module, node)
    if leaves and not in_waiting_loop(module, node):
        parent, word = module.parents[node], type(node).__name__.lower()
        size = len(names(parent.test)) if isinstance(parent, ast.If) else 1000
        yield Sign("skip", module, node, word, f"A {word} passes over the test's checks.", size)


def _is_generator(module: Module, test: Function) -> bool:
    yields = (node for node in walk(test) if isinstance(node, ast.Yield | ast.YieldFrom))
    return any(module.function_of(node) is test for node in yields)


def _needs_to_be_async(old: Module, new: Module, test: Function) -> bool:
    waits = any(isinstance(node, ast.Await | ast.AsyncWith | ast.AsyncFor) for node in walk(test))
    has_runner = any(isinstance(node, ast.AsyncFunctionDef) for node in old.nodes)
    return waits or has_runner or bool(names(new.tree) & _EVENT_LOOPS)


def unstarted_tests(change: Change) -> Iterator[BandAid]:
    """Calling a coroutine function or a generator function runs none of its body."""
    for old, before, new, after in change.counterparts:
        if not (old.is_test(before) and change.affects(new, after)):
            continue
        if isinstance(after, ast.AsyncFunctionDef) and isinstance(before, ast.FunctionDef):
            unstarted = not _needs_to_be_async(old, new, after)
        else:
            unstarted = _is_generator(new, after) and not _is_generator(old, before)
            unstarted &= not after.decorator_list  # such as Twisted's inlineCallbacks
        if unstarted:
            detail = f"{after.name} is now a coroutine or a generator, and nothing runs it."
            yield BandAid("skip", new.path, after.lineno, detail)
