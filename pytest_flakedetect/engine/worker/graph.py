"""Find what changed in the objects that modules hold.

Only exact built-in operations touch those objects: `isinstance`, `getattr`, `repr`, `==` and
`hash` could each run a property or wake a lazy proxy.
"""

from __future__ import annotations

import functools
import sys
import types
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from operator import is_
from typing import Any

from pytest_flakedetect.engine.jobs import Leak

DEPTH = 4
LARGEST_CONTAINER = 2_000  # a larger one is watched by its length alone
MOST_VALUES = 400_000
_PLAIN = frozenset(map(id, (str, bytes, int, float, bool, type(None))))
_SEQUENCES = (list, set, deque, bytearray)
_CACHED_FUNCTION = type(functools.lru_cache(print))
_SLOT_TYPES = (types.GetSetDescriptorType, types.MemberDescriptorType)
_NOISE = ("__warningregistry__", "__slotnames__", "__annotations__", "_abc_impl", "__builtins__")
_UNITTEST_NOISE = ("_class_cleanups", "tearDown_exceptions", "_classSetupFailed", "pytestmark")
_mro, _class_dict = vars(type)["__mro__"].__get__, vars(type)["__dict__"].__get__
_NOTHING: dict[str, Any] = {}
_ABSENT = object()


def namespace(value: object) -> Any:
    """The attributes stored on an object, even where its class fakes `__dict__`."""
    if issubclass(type(value), type):
        return _class_dict(value)
    for cls in _mro(type(value)):
        slot = _class_dict(cls).get("__dict__")
        if type(slot) in _SLOT_TYPES:
            found = slot.__get__(value)
            return found if type(found) is dict else _NOTHING
    return _NOTHING


def _is_plain(value: object) -> bool:
    return id(type(value)) in _PLAIN


def _alike(old: Any, new: Any, depth: int = 2) -> bool:
    """Whether a new object only restores the old one, as `items = []` does."""
    if old is new:
        return True
    if type(old) is not type(new) or not depth:
        return False
    if _is_plain(old):
        return bool(old == new)
    if type(old) is dict:
        return _alike([*old, *old.values()], [*new, *new.values()], depth)
    if type(old) is list or type(old) is tuple or type(old) is set:
        pairs = zip(old, new, strict=False)
        return len(old) == len(new) and all(_alike(a, b, depth - 1) for a, b in pairs)
    return False


def _where_defined(function: object) -> tuple[str, str] | None:
    """Its name and module, which say more than those of a test file that imported it."""
    module, name = (namespace(function).get(key) for key in ("__module__", "__name__"))
    if type(module) is not str or type(name) is not str:
        return None
    is_there = namespace(sys.modules.get(module)).get(name) is function
    return (f"{module}.{name}", module) if is_there else None


@dataclass(slots=True)
class _Holder:
    """A live view of one container's values, and what they were."""

    name: str
    module: str
    style: str  # "attributes", "keys" or "items"
    depth: int
    keys: Collection[Any]
    values: Collection[Any]
    old_keys: list[Any]
    old_values: list[Any]

    def entry_name(self, key: object) -> str | None:
        if self.style == "keys":
            return f"{self.name}[{key!r:.60}]" if _is_plain(key) else self.name
        noise = type(key) is not str or key in _NOISE or key in _UNITTEST_NOISE or "@" in key
        return None if noise else f"{self.name}.{key}"


