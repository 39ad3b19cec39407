"""Everything that differs between Linux, macOS and Windows."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import mmap
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any


def has_fork() -> bool:
    return hasattr(os, "fork")


def why_no_fork() -> str | None:
    if not has_fork():
        return "this platform has no fork"
    if sys.platform == "darwin":
        return "macOS system libraries do not survive a fork"
    return None


def tell_child(pipe: IO[bytes], data: bytes) -> None:
    """Write all of it, unless the child has ended."""
    # Past the pipe's own `write`, since eventlet's retries a broken pipe for ever.
    with (
        contextlib.suppress(OSError, ValueError),
        io.FileIO(pipe.fileno(), "w", closefd=False) as raw,
    ):
        while data:
            data = data[raw.write(data) :]


def signals(*names: str) -> list[int]:
    """Those of them that this platform has."""
    return [getattr(signal, name) for name in names if hasattr(signal, name)]


@contextlib.contextmanager
def handling(names: Sequence[str], action: Callable[[], object]) -> Iterator[None]:
    """Answer these signals, unless they are ignored, as nohup does."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = signals(*names) if in_main_thread else ()
    before = {
        number: signal.signal(number, lambda *_: action())
        for number in numbers
        if number == signal.SIGINT or signal.getsignal(number) is not signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with code {status}"
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"was killed by signal {-status}"


def usable_cores(root: str = "/") -> int:
    """Those that this process may run on, within its container's share of their time."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = [len(affinity(0)) if affinity else os.cpu_count() or 1]
    for folder in _control_groups(root):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # not there, or "max"
                figures = " ".join((folder / name).read_text("ascii") for name in names)
                quota, period = map(int, figures.split())
                cores += [max(1, quota // period)] if quota > 0 else []
    return min(cores)


def _control_groups(root: str) -> Iterator[Path]:
    """The folders of this process's groups and of those around them, in either version's layout."""
    with contextlib.suppress(OSError):
        for line in Path(root, "proc/self/cgroup").read_text("utf-8").splitlines():
            _, kinds, group = line.split(":", 2)
            for each in (Path(group), *Path(group).parents):
                yield Path(root, "sys/fs/cgroup", kinds, *each.parts[1:])


def available_memory() -> int | None:
    with contextlib.suppress(OSError), open("/proc/meminfo", encoding="ascii") as lines:
        for line in lines:
            if line.startswith("MemAvailable:"):
                return int(line.split()[1]) * 1024
    return None


def resident_bytes() -> int:
    """The memory that this process holds, or 0 where the system does not tell."""
    with contextlib.suppress(OSError), open("/proc/self/statm", encoding="ascii") as figures:
        return int(figures.read().split()[1]) * mmap.PAGESIZE
    return 0


def memory_limit(root: str = "/") -> int | None:
    """The least limit of this process's control groups."""
    limits = []
    for folder in _control_groups(root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):  # not there, or "max"
                limits.append(int((folder / name).read_text("ascii")))
    return min((each for each in limits if each < 1 << 60), default=None)


def steady_clock() -> Callable[[], float]:
    """A clock that stands while this process queues for a core, where the system tells."""
    monotonic, read = time.monotonic, getattr(os, "pread", None)
    try:
        figures = os.open("/proc/self/schedstat", os.O_RDONLY)
    except OSError:
        return monotonic

    def clock() -> float:
        with contextlib.suppress(OSError, ValueError, IndexError, TypeError):
            return monotonic() - int(read(figures, 100, 0).split()[1]) / 1e9  # type: ignore[misc]
        return monotonic()

    return clock


def native_threads() -> list[str]:
    """The names of this process's other threads, where the system tells."""
    names = []
    with contextlib.suppress(OSError):
        for task in os.listdir("/proc/self/task"):
            if int(task) != os.getpid():
                with open(f"/proc/self/task/{task}/comm", encoding="utf-8") as name:
                    names.append(name.read().strip())
    return names


def descriptor_target(descriptor: int) -> str:
    try:
        return os.readlink(f"/proc/self/fd/{descriptor}")
    except OSError:
        return f"descriptor {descriptor}"


def open_descriptors() -> Iterator[tuple[int, os.stat_result]]:
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = os.listdir("/dev/fd")
    for name in names:
        with contextlib.suppress(OSError):
            yield int(name), os.fstat(int(name))


if sys.platform == "win32":
    import _winapi
    import msvcrt

    OWN_GROUP: dict[str, Any] = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}

    def readable(descriptor: int, seconds: float) -> bool:
        end = time.monotonic() + seconds
        while True:
            try:
                if _winapi.PeekNamedPipe(msvcrt.get_osfhandle(descriptor), 0)[0]:
                    return True
            except OSError:  # closed, which the next read reports
                return True
            if time.monotonic() >= end:
                return False
            time.sleep(0.002)

    def kill_group(pid: int) -> None:
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)

    def kill_leftovers(pid: int) -> None:
        """An ended process's id may already be another's, and its children cannot be found."""

    def interrupt(pid: int) -> None:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.CTRL_BREAK_EVENT)

    def ask_for_stacks(pid: int) -> None:
        """The round's own timer has dumped them already."""

    def freeze_group(pid: int, frozen: bool) -> None:
        """Nothing here suspends a process and its children."""

    def has_ended(pid: int) -> bool:
        try:
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        except OSError:
            return True
        try:
            return _winapi.WaitForSingleObject(handle, 0) != _winapi.WAIT_TIMEOUT
        finally:
            _winapi.CloseHandle(handle)

    def suspend() -> None:
        """There is no Ctrl-Z here."""

    def prepare_round_process(log: int) -> Callable[[float], None] | None:
        signal.signal(signal.SIGBREAK, signal.default_int_handler)
        return lambda seconds: faulthandler.dump_traceback_later(seconds, file=log)

    def fork_into_own_group() -> int:
        raise OSError("this platform has no fork")

    def new_named_pipe(path: str) -> IO[bytes]:
        raise OSError("this platform has no named pipes")

    def reap_if_ended(pid: int) -> None:
        """An ended process leaves nothing to reap here."""

    def has_children() -> bool:
        return False

    def only_appends(descriptor: int) -> bool:
        return False

    def may_write(descriptor: int) -> bool:
        return True

