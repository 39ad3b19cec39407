"""See which process state a test leaves changed. No code of the project's is run."""

from __future__ import annotations

import logging
import os
import random
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextvars import copy_context
from functools import partial
from typing import Any

from pytest_flakedetect.addresses import address
from pytest_flakedetect.engine import internals
from pytest_flakedetect.engine.attributes import namespace
from pytest_flakedetect.engine.jobs import Leak
from pytest_flakedetect.engine.worker.graph import ABSENT, Changes, ObjectGraph, Place, alike
from pytest_flakedetect.factors.random_seed import Seeder
from pytest_flakedetect.paths import is_installed

Reading = tuple[Leak, object, Callable[[Any], object]]  # with the way to put a value back

# Patches often land here, even when the project does not import them by name.
_ALWAYS_WATCHED = ("builtins", "time", "datetime", "os", "socket", "subprocess", "uuid", "random")
_NEVER_WATCHED = ("pytest", "_pytest", "pluggy", "pytest_flakedetect", "logging", "warnings")
_PRISTINE_LOGGER = {"level": 0, "propagate": True, "disabled": False, "handlers": [], "filters": []}
# What is kept outside Python's objects: module, getter, setter.
_SETTINGS = (
    ("os", "getcwd", "chdir"),
    ("sys", "getrecursionlimit", "setrecursionlimit"),
    ("socket", "getdefaulttimeout", "setdefaulttimeout"),
    ("csv", "field_size_limit", "field_size_limit"),
    ("numpy", "geterr", "seterr"),
)
_SYS_LISTS = ("path", "meta_path", "argv")
_DECIMAL_FIELDS = ("prec", "rounding")


class State:
    """The process as it was when this was made."""

    def __init__(self, root: str, only: Collection[Leak] | None = None) -> None:
        self.graph = ObjectGraph(only)
        self.graph.leave_out(sys.modules, *(getattr(sys, name) for name in _SYS_LISTS))
        self.own_modules: set[str] = set()
        self._root = os.path.join(root, "")
        self._environ, self._random_state = os.environ, random.getstate
        self._settings = [
            (f"{module}.{getter}()", f"{module}.{setter}", held[getter], held[setter])
            for module, getter, setter in _SETTINGS
            if getter in (held := namespace(sys.modules.get(module)))
        ]
        self._modules = dict(sys.modules)
        self._variables, self._encoded = dict(os.environ), self._encoded_variables()
        self._watched: dict[str, object] = {}
        self.watch_new_modules()
        self._readings = {leak: (value, put) for leak, value, put in self._read()}

    def is_own(self, file: object) -> bool:
        return type(file) is str and file.startswith(self._root) and not is_installed(file)

    def watch_new_modules(self) -> None:
        # They are listed as their imports ended, so the first to hold an object is its home.
        known, self._watched = self._watched, dict(sys.modules)
        new = {name: each for name, each in self._watched.items() if known.get(name) is not each}
        self.own_modules |= {n for n, m in new.items() if self.is_own(namespace(m).get("__file__"))}
        depths = self._depths(new)
        for name in sorted(depths, key=self._is_test_module):
            depth = depths[name]
            if name.partition(".")[0] not in _NEVER_WATCHED:
                place = Place(name, name, name in self.own_modules, 0 if name == "sys" else depth)
                self.graph.add(place, self._watched[name])
        self.graph.walk()

    def _is_test_module(self, name: str) -> bool:
        """With --import-mode=importlib, those are listed before what they import."""
        return internals.rewrites_asserts(namespace(self._watched[name]).get("__loader__"))

    def _depths(self, new: dict[str, object]) -> dict[str, int]:
        """Which modules to watch, and how many levels deep."""
        return {name: 7 if name in self.own_modules else 5 for name in new if name != "__main__"}

    def differences(self, accept: bool = False) -> Changes:
        before, after = self._readings, {leak: (value, put) for leak, value, put in self._read()}
        found = self._variable_changes(accept)
        for leak, (_, put) in (before | after).items():
            old, new = (side.get(leak, (ABSENT,))[0] for side in (before, after))
            if not alike(old, new):
                found[leak] = partial(put, old)
        found |= self.graph.changes(accept) | self._module_changes()
        if accept:
            self._readings = after
            if self._modules != sys.modules:
                self._modules = dict(sys.modules)
                self.watch_new_modules()
        return found

    def _read(self) -> Iterator[Reading]:
        for thread in threading.enumerate():
            leak = Leak(f"thread {namespace(thread).get('_name')!r}", "threads")
            yield leak, True, partial(_end_thread, thread)
        for name, setter, read, put in self._settings:
            try:
                now = read()
            except OSError:  # the working directory is gone
                now = None
            yield Leak(name, "setting", detail=setter), now, partial(_call_with, put)
        for name in _SYS_LISTS:
            leak = Leak(f"sys.{name}", "list", "sys", f"sys.{name}")
            yield leak, [*getattr(sys, name)], partial(setattr, sys, name)
        leak = Leak("random.getstate()", "setting", detail="random.setstate")
        yield leak, self._read_random(), random.setstate
        if decimal := sys.modules.get("_decimal"):
            for name in _DECIMAL_FIELDS:
                context, holder = decimal.getcontext(), "decimal.getcontext()"
                if (now := getattr(context, name)) != (
                    usual := getattr(decimal.DefaultContext, name)
                ):
                    leak = Leak(f"{holder}.{name}", "attribute", "decimal", holder)
                    yield leak, now, partial(_put_or, partial(setattr, context, name), usual)
        yield from _read_logging()
        yield from self._read_context()

    def _read_context(self) -> Iterator[Reading]:
        """A variable that a test caused to be made is in nothing that was there before."""
        for variable, value in copy_context().items():
            put = partial(self.graph.set_variable, variable)
            yield Leak(f"ContextVar({variable.name!r})", "context"), value, put

    def _read_random(self) -> object:
        return self._random_state()

    def _encoded_variables(self) -> dict[Any, Any]:
        """Decoding them all would take longer than most tests."""
        return dict(namespace(self._environ).get("_data", self._environ))

    def _variable_changes(self, accept: bool) -> Changes:
        if (encoded := self._encoded_variables()) == self._encoded:
            return {}
        before, now = self._variables, dict(self._environ)
        if accept:
            self._variables, self._encoded = now, encoded
        return {
            Leak(f"os.environ[{name!r}]", "environ", "os", "os.environ"): partial(
                self._put_variable, name, before.get(name, ABSENT)
            )
            for name in before | now
            if before.get(name) != now.get(name) and name != "PYTEST_CURRENT_TEST"
        }

    def _put_variable(self, name: str, value: Any) -> None:
        self._environ.pop(name) if value is ABSENT else self._environ.update({name: value})
        if name == "TZ":  # the C library reads it only when told to
            getattr(time, "tzset", bool)()

    def _module_changes(self) -> Changes:
        now, before = dict(sys.modules), self._modules
        return {
            Leak(
                f"sys.modules[{name!r}]",
                "dict" if name in before or _is_stub(now[name]) else "import",
                "sys",
                "sys.modules",
                "" if name in before else "new",
                own=name in self.own_modules,
            ): partial(_put_module, name, before.get(name, ABSENT))
            for name in (() if before == now else before | now)
            if before.get(name, ABSENT) is not now.get(name, ABSENT)
        }