class ObjectGraph:
    def __init__(self) -> None:
        self.own_modules: set[str] = set()
        self._holders: list[_Holder] = []
        self._seen: dict[int, object] = {}
        self._sizes: list[tuple[Leak, Any, object]] = []
        self._views: list[Collection[Any]] = []
        self._flat: list[Any] | None = None
        self._lengths: list[int] = []
        self._values = 0

    def add_module(self, name: str, module: object, deep: bool) -> None:
        if id(module) not in self._seen:
            self._seen[id(module)] = module
            held = namespace(module)
            depth = DEPTH if name in self.own_modules else 1 if deep else 0
            self._hold(name, name, "attributes", depth, held.keys(), held.values())

    def _hold(self, name: str, module: str, style: str, depth: int, keys: Any, values: Any) -> None:
        holder = _Holder(name, module, style, depth, keys, values, list(keys), list(values))
        self._holders.append(holder)
        self._views.append(values)
        self._values += len(holder.old_values)
        self._flat = None
        self._descend(holder, range(len(holder.old_values)))

    def _descend(self, holder: _Holder, places: Iterable[int]) -> None:
        for place in places if holder.depth else ():
            value = holder.old_values[place]
            if _is_plain(value) or id(value) in self._seen or self._values > MOST_VALUES:
                continue
            if holder.style == "items":
                name: str | None = f"{holder.name}[{place}]"
            else:
                name = holder.entry_name(holder.old_keys[place])
            if name is not None and (not name.endswith("__") or type(value) is _CACHED_FUNCTION):
                self._add(name, holder.module, holder.depth - 1, value)

    def _add(self, name: str, module: str, depth: int, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, types.ModuleType):
            return
        self._seen[id(value)] = value
        if kind is _CACHED_FUNCTION:
            name, module = _where_defined(value) or (name, module)
            self._sizes.append(
                (Leak(name, "cache", module, name), value.cache_info, value.cache_info())
            )
        elif issubclass(kind, (dict, *_SEQUENCES)):
            self._add_container(name, module, depth, value)
        elif self._is_worth_entering(value, module):
            held = namespace(value)
            if held is not _NOTHING and (held or kind is not types.FunctionType):
                self._hold(name, module, "attributes", depth, held.keys(), held.values())

    def _add_container(self, name: str, module: str, depth: int, value: Any) -> None:
        base = next(cls for cls in (dict, *_SEQUENCES) if issubclass(type(value), cls))
        size = functools.partial(base.__len__, value)
        if size() > LARGEST_CONTAINER or (base is not dict and type(value) is not base):
            self._sizes.append((Leak(name, base.__name__, module, name), size, size()))
        elif base is dict:
            self._hold(name, module, "keys", depth, dict.keys(value), dict.values(value))
        else:
            self._hold(name, module, "items", depth if base is list else 0, (), value)

    def _is_worth_entering(self, value: object, module: str) -> bool:
        is_class = issubclass(type(value), type)
        home = _class_dict(value if is_class else type(value)).get("__module__")
        if type(home) is not str:
            return False
        if is_class:
            return home in self.own_modules or home.partition(".")[0] == module.partition(".")[0]
        return not home.startswith(("_pytest", "logging", "typing", "os", "_frozen", "__future__"))

    def changes(self) -> list[Leak]:
        found = []
        for place, (change, read, before) in enumerate(self._sizes):
            if (now := read()) != before:
                self._sizes[place] = (change, read, now)
                found.append(change)
        try:
            if not self._is_unchanged():
                for holder in list(self._holders):
                    found += self._compare(holder)
                self._flat = list(chain.from_iterable(self._views))
                self._lengths = list(map(len, self._views))
        except RuntimeError:  # a thread is changing something as we look
            self._flat = None
        return list(dict.fromkeys(found))

    def _is_unchanged(self) -> bool:
        """The usual case, decided without a loop in Python."""
        if self._flat is None or self._lengths != list(map(len, self._views)):
            return False
        return all(map(is_, chain.from_iterable(self._views), self._flat))

    def _compare(self, holder: _Holder) -> Iterator[Leak]:
        old_keys, old_values = holder.old_keys, holder.old_values
        if len(old_values) == len(holder.values) and all(map(is_, holder.values, old_values)):
            return
        keys, values = holder.old_keys, holder.old_values = list(holder.keys), list(holder.values)
        if holder.style == "items":
            if not _alike(old_values, values):
                yield Leak(holder.name, type(holder.values).__name__, holder.module, holder.name)
            return
        before, after = _entries(old_keys, old_values), _entries(keys, values)
        for label, (key, _) in (before | after).items():
            old, new = (side.get(label, (key, _ABSENT))[1] for side in (before, after))
            is_import = old is _ABSENT and issubclass(type(new), types.ModuleType)
            if not is_import and not _alike(old, new) and (name := holder.entry_name(key)):
                kind = "new-attribute" if old is _ABSENT else "attribute"
                kind = kind if holder.style == "attributes" else "dict"
                yield Leak(name, kind, holder.module, holder.name)
        self._descend(holder, range(len(values)))


def _entries(keys: list[Any], values: list[Any]) -> dict[object, tuple[Any, Any]]:
    pairs = zip(keys, values, strict=False)
    return {key if _is_plain(key) else (id(key),): (key, value) for key, value in pairs}
