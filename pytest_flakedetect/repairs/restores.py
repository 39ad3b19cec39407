"""The code that puts one proved leak back, by the means that the state's owner offers."""

from __future__ import annotations

import ast
import re
from typing import NamedTuple

from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.lab.leaks import DJANGO_CACHE, changed_name
from pytest_flakedetect.repairs.editor import Editor, NoRepair

_USUAL = {"disabled": "False", "propagate": "True"}


class Call(NamedTuple):
    function: str
    arguments: tuple[str, ...] = ()
    saved: str = ""  # a last argument, to be evaluated before the state changes

    def statement(self, saved: str) -> str:
        arguments = [*self.arguments, *([saved] if self.saved else [])]
        if self.function in ("setattr", "delattr"):
            target = f"{arguments[0]}.{arguments[1][1:-1]}"
            return f"{target} = {saved}" if self.saved else f"del {target}"
        return f"{self.function}({', '.join(arguments)})"


class Restore(NamedTuple):
    """Either calls to make afterwards, or a patcher to wrap the code in."""

    subject: str
    calls: tuple[Call, ...] = ()
    patcher: str = ""
    monkeypatch: str = ""  # one line that does what the calls do


def restore(leak: Leak, editor: Editor) -> Restore:
    word = changed_name(leak).strip("_").lower() or "state"
    if leak.module == DJANGO_CACHE:
        editor.need("from django.core.cache import cache")
        return Restore("cache", (Call("cache.clear"),))
    match leak.kind:
        case "environ":
            return _patched("environment", editor.name("os", ".environ"), editor)
        case "reloaded" if leak.own:
            module = editor.name(leak.module)
            return _patched(module.rpartition(".")[2], f"vars({module})", editor)
        case "import":
            return Restore(word, _forgotten(leak.name.split("'")[1], editor))
        case "setting":
            return _setting(leak, editor)
        case "started":  # somewhere that the test's own lines do not show
            return Restore("patches", (Call(editor.name("unittest.mock", ".patch.stopall")),))
    _refuse_insides(leak)
    if data := _nested_test_data(leak):
        root, is_list = editor.name(leak.module, data[1]), data[2].isdecimal()
        saved = f"{editor.name('copy', '.deepcopy')}({root})"
        return _refilled(data[1][1:].lower(), root, "extend" if is_list else "update", saved)
    inside = editor.quoted(leak.holder.removeprefix(leak.module))
    holder = editor.name(leak.module, inside) if leak.module else inside
    part = editor.quoted(leak.name.removeprefix(leak.holder))
    match leak.kind:
        case "attribute" | "logging":
            return _attribute(leak, word, holder, editor.quoted(repr(part[1:])))
        case "dict" if leak.detail in ("new", "fresh"):
            return Restore(word, (Call(f"{holder}.pop", (part[1:-1], "None")),))
        case "dict":
            key, value = part[1:-1], holder + part
            line = f"monkeypatch.setitem({holder}, {key}, {value})"
            return Restore(word, (Call(f"{holder}.update", (), f"{{{key}: {value}}}"),), "", line)
        case "list" | "deque" | "set" | "bytearray" if leak.detail == "empty":
            return Restore(word, (Call(f"{holder}.clear"),))
        case "list" | "deque" | "set" | "bytearray":
            refill = "update" if leak.kind == "set" else "extend"
            return _refilled(word, holder, refill, f"{holder}.copy()")
        case "cache":
            return Restore(word, (Call(f"{holder}.cache_clear"),))
        case "contextvar" if leak.detail == "unset":
            return Restore(word, (Call(f"{holder}.reset", (), f"{holder}.set(None)"),))
        case "contextvar":
            return Restore(word, (Call(f"{holder}.set", (), f"{holder}.get()"),))
    raise NoRepair


def _forgotten(module: str, editor: Editor) -> tuple[Call, ...]:
    """`from package import module` would still find it in its package."""
    package, _, last = module.rpartition(".")
    places = {editor.name("sys", ".modules"): module}
    if package:
        places[f"vars({editor.name(package)})"] = last
    return tuple(Call(f"{at}.pop", (editor.quoted(repr(x)), "None")) for at, x in places.items())


def _refuse_insides(leak: Leak) -> None:
    """A library's private state and its functions are for the library to put back."""
    private = re.search(r"\._", leak.name.partition("['")[0])
    if not leak.own and (private or (leak.kind == "attribute" and leak.detail == "code")):
        raise NoRepair
    try:
        ast.parse(leak.name)
    except SyntaxError:  # in a closure, or under a key that has no literal
        raise NoRepair from None


def _nested_test_data(leak: Leak) -> re.Match[str] | None:
    """The name and first key of a structure that the tests define, if it changed deep inside."""
    is_tests = leak.own and re.search(r"(^|[._])(conf)?tests?($|[._])", leak.module)
    found = re.fullmatch(r"(\.\w+)\[([^]]*)\](\[[^]]*\])*", leak.holder.removeprefix(leak.module))
    return found if is_tests else None


def refilled_whole(leak: Leak) -> str:
    """The name of the structure that is put back whole for this leak's sake, if any."""
    return leak.module + data[1] if (data := _nested_test_data(leak)) else ""


def _patched(word: str, mapping: str, editor: Editor) -> Restore:
    return Restore(word, patcher=f"{editor.name('unittest.mock', '.patch.dict')}({mapping})")


def _refilled(word: str, holder: str, refill: str, saved: str) -> Restore:
    return Restore(word, (Call(f"{holder}.clear"), Call(f"{holder}.{refill}", (), saved)))


def _setting(leak: Leak, editor: Editor) -> Restore:
    module, _, setter = leak.detail.partition(".")
    if module == "numpy":  # its setter takes keywords
        raise NoRepair
    now = editor.name(module, leak.name.removeprefix(module))
    line = f"monkeypatch.chdir({now})" if setter == "chdir" else ""
    word = {"chdir": "cwd", "setstate": "random_state"}.get(setter, setter.removeprefix("set"))
    return Restore(word, (Call(editor.name(module, f".{setter}"), (), now),), "", line)


def _attribute(leak: Leak, word: str, holder: str, literal: str) -> Restore:
    name = literal[1:-1]
    value = f"vars({holder})[{literal}]" if leak.detail == "descriptor" else f"{holder}.{name}"
    if leak.detail == "new":
        return Restore(word, (Call("delattr", (holder, literal)),))
    if leak.kind == "logging" and name == "level":
        return Restore(word, (Call(f"{holder}.setLevel", (), value),))
    if leak.kind == "logging":
        value = _USUAL.get(name, f"{value}.copy()")
    line = f"monkeypatch.setattr({holder}, {literal}, {value})"
    return Restore(word, (Call("setattr", (holder, literal), value),), "", line)
