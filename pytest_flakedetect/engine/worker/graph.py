"""Find what changed in the objects that modules and fixtures hold, and how to put it back.

Only exact built-in operations touch those objects: `isinstance`, `getattr`, `repr`, `==` and
`hash` could each run a property or wake a lazy proxy.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Collection, Iterator
from contextvars import Context, ContextVar, copy_context
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import is_
from typing import Any, NamedTuple

from pytest_flakedetect.addresses import address
from pytest_flakedetect.engine.attributes import NO_ATTRIBUTES, class_dict, mro, namespace
from pytest_flakedetect.engine.jobs import Leak

Undo = Callable[[], object]
Changes = dict[Leak, Undo]

ABSENT: Any = object()
LARGEST_CONTAINER = 2_000  # a larger one is watched by its length alone
MOST_VALUES = 400_000  # of the project's, and as many of libraries'
_BLOCK_SIZE = 100
_PLAIN = frozenset(map(address, (str, bytes, int, float, bool, type(None))))
_CONTAINERS: tuple[Any, ...] = (OrderedDict, dict, list, set, deque, bytearray)
_CACHED_FUNCTION = type(functools.lru_cache(print))

_NOISE = frozenset(
    {"__warningregistry__", "__slotnames__", "__annotations__", "_abc_impl", "__builtins__"}
    | {"_class_cleanups", "tearDown_exceptions", "_classSetupFailed", "pytestmark"}
    | {"__spec__", "__loader__", "stdin", "stdout", "stderr"}
)
_NEVER_ENTERED = {"_pytest", "pluggy", "pytest_flakedetect", "logging", "typing", "os", "threading"}


def _is_plain(value: object) -> bool:
    return address(type(value)) in _PLAIN


def alike(old: Any, new: Any, depth: int = 2) -> bool:
    """Whether a new object only restores the old one, as `items = []` does."""
    if old is new:
        return True
    if type(old) is not type(new):
        return False
    if _is_plain(old) or not depth:
        return _is_plain(old) and bool(old == new)
    if type(old) is dict:
        return alike([*old, *old.values()], [*new, *new.values()], depth)
    if type(old) is list or type(old) is tuple or type(old) is set:
        pairs = zip(old, new, strict=False)
        return len(old) == len(new) and all(alike(a, b, depth - 1) for a, b in pairs)
    return False


def _base(value: object) -> Any:
    """The built-in container whose operations suit this value, if any."""
    if not issubclass(type(value), _CONTAINERS):
        return None
    return next(cls for cls in _CONTAINERS if issubclass(type(value), cls))


def _refill(container: Any, items: list[Any]) -> None:
    base = _base(container)
    base.clear(container)
    (getattr(base, "extend", None) or base.update)(container, items)


def _put(target: Any, style: str, key: Any, value: Any) -> None:
    if issubclass(type(target), type):  # its namespace is read-only
        put, delete = partial(type.__setattr__, target), partial(type.__delattr__, target)
    else:
        mapping = target if style == "keys" else namespace(target)
        base = _base(mapping)
        put, delete = partial(base.__setitem__, mapping), partial(base.__delitem__, mapping)
    delete(key) if value is ABSENT else put(key, value)


def _or_absent(read: Callable[[], object]) -> object:
    try:
        return read()
    except (AttributeError, LookupError, ValueError):
        return ABSENT


class Place(NamedTuple):
    """How an object was reached."""

    name: str
    module: str  # empty under a fixture or a parameter
    own: bool
    depth: int  # how many more levels are entered

    def leak(self, kind: str, name: str = "", detail: str = "") -> Leak:
        return Leak(name or self.name, kind, self.module, self.name, detail, self.own)

    def within(self, name: str) -> Place:
        return Place(name, self.module, self.own, self.depth - 1)


@dataclass(slots=True)
class _Holder:
    """A live view of one container's values, and what they were."""

    place: Place
    style: str  # "attributes", "keys" or "items"
    target: object
    keys: Collection[Any]
    values: Collection[Any]
    old_keys: list[Any]
    old_values: list[Any]

    def entry_name(self, key: object, number: int) -> str | None:
        name = self.place.name
        if self.style == "items":
            return f"{name}[{number}]"
        if self.style == "keys":
            return f"{name}[{key!r:.60}]" if _is_plain(key) else f"{name}[<key {number}>]"
        return None if type(key) is not str or key in _NOISE or "@" in key else f"{name}.{key}"


@dataclass(slots=True)
class _Gauge:
    """One value that is in no container."""

    leak: Leak
    read: Callable[[], object]
    put: Callable[[Any], object]
    old: object


