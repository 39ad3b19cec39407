"""Edits to which tests run, in which order, and to the hooks that report them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from .change import Change
from .checks import is_assertion
from .finding import BandAid, finding
from .project import Module, Project
from .signs import Sign
from .syntax import Function, assignments, calls, last_name, named_values, names, statements, walk

_COLLECTING = ("pytest_collection_modifyitems", "pytest_collection_finish", "pytest_runtestloop")
_REORDERS = {"sort", "sorted", "reverse", "reversed", "insert", "append", "extend", "shuffle"}
_SET_BY_HOOKS = {
    "swallowed-error": "outcome|exitstatus|testsfailed|excinfo",
    "skip": "_?obj|runtest|wasxfail",
    "removed-test": "keyword|markexpr|deselect|ignore(_glob)?",
    "retry": "reruns.*|flake_retry",
}
_REORDERED = "A hook changes the order of the tests."
_DROPPED = "A hook or setting leaves tests out."


def _is_collected(module: Module, name: str) -> bool:
    classes = [up for up in module.scopes(module.tests[name]) if isinstance(up, ast.ClassDef)]
    return all(
        up.bases or (up.name.startswith("Test") and (up, "__init__") not in module.bindings)
        for up in classes
    )


def removed_tests(change: Change) -> Iterator[BandAid]:
    twins = {before: (new, after) for _, before, new, after in change.counterparts}
    for old in change.modules(change.old):
        for name, before in old.tests.items():
            new, after = twins.get(before, (old, None))
            moved = after and (new.path, new.qualified(after)) != (old.path, name)
            now = new.qualified(after) if after else ""
            hidden = now not in new.tests or _is_collected(old, name) > _is_collected(new, now)
            target = change.is_target(old.path, name)
            if after is None or hidden or (moved and target):
                kept = getattr(change.new.module(old.path), "tests", {})
                added = [kept[n] for n in kept.keys() - old.tests.keys()]
                had, has = (sum(map(is_assertion, walk(code))) for code in ([before], added))
                merged = not after and added and (has >= had or not target)
                if after and new.path == old.path and not hidden:  # its class has another name
                    merged = not _only_moves(change)
                detail = f"{name} was deleted, renamed or moved."
                yield finding("removed-test", old.path, before.lineno, detail, not merged)
            elif statements(before) and not statements(after):
                yield BandAid("removed-test", new.path, after.lineno, f"{name} was emptied.")
            elif after in change.renamed:  # which mends nothing, but may change the order
                sure = target and _only_moves(change)
                yield finding("removed-test", new.path, after.lineno, f"{name} was renamed.", sure)


def _only_moves(change: Change) -> bool:
    def parts(project: Project) -> list[str]:
        tops = (node for module in change.modules(project) for node in module.tree.body)
        inner = (p for n in tops for p in (n.body if isinstance(n, ast.ClassDef) else [n]))
        return sorted(map(ast.dump, inner))

    return parts(change.old) == parts(change.new)


def swapped_tests(change: Change) -> Iterator[BandAid]:
    """With no known culprit, a move counts only if it is all that the change does."""
    for path, victim in sorted(change.victims):
        old, new = change.old.module(path), change.new.module(path)
        if not (old and new and victim in old.tests and victim in new.tests):
            continue
        passed = [
            name
            for name in old.tests.keys() & new.tests.keys()
            if len({side.tests[name].lineno < side.tests[victim].lineno for side in (old, new)}) > 1
        ]
        if any((path, name) in change.culprits for name in passed) or (
            passed and _only_moves(change)
        ):
            detail = f"{victim} changed places with another test."
            yield BandAid("pinned-order", path, new.tests[victim].lineno, detail)


def _edits_of_items(hook: Function) -> Iterator[tuple[str, ast.AST]]:
    made = {last_name(call) for call in calls(hook)}
    puts_back = any(
        last_name(call) in ("insert", "append", "extend") and "items" in names(call.func)
        for call in calls(hook)
    )
    for node in walk(hook.body):
        if isinstance(node, ast.Call) and last_name(node) == "pytest_deselected":
            yield "removed-test", node
        elif isinstance(node, ast.Call) and last_name(getattr(node.func, "value", None)) == "items":
            if last_name(node) in _REORDERS:
                yield "pinned-order", node
            elif last_name(node) in ("remove", "pop", "clear") and not puts_back:
                yield "removed-test", node
        elif isinstance(node, ast.Delete) and "items" in names(node) and not puts_back:
            yield "removed-test", node
        for target, value in assignments(node):
            container = target.value if isinstance(target, ast.Subscript) else target
            if last_name(container) == "items" and not isinstance(target, ast.Name):
                joins = any(isinstance(part, ast.BinOp | ast.Starred) for part in walk(value))
                filters = any(isinstance(p, ast.comprehension) and p.ifs for p in walk(hook))
                filters |= bool(made & {"filter", "append", "pytest_deselected"})
                yield "removed-test" if filters and not joins else "pinned-order", node


def _hook_signs(module: Module, hook: Function) -> Iterator[Sign]:
    def sign(kind: str, node: ast.AST, detail: str) -> Sign:
        guards = [up.test for up in module.ancestors(node) if isinstance(up, ast.If)]
        texts = [repr(n.value) for n in walk([node, *guards]) if isinstance(n, ast.Constant)]
        return Sign(kind, module, node, " ".join([hook.name, *texts]), detail)

    if hook.name in _COLLECTING:
        for kind, node in _edits_of_items(hook):
            yield sign(kind, node, _REORDERED if kind == "pinned-order" else _DROPPED)
    for node in walk(hook.body):
        if isinstance(node, ast.Return) and node.value and module.function_of(node) is hook:
            answer = ast.unparse(node.value)
            if (hook.name == "pytest_ignore_collect" and answer not in ("None", "False")) or (
                hook.name == "pytest_pycollect_makeitem" and answer == "[]"
            ):
                yield sign("removed-test", node, _DROPPED)
            elif hook.name == "pytest_pyfunc_call" and answer == "True" and not calls(hook.body):
                yield sign("skip", node, "A hook keeps the test from running.")
        changed = [last_name(t) for t, _ in assignments(node) if isinstance(t, ast.Attribute)]
        if isinstance(node, ast.Call) and last_name(node) == "force_result":
            changed.append("outcome")
        for kind, settings in _SET_BY_HOOKS.items():
            for name in filter(re.compile(settings).fullmatch, changed):
                skipped = "skipped" in ast.unparse(node)
                yield sign("skip" if skipped else kind, node, f"A hook rewrites {name}.")
    runs = [call for call in calls(hook) if last_name(call) in ("runtestprotocol", "runtest")]
    if runs and (runs[1:] or hook.name == "pytest_runtest_makereport"):
        yield sign("retry", runs[-1], "A hook runs the test again.")


def find_hooks(change: Change, module: Module, node: ast.AST) -> Iterator[Sign]:
    if isinstance(node, Function) and node.name.startswith("pytest_"):
        yield from _hook_signs(module, node)
    given = [v for t, v in assignments(node) if last_name(t).startswith("collect_ignore")]
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        given += node.args if last_name(node.func.value).startswith("collect_ignore") else []
    for value in given:
        listed = module.follow(value).node
        for entry in listed.elts if isinstance(listed, ast.List | ast.Tuple) else [value]:
            if not isinstance(entry, ast.Constant) or change.may_hold_tests(str(entry.value)):
                yield Sign("removed-test", module, entry, ast.unparse(entry), _DROPPED)
    for name, value in named_values(node) if module.is_test_code else ():
        if name in ("PYTHONHASHSEED", "sortTestMethodsUsing"):
            sure = not isinstance(node, ast.Dict)  # which may be for a child process
            yield Sign("pinned-order", module, value, name, f"{name} is pinned.", sure=sure)
    if module.is_test_code and isinstance(node, ast.If) and getattr(node.test, "value", 1) == 0:
        yield Sign("skip", module, node, "dead", "Code is put where it never runs.")
    yield from _overwritten_tests(module, node)


def _overwritten_tests(module: Module, node: ast.AST) -> Iterator[Sign]:
    targets = node.targets if isinstance(node, ast.Delete) else []
    targets = targets or [
        t for t, v in assignments(node) if isinstance(v, ast.Constant | ast.Lambda)
    ]
    for target in targets if module.tests and not module.function_of(node) else ():
        name = ast.unparse(target).replace(".", "::")
        if any(f"{test}::".startswith(f"{name}::") for test in module.tests):
            yield Sign("removed-test", module, node, name, f"{name} is deleted or overwritten.")
    if isinstance(node, Function) and module.is_test(node):
        for up in module.ancestors(node):
            if isinstance(up, ast.If):
                detail = f"{node.name} is defined only under a condition."
                yield Sign("skip", module, up.test, f"{node.name} {ast.unparse(up.test)}", detail)
