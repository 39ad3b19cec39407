"""Turn the statement that leaks into one that is undone."""

from __future__ import annotations

import ast
import importlib.util
import re

from pytest_flakedetect.checkout.source import splice
from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.imports import without_unused
from pytest_flakedetect.repairs.restores import Call
from pytest_flakedetect.repairs.sites import Site


def statement_of(site: Site, editor: Editor) -> ast.stmt | None:
    body = (n for n in ast.walk(editor.function(site.function)) if isinstance(n, ast.stmt))
    return next((node for node in body if ast.dump(node) == site.statement), None)


def use_monkeypatch(site: Site, leak: Leak, editor: Editor) -> bool:
    """Only where the statement itself makes the proved change."""
    statement = statement_of(site, editor)
    if statement is None or (call := _monkeypatch_call(statement, leak, editor)) is None:
        return False
    is_setting = leak.holder == "django.conf.settings" and call.startswith("setattr(settings,")
    if is_setting and importlib.util.find_spec("pytest_django"):
        editor.take(site.function, "settings")
        editor.source = without_unused(editor.source, "settings")
        return True
    editor.replace(statement, f"monkeypatch.{call}")
    editor.take(site.function, "monkeypatch")
    if leak.module in ("os", "sys"):
        editor.source = without_unused(editor.source, leak.module)
    return True


def _monkeypatch_call(statement: ast.stmt, leak: Leak, editor: Editor) -> str | None:
    text = editor.text
    match statement:
        case ast.Assign([target], value) if not isinstance(value, ast.Tuple | ast.Yield):
            verb, rest = "set", f", {text(value)}"
        case ast.Delete([target]):
            verb, rest = "del", ""
        case ast.Expr(ast.Call(ast.Attribute(owner, method), [*before, last], [])):
            shape = (leak.name, method, *map(ast.unparse, before))
            if shape == ("os.getcwd()", "chdir"):
                return f"chdir({text(last)})"
            if shape == ("sys.path", "insert", "0"):
                return f"syspath_prepend({text(last)})"
            if (leak.kind, method) == ("environ", "pop") and text(owner).endswith("environ"):
                return f"delenv({text([*before, last][0])}, raising=False)"
            return None
        case _:
            return None
    match target:
        case ast.Attribute(owner, name) if leak.name.endswith(f".{name}"):
            rest += ", raising=False" if leak.detail == "new" else ""
            return f"{verb}attr({text(owner)}, {editor.quoted(repr(name))}{rest})"
        case ast.Subscript(owner, key) if leak.kind in ("environ", "dict"):
            is_key = not isinstance(key, ast.Constant) or leak.name.endswith(f"[{key.value!r}]")
            # Another object's `__setitem__` may do anything, and may have no inverse.
            is_holder = _last_word(text(owner)) == _last_word(leak.holder)
            if is_key and (is_holder or isinstance(owner, ast.Name)):
                if leak.kind == "environ":
                    return f"{verb}env({text(key)}{rest})"
                return f"{verb}item({text(owner)}, {text(key)}{rest})"
    return None


def _last_word(code: str) -> list[str]:
    return re.findall(r"[^\W\d]\w*", re.sub(r"\(.*\)", "", code))[-1:]


def stop_for(site: Site, leak: Leak, editor: Editor, owner: str) -> tuple[ast.stmt, Call] | None:
    """The statement that starts something, and the call that stops it. Later stops go."""
    statement = statement_of(site, editor)
    call = getattr(statement, "value", None)
    if not (statement and isinstance(call, ast.Call) and isinstance(call.func, ast.Attribute)):
        return None
    if call.func.attr not in ("start", "enable", "push", "__enter__"):
        return None
    started, line = editor.text(call.func.value), statement.lineno
    if isinstance(call.func.value, ast.Call):
        name = f"{owner}patcher"
        while f"{name} =" in editor.text(editor.function(site.function)):
            name += "_too"
        editor.replace(call.func.value, name)
        editor.insert(line, [f"{name} = {started}"], statement)
        started, line = name, line + 1 + started.count("\n")
    stop = Call(f"{started}.{leak.detail}", ("None",) * 3 if leak.detail == "__exit__" else ())
    for node in ast.walk(editor.function(site.function)):
        body = getattr(node, "body", None)
        for each in body[1:] if isinstance(body, list) else ():
            if each.lineno > line and editor.text(each) == stop.statement(""):
                start, end = map(editor.source.line_start, (each.lineno, each.lineno + 1))
                editor.source = editor.source.replace(start, end, "")
                return _at(site, editor, line), stop
    return _at(site, editor, line), stop


def _at(site: Site, editor: Editor, line: int) -> ast.stmt:
    nodes = ast.walk(editor.function(site.function))
    return next(node for node in nodes if isinstance(node, ast.stmt) and node.lineno == line)


def drop_scope(decorator: ast.expr | None, editor: Editor) -> None:
    """Make a fixture anew for each test."""
    keywords = decorator.keywords if isinstance(decorator, ast.Call) else []
    scope = next((each for each in keywords if each.arg == "scope"), None)
    if scope is None or not isinstance(decorator, ast.Call):
        return
    if len(members := splice.members(decorator)) == 1:
        editor.replace(decorator, editor.text(decorator.func))
    else:
        editor.source = splice.delete_member(editor.source, members, scope)
