"""`flakedetect report`: what it prints and stores, and its page in a real browser."""

import json
import shutil
import sys
from pathlib import Path

import in_process
import pytest
from histories import Past, trace
from markdown_it import MarkdownIt
from playwright.sync_api import expect, sync_playwright
from support import Project

from pytest_flakedetect.bandaids import BandAid
from pytest_flakedetect.errors import InputError
from pytest_flakedetect.model import Cause, Finding, Provenance, Reproduction, Verdict
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.reports.dashboard import gather, to_html, to_json, to_markdown
from pytest_flakedetect.verify.evidence import OrderResult, Verification, store

project = in_process.project

DEMO = Path(__file__).parents[2] / "examples/demo_history.py"
QUIET_BROWSER = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
]
MARKUP = "</script></template><!--<img src=x onerror=alert(1)>\"'|`{{7*7}}"
ROWS = "#tests tbody tr"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("dashboard") / "project")
    project.env["FLAKEDETECT_TODAY"] = "2026-03-10"
    made = project.run(sys.executable, DEMO, "demo")
    assert made.code == 0, made.out
    result = project.flakedetect(
        "report", "--html=../out/a.html", "--json", "--preview", cwd="demo"
    )
    assert result.code == 0, result.out
    return project.root / "out/a.html", result.json()


