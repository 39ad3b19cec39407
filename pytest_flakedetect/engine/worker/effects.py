"""Notice effects on the world outside the process, through Python's audit events."""

from __future__ import annotations

import contextlib
import gc
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from pytest_flakedetect.engine import internals, messages
from pytest_flakedetect.engine.guard.unseen import LOADING, obstacle_to_loading
from pytest_flakedetect.engine.worker.channel import Channel

MOST_PATHS_A_TEST = 200
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT
# Event -> which of its arguments is a path that it may create.
_CREATING = {
    **dict.fromkeys(("open", "os.mkdir", "sqlite3.connect"), 0),
    **dict.fromkeys(("os.rename", "os.link", "os.symlink", "_winapi.CopyFile2"), 1),
}
_REMOVING = ("os.remove", "os.rmdir", "shutil.rmtree")
_CHANGING = ("os.truncate", "os.chmod")
# Event -> its argument for an open folder, to which the path is then relative.
_FOLDER_ARGUMENT = {"os.mkdir": 2, "os.remove": 1, "os.rmdir": 1}
_STARTING = ("subprocess.Popen", "os.system", "os.posix_spawn")
_CONNECTING = ("socket.connect", "socket.bind")
_RANDOM_NAMES = ("tempfile.mkstemp", "tempfile.mkdtemp")
_EVENTS = frozenset((*_CREATING, *_REMOVING, *_CHANGING, *_STARTING, *_CONNECTING, *_RANDOM_NAMES))
_SEARCHING_MEMORY = ("gc.get_referrers", "gc.get_objects")
_CACHES = ("__pycache__", ".pytest_cache", "pytest-cache-files-", ".hypothesis", ":memory:")


class Escape(PermissionError):
    """A test in a copy of the project tried to write into the original."""


@contextlib.contextmanager
def noting_effects() -> Iterator[list[str]]:
    """Lists what the code inside does that may reach beyond this process."""
    seen: list[str] = []
    events = set(_EVENTS)

    def hook(event: str, args: tuple[Any, ...]) -> None:
        if event not in events:
            return
        names_a_write = event != "open" or (args[2] & _WRITING and type(args[0]) is not int)
        if names_a_write and not any(cache in str(args[0]) for cache in _CACHES):
            seen.append(event)

    sys.addaudithook(hook)
    try:
        yield seen
    finally:
        events.clear()  # a hook cannot be removed


def fixture_at_work() -> tuple[bool, str]:
    """Whether a teardown may undo what is done now, and the shared fixture that does it."""
    undoes = False
    for frame, _ in traceback.walk_stack(None):
        undoes |= frame.f_code.co_name == "call_fixture_func" and "generator" in frame.f_locals
        if frame.f_code.co_name in ("execute", "finish"):
            owner = frame.f_locals.get("self")
            if type(owner).__name__ == "FixtureDef":
                return undoes, internals.shared_fixture_name(owner) or ""
    return undoes, ""


def _thaw(event: str, args: tuple[Any, ...]) -> None:
    """What we froze to make forks quick would be missing from the search, but for the youngest."""
    if event != "gc.get_objects" or args[0] != 0:
        gc.unfreeze()


