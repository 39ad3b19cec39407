"""The history as one report: `gather` it, then give it to `to_html`, `to_json` or `to_markdown`."""

from pytest_flakedetect.team.dashboard.content import Dashboard, describe, gather, to_json
from pytest_flakedetect.team.dashboard.page import Served, notice_html, to_html
from pytest_flakedetect.team.dashboard.summary import to_markdown

__all__ = [
    "Dashboard",
    "Served",
    "describe",
    "gather",
    "notice_html",
    "to_html",
    "to_json",
    "to_markdown",
]
