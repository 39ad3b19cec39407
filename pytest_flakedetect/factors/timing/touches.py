"""Guess from a line's text which objects it is about to read or change.

The guess only ranks the places to try, and picks the lines to name. No code of the project's runs.
"""

from __future__ import annotations

import dis
import functools
import inspect
import io
import linecache
import re
import socket
import subprocess
import sys
from collections.abc import Hashable, Mapping
from types import CodeType, FrameType, ModuleType
from typing import NamedTuple

from pytest_flakedetect.addresses import address

_NAMES = r"[A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*"
_USE = re.compile(rf"(?<![\w.'\"])({_NAMES})(\(?)")
_ASSIGNMENT = re.compile(rf"\s*(?:del +)?({_NAMES})(\[.*?\])? *(?:([-+*/|&]?)=(?!=)|$)")
_WITH = re.compile(r"\s*(?:async )?with ")
_TWO_LOCKS = re.compile(rf"\s*with {_NAMES}, ({_NAMES})[,:]")
_CALL = re.compile(rf"[\w\])]\(|^{_WITH.pattern}|\bawait ")
_ONLY_READS = re.compile(
    r"get|keys|values|items|copy|count|index|done|cancelled|empty|is_\w+|result|exception|wait|join"
)
# Their objects cannot change, or sharing them is of no consequence.
_INERT = {"logging", "re", "datetime", "decimal", "pathlib", "enum", "typing", "functools"}
_IMMUTABLE = (str, bytes, int, float, tuple, frozenset, range, type(None), type, ModuleType)
_CHANNELS = (socket.SocketType, io.IOBase, subprocess.Popen)
CHANNEL = "any channel"


class Use(NamedTuple):
    names: tuple[str, ...]  # of a dotted expression
    how: str  # "read", "call", "enter", "assign" or "assign item"


class Line(NamedTuple):
    uses: tuple[Use, ...]
    calls: bool  # so the interpreter's lock may change hands in it
    sleeps: bool
    # A switch inside it matters before the instruction with this name: a write of something that
    # the line has read, or the second of two locks.
    middle: tuple[str, str] | None


class Touch(NamedTuple):
    name: str
    writes: bool
    is_property: bool = False  # so using it is a call, as with a mock's `call_count`


Touches = Mapping[Hashable, Touch]


@functools.cache
def line_at(file: str, number: int) -> Line:
    text = linecache.getline(file, number).partition("  #")[0].rstrip()
    calls, middle, uses = bool(_CALL.search(text)), None, []
    rest = text
    if (target := _ASSIGNMENT.match(text)) and ("=" in target[0] or "del " in target[0]):
        rest = text[target.end(1) :]
        uses.append(Use(tuple(target[1].split(".")), "assign item" if target[2] else "assign"))
        if target[3] or target[1] in rest:
            middle = ("STORE_SUBSCR", "") if target[2] else ("STORE_", uses[0].names[-1])
    for names, called in _USE.findall(rest):
        how = "call" if called else "enter" if _WITH.match(text) else "read"
        uses.append(Use(tuple(names.split(".")), how))
    if second_lock := _TWO_LOCKS.match(text):
        middle = ("LOAD_", second_lock[1].rpartition(".")[2])
    return Line(tuple(uses), calls, "sleep(" in text and "await " not in text, middle)


@functools.cache
def middle_offsets(code: CodeType, middle: tuple[str, str]) -> frozenset[int]:
    operation, name = middle
    return frozenset(
        each.offset
        for each in dis.get_instructions(code)
        if each.opname.startswith(operation) and name in ("", each.argval)
    )


def touches(frame: FrameType, line: Line) -> Touches:
    """By what is touched: a variable that functions share, an attribute, or a container."""
    code, variables, found = frame.f_code, frame.f_locals, {}

    def add(key: Hashable, names: tuple[str, ...], writes: bool, value: object = None) -> None:
        if writes or key not in found:
            found[key] = Touch(".".join(names), writes, type(value) is property)

    for names, how in line.uses:
        name, last = names[0], len(names) - 1
        is_local = name in code.co_varnames and name not in code.co_cellvars
        value = variables.get(name) if name in variables else frame.f_globals.get(name)
        if not is_local and (name in variables or name in frame.f_globals):
            add(name, names[:1], how == "assign" and not last)
        for place, attribute in enumerate(names[1:], 1):
            inner = inspect.getattr_static(value, attribute, None)
            if place == last and how == "call" and _is_container(value):
                add(_key(value), names[:-1], not _ONLY_READS.fullmatch(attribute))
            elif value is not None:
                key = attribute if type(value) is ModuleType else (address(value), attribute)
                add(key, names[: place + 1], how == "assign" and place == last, inner)
            value = inner
        if how != "assign" and _is_container(value):
            add(_key(value), names, how in ("enter", "assign item"))
    return found


def _key(container: object) -> Hashable:
    """The two ends of a connection or a pipe are different objects, so all such count as one."""
    return CHANNEL if issubclass(type(container), _CHANNELS) else address(container)


def _is_container(value: object) -> bool:
    """Whether its methods change it in lines that are not followed, as a list's or a future's."""
    kind = type(value)
    if issubclass(kind, _IMMUTABLE) or callable(value) or hasattr(kind, "__set__"):
        return False
    package = str(kind.__module__).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and package not in _INERT
    return is_standard or issubclass(kind, list | dict | set)


def conflict(one: Touches, other: Touches) -> Touch | None:
    """How the first touches something that both do, and that one of them changes."""
    shared = (key for key in one if key in other and (one[key].writes or other[key].writes))
    return next((one[key] for key in shared), None)