else:
    import fcntl
    import select

    OWN_GROUP: dict[str, Any] = {"start_new_session": True}

    _new_poll = select.poll  # eventlet and gevent take it out of the module

    def readable(descriptor: int, seconds: float) -> bool:
        poll = _new_poll()
        poll.register(descriptor, select.POLLIN)
        return bool(poll.poll(seconds * 1000))

    def kill_group(pid: int) -> None:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)

    kill_leftovers = kill_group

    def interrupt(pid: int) -> None:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGINT)

    def ask_for_stacks(pid: int) -> None:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGQUIT)
        time.sleep(0.2)

    def freeze_group(pid: int, frozen: bool) -> None:
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGSTOP if frozen else signal.SIGCONT)

    def has_ended(pid: int) -> bool:
        try:
            os.kill(pid, 0)
        except OSError:
            return True
        with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as status:
            return status.read().rpartition(b") ")[2].startswith(b"Z")
        return False

    def suspend() -> None:
        os.kill(os.getpid(), signal.SIGSTOP)

    def prepare_round_process(log: int) -> Callable[[float], None] | None:
        """Answer `interrupt` and `ask_for_stacks`. Any result is a timer to arm for each test."""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        faulthandler.register(signal.SIGQUIT, file=log)
        return None

    def fork_into_own_group() -> int:
        pid = os.fork()
        if pid == 0:
            os.setsid()
        return pid

    def new_named_pipe(path: str) -> IO[bytes]:
        """Gives the end to read from."""
        os.mkfifo(path)
        return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", 0)

    def reap_if_ended(pid: int) -> None:
        os.waitpid(pid, os.WNOHANG)

    def has_children() -> bool:
        waitid = getattr(os, "waitid", None)
        if waitid is None:
            return False
        try:
            return waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
        except ChildProcessError:
            return False

    def only_appends(descriptor: int) -> bool:
        flags = fcntl.fcntl(descriptor, fcntl.F_GETFL)
        return bool(flags & os.O_APPEND) and flags & os.O_ACCMODE == os.O_WRONLY

    def may_write(descriptor: int) -> bool:
        return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
