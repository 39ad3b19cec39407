"""The dashboard in a real browser, as a file."""

import json
import sys
from datetime import timedelta
from pathlib import Path

import browser
import in_process
import pytest
from browser import DESKTOP, PHONE, ROWS, both_widths, names, out_of_sight, says
from histories import Past, gather, trace
from markdown_it import MarkdownIt
from playwright.sync_api import expect
from support import Project

from pytest_flakedetect.lab.patches import Patch
from pytest_flakedetect.model import (
    Cause,
    Finding,
    Provenance,
    Purpose,
    Replay,
    Verdict,
)
from pytest_flakedetect.notes import Race
from pytest_flakedetect.quarantine.marker import Marker
from pytest_flakedetect.repairs.bandaids import BandAid
from pytest_flakedetect.team.dashboard import to_json, to_markdown
from pytest_flakedetect.team.scores import LocalProject
from pytest_flakedetect.team.scores.results import moment
from pytest_flakedetect.workflows.verify.delivery import Delivery, Origin
from pytest_flakedetect.workflows.verify.evidence import OrderResult, Verification, store

project = in_process.project
tab, visit, width = browser.tab, browser.visit, browser.width

DEMO = Path(__file__).parents[2] / "examples/demo_history.py"
MARKUP = "</script></template><!--<img src=x onerror=alert(1)>\"'|`{{7*7}}"
USD, CAPTURE = "tests/test_prices.py::test_total_in_usd", "tests/test_gateway.py::test_capture_card"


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
        "Fails after tests/test_prices.py::test_total_in_eur",
        "PYTHONHASHSEED=3 pytest --flake-replay=81",
        "assert 'EUR' == 'USD'",
        "First flaky",
        "@shop/checkout",
        "deviation",
    ):
        expect(page.get_by_role("dialog")).to_contain_text(fact)
    page.keyboard.press("Escape")
    expect(link).to_be_focused()
    page.get_by_label("Filter tests").fill("prices create_empty no failure")
    expect(page.get_by_role("status")).to_have_text("No test matches. 1 more under “All tests”.")
    page.get_by_role("link", name="All tests").press("Enter")
    assert names(page) == ["test_create_empty"]


def test_the_page_follows_the_systems_theme_until_one_is_chosen(demo, visit):
    page = visit(demo[0])
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 18, 24)")
    page.get_by_role("button", name="Light theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")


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
        replay=Replay(quoted=MARKUP),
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
    says(
        visit(project.root / "report.html").locator("#empty"),
        "history.db",
        "--db",
        "--flake-record",
    )
    past.strip("test_a", "..", commit=None)
    expect(visit(gather(past.history, branch="x")).locator("#empty")).to_contain_text("--branch")
    page = visit(gather(past.history))
    expect(page.locator("#causes")).to_contain_text("No open flake in 2 runs")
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


@both_widths
def test_the_address_holds_the_test_filters_view_and_sort(demo, visit):
    page = visit(demo[0])
    page.get_by_label("Which tests to show").select_option("Flaky now")
    page.get_by_label("Cause").select_option("polluted")
    page.get_by_label("Filter tests").press_sequentially("tests")
    page.locator("#tests").get_by_role("button", name="Test", exact=True).click()
    victims = ["test_total_in_usd", "test_reserve_last_item"]
    assert names(page) == victims
    page.locator(f"{ROWS} .test").first.click()
    page.go_back()
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.go_forward()
    expect(page.locator("#detail-name")).to_have_text(USD)

    page = visit(page.url)  # a colleague opens it
    expect(page.locator("#detail-name")).to_have_text(USD)
    page.get_by_role("button", name="Close").click()
    assert (names(page), "test=" in page.url) == (victims, False)
    expect(page.get_by_label("Filter tests")).to_have_value("tests")
    page.get_by_label("Owner").select_option("@shop/warehouse")
    page.get_by_role("link", name="Quarantines").first.click()
    expect(page.locator("#quarantines h2")).to_be_in_viewport()
    assert names(page) == victims[1:]

    page.get_by_role("link", name="Flaky now").click()
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#view option:checked")).to_have_text("Flaky now (4)")
    expect(page.locator(ROWS)).to_have_count(4)

    page = visit(demo[0], test="gone", view="nonsense", sort="constructor", owner="nobody")
    says(page.get_by_role("dialog"), "gone", "no such test")
    expect(page.locator("#owner option:checked")).to_have_text("nobody (0)")


