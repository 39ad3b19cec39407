"""Guard a process on Linux: its parent judges each system call that may change something.

It has to be the parent, since many systems let only an ancestor read a process's memory.
"""

from __future__ import annotations

import _socket
import _thread
import contextlib
import errno
import faulthandler
import os
import resource
import signal
import struct
import sys
from collections.abc import Callable, Iterator
from typing import NoReturn

from pytest_flakedetect.engine import processes, system
from pytest_flakedetect.engine.guard import seccomp
from pytest_flakedetect.engine.guard.rules import Kind, Obstacle, Rules

assert sys.platform == "linux"  # type checkers skip the rest elsewhere

from pytest_flakedetect.engine.guard.calls import Inspector, NobodyListens  # noqa: E402

# Taken now, before eventlet or gevent can replace them. They leave `_socket` alone.
fork, waitpid = os.fork, os.waitpid
get_native_id, start_new_thread = _thread.get_native_id, _thread.start_new_thread

_PASSED_ON = {signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP}
_AWAITED = {signal.SIGCHLD, *_PASSED_ON}
_DESCRIPTOR = struct.Struct("i")
_ALLOW, _TRUST, _DISTRUST = b"a", b"t", b"d"


class Supervised:
    """The guarded process's line to its supervisor."""

    def __init__(self, line: _socket.socket) -> None:
        self._line = line

    def allow(self, path: str) -> None:
        self._line.send(_ALLOW + os.fsencode(path))

    @contextlib.contextmanager
    def trusting(self) -> Iterator[None]:
        self._line.send(_TRUST + b"%d" % get_native_id())
        try:
            yield
        finally:
            self._line.send(_DISTRUST + b"%d" % get_native_id())


def supervise(
    rules: Rules,
    enforce: bool,
    tell: Callable[[Obstacle], None],
    afterwards: Callable[[], int | None],
) -> Supervised | None:
    """Returns only in a new child, with None if no guard can be set. The parent ends as it does."""
    parents_end, childs_end = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    strangers = processes.children(os.getpid()) if system.has_children() else set()
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    seccomp.adopt_orphans()
    if child := fork():
        childs_end.close()
        start_new_thread(_Judge(parents_end, rules, enforce, tell).serve, ())
        status = _wait_for(child)
        _end_descendants(strangers)
        for number in _PASSED_ON & signal.sigpending():  # too late to pass on
            signal.sigwait({number})
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        if (code := afterwards()) is not None:
            os._exit(code)
        _end_as(status)
    parents_end.close()
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
    seccomp.end_with_parent(signal.SIGKILL)
    if (listener := seccomp.install()) is None:
        childs_end.close()
        return None
    rights = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, _DESCRIPTOR.pack(listener))
    childs_end.sendmsg([b"."], [rights])
    os.close(listener)
    return Supervised(childs_end)


class _Judge:
    def __init__(
        self, line: _socket.socket, rules: Rules, enforce: bool, tell: Callable[[Obstacle], None]
    ) -> None:
        self._line = line
        self._rules = rules
        self._inspector = Inspector(rules)
        self._enforce = enforce
        self._tell = tell
        self._trusted: set[int] = set()

    def serve(self) -> None:
        self._line.settimeout(None)  # the project may have set a default
        for _, _, data in self._line.recvmsg(1, _socket.CMSG_SPACE(_DESCRIPTOR.size))[1]:
            (listener,) = _DESCRIPTOR.unpack(data)
            try:
                for call in seccomp.paused_calls(listener):
                    error = self._error_for(call)
                    seccomp.answer(listener, call, error if self._enforce else 0)
            finally:
                os.close(listener)  # later calls then fail, and do not wait for ever

    def _error_for(self, call: seccomp.Call) -> int:
        self._hear()
        try:
            obstacle = None if call.thread in self._trusted else self._inspector.obstacle_to(call)
        except NobodyListens:
            return errno.ECONNREFUSED
        except FileNotFoundError:  # a descriptor that is not open, or a caller that has ended
            return errno.EBADF
        except Exception:
            obstacle = Obstacle(Kind.UNSEEN, "a process that hides its memory")
        if obstacle is None:
            return 0
        self._tell(obstacle)
        return errno.EACCES

    def _hear(self) -> None:
        with contextlib.suppress(OSError):  # there is no more
            while message := self._line.recv(8192, _socket.MSG_DONTWAIT):
                word, value = message[:1], message[1:]
                if word == _ALLOW:
                    self._rules.allow(os.fsdecode(value))
                elif word == _TRUST:
                    self._trusted.add(int(value))
                else:
                    self._trusted.discard(int(value))


def _wait_for(child: int) -> int:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    while True:
        pid, status = waitpid(-1, os.WNOHANG)
        if pid == child:
            return status
        if pid == 0:
            received = signal.sigwaitinfo(_AWAITED)
            # A signal from the terminal has no sender, and has reached the child by itself.
            if received.si_signo in _PASSED_ON and received.si_pid:
                os.kill(child, received.si_signo)


def _end_descendants(strangers: set[int]) -> None:
    """With nobody to answer their calls, they could only fail."""
    while system.has_children() and (left := processes.children(os.getpid()) - strangers):
        for pid in left:
            os.kill(pid, signal.SIGKILL)
            waitpid(pid, 0)


def _end_as(status: int) -> NoReturn:
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):  # SIGKILL has no handler
            signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
    os._exit(os.WEXITSTATUS(status))
