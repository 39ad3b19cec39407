"""What the engine and its workers say to each other: one JSON line each, its type's name first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

# To a worker.


class Guard(NamedTuple):
    """A part of `Start` or `Open`, for the process that runs the job."""

    enforce: bool  # else it only tells of lasting connections
    paths: Sequence[str]  # that the user calls disposable
    addresses: Sequence[str]


class Start(NamedTuple):
    args: list[str]
    argv: list[str]
    plugins: list[str]
    conditions: dict[str, str]
    stage: int  # at which it forks
    has_hooks: bool  # a conftest.py starts or finishes each session
    snapshots: bool
    identity: str  # xdist's `workerinput`, pickled and in hexadecimal
    original: str | None  # in a copy of the project, the folder that it stands in for
    coverage: str
    coverage_folder: str
    coverage_run: dict[str, Any] | None
    measured_files: list[str]
    guard: Guard | None
    owns_copy: bool  # nothing else uses its copy of the project, so its forks may share a session


class Preload(NamedTuple):
    """What an interpreter that forks before collecting imports first. It precedes `Go`."""

    modules: Sequence[str] = ()
    fenced: Sequence[str] = ()  # packages that it may not import
    variables: Mapping[str, str] = {}  # that the project sets


class Go(NamedTuple):
    pass


class Open(NamedTuple):
    """Get a process ready for a job."""

    fork: bool
    args: list[str] | None  # where each fork collects other files; it takes the conditions too
    conditions: dict[str, str]
    guard: Guard | None


class Clone(NamedTuple):
    """Fork a second interpreter, which talks through the files with this stem."""

    stem: str


class Quit(NamedTuple):
    pass


class Run(NamedTuple):
    tests: list[str]
    conditions: dict[str, str]
    watch: bool
    timeout: float
    seconds: float | None  # after which no further test begins
    lockstep: bool
    spans: bool
    locks: dict[str, list[str]]  # it waits for `Go` wherever these change from test to test
    formatted: dict[str, list[str]]  # the fingerprints whose tracebacks are known
    is_first: bool  # the first round of some test: send `Usage` and `Output` for each
    data_files: list[str]  # send `Read` for files of these names
    state_experiment: Any = None


class Cases(NamedTuple):
    """The ids of some test functions' cases. A worker asks with empty lists."""

    by_function: dict[str, list[str]]


# From a worker.


class Ready(NamedTuple):
    """An interpreter is, or else its fork that has gone on to collect."""

    stage: int
    fork_hazard: str | None
    safe_stage: int  # the last without one
    shaped_imports: list[str]
    quiet: bool  # starting did nothing outside the process
    seconds: float
    stage_seconds: list[float]  # of those, until each of the stages before collection
    resident_bytes: int
    order: dict[str, int]  # a checksum of the collected order in each file and function
    only_files: bool  # all that starting did outside, a copy of the project would have taken


class Opened(NamedTuple):
    pid: int


class Wait(NamedTuple):
    place: int


class Begin(NamedTuple):
    place: int


class End(NamedTuple):
    outcome: int
    seconds: float
    failure: dict[str, Any] | None = None
    shared_failure: dict[str, Any] | None = None
    properties: list[tuple[str, str]] | None = None
    span: tuple[float, float] | None = None
    interventions: dict[str, Any] | None = None


class Watched(NamedTuple):
    """What the running test has left and touched."""

    leaks: list[Any]
    contacts: dict[str, Any]
    seconds: float
    fixture_seconds: dict[str, float]
    steps: int
    reached_out: bool
    beside_threads: bool = False
    cpu_seconds: float = 0.0


class Usage(NamedTuple):
    """What the running test took, with its fixtures, and without any wait for a core."""

    seconds: float
    cpu_seconds: float
    may_reach_out: bool


class Output(NamedTuple):
    """What reporters show of the running test."""

    sections: list[tuple[str, str]]
    warnings: list[tuple[str, str, str, int]]  # category, message, file and line
    reason: list[Any] | str | None  # a skip's file, line and words, or an xfail's words
    traceback: str
    attributes: dict[str, Any]  # that plugins put on its reports


class Read(NamedTuple):
    """The running test has opened a data file."""

    path: str
    opener: str  # the innermost file of the project that was running, if any
    importing: str  # the innermost one that was being imported, if any
    fixture: str  # the shared one at work, if any


class Missing(NamedTuple):
    test: str
    failure: dict[str, Any] | None  # if its file failed to import


class Renamed(NamedTuple):
    tests: list[str]


class Wrote(NamedTuple):
    # "made", "borrowed" (made by a fixture that tears down), "changed", "appended", "process" (it
    # started one) or "port" (or anything else that only one process on a machine can have)
    how: str  # in a copy of the project, also "read"
    path: str
    fixture: str  # the shared one at work, if any


class Met(NamedTuple):
    """The guard has met an obstacle."""

    kind: str
    name: str
    inode: int


class AtWork(NamedTuple):
    """From now on, this shared fixture or test file's import is what runs. Empty: neither is."""

    name: str


class Holding(NamedTuple):
    """What the process has open as a test begins."""

    inodes: list[int]


class FixtureFailed(NamedTuple):
    """The running test's failure came from a shared fixture's set-up."""

    fingerprint: str
    name: str


class Trouble(NamedTuple):
    text: str


class Done(NamedTuple):
    cut_short: bool


class Interrupted(NamedTuple):
    where: str = ""  # the line at which the running test stood


class Finished(NamedTuple):
    """pytest has returned."""


class Exited(NamedTuple):
    """A fork has ended, or else the whole interpreter."""

    status: int
    interpreter: bool = False


Message = tuple[Any, ...]
_TYPES = {
    name: kind
    for name, kind in globals().items()
    if isinstance(kind, type) and issubclass(kind, tuple)
}


def as_list(message: Message) -> list[Any]:
    return [type(message).__name__, *message]


def from_list(fields: Any) -> Message:
    """Raises LookupError or TypeError for what is no message."""
    return _TYPES[fields[0]](*fields[1:])
