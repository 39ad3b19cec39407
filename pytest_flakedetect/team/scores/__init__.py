"""Answers from the history: `Scoreboard` has the figures, and `Triage` each test's one state."""

from pytest_flakedetect.team.scores.board import Filters, Scoreboard, ranked
from pytest_flakedetect.team.scores.formulas import Thresholds
from pytest_flakedetect.team.scores.triage import Triage
from pytest_flakedetect.team.scores.workspace import LocalProject

__all__ = ["Filters", "LocalProject", "Scoreboard", "Thresholds", "Triage", "ranked"]
