"""Answers from the history. Start at `Scoreboard`; `plain` gives any result's JSON form."""

from pytest_flakedetect.team.scores.board import Filters, Scoreboard, ranked, scoreboards
from pytest_flakedetect.team.scores.formulas import Thresholds
from pytest_flakedetect.team.scores.workspace import LocalProject

__all__ = ["Filters", "LocalProject", "Scoreboard", "Thresholds", "ranked", "scoreboards"]