@both_widths
def test_a_detail_gives_the_state_then_the_cause_then_commands_to_copy(demo, visit):
    page = visit(demo[0], test=USD)
    panel = page.get_by_role("dialog")
    commands = [f"flakedetect {verb} {USD}" for verb in ("fix", "quarantine add")]
    says(
        panel,
        "flaky",
        "passed and failed",
        "Polluter tests/test_prices.py::test_total_in_eur",
        "Leaves changed shop.settings['currency'] tests/test_prices.py:9",
        f"Victim, run later {USD}",
        "Run this next",
        commands[0],
        "Other commands: replay, quarantine",
        "Score",
        "newest on the right passed failed",
    )
    assert [one.inner_text() for one in panel.locator(".command pre:visible").all()] == commands[:1]
    panel.get_by_role("button", name="Copy").click()
    expect(panel.get_by_role("button", name="Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == commands[0]
    panel.get_by_role("link", name="test_reserve_last_item").click()
    says(panel, "relapsed", "Same cause", "test_total_in_usd")
    panel.get_by_role("link", name="test_total_in_eur").click()
    says(
        panel,
        "polluter",
        "2 other tests fail",
        "Victims",
        "Leaves changed",
        commands[0],
        "advice: fix",
    )

    page = visit(demo[0], test="tests/test_refunds.py::test_cancel_twice")
    condition = ("31 January 2027", "clock=2027-01-31", "reads the clock shop/refunds.py:14")
    panel.get_by_text("Other commands").click()
    says(panel, "fragile", *condition, "read the clock once", "--flake-with=clock=")
    assert out_of_sight(page, "dialog :is(pre, button, dd)") == []


def test_the_demos_parts_agree_with_each_other(demo, visit):
    page, report = visit(demo[0]), demo[1]
    resolved = report["summary"]["resolved"]
    says(page.locator("#summary"), "1 fragile", "1 expired", f"Resolved {resolved}")
    says(page.locator("#view"), f"Resolved ({resolved})")
    says(page.locator("#causes"), "177 failures", "capture_card", "quarantine expired")
    says(page.locator("#causes"), "83 failures", "total_in_eur", "2 tests", "always failing")
    page.get_by_role("link", name="Failing now").click()
    failing = [one["id"].split("::")[-1] for one in report["tests"] if one["strip"][-1] == "F"]
    assert names(page) == failing
    assert "test_import_csv" in failing
    page = visit(demo[0])
    search = page.get_by_label("Filter tests")
    for words, test, advice in (
        ("expired", "test_capture_card", "fix or renew"),
        ("always failing", "test_import_csv", "repair"),
        ("resolved quarantined", "test_receipt_is_sent", "release"),
    ):
        search.fill(words)
        says(page.locator("#tests tbody"), test, words, advice)
        assert names(page) == [test]
    for words, test in (
        ("unknown column sku", "test_import_csv"),
        ("sandbox gateway", "test_capture_card"),
        ("31 January", "test_cancel_twice"),
        ("earned release", "test_receipt_is_sent"),
        ("verified conftest.py", "test_coupon_applies_once"),
    ):
        search.fill(words)
        assert names(page) == [test]
    search.fill("no failure")
    says(page.locator(ROWS).first, "no failure")

    page = visit(demo[0], test=CAPTURE)
    says(page.get_by_role("dialog"), "fix refused", "quarantine expired", "2 days overdue", "renew")
    page = visit(demo[0], test="tests/test_cart.py::test_coupon_applies_once")
    says(page.locator("#detail-state"), "A patch to tests/conftest.py was verified", "passed 20")
    (edited,) = [one for one in report["details"] if one["id"] == CAPTURE]
    assert edited["left_out"]["failures_after_edit"]
    assert sum(one["count"] for one in edited["messages"]) == edited["failures"]


def test_the_page_tells_fixes_apart_and_marks_what_quarantine_check_minds(past, visit):
    fixes = {
        "fix refused": ("not-proven", Origin.TREE),
        "patch verified, not applied": ("verified", Origin.FIX),
        "fixed, awaiting clean rounds": ("verified", Origin.TREE),
    }
    for state, (verdict, origin) in fixes.items():
        test = f"a.py::test_{state[:5].strip()}"
        past.strip(test, ".F", days_ago=1)
        found = [Finding(test, Verdict.FLAKY, cause=Cause.NONDETERMINISTIC)]
        evidence = Verification(verdict, [test], None, "", ["a.py"])
        place = Provenance("shop", "c1", "main", "", "e")
        store(past.history, place, evidence, found, Delivery(origin).details())
    today = moment(past.now).date()
    ends = {"expiring": today, "too far ahead": today + timedelta(days=400)}
    markers = [Marker("b.py", 1, tests=(f"b.py::t{day}",), until=day) for day in ends.values()]
    markers.append(Marker("b.py", 1, tests=("b.py::computed",)))
    past.run(trace({marker.tests[0]: ".F" for marker in markers}))

    page = visit(gather(past.history, markers=markers, now=past.now))
    says(page.locator("#causes"), "patch verified, not applied")
    says(page.locator(".cause").last, "test_fixed")
    marks = [f"quarantine {words}" for words in (*ends, "date unreadable")]
    says(page.locator("#quarantines"), marks[2], *marks[:2])
    steps = ("flakedetect verify", "--apply", "--flake-detect=20", "renew", "renew", "check")
    for state, step in zip([*fixes, *marks], steps, strict=True):
        page.locator(ROWS, has_text=state).get_by_role("link").click()
        cause = "nondeterministic" if state in fixes else "“quarantine check”"
        says(page.get_by_role("dialog"), state, cause, step)
        page.keyboard.press("Escape")
    for pixels in (DESKTOP, 1024, 880, PHONE):
        page.set_viewport_size({"width": pixels, "height": 800})
        assert out_of_sight(page, "main .badge:visible") == [], pixels


@both_widths
def test_a_young_history_says_why_nothing_is_flagged(past, visit):
    past.run(trace({"a.py::test_slow": ".F"}, seconds=1234.0))
    page = visit(gather(past.history, days=7), test="a.py::test_slow")
    says(page.get_by_role("dialog"), "Not diagnosed", "flakedetect why", "mean 1234s")
    says(page.locator("main"), "Last 7 days", "Flagged 0 Flagging takes 5 commits: 1 high score")
    assert "8 days" not in page.locator("main").inner_text()


def test_a_selection_that_ends_outside_the_panel_leaves_it_open(demo, visit):
    page = visit(demo[0], test=USD)
    page.locator("#detail-state").hover()
    page.mouse.down()
    page.mouse.move(100, 300)
    page.mouse.up()
    assert page.get_by_role("dialog").is_visible()
    page.mouse.click(100, 300)
    expect(page.get_by_role("dialog")).to_be_hidden()


@pytest.mark.parametrize("width", [DESKTOP, 900, PHONE])
def test_nothing_needs_a_sideways_scroll(demo, past, visit, width):
    page = visit(demo[0])
    assert (
        out_of_sight(
            page,
            "nav a:visible, .cause summary > *, .stacked td, .grid td .mark, .grid tbody .test",
        )
        == []
    )
    long = "tests/test_checkout_and_delivery.py::test_price_in_euros_" + "x" * 40
    past.strip(long, ".F")
    fix = Verification("verified", [long], None, "", [long], [long], causes={long: long})
    fix.orders = [OrderResult(long, f"after {long}", 20, 20, 200, 0)]
    store(past.history, Provenance("shop", "c1", "main", "", "e"), fix)
    page = visit(gather(past.history))
    page.locator("#fixes summary").click()
    assert page.evaluate("document.documentElement.scrollWidth") == width
    assert out_of_sight(page, "#fixes td") == []


@both_widths
def test_a_race_is_drawn_as_two_lines_in_the_order_that_fails_above_its_patch(project, past, visit):
    test, before = "test_a.py::test_seen", "def test_seen():\n    assert seen == [1]\n"
    project.write("test_a.py", before)
    project.write("jobs.py", "def work():\n    seen.append('<b>')\n")
    race = Race("test_a.py:2", "the test", "jobs.py:2", "a thread")
    found = Finding(test, Verdict.FRAGILE, cause="timing", notes=(race,))
    past.run(trace({test: "."}, Purpose.ROUND), findings=[found], commit=project.commit())
    after = before.replace("    assert", "    worker.join()\n    assert")
    project.write("test_a.py", after)  # which moves the line
    patch = Patch({"test_a.py": (before.encode(), after.encode())})
    fix = Verification("verified", [test], None, "", ["test_a.py"])
    delivery = Delivery.of_patch(Origin.TREE, patch, Path()).details()
    store(past.history, Provenance("shop", "c1", "main", "x", "e"), fix, details=delivery)
    page = visit(gather(past.history, LocalProject(project.root)), test=test)
    says(
        page.get_by_role("dialog"),
        "First, the test test_a.py:2 assert seen == [1]",
        "Too late, a thread jobs.py:2 seen.append('<b>')",
        "+ worker.join()",
        "pytest --flake-detect=20",
    )
    first, second = (box.bounding_box() for box in page.locator("dialog .race .box").all()[:2])
    assert (first["x"] < second["x"], first["y"] + first["height"] <= second["y"]) == (True, True)
    assert out_of_sight(page, "dialog :is(.box, .box > *, pre)") == []


@both_widths
def test_a_file_offers_its_branches_and_periods(project, past, visit):
    commit = project.commit()
    past.strip("a.py::test_old", ".F", days_ago=20, commit=commit)
    past.strip("a.py::test_lately", ".F", commit=commit)
    for number in range(6):
        past.strip(f"a.py::test_{number}", ".F", branch=f"b{number}", days_ago=number / 10)
    project.flakedetect("report", "--html", "report.html")
    page = visit(project.root / "report.html")
    rows = page.locator(f"{ROWS} .test")
    expect(rows).to_contain_text(["test_lately", "test_old"])
    says(page.locator("#left-out"), "12 runs that this branch does not build on")
    page.get_by_label("Period").select_option("Last 7 days")
    expect(rows).to_have_text(["a.py::test_lately"])
    page.get_by_label("Branch").select_option("Branch b1")
    expect(rows).to_have_text(["a.py::test_1"])
    rows.click()
    says(visit(page.url).get_by_role("dialog"), "test_1", "No run on this branch has diagnosed")
    page.keyboard.press("Escape")
    page.get_by_label("Branch").select_option("Branch b5")
    expect(page.locator("#empty")).to_contain_text("does not hold that branch")
    assert project.flakedetect(*page.locator("#empty pre").inner_text().split()[1:]).code == 0
    assert names(visit(project.root / "report.html")) == ["test_5"]


def test_a_history_of_one_verified_fix_shows_its_test(past, visit):
    test = "a.py::test_a"
    found = [Finding(test, Verdict.FLAKY, cause=Cause.NONDETERMINISTIC)]
    fix, code = (
        Verification("verified", [test], None, "", ["a.py"]),
        Provenance("shop", "c", None, "", ""),
    )
    store(past.history, code, fix, found, Delivery(Origin.TREE).details())
    page = visit(gather(past.history))
    says(page.locator(ROWS), "test_a", "fixed, awaiting clean rounds")
    assert "No runs yet" not in page.locator("main").inner_text()


def test_outside_git_no_commit_is_counted_and_no_command_needs_one(project, past, visit):
    found = Finding("a.py::test_a", Verdict.FLAKY, cause=Cause.NONDETERMINISTIC)
    past.run(trace({found.test: ".F"}), findings=[found], commit=None, fingerprint="x", branch=None)
    panel = visit(gather(past.history, LocalProject(project.root)), test=found.test).locator(
        "dialog"
    )
    words = panel.text_content() + project.flakedetect("show", "test_a").stdout
    assert ("0 of 0" in words, "flakedetect verify" in words) == (False, False)
    says(panel, "pytest --flake-detect=20", "no run has a commit")


def test_the_empty_pages_import_command_gives_the_report_its_commit(project, visit):
    commit = project.commit()
    project.flakedetect("report", "--html", "report.html")
    line = visit(project.root / "report.html").locator("#empty pre").last.inner_text()
    project.write("junit.xml", '<testsuite><testcase classname="a" name="b"/></testsuite>')
    assert project.flakedetect(*line.split()[1:]).code == 0
    (run,) = project.flakedetect("show", "b", "--json").json()["executions"]
    assert (run["commit"], run["branch"]) == (commit, "main")
