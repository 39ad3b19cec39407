"""Turn a fork of a waiting interpreter into an interpreter of its own."""

from __future__ import annotations

import os
import stat

from pytest_flakedetect.engine import system
from pytest_flakedetect.engine.worker.channel import Channel


def open_streams(stem: str) -> tuple[int, int, int]:
    """In the order of `Channel.descriptors`. The engine has made them, and holds the other ends."""
    return (
        os.open(f"{stem}.commands", os.O_RDONLY),
        os.open(f"{stem}.events", os.O_WRONLY),
        os.open(f"{stem}.log", os.O_WRONLY | os.O_APPEND),
    )


def take_over(streams: tuple[int, int, int], channel: Channel, stem: str) -> None:
    """Point every descriptor that the original would go on using at one that is ours alone."""
    ours = {
        _identity(os.fstat(old)): new for old, new in zip(channel.descriptors, streams, strict=True)
    }
    for descriptor, status in list(system.open_descriptors()):
        is_capture = stat.S_ISREG(status.st_mode) and status.st_nlink == 0
        if is_capture and _identity(status) not in ours:
            ours[_identity(status)] = os.open(f"{stem}.capture", os.O_RDWR | os.O_CREAT, 0o600)
            os.remove(f"{stem}.capture")
        if new := ours.get(_identity(status)):
            os.dup2(new, descriptor, os.get_inheritable(descriptor))
    for each in ours.values():
        os.close(each)


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
