"""Replace a built-in function, also where it was imported by name before we came."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from typing import Any


def put_in_place_of(
    real: object, stand_in: Callable[..., Any], classes: Iterable[object] = ()
) -> None:
    """The stand-in is a bound method of the same name, so that a class does not bind it again."""
    name = stand_in.__name__
    # The module `posix` or `nt` keeps the real ones, which Python's own imports use.
    modules = [module for key, module in list(sys.modules.items()) if key != os.name]
    for holder in (*modules, *classes):
        held = getattr(holder, "__dict__", {}).get(name)
        if held is real or (isinstance(held, staticmethod) and held.__func__ is real):
            setattr(holder, name, stand_in)
