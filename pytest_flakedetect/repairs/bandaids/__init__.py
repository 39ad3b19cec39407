"""Find band-aids in a change: edits that turn a test green without fixing it.

The scan only reads. It compares syntax trees and pytest's settings, and runs no project code.
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from .assertions import weakened_assertions
from .change import Change, Changes
from .collection import find_hooks, removed_tests, swapped_tests
from .config import changed_settings
from .deselection import deselected_tests
from .errors import find_swallowed_errors
from .exits import find_exits, unstarted_tests
from .finding import KINDS, BandAid, Doubt
from .loops import find_retries
from .markers import find_markers
from .overwrites import overwritten_results
from .signs import new_signs
from .syntax import UNPARSABLE
from .waits import find_sleeps, longer_timeouts, tuned_numbers

__all__ = ["KINDS", "BandAid", "Doubt", "scan"]


_FINDERS = (find_markers, find_hooks, find_exits, find_retries, find_sleeps, find_swallowed_errors)
_RULES = (
    lambda change: new_signs(change, _FINDERS),
    weakened_assertions,
    longer_timeouts,
    overwritten_results,
    removed_tests,
    deselected_tests,
    unstarted_tests,
    swapped_tests,
    changed_settings,
    tuned_numbers,
)


def scan(
    changes: Changes,
    tests: Collection[str],
    culprits: Collection[str],
    read: Callable[[str], bytes | None],
) -> list[BandAid]:
    """`changes` maps a path to its content on the base and now; `read` gives any file as it is."""
    change = Change(changes, tests, culprits, read)
    found: list[BandAid] = []
    for rule in _RULES:
        try:
            found += rule(change)
        except UNPARSABLE as error:  # code that Python reads, but cannot spell again
            change.new.unreadable[change.changed[0]] = error
    for path, trouble in (change.old.unreadable | change.new.unreadable).items():
        if path in change.changed:
            detail = f"The file was not fully scanned: {getattr(trouble, 'msg', trouble)}."
            found.append(Doubt("unreadable", path, getattr(trouble, "lineno", None) or 1, detail))
    # A line has each kind of refusal once, or else one doubt.
    kept = {(a.file, a.line, a.kind): a for a in reversed(found) if not isinstance(a, Doubt)}
    for aid in found:
        if not any(key[:2] == (aid.file, aid.line) for key in kept):
            kept[aid.file, aid.line, aid.kind] = aid
    return [kept[key] for key in sorted(kept)]
