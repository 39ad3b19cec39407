"""Another zone has another hour too. Tell which of the two fails a test that reads the clock."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from pytest_flakedetect.factors.base import Contact
from pytest_flakedetect.factors.clock import CLOCK
from pytest_flakedetect.factors.clock.dates import fixed_edge
from pytest_flakedetect.factors.clock.readings import reads_other_clock
from pytest_flakedetect.factors.time_zone import TIME_ZONE, wall_time
from pytest_flakedetect.model import Setup

WEEK = timedelta(days=7)


class Sides(NamedTuple):
    """Two setups that differ only in the factor that is to blame."""

    failing: Setup
    control: Setup

    @property
    def blames_clock(self) -> bool:
        return TIME_ZONE not in self.failing.conditions


class ZoneOrHour:
    """Make it before the trials of the zones, since the hour may end while they run."""

    def __init__(
        self,
        zones: Sequence[str],
        contact: Contact,
        fails: Callable[[Setup], bool],
        passes: Callable[[Setup], bool],
    ) -> None:
        self._walls = {zone: wall_time(zone).replace(second=0, microsecond=0) for zone in zones}
        self._contact = contact
        self._fails, self._passes = fails, passes

    def settle(self, zones: Sides) -> Sides:
        """Sides whose outcomes hold at any hour, or the given ones where no set clock shows it."""
        failing_zone, control_zone = (side.conditions[TIME_ZONE] for side in zones)
        wall = self._walls[failing_zone]
        # The start of the hour leaves a replay the most time.
        moments = dict.fromkeys((wall.replace(minute=0), wall))
        moment = next((each for each in moments if self._fails(_at(zones.failing, each))), None)
        if moment is None:
            return zones
        # Where the control's own zone has the fault too, at this hour, only UTC shows it.
        for zone in dict.fromkeys((control_zone, "UTC")):
            control = _at(zones.control.under(TIME_ZONE, zone), moment)
            if zone != failing_zone and self._passes(control):
                return Sides(_at(zones.failing, moment), control)
        here = zones.failing.under(TIME_ZONE, None)
        return self._hour_alone(here, moment, self._walls[control_zone]) or zones

    def _hour_alone(self, here: Setup, failing: datetime, passing: datetime) -> Sides | None:
        """None if it may be our false clock that fails the test, and not the hour."""
        if not self._fails(_at(here, failing)):
            return None
        controls = [_at(here, passing + WEEK), _at(here, passing - WEEK)]
        controls = list(filter(self._passes, controls))
        if len(controls) == 1:  # a date that passes today, or a comparison with another clock
            is_past = self._fails if failing > passing else self._passes
            early, late = sorted((failing, passing))
            if reads_other_clock(self._contact) or not fixed_edge(
                early, late, lambda value: is_past(here.under(CLOCK, value))
            ):
                return None
        return Sides(_at(here, failing), controls[0]) if controls else None


def _at(setup: Setup, moment: datetime) -> Setup:
    return setup.under(CLOCK, moment.isoformat())
