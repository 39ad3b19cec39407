"""Undo a call into a library by the call that its name suggests. The gate refuses a wrong guess."""

from __future__ import annotations

import ast
import re

from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.repairs.editor import Editor
from pytest_flakedetect.repairs.restores import Call, Restore
from pytest_flakedetect.repairs.rewrites import statement_of
from pytest_flakedetect.repairs.sites import Site

_OPPOSITES = {"register": "unregister", "connect": "disconnect", "subscribe": "unsubscribe"}
_HELD = ("attribute", "dict", "list", "set")


def _library_call(site: Site, leak: Leak, editor: Editor) -> tuple[ast.stmt, ast.Call] | None:
    statement = statement_of(site, editor) if not leak.own and leak.kind in _HELD else None
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return statement, statement.value
    return None


def opposite(site: Site, leak: Leak, editor: Editor) -> tuple[ast.stmt, Call] | None:
    """The statement `signal.connect(receiver)`, and `signal.disconnect(receiver)`."""
    if (found := _library_call(site, leak, editor)) is None:
        return None
    statement, call = found
    owner, dot, method = editor.text(call.func).rpartition(".")
    makes_anew = any(isinstance(node, ast.Call | ast.Lambda) for node in [*ast.walk(call)][1:])
    if method not in _OPPOSITES or makes_anew:
        return None
    keywords = [editor.text(each) for each in call.keywords if each.arg == "sender"]
    arguments = (*map(editor.text, call.args), *keywords)
    return statement, Call(owner + dot + _OPPOSITES[method], arguments)


def set_back(site: Site, leak: Leak, editor: Editor) -> Restore | None:
    """For `set_option(name, value)`: set it to what `get_option(name)` gave before."""
    if (found := _library_call(site, leak, editor)) is None:
        return None
    call = found[1]
    setter = editor.text(call.func)
    named = re.fullmatch(r"(.+\.)set(_?(\w+))", setter)
    if not named or not call.args or call.keywords:
        return None
    keys = tuple(map(editor.text, call.args[:-1]))
    saved = f"{named[1]}get{named[2]}({', '.join(keys)})"
    word = re.findall(r"\w+", " ".join((named[3], *keys)))[-1].lower()
    return Restore(word, (Call(setter, keys, saved),))
