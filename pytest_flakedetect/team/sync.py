"""Merge a history with the one that a git remote keeps, in both directions."""

from __future__ import annotations

import contextlib
import random
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from pytest_flakedetect import text
from pytest_flakedetect.checkout.vcs.git import GitError
from pytest_flakedetect.checkout.vcs.history_ref import REF, HistoryRef
from pytest_flakedetect.history import History, HistoryError, thinning
from pytest_flakedetect.history.database import decoding
from pytest_flakedetect.history.merge import copy_runs, lacking
from pytest_flakedetect.history.old_secrets import learn_secrets
from pytest_flakedetect.history.packing import DAMAGE
from pytest_flakedetect.history.shared import NewerVersion, SharedHistory
from pytest_flakedetect.redaction import redact

# A push that loses to another job's is tried again and again, since then some job gets on.
MOST_TRIES = 100
MOST_REFUSALS = 3
_LONGEST_PAUSE_SECONDS = 3.0


@dataclass
class Synced:
    remote: str
    received: int = 0  # runs
    sent: int = 0
    thinned_out: int = 0
    complete: bool = False
    warnings: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        thinned = f" It dropped its {self.thinned_out} oldest." if self.thinned_out else ""
        received = text.count(self.received, "run")
        return f"Received {received} from {self.remote}, and sent {self.sent}.{thinned}"


def sync(local: History, ref: HistoryRef, read_only: bool = False) -> Synced:
    """Trouble in reaching the remote is a warning. A history that cannot be read is an error."""
    done, refusals, tip = Synced(ref.remote), 0, None
    for tries in range(MOST_TRIES):
        before = tip
        try:
            tip = ref.fetch()
            shared = _receive(ref, tip, local, done)
            if not read_only:
                _send(local, shared, ref, tip, done)
        except GitError as error:
            trouble = redact(str(error))
            refusals = refusals + 1 if tip == before else 1
            if refusals == MOST_REFUSALS:
                break
            time.sleep(random.uniform(0, min(0.2 * 2**tries, _LONGEST_PAUSE_SECONDS)))
        else:
            done.complete = True
            return done
    done.warnings.append(
        f"cannot sync with {ref.remote}: {trouble}. The runs stay in {local.path} for the next "
        "sync. Check the remote's URL and access; with no right to push, give --read-only."
    )
    return done


def _receive(ref: HistoryRef, tip: str | None, local: History, done: Synced) -> SharedHistory:
    with decoding(local.path):
        local.runs()  # so that damage here is not blamed on the remote
    with _distrusting(ref):
        shared = SharedHistory(ref.files(tip))
        shared.weight()
        if new := lacking(shared, local):
            with local.writing():  # one transaction, so that damage anywhere adds nothing
                copy_runs(new, shared, local)
                local.database.check_fields()
    done.received += len(new)
    return shared


def _send(
    local: History, shared: SharedHistory, ref: HistoryRef, tip: str | None, done: Synced
) -> None:
    with decoding(local.path):
        new = [run for run in lacking(local, shared) if run.started_at >= shared.since]
        if not new:
            return
        learn_secrets(local.database)
        copy_runs(new, local, shared)
    if not (thinning.is_too_heavy(shared) and _start_anew(local, shared, ref, tip, done)):
        ref.push(shared.next_file(), parent=tip, merged=tip)
    done.sent = len(new)


def _start_anew(
    local: History, shared: SharedHistory, ref: HistoryRef, tip: str | None, done: Synced
) -> bool:
    """Replace the chain by a thinner one. A host that forbids that must still get the new runs."""
    with _distrusting(ref):
        kept = thinning.thinned(shared, local)
    try:
        ref.push(kept.next_file(), parent=None, merged=tip)
    except GitError as error:
        if ref.fetch() != tip:
            raise
        done.warnings = [
            f"the history on {ref.remote} is growing, since it cannot be thinned out: "
            f"{redact(str(error))}. Allow forced pushes to {REF}."
        ]
        return False
    done.thinned_out = len(shared.runs()) - len(kept.runs())
    return True


@contextlib.contextmanager
def _distrusting(ref: HistoryRef) -> Iterator[None]:
    try:
        yield
    except NewerVersion:
        raise HistoryError(
            f"The history on {ref.remote} was written by a newer release, and nothing was "
            "changed. Upgrade pytest-flakedetect."
        ) from None
    except (*DAMAGE, OverflowError, RecursionError) as error:
        raise HistoryError(
            f"The history on {ref.remote} is damaged, or is a newer release's "
            f"({type(error).__name__}: {text.one_line(str(error), 100)}), and nothing was changed. "
            f"Upgrade pytest-flakedetect, or start again: `git push {ref.remote} :{REF}`, and "
            "then sync from a clone that has the runs."
        ) from error
