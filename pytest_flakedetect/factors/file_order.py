"""The order in which a folder is listed, which differs from disk to disk."""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from pytest_flakedetect.factors.base import Contact, Factor, Target, Words
from pytest_flakedetect.factors.setting import AtSites, Intervention, Setting
from pytest_flakedetect.factors.sites import Sites, at
from pytest_flakedetect.factors.stand_ins import Entries, put_in_place_of_os

ORDERS = {
    "reversed": "in reverse order of name",
    "sorted": "in order of name",
    "alternating": "in one order, and the next folder in another",
    "shuffled": "in no particular order",
    "as-is": "as this disk does",
}


class FileOrder(Factor):
    name = "file-order"
    watches = frozenset({"os.listdir", "os.scandir"})
    words = Words(
        noun="listing order",
        verb="lists a folder",
        advice="sort the listing, or compare without regard to order",
    )

    def check(self, value: str) -> None:
        if value.partition("@")[0] not in ORDERS:
            raise ValueError(f"give one of {', '.join(ORDERS)}")

    def setting(self, value: str, sites: Sites) -> Setting:
        return Lister(value, sites)

    def values(self, contact: Contact, target: Target) -> Sequence[str]:
        return list(ORDERS)[:-1]

    def controls(self, value: str) -> Sequence[str]:
        return ["as-is"]

    def narrowed(self, value: str, lines: Sequence[str]) -> str:
        return at(value, lines)

    def describe(self, value: str) -> str:
        return f"fails on a disk that lists a folder {ORDERS[value.partition('@')[0]]}"


class Lister(AtSites):
    """Each folder keeps one order, as on a real disk."""

    def __init__(self, value: str, sites: Sites) -> None:
        super().__init__(value, sites)
        self._folders: dict[tuple[int, int], int] = {}
        self._stat, self._encode = os.stat, os.fsencode
        self._listdir, self._scandir = os.listdir, os.scandir
        put_in_place_of_os(self.listdir)
        put_in_place_of_os(self.scandir)

    def listdir(self, path: Any = None) -> list[Any]:
        return self._ordered(path, self._listdir(path), self._encode)

    def scandir(self, path: Any = None) -> Entries:
        with self._scandir(path) as found:
            return Entries(self._ordered(path, list(found), lambda e: self._encode(e.name)))

    def _ordered(self, path: Any, entries: list[Any], name: Callable[[Any], bytes]) -> list[Any]:
        if len(entries) < 2 or not self.acts_at(self.sites.of(sys._getframe(2))):
            return entries
        # Counted, since a temporary folder's path is another in the replay.
        status = self._stat("." if path is None else path)
        number = self._folders.setdefault((status.st_dev, status.st_ino), len(self._folders))
        if self.value == "shuffled":
            entries.sort(key=lambda entry: zlib.crc32(name(entry), number) * 2_654_435_761 % 2**32)
        elif self.value != "as-is":
            backwards = self.value == "reversed" or (self.value == "alternating" and number % 2)
            entries.sort(key=name, reverse=bool(backwards))
        return entries

    def take(self) -> Intervention:
        self._folders.clear()
        return super().take()


FACTOR = FileOrder()
