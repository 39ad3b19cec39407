"""One module a repair. Each has `repair(flake)`, which yields an editor for each way to try."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import Cause
from pytest_flakedetect.repairs.editor import Editor, NoRepair
from pytest_flakedetect.repairs.edits import (
    any_order,
    call_list,
    clock_bracket,
    clock_once,
    collect_first,
    fixed_clock,
    fixed_variable,
    fixed_zone,
    free_port,
    join,
    join_new,
    named_encoding,
    poll,
    seed,
    server_ready,
    sorted_listing,
    stopped_time,
    temporary_path,
)
from pytest_flakedetect.repairs.faults import CODE, TEST, Fault
from pytest_flakedetect.repairs.flake import Flake

Repair = Callable[[Flake], Iterator[Editor]]

# By whose fault it is and the cause. The one that a maintainer would like best comes first.
_REPAIRS: dict[tuple[str | None, str | None], tuple[Repair, ...]] = {
    (TEST, "timing"): (
        stopped_time.repair,
        any_order.repair,
        call_list.repair,
        join.repair,
        server_ready.repair,
        poll.repair,
        join_new.repair,
    ),
    (TEST, "hash-seed"): (any_order.repair, sorted_listing.repair),
    (TEST, "file-order"): (any_order.repair, sorted_listing.repair),
    (TEST, "row-order"): (any_order.repair, sorted_listing.repair),
    (TEST, "clock"): (
        clock_once.repair,
        fixed_clock.repair,
        clock_bracket.repair,
        stopped_time.repair,
    ),
    (TEST, "time-zone"): (fixed_zone.repair,),
    (TEST, "random-seed"): (seed.repair,),
    (TEST, Cause.LEFTOVER_FILES): (temporary_path.repair,),
    (TEST, "network"): (free_port.repair,),
    (TEST, "environment"): (fixed_variable.repair, named_encoding.repair),
    (TEST, "garbage-collection"): (collect_first.repair,),
    (CODE, "hash-seed"): (sorted_listing.repair_code,),
    (CODE, "file-order"): (sorted_listing.repair_code,),
    (CODE, "environment"): (named_encoding.repair,),
}


def patches(flake: Flake, fault: Fault) -> Iterator[dict[str, bytes]]:
    """The new text of a file, for each way. Only files on the side that is at fault are edited."""
    for repair in (
        _REPAIRS.get((fault.side, flake.finding.cause), ()) if fault.suits_repairs else ()
    ):
        with contextlib.suppress(NoRepair, InputError):  # the second, if an edit does not parse
            for editor in repair(flake):
                if flake.in_tests(editor.source.name) == (fault.side == TEST):
                    yield {editor.source.name: editor.finished()}
