"""The history as one report: `describe` it, then use `to_html`, `to_json` or `to_markdown`."""

from pytest_flakedetect.team.dashboard.content import Dashboard, describe, other_views, to_json
from pytest_flakedetect.team.dashboard.page import Served, notice_html, to_html
from pytest_flakedetect.team.dashboard.summary import to_markdown

__all__ = [
    "Dashboard",
    "Served",
    "describe",
    "notice_html",
    "other_views",
    "to_html",
    "to_json",
    "to_markdown",
]
