"""What a lab knows of the project that it runs, apart from what its own runs show."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_flakedetect.factors.base import Contact
from pytest_flakedetect.lab.leaks import Mentions
from pytest_flakedetect.model import Excuse
from pytest_flakedetect.suite import Suite


class Traits(NamedTuple):
    """What is slow to find out about a test, and so is asked only of those in trouble."""

    location: tuple[str, int] | None = None  # its file, from the rootdir, and line
    is_rerun_on_failure: bool = False  # by another plugin, in a plain run
    takes_a_decorator: bool = True


def _no_words(test: str) -> Collection[str]:
    return ()


def _no_traits(test: str) -> Traits:
    return Traits()


@dataclass(frozen=True)
class Project:
    root: str  # pytest's rootdir
    suite: Suite
    program: tuple[str, ...] = ("pytest",)
    options: tuple[str, ...] = ()  # those of the user's that bear on outcomes
    # The factors that each file touches as it is imported. Those of conftest.py are under "".
    import_contacts: Mapping[str, Mapping[str, Contact]] = field(default_factory=dict)
    quarantined: Mapping[str, Excuse] = field(default_factory=dict)
    mentions: Mentions = _no_words
    traits: Callable[[str], Traits] = _no_traits