@pytest.fixture
def past(project):
    past = Past(project.root / ".flakedetect/history.db")
    with past.history:
        yield past


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium on PATH; on Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a file or a dashboard. A script error, a policy breach or a request fails the test."""
    page, trouble = browser.new_page(), []
    expect.set_options(timeout=30_000)
    page.on("pageerror", trouble.append)
    page.on("console", lambda message: trouble.append(message.text))
    page.on("request", lambda sent: sent.is_navigation_request() or trouble.append(sent.url))

    def visit(source):
        if not isinstance(source, Path):
            (tmp_path / "page.html").write_text(to_html(source), encoding="utf-8")
            source = tmp_path / "page.html"
        page.goto(source.as_uri())
        return page

    visit.trouble = trouble
    yield visit
    page.close()
    assert trouble == []


def names(page):
    return [name.split("::")[-1] for name in page.locator(f"{ROWS} .test").all_text_contents()]


def test_json_holds_every_section(demo):
    _, report = demo
    assert report["summary"]["flaky"] == len(report["unresolved"]) == 4
    assert len(report["tests"]) == 251
    assert len(report["trend"]["days"]) == 90
    assert report["trend"]["change"]["added"] == ["tests/test_prices.py::test_total_in_usd"]
    assert [one["days_left"] for one in report["quarantines"]] == [-2, 3, 9]
    assert [one["verdict"] for one in report["fixes"]] == ["band-aid", "verified"]
    assert [one["reason"] for one in report["left_out"]["runs"]] == ["outage"]
    assert {one["owner"]["source"] for one in report["details"]} == {"marker", "CODEOWNERS"}


def test_each_report_is_compared_with_the_last_that_was_made(project, past):
    def change(*options):
        return project.flakedetect("report", "--json", *options).json()["trend"]["change"]

    past.strip("test_a", ".F")
    assert change() is None
    past.strip("test_b", ".F")
    assert change("--preview")["added"] == ["test_b"]
    assert change("--days=7") is None
    unwritten = project.flakedetect("report", "--html", "pytest.ini/report.html")
    assert (unwritten.code, "Cannot write" in unwritten.stderr) == (2, True)
    assert "from 1 to 2 (1 new, 0 gone)" in project.flakedetect("report", "--markdown").stdout
    assert "from 2 to 2" in project.flakedetect("report", "--html", "report.html").stdout


def test_a_history_that_refuses_the_note_still_gives_its_report(project, past):
    past.strip("test_a", ".F")
    with past.history.database.writing():
        past.history.database.execute(
            "CREATE TRIGGER refuse BEFORE INSERT ON last_reports"
            " BEGIN SELECT RAISE(ABORT, 'no writing'); END"
        )
    result = project.flakedetect("report", "--json")
    assert (result.code, result.json()["unresolved"]) == (0, ["test_a"])
    assert "the next report cannot compare" in result.stderr


def test_bad_usage_is_explained_and_harms_nothing(project, past):
    past.strip("test_a", ".F")
    for options, advice in (
        ([], "Choose a format"),
        (["--json", "--markdown"], "Give one of them"),
        (["--json", "--repo=other"], "It has: shop"),
        (["--html", ".flakedetect/history.db"], "is the history itself"),
    ):
        result = project.flakedetect("report", *options)
        assert (result.code, result.stdout, advice in result.stderr) == (2, "", True), result.out
    project.write("pytest.ini", "[pytest]\nflake_flag_commits = 1\n")
    assert project.flakedetect("report", "--json").json()["summary"]["flagged"] == 1


def test_filters_narrow_tests_and_fixes_with_no_checkout(past):
    past.strip("test_old", ".F", days_ago=30)
    past.strip("test_topic", ".F", branch="topic")
    past.strip("test_other", ".F", repo="other")
    fix = Verification("verified", ["test_topic"], None, "", [])
    store(past.history, Provenance("shop", "c1", "topic", "", "e"), fix)

    def found(**filters):
        report = to_json(gather(past.history, **filters))
        return [one["id"] for one in report["tests"]], len(report["fixes"])

    assert found(repo="shop", days=7) == (["test_topic"], 1)
    assert found(repo="shop", branch="main") == (["test_old"], 0)
    assert found(repo="other") == (["test_other"], 0)
    with pytest.raises(InputError, match="several repositories"):
        found()


def test_the_page_shows_the_trend_grid_quarantines_and_fixes(demo, visit):
    path, report = demo
    page = visit(path)
    expect(page.locator("#summary")).to_contain_text("▼ 2 fewer")
    bars = page.locator("#trend .bar").evaluate_all("all => all.map(b => b.getBBox().height)")
    counts = [day["flaky"] for day in report["trend"]["days"] if day["runs"]]
    assert [round(bar / max(bars) * max(counts)) for bar in bars] == counts
    expect(page.locator("#trend .jump")).to_have_count(1)
    expect(page.locator("#trend")).to_contain_text("points at the environment")

    marks = page.locator("#commits tbody .mark").evaluate_all("all => all.map(m => m.classList[1])")
    assert marks == [cell for row in report["grid"]["rows"] for cell in row["cells"]]
    expect(page.locator("#quarantines tbody tr")).to_contain_text(
        ["expired 2 days ago", "earned release", "9 days left"]
    )
    expect(page.locator("#quarantines")).to_contain_text("renewed 2 times")
    expect(page.locator("#left-out")).to_contain_text(["an outage"])
    for verdict, evidence in (("band-aid", "adds time.sleep(5)"), ("verified", "20 of 20")):
        page.locator("#fixes summary", has_text=verdict).click()
        expect(page.locator("#fixes").get_by_text(evidence)).to_be_visible()


def test_sorting_filtering_and_details_need_only_a_keyboard(demo, visit):
    page = visit(demo[0])
    assert names(page)[0] == demo[1]["tests"][0]["id"].split("::")[-1]
    page.get_by_label("Which tests to show").select_option("Flaky now")
    heading = page.locator("#tests").get_by_role("button", name="Score")
    falling = names(page)
    heading.press("Enter")
    assert (names(page), len(falling)) == (falling[::-1], 4)
    page.keyboard.press("/")
    page.keyboard.type("CHECKOUT polluted")
    assert names(page) == ["test_total_in_usd"]

    link = page.locator(f"{ROWS} .test")
    link.press("Enter")
    for fact in (
        "fails after tests/test_prices.py::test_total_in_eur",
        "PYTHONHASHSEED=3 pytest --flake-replay=81",
        "assert 'EUR' == 'USD'",
        "First flaky",
        "@shop/checkout",
        "deviation",
    ):
        expect(page.get_by_role("dialog")).to_contain_text(fact)
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    page.get_by_label("Filter tests").fill("total_in_eur")
    expect(page.get_by_role("status")).to_have_text("No test matches. 1 more under “All tests”.")


def test_the_page_follows_the_theme_and_fits_a_phone(demo, visit):
    page = visit(demo[0])
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")
    page.get_by_role("button", name="Light theme").click()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_the_policy_blocks_any_script_but_our_own(demo, visit, tmp_path):
    added = "<script>document.title = 'ran'</script></body>"
    path = tmp_path / "edited.html"
    path.write_text(demo[0].read_text("utf-8").replace("</body>", added), "utf-8")
    assert visit(path).title() == "Flaky tests in shop"
    assert "Content Security Policy" in visit.trouble.pop()


def test_names_and_messages_stay_text(past, visit):
    odd, long = f"a.py::test[{MARKUP}\udc80]", "a.py::test_" + "x" * 10_000
    origin = {"repo": MARKUP, "branch": MARKUP}
    finding = Finding(
        odd,
        Verdict.FLAKY,
        cause=Cause.POLLUTED,
        culprits=(MARKUP,),
        replay=Reproduction(command=MARKUP),
    )
    marks = trace({odd: "F.", long: ".F"}, message=f"{MARKUP}\ud800")
    past.run(marks, findings=[finding], commit="<i>c</i>", **origin)
    fix = Verification(
        "band-aid", [odd], None, "", [MARKUP], [MARKUP], [BandAid("k", "f", 1, MARKUP)]
    )
    fix.orders = [OrderResult(odd, MARKUP)]
    store(past.history, Provenance(MARKUP, None, MARKUP, "", "e"), fix)
    marker = Marker("a.py", 1, tests=(odd,), reason=MARKUP, owner=MARKUP)
    dashboard = gather(past.history, branch=MARKUP, markers=[marker])

    page = visit(dashboard)
    assert page.title() == f"Flaky tests in {MARKUP}"
    page.locator(f"{ROWS} .test", has_text="onerror").click()
    for part in ("#detail-name", "#detail-cause", "#detail-replay", ".message pre", "dialog .fix"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    page.get_by_role("button", name="Close").click()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.locator(f"{ROWS} .test", has_text="xxx").click()
    assert page.locator("#detail-name").text_content() == long

    rendered = MarkdownIt().enable("table").render(to_markdown(dashboard))
    assert "<img" not in rendered.encode().decode()
    assert rendered.count("<table>") == 4
    assert long in json.dumps(to_json(dashboard))


def test_empty_pages_say_what_to_do(project, past, visit):
    result = project.flakedetect("report", "--html", "report.html")
    assert (result.code, "no runs yet" in result.stdout) == (0, True)
    assert not (project.root / ".flakedetect").exists()
    expect(visit(project.root / "report.html").locator("#empty")).to_contain_text("--flake-record")
    past.strip("test_a", "..", commit=None)
    expect(visit(gather(past.history, branch="x")).locator("#empty")).to_contain_text("--branch")
    page = visit(gather(past.history))
    expect(page.locator("#fix-first")).to_contain_text("No open flake in 2 runs")
    expect(page.locator("#left-out")).to_contain_text("2 runs with no commit")
    assert names(page) == ["test_a"]


@pytest.mark.slow
def test_thousands_of_tests_are_all_reachable_and_few_are_drawn(past, visit):
    past.run(trace({f"a.py::test_{n:04}": "." if n % 10 else ".F" for n in range(5_000)}))
    dashboard = gather(past.history)
    page = visit(dashboard)
    expect(page.get_by_role("status")).to_have_text("25 of 500 tests.")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator(ROWS)).to_have_count(225)
    page.get_by_label("Which tests to show").select_option("All tests")
    page.get_by_label("Filter tests").fill("4990")
    page.locator(f"{ROWS} .test").click()
    expect(page.get_by_role("dialog")).to_contain_text("1 of 2 runs")
    assert "500 flaky tests among 5000" in to_markdown(dashboard)
