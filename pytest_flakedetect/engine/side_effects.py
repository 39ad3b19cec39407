"""What tests do outside their processes, and so which of them may not overlap or be repeated."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_flakedetect.engine.disks import still_there
from pytest_flakedetect.engine.jobs import LASTING_GROUP
from pytest_flakedetect.engine.messages import Usage


@dataclass
class SideEffects:
    """What each test is known to do outside its process. Until it has run, it may do anything."""

    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)  # xdist_group names
    fixtures: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the shared ones
    seen: set[str] = field(default_factory=set)  # tests and fixtures
    usage: dict[str, Usage] = field(default_factory=dict)  # in each test's first round
    writers: set[str] = field(default_factory=set)  # also those that start a process
    outside_users: set[str] = field(default_factory=set)  # tests and shared fixtures
    machine_users: set[str] = field(default_factory=set)  # those of them that no copy sets apart
    take_turns: Collection[str] = ()  # in lanes, one of those two sets
    write_elsewhere: set[str] = field(default_factory=set)  # where no copy reaches
    rewriting_fixtures: set[str] = field(default_factory=set)  # they change the user's files
    # Path -> whether it is ours. A file that a test removed and made anew is still the user's.
    files: dict[str, bool] = field(default_factory=dict)

    @property
    def made_files(self) -> list[str]:
        return still_there(path for path, ours in list(self.files.items()) if ours)

    def ran(self, test: str) -> None:
        self.seen.update((test, *self.fixtures.get(test, ())))

    def lasts(self, test: str) -> bool:
        """Whether something of the test that must not overlap lives on after it."""
        rewrites = not self.rewriting_fixtures.isdisjoint(self.fixtures.get(test, ()))
        return rewrites or LASTING_GROUP in self.groups.get(test, ())

    def locks(self, test: str) -> list[str]:
        """In the order in which to take them."""
        names = {*self.groups.get(test, ())}
        if self.lasts(test) or not self.seen.issuperset(self.fixtures.get(test, ())):
            names.add(LASTING_GROUP)
        if test in self.writers or test not in self.seen:
            names.add(f"test {test}")
        if test in self.take_turns:
            names.add("the world outside")
        return sorted(names)