class _Block:
    """Holders that are compared together. Most tests change few blocks, or none."""

    def __init__(self) -> None:
        self.holders: list[_Holder] = []
        self._views: list[Collection[Any]] = []
        self._flat: list[Any] = []
        self._lengths: list[int] = []

    def add(self, holder: _Holder) -> None:
        self.holders.append(holder)
        self._views.append(holder.values)
        self._flat += holder.old_values
        self._lengths.append(len(holder.old_values))

    def accept(self) -> None:
        self._flat = [value for holder in self.holders for value in holder.old_values]
        self._lengths = [len(holder.old_values) for holder in self.holders]

    @property
    def is_unchanged(self) -> bool:
        """Decided without a loop in Python."""
        same_lengths = self._lengths == list(map(len, self._views))
        return same_lengths and all(map(is_, chain.from_iterable(self._views), self._flat))


class ObjectGraph:
    """Walked breadth first, so that each object has its shortest name."""

    def __init__(self, only: Collection[Leak] | None = None) -> None:
        """With `only`, just the paths to those changes are walked, which takes no time."""
        self.context = copy_context()  # a variable cannot be unset, so undoing makes a new one
        self._paths = {x.name[: n + 1] for x in only or () for n in range(len(x.name))}
        self._fresh = {leak.name for leak in only or () if leak.detail == "fresh"}
        self._blocks = [_Block()]
        self._gauges: list[_Gauge] = []
        self._queue: deque[tuple[Place, Any]] = deque()
        self._seen: dict[int, object] = {}
        self._values: Counter[bool] = Counter()

    def add(self, place: Place, value: object) -> None:
        """It is read at the next `walk`."""
        on_path = not self._paths or place.name in self._paths
        if on_path and address(value) not in self._seen and not _is_plain(value):
            self._seen[address(value)] = value
            self._queue.append((place, value))

    def leave_out(self, *values: object) -> None:
        """They are watched elsewhere, so whoever holds them too gives them no second name."""
        self._seen.update({address(value): value for value in values})

    def walk(self) -> None:
        while self._queue:
            place, value = self._queue.popleft()
            if self._values[place.own] < MOST_VALUES:
                self._enter(place, value)

    def _enter(self, place: Place, value: Any) -> None:
        kind = type(value)
        if kind is _CACHED_FUNCTION:
            self._gauge(
                place.leak("cache"), lambda: [*value.cache_info()], lambda _: value.cache_clear()
            )
        elif kind is ContextVar:
            default = _or_absent(partial(Context().run, value.get))
            leak = place.leak("contextvar", detail="unset" if default is ABSENT else "")
            self._gauge(leak, partial(value.get, default), partial(self.set_variable, value))
            self._add_inside(place, f"{place.name}.get()", value.get(default))
        elif kind is tuple:
            for number, item in enumerate(value[:50]):
                self._add_inside(place, f"{place.name}[{number}]", item)
        elif kind is staticmethod or kind is classmethod:
            self.add(place, value.__func__)
        elif kind is types.FunctionType:
            self._enter_function(place, value)
        elif base := _base(value):
            self._enter_container(place, value, base)
        elif self._is_worth_entering(value):
            self._enter_object(place, value)

    def _enter_container(self, place: Place, value: Any, base: Any) -> None:
        if base.__len__(value) > LARGEST_CONTAINER:
            self._gauge(place.leak("other"), partial(base.__len__, value), lambda _: None)
        elif issubclass(base, dict):
            self._hold(place, "keys", value, dict.keys(value), dict.values(value))
        elif type(value) is base:
            self._hold(
                place if base is list else place._replace(depth=0), "items", value, (), value
            )
        else:
            read = lambda: [*base.__iter__(value)]  # noqa: E731
            self._gauge(place.leak(base.__name__), read, partial(_refill, value))
        if type(value) is not base and namespace(value):
            self._enter_object(place, value)

    def _enter_function(self, place: Place, function: types.FunctionType) -> None:
        if namespace(function):
            self._enter_object(place, function)
        if place.own:
            code = function.__code__
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                inner = place.within(f"{place.name}.<closure>")
                self._slot(inner, name, vars(types.CellType)["cell_contents"], cell)
            self._add_inside(place, f"{place.name}.__defaults__", function.__defaults__)

    def _enter_object(self, place: Place, value: object) -> None:
        if (held := namespace(value)) is not NO_ATTRIBUTES:
            self.leave_out(held)
            self._hold(place, "attributes", value, held.keys(), held.values())
        for cls in mro(type(value)):
            for name, slot in class_dict(cls).items() if "__slots__" in class_dict(cls) else ():
                if type(slot) is types.MemberDescriptorType:
                    self._slot(place, name, slot, value)

    def _is_worth_entering(self, value: object) -> bool:
        if issubclass(type(value), types.ModuleType):
            return True
        is_class = issubclass(type(value), type)
        home = class_dict(value if is_class else type(value)).get("__module__", "")
        return type(home) is str and home.partition(".")[0] not in _NEVER_ENTERED

    def _add_inside(self, place: Place, name: str, value: object) -> None:
        if place.depth > 0 and not _is_listed_module(value):
            self.add(place.within(name), value)

    def _slot(self, place: Place, name: str, slot: Any, owner: object) -> None:
        def put(old: object) -> None:
            slot.__delete__(owner) if old is ABSENT else slot.__set__(owner, old)

        read, name = partial(_or_absent, partial(slot.__get__, owner)), f"{place.name}.{name}"
        self._gauge(place.leak("attribute", name), read, put)
        self._add_inside(place, name, read())

    def _gauge(self, leak: Leak, read: Callable[[], object], put: Callable[[Any], object]) -> None:
        self._gauges.append(_Gauge(leak, read, put, read()))
        self._values[leak.own] += 10  # it costs as much to compare

    def set_variable(self, variable: ContextVar[Any], value: object) -> None:
        values, self.context = {**self.context, variable: value}, Context()
        for each, held in values.items():
            if held is not ABSENT:
                self.context.run(each.set, held)

    def _hold(self, place: Place, style: str, target: object, keys: Any, values: Any) -> None:
        holder = _Holder(place, style, target, keys, values, list(keys), list(values))
        if len(self._blocks[-1].holders) == _BLOCK_SIZE:
            self._blocks.append(_Block())
        self._blocks[-1].add(holder)
        self._values[place.own] += len(holder.old_values)
        self._descend(holder)

    def _descend(self, holder: _Holder) -> None:
        keys = holder.old_keys
        for number, value in enumerate(holder.old_values if holder.place.depth > 0 else ()):
            if address(type(value)) not in _PLAIN and address(value) not in self._seen:
                name = holder.entry_name(keys[number] if number < len(keys) else None, number)
                if name and (not name.endswith("__") or type(value) is _CACHED_FUNCTION):
                    self._add_inside(holder.place, name, value)

    def changes(self, accept: bool) -> Changes:
        """With `accept`, the next call compares with what is there now."""
        found: Changes = {}
        for gauge in self._gauges:
            if (now := gauge.read()) is not gauge.old and not alike(gauge.old, now):
                found[gauge.leak] = partial(gauge.put, gauge.old)
                gauge.old = now if accept else gauge.old
        with contextlib.suppress(RuntimeError):  # a thread is changing something as we look
            for block in [each for each in self._blocks if not each.is_unchanged]:
                for holder in block.holders:
                    found.update(self._compare(holder, accept))
                block.accept()
            if accept:
                self.walk()
        return found

    def _compare(self, holder: _Holder, accept: bool) -> Iterator[tuple[Leak, Undo]]:
        old_keys, old_values, place = holder.old_keys, holder.old_values, holder.place
        same_values = len(old_values) == len(holder.values) and all(
            map(is_, holder.values, old_values)
        )
        if same_values and all(map(is_, holder.keys, old_keys)):
            return
        keys, values = list(holder.keys), list(holder.values)
        if holder.style == "items" and not alike(old_values, values):
            leak = place.leak(type(holder.target).__name__, detail="" if old_values else "empty")
            yield leak, partial(_refill, holder.target, old_values)
        before, after = _entries(old_keys, old_values), _entries(keys, values)
        for number, (label, (key, _)) in enumerate((before | after).items()):
            old, new = (side.get(label, (key, ABSENT))[1] for side in (before, after))
            is_import = old is ABSENT and issubclass(type(new), types.ModuleType)
            if not is_import and not alike(old, new) and (name := holder.entry_name(key, number)):
                kind = "attribute" if holder.style == "attributes" else "dict"
                fresh = kind == "dict" and _base(new) and address(new) not in self._seen
                detail = _sort_of(old) if old is not ABSENT else "fresh" if fresh else "new"
                yield (
                    place.leak(kind, name, detail),
                    partial(self._undo, holder, name, key, old, new),
                )
        if accept:
            holder.old_keys, holder.old_values = keys, values
            self._descend(holder)

    def _undo(self, holder: _Holder, name: str, key: object, old: object, new: object) -> None:
        if name in self._fresh:  # whatever made it may hold it too
            _refill(new, [])
        _put(holder.target, holder.style, key, old)


def _is_listed_module(value: object) -> bool:
    """Those are reached under their own names. One made by hand is an object like any other."""
    if not issubclass(type(value), types.ModuleType):
        return False
    name = namespace(value).get("__name__")
    return type(name) is str and sys.modules.get(name) is value


def _sort_of(value: object) -> str:
    if issubclass(type(value), (staticmethod, classmethod, property)):
        return "descriptor"
    return "code" if callable(value) else ""


def _entries(keys: list[Any], values: list[Any]) -> dict[object, tuple[Any, Any]]:
    pairs = zip(keys, values, strict=False)
    return {key if _is_plain(key) else (address(key),): (key, value) for key, value in pairs}
