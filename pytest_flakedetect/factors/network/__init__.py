"""A fixed port that another program holds, and a remote host that refuses or is slow.

A value reads "port 8000 is taken", "api.example.com refuses" or "api.example.com is slow".
Each is made up inside the process, and under the guard, so that no server hears of it.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence

from pytest_flakedetect.factors.base import Contact, Factor, Needs, Refined, Target, Words
from pytest_flakedetect.factors.network.sockets import (
    EVERY_HOST,
    EVERY_PORT,
    FREE,
    REFUSES,
    SLOW,
    TAKEN,
    SocketWatcher,
    TakenPort,
    UnreachableHosts,
)
from pytest_flakedetect.factors.setting import Setting
from pytest_flakedetect.factors.sites import Sites

MOST_PORTS = 3  # of one test
_OF_A_PORT = re.compile(rf"(port \d+|{EVERY_PORT}) ({TAKEN}|{FREE})")
_OF_HOSTS = re.compile(rf"({EVERY_HOST}|\S+) ({REFUSES}|{SLOW})")


def _parse(value: str) -> tuple[str, str]:
    """The port or the hosts, and what is the matter with them."""
    match = _OF_A_PORT.fullmatch(value) or _OF_HOSTS.fullmatch(value)
    if match is None:
        raise ValueError(f'give "port 8000 {TAKEN}", "HOST {REFUSES}" or "HOST {SLOW}"')
    return match[1], match[2]


class Network(Factor):
    name = "network"
    watches: frozenset[str] = frozenset()  # a function's name does not tell the address
    words = Words(
        noun="network fault",
        verb="opens the socket",
        advice="bind port 0 and ask the socket for its number, and give a remote host a stand-in",
    )

    def watcher(self, sites: Sites) -> Setting:
        return SocketWatcher(sites)

    def check(self, value: str) -> None:
        _parse(value)

    def needs(self, value: str) -> Needs:
        return Needs(guard=True, own_imports=False, offline=_parse(value)[1] in (REFUSES, SLOW))

    def setting(self, value: str, sites: Sites) -> Setting:
        subject, state = _parse(value)
        kind = TakenPort if state in (TAKEN, FREE) else UnreachableHosts
        return kind(subject, state, sites)

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        ports = [name for name in contact.calls if name != EVERY_HOST]
        values = [f"{port} {TAKEN}" for port in ports[:MOST_PORTS]]
        if EVERY_HOST in contact.calls:
            values += [f"{EVERY_HOST} {REFUSES}", f"{EVERY_HOST} {SLOW}"]
        return values if target.has_passed else []

    def controls(self, value: str) -> Sequence[str]:
        """A host has none, since a run in which it answers is one more request to it."""
        subject, state = _parse(value)
        return [f"{subject} {FREE}"] if state == TAKEN else []

    def refine(self, value: str, contact: Contact, fails: Callable[[str], bool]) -> Refined | None:
        # A probe names the hosts that it has refused. Without any, the failure is not their doing.
        return None if _parse(value)[0] == EVERY_HOST else Refined(value)

    def neighbours(self, value: str) -> Sequence[str]:
        state = _parse(value)[1]
        return [f"{EVERY_PORT if state == TAKEN else EVERY_HOST} {state}"]

    def describe(self, value: str) -> str:
        subject, state = _parse(value)
        if state in (TAKEN, FREE):
            return f"fails if another program holds {subject}"
        first, *others = subject.split(",")
        what = "refuses the connection" if state == REFUSES else "is too slow to answer"
        return f"fails if {first} {what}" + (f", and {' and '.join(others)} too" if others else "")


FACTOR = Network()
