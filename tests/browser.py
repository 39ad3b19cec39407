"""A real browser for the dashboard's tests. A module imports the fixtures, and shares one tab."""

import shutil
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from pytest_flakedetect.team.dashboard import to_html

QUIET_BROWSER = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
ROWS = "#tests tbody tr"
DESKTOP, PHONE = 1280, 390
both_widths = pytest.mark.parametrize("width", [DESKTOP, PHONE])


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH; on Debian: apt-get install chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        page.trouble = []
        page.on("pageerror", lambda error: page.trouble.append(str(error)))
        page.on("console", lambda message: page.trouble.append(message.text))
        page.on("request", lambda r: r.is_navigation_request() or page.trouble.append(r.url))
        yield page


@pytest.fixture
def width():
    return DESKTOP


@pytest.fixture
def visit(tab, tmp_path, width):
    """Opens an address, file or dashboard. A script error, a policy breach or a request fails."""

    def visit(source, **fragment):
        if not isinstance(source, Path | str):
            (tmp_path / "page.html").write_text(to_html(source), encoding="utf-8")
            source = tmp_path / "page.html"
        url = source if isinstance(source, str) else source.as_uri()
        tab.goto("about:blank")
        tab.goto(f"{url}#{urlencode(fragment)}" if fragment else url)
        return tab

    tab.set_viewport_size({"width": width, "height": 800})
    tab.trouble.clear()
    visit.trouble = tab.trouble
    yield visit
    assert tab.trouble == []


def names(page):
    return [name.split("::")[-1] for name in page.locator(f"{ROWS} .test").all_text_contents()]


def says(part, *facts):
    """In this order."""
    words, start = " ".join(part.inner_text().split()), 0
    for fact in facts:
        start = words.find(fact, start)
        assert start >= 0, f"{fact!r} is not in its place in: {words}"


def out_of_sight(page, selector):
    """Those that lie beside the screen, or beside their cell or card."""
    return page.locator(selector).evaluate_all(
        """all => all.filter(one => {
            const box = one.getBoundingClientRect();
            const frame = one.parentElement.closest("td, .card, nav, dialog, body");
            const { left, right } = frame.getBoundingClientRect();
            return !box.width || box.left < left - 1 || box.right > Math.min(right, innerWidth) + 1;
        }).map(one => one.outerHTML)"""
    )
