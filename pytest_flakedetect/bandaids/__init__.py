"""Find band-aids in a change: edits that turn a test green without fixing it.

The scan only reads. It compares syntax trees and pytest's settings, and runs no project code.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator

from .assertions import weakened_assertions
from .change import Changes, CodeChange
from .collection import find_hooks, removed_tests, swapped_tests
from .config import changed_settings
from .deselection import deselected_tests
from .errors import find_swallowed_errors
from .exits import find_exits, unstarted_tests
from .finding import KINDS, BandAid, Doubt
from .loops import find_early_returns, find_retries, poll_around, retry_around
from .markers import find_markers
from .overwrites import overwritten_results
from .project import Project
from .signs import Sign, new_signs
from .syntax import Module
from .waits import find_sleeps, longer_timeouts

__all__ = ["KINDS", "BandAid", "Doubt", "scan"]


def _errors_outside_loops(change: CodeChange, project: Project, module: Module) -> Iterator[Sign]:
    """A handler in a poll is honest, and one in a retry is reported as that retry."""
    for sign in find_swallowed_errors(change, project, module):
        if not any(around(project, module, sign.node) for around in (poll_around, retry_around)):
            yield sign


_FINDERS = (
    find_markers,
    find_early_returns,
    find_exits,
    find_retries,
    find_sleeps,
    _errors_outside_loops,
    find_hooks,
)


def scan(
    changes: Changes,
    tests: Collection[str],
    culprits: Collection[str],
    read: Callable[[str], bytes | None],
) -> list[BandAid]:
    """`changes` maps a path to its content on the base and now; `read` gives any file as it is."""
    change = CodeChange(changes, tests, culprits, read)
    found = [
        *new_signs(change, _FINDERS),
        *longer_timeouts(change),
        *weakened_assertions(change),
        *overwritten_results(change),
        *removed_tests(change),
        *deselected_tests(change),
        *unstarted_tests(change),
        *swapped_tests(change),
        *changed_settings(change),
    ]
    for path, error in (change.old.unreadable | change.new.unreadable).items():
        if path in change.changed:
            detail = f"The file was not scanned: {getattr(error, 'msg', error)}."
            found.append(Doubt("unreadable", path, getattr(error, "lineno", None) or 1, detail))
    # One finding for a line, and no doubt about a line that is refused.
    refused = {(aid.file, aid.line) for aid in found if not isinstance(aid, Doubt)}
    found = [a for a in found if not isinstance(a, Doubt) or (a.file, a.line) not in refused]
    unique = {(aid.file, aid.line, aid.kind): aid for aid in reversed(found)}
    return [unique[key] for key in sorted(unique)]
