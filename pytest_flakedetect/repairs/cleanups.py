"""Give the code that leaks the clean-up that is usual for its kind."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from pytest_flakedetect.checkout.source.scopes import definitions
from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.repairs import inverses, rewrites
from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.restores import Call, Restore, restore
from pytest_flakedetect.repairs.sites import Role, Site, fixture_decorator

Found = Sequence[tuple[Site, Leak]]  # all in one function


def clean_up_inside(found: Found, editor: Editor) -> None:
    function, role = found[0][0].function, found[0][0].role
    node = editor.function(function)
    decorator = fixture_decorator(node)
    has_monkeypatch = role is Role.TEST or bool(decorator and "scope" not in editor.text(decorator))
    first = next((f"{each.arg}." for each in node.args.args if "." in function), "")
    restores: list[Restore] = []
    stops: set[Call] = set()
    for site, leak in found:
        if leak.kind == "started":
            stop = rewrites.stop_for(site, leak, editor, first if role is Role.XUNIT else "")
        else:
            stop = inverses.opposite(site, leak, editor)
        if stop:
            if role in (Role.FIXTURE, Role.XUNIT):
                restores.append(Restore("", (stop[1],)))
            elif stop[1] not in stops:
                stops.add(stop[1])
                editor.insert_after(stop[0], [_registered(stop[1], site, first)])
                if role is Role.TEST:
                    editor.take(function, "request")
        elif not (has_monkeypatch and rewrites.use_monkeypatch(site, leak, editor)):
            restores.append(inverses.set_back(site, leak, editor) or restore(leak, editor))
    restores = _distinct(restores)
    calls = [call for each in restores if not each.monkeypatch for call in each.calls]
    is_long = any(each.calls[1:] for each in restores)
    if role is Role.TEST and (is_long or any(x.saved or x.function == "delattr" for x in calls)):
        editor.use_fixture(function, _fixture(restores, editor, autouse=False))
        return
    if has_monkeypatch and (lines := [each.monkeypatch for each in restores if each.monkeypatch]):
        editor.begin_with(function, ["# Put back when the test ends.", *lines])
        editor.take(function, "monkeypatch")
        restores = [each for each in restores if not each.monkeypatch]
    if not restores:
        return
    if role is Role.FIXTURE:
        _after_yield(function, restores, editor)
    elif role is Role.XUNIT:
        _in_teardown(function, restores, editor, first)
    else:
        _register(found[0][0], restores, editor, first)


def clean_up_by_fixture(found: Found, editor: Editor, autouse: bool) -> None:
    restores = _distinct([restore(leak, editor) for _, leak in found])
    name = _fixture(restores, editor, autouse)
    if not autouse:
        editor.use_fixture(found[0][0].function, name)


def clear_first(found: Found, editor: Editor) -> None:
    calls = [call for _, leak in found for call in restore(leak, editor).calls]
    editor.begin_with(found[0][0].function, [call.statement("") for call in calls])


def _fixture(restores: Sequence[Restore], editor: Editor, autouse: bool) -> str:
    body = [each.monkeypatch for each in restores if each.monkeypatch]
    patchers = ", ".join(each.patcher for each in restores if each.patcher)
    before, after = _around([x for x in restores if not (x.monkeypatch or x.patcher)])
    pause = [f"with {patchers}:", "\tyield"] if patchers else ["yield"] if after else []
    words = list(dict.fromkeys(each.subject for each in restores))
    clears = all(line.endswith("clear()") for line in after) and not (body or patchers)
    name = f"{'clear' if clears else 'restore'}_{'state' if words[2:] else '_and_'.join(words)}"
    return editor.add_fixture(name, [*body, *before, *pause, *after], autouse)


def _distinct(restores: Sequence[Restore]) -> list[Restore]:
    """Refilling a whole structure covers every change to it."""
    wholes = {each.calls[0]: each for each in restores if "deepcopy" in str(each.calls)}
    covered = (wholes.get(each.calls[0], each) if each.calls else each for each in restores)
    return list(dict.fromkeys(covered))


def _around(restores: Sequence[Restore], owner: str = "") -> tuple[list[str], list[str]]:
    """The statements for before and after. `owner` holds what is saved, if no local can."""
    before: list[str] = []
    after: list[str] = []
    for each in restores:
        name = f"{owner}{each.subject}_patcher" if each.patcher else f"{owner}saved_{each.subject}"
        name += f"_{len(before)}" if any(line.startswith(f"{name} =") for line in before) else ""
        if each.patcher:
            before += [f"{name} = {each.patcher}", f"{name}.start()"]
            after.append(f"{name}.stop()")
        before += [f"{name} = {call.saved}" for call in each.calls if call.saved]
        after += [call.statement(name) for call in each.calls]
    return before, after


def _registered(call: Call, site: Site, first: str) -> str:
    if site.role is Role.TEST:
        finalizer = f"lambda: {call.statement('')}" if call.arguments else call.function
        return f"request.addfinalizer({finalizer})"
    method = "addClassCleanup" if site.function.endswith(("Class", "TestData")) else "addCleanup"
    arguments = ", ".join(filter(None, (call.function, *call.arguments, call.saved)))
    return f"{first}{method}({arguments})"


def _register(site: Site, restores: Sequence[Restore], editor: Editor, first: str) -> None:
    lines = []
    for each in restores:
        if each.patcher and site.function.rpartition(".")[2].startswith("test"):
            editor.decorate(site.function, each.patcher)
        elif each.patcher:
            stop = _registered(Call("patcher.stop"), site, first)
            lines += [f"patcher = {each.patcher}", "patcher.start()", stop]
        else:
            lines += [_registered(call, site, first) for call in reversed(each.calls)]
    editor.begin_with(site.function, lines)
    if lines and site.role is Role.TEST:
        editor.take(site.function, "request")


def _after_yield(function: str, restores: Sequence[Restore], editor: Editor) -> None:
    node = editor.function(function)
    exits = [each for each in ast.walk(node) if isinstance(each, ast.Return)]
    before, after = _around(restores)
    if not any(isinstance(each, ast.Yield) for each in ast.walk(node)):
        if node.body[-1] in exits:
            editor.replace(node.body[-1], f"yield{editor.text(node.body[-1])[len('return') :]}")
        else:
            after.insert(0, "yield")
    editor.end_with(function, after)
    editor.begin_with(function, before)


def _in_teardown(function: str, restores: Sequence[Restore], editor: Editor, first: str) -> None:
    scope, dot, name = function.rpartition(".")
    twin = name.replace("setup", "teardown").replace("setUp", "tearDown")
    before, after = _around(restores, first)
    if not first and before:
        names = ", ".join(line.partition(" =")[0] for line in before if " = " in line)
        before.insert(0, f"global {names}")
    if definitions(editor.source, scope + dot + twin):
        editor.end_with(scope + dot + twin, after)
    else:
        node = editor.function(function)
        head = [f"@{editor.text(each)}" for each in node.decorator_list]
        head.append(f"def {twin}({ast.unparse(node.args)}):")
        gap = [""] if scope else ["", ""]
        editor.insert_after(node, [*gap, *head, *(f"\t{line}" for line in after)])
    editor.begin_with(function, before)