class StateWatch(State):
    """Quick enough to ask after every test of a suite."""

    def __init__(self, root: str, seeder: Seeder | None) -> None:
        self._seeder = seeder
        super().__init__(root)

    def changes(self, made_files: Iterable[str]) -> list[Leak]:
        """What differs since the last call."""
        found = list(self.differences(accept=True))
        imports = [leak for leak in found if leak.kind == "import"]
        files = [Leak(path.removeprefix(self._root), "file") for path in made_files]
        return [*(leak for leak in found if leak.kind != "import"), *imports[-5:], *files][:50]

    def _read_context(self) -> Iterator[Reading]:
        return iter(())

    def _read_random(self) -> object:
        return self._random_state() if self._seeder and self._seeder.project_seeds else None

    def _depths(self, new: dict[str, object]) -> dict[str, int]:
        used = {address(new[name]) for name in _ALWAYS_WATCHED if name in new}
        for name in self.own_modules.intersection(new):
            used.update(map(address, namespace(new[name]).values()))
        return {
            name: 4 if name in self.own_modules else int(package not in sys.stdlib_module_names)
            for name, module in self._watched.items()
            if name in self.own_modules or address(module) in used
            if (package := name.partition(".")[0]) != "sys"
        }


def _call_with(put: Callable[..., object], value: Any) -> None:
    put(**value) if type(value) is dict else put(value)


def _put_or(put: Callable[[Any], object], usual: object, value: object) -> None:
    put(usual if value is ABSENT else value)


def _is_stub(module: object) -> bool:
    return namespace(module).get("__spec__") is None


def _put_module(name: str, module: Any) -> None:
    package, _, last = name.rpartition(".")
    siblings, gone = namespace(sys.modules.get(package)), sys.modules.pop(name, None)
    if last in siblings and siblings[last] is gone:
        del siblings[last]
    if module is not ABSENT:
        sys.modules[name] = module
        if siblings:
            siblings.setdefault(last, module)


def _end_thread(thread: threading.Thread, _: object) -> None:
    """Fit only for a trial's process, which is thrown away."""
    import ctypes

    hook, threading.excepthook = threading.excepthook, lambda _: None
    ending = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(*ending)
    thread.join(1)
    threading.excepthook = hook


def _read_logging() -> Iterator[Reading]:
    leak = Leak("logging.root.manager.disable", "setting", detail="logging.disable")
    yield leak, logging.root.manager.disable, logging.disable
    for name, logger in [("", logging.root), *logging.root.manager.loggerDict.items()]:
        if not issubclass(type(logger), logging.Logger):
            continue
        fields = namespace(logger)
        for field, usual in _PRISTINE_LOGGER.items():
            if (value := fields[field]) != usual:
                holder = f"logging.getLogger({name!r})"
                if type(value) is list:
                    value = [x for x in value if not type(x).__module__.startswith("_pytest")]
                put: Any = partial(fields.__setitem__, field)
                put = partial(logging.Logger.setLevel, logger) if field == "level" else put  # type: ignore[arg-type]
                if value != usual:
                    leak = Leak(f"{holder}.{field}", "logging", "logging", holder)
                    yield leak, value, partial(_put_or, put, [] if usual == [] else usual)
                for number, handler in enumerate(value if field == "handlers" else ()):
                    yield from _read_handler(f"{holder}.handlers[{number}]", handler)


def _read_handler(holder: str, handler: object) -> Iterator[Reading]:
    fields = namespace(handler)
    for field in fields.keys() & {"formatter", "stream", "level"}:
        leak = Leak(f"{holder}.{field}", "attribute", "logging", holder)
        yield (
            leak,
            fields[field],
            partial(_put_or, partial(fields.__setitem__, field), fields[field]),
        )