class Effects:
    """During start-up, waits before the first effect. During tests, tells what they write."""

    def __init__(
        self, scratch: str, original: str | None, channel: Channel, wait: Callable[[], object]
    ) -> None:
        """In a copy of the project, `original` is the folder that must not be written to."""
        self.quiet_start = self.starts_with_only_files = True
        self.reached_out = self.may_act_unseen = False
        self._undoable = False
        self._channel = channel
        self._made: dict[str, None] = {}
        self._told: set[tuple[str, str]] = set()
        self._starting = True
        self._wait = wait
        self._scratch = scratch
        self._original = original and os.path.join(os.path.realpath(original), "")
        self._temp = tempfile.gettempdir()
        self._copied = (os.path.join(os.getcwd(), ""), os.path.join(self._temp, ""))
        self._ignored = (*_CACHES, sys.pycache_prefix or _CACHES[0])
        self._random_names: set[str] = set()
        self._lstat, self._getcwd, self._fsdecode = os.lstat, os.getcwd, os.fsdecode
        self._join, self._normalise, self._parent = os.path.join, os.path.normpath, os.path.dirname
        self._events = {*_EVENTS, *LOADING, *_SEARCHING_MEMORY}
        self._real = os.path.realpath
        events, note = self._events, self._note

        def hook(event: str, args: tuple[Any, ...]) -> None:
            if event in events:
                note(event, args)

        sys.addaudithook(hook)

    def stop(self) -> None:
        self._events.intersection_update(_SEARCHING_MEMORY)  # a hook cannot be removed

    def hold(self) -> None:
        if self._starting and self.quiet_start:
            self.quiet_start = False
            self._wait()

    @property
    def has_left_something(self) -> bool:
        """Whether the start-up so far has done what a finish hook might undo."""
        return self._undoable or any(map(self._exists, self._random_names))

    def started(self) -> None:
        self._starting = False

    def _note(self, event: str, args: tuple[Any, ...]) -> None:
        try:
            if event in _FOLDER_ARGUMENT and args[_FOLDER_ARGUMENT[event]] not in (None, -1):
                return
            if event in _SEARCHING_MEMORY:
                _thaw(event, args)
            elif event in LOADING:
                self.may_act_unseen |= bool(obstacle_to_loading(event, args))
            elif event in _RANDOM_NAMES:
                self._random_names.add(self._absolute(args[0]))
            elif event in _STARTING and not self._starting:
                self._tell("process", "")
            elif event in _STARTING or event in _CONNECTING:
                self.reached_out, self._undoable = not self._starting, True
                self.starts_with_only_files &= not self._starting
                self.hold()
                if event == "socket.bind" and not self._starting:
                    self._note_address(args[1])
            elif event != "open" or args[2] & _WRITING:
                self._note_path(event, args)
            elif self._original and not isinstance(args[0], int):
                path = self._absolute(args[0])
                if path.startswith(self._scratch) and not path.endswith((".py", ".pyc")):
                    self._tell_read(path)
        except Escape:
            raise
        except Exception:  # raising here would fail the test's own call
            return

    def _note_address(self, address: Any) -> None:
        if type(address) is tuple and address[1]:
            self._tell("port", f"port {address[1]}")
        elif type(address) is not tuple and not self._is_harmless(self._absolute(address)):
            self._tell("port", f"socket {self._fsdecode(address)}")

    def _note_path(self, event: str, args: tuple[Any, ...]) -> None:
        target = args[_CREATING.get(event, 0)]
        if isinstance(target, int) or not target:
            return
        # What is moved is gone from its place, and is still whoever's it was.
        was_users = event == "os.rename" and self._absolute(args[0]) not in self._made
        if was_users and not self._is_harmless(self._absolute(args[0])):
            self._note_path("os.remove", args)
        else:
            was_users = False
        path = self._absolute(target)
        if self._is_harmless(path):
            return
        if self._original and self._leads_to_original(event, path):
            self._channel.send_at_once(messages.Trouble(f"it writes to {path} from a copy too"))
            raise Escape(f"a trial in a copy of the project may not write to {path}")
        if self._starting:
            self.starts_with_only_files &= path.startswith(self._copied)
            self.hold()
            keeps = event == "os.mkdir" or (event == "open" and args[2] & os.O_APPEND)
            self._undoable |= not (keeps and self._exists(path))
        elif path in self._made or (event == "os.mkdir" and self._exists(path)):
            return
        elif event == "open" and args[2] & os.O_APPEND and self._exists(path):
            self._tell("appended", path)
        elif was_users or event not in _CREATING or self._exists(path):
            self._tell("changed", path)
        else:
            self._made[path] = None
            appends = event == "open" and args[2] & os.O_APPEND
            self._tell("borrowed" if not appends and fixture_at_work()[0] else "made", path)

    def _leads_to_original(self, event: str, path: str) -> bool:
        """A copy only links to what is bulky. Removing or replacing such a link does no harm."""
        follows = event in ("open", "sqlite3.connect", *_CHANGING)
        real = self._real(path) if follows else self._join(self._real(self._parent(path)), "")
        return real.startswith(self._original or "") and self._scratch not in real

    def _absolute(self, target: Any) -> str:
        return str(self._normalise(self._join(self._getcwd(), self._fsdecode(target))))

    def _is_harmless(self, path: str) -> bool:
        """A cache, a device, or what has a name that no other process uses."""
        if path == self._temp or any(part in path for part in self._ignored):
            return True
        if path.startswith("/dev/") or path.lower().endswith(os.sep + os.devnull):
            return True
        if self._original is None and path.startswith(self._scratch):
            return True
        while path not in self._random_names and self._parent(path) != path:
            path = self._parent(path)
        return path in self._random_names

    def _exists(self, path: str) -> bool:
        try:
            self._lstat(path)
        except OSError:
            return False
        return True

    def _tell(self, how: str, path: str) -> None:
        self.reached_out = True
        if self._is_news(how, path):
            # At once, since the process may be killed before its test ends.
            self._channel.send_at_once(messages.Wrote(how, path[:1_000], fixture_at_work()[1]))

    def _tell_read(self, path: str) -> None:
        if not self._starting and self._is_news("read", path):
            self._channel.send_at_once(messages.Wrote("read", path[:1_000], ""))

    def _is_news(self, how: str, path: str) -> bool:
        if (how, path) in self._told or len(self._told) >= MOST_PATHS_A_TEST:
            return False
        self._told.add((how, path))
        return True

    def take_made(self) -> list[str]:
        """The paths that were created since the last call and are still there."""
        made, self._made, self._told = self._made, {}, set()
        return [path for path in made if self._exists(path)]
