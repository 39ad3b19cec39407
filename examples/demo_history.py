"""Make a small git project with 90 days of invented history, to try the dashboard on.

python examples/demo_history.py demo && cd demo && flakedetect report --html report.html
"""

import argparse
import os
import random
import subprocess
from collections import defaultdict
from datetime import datetime, timezone
from pathlib import Path
from typing import NamedTuple

from pytest_flakedetect.history import History, default_path
from pytest_flakedetect.history.store import Run
from pytest_flakedetect.model import (
    NO_CONDITIONS,
    Cause,
    Conditions,
    Execution,
    Failure,
    Finding,
    Outcome,
    Provenance,
    Purpose,
    Replay,
    Trace,
    Verdict,
    new_uid,
)
from pytest_flakedetect.quarantine.policy import today
from pytest_flakedetect.repairs.bandaids import BandAid
from pytest_flakedetect.reports.wording import no_failure_in
from pytest_flakedetect.team.scores import Scoreboard
from pytest_flakedetect.workflows.verify.delivery import Delivery, Origin
from pytest_flakedetect.workflows.verify.evidence import RUN_KIND, OrderResult, Verification

DAY = 86_400
# Just after midnight, so that each day's runs fall on one date.
NOW = datetime(*today().timetuple()[:3], minute=10, tzinfo=timezone.utc).timestamp()
# All times below are in days ago.
FIRST_DAY, SLOW_RUNNERS, OUTAGE, LAST_REPORT = 89, 33, 19, 14
TEAMS = {
    "cart": "checkout",
    "prices": "checkout",
    "gateway": "payments",
    "refunds": "payments",
    "search": "discovery",
    "stock": "warehouse",
    "mail": "platform",
    "login": "platform",
}


class Flake(NamedTuple):
    rate: float
    spells: list[tuple[int, int]]
    message: str  # {} stands for a number


def node(module, name):
    return f"tests/test_{module}.py::test_{name}"


CAPTURE, USD = node("gateway", "capture_card"), node("prices", "total_in_usd")
FACETS, RESERVE = node("search", "facet_order"), node("stock", "reserve_last_item")
RECEIPT, COUPON = node("mail", "receipt_is_sent"), node("cart", "coupon_applies_once")
EUR = node("prices", "total_in_eur")
TIMEOUT = "TimeoutError: no answer after {} ms"
FLAKES = {
    CAPTURE: Flake(0.36, [(70, 0)], TIMEOUT),
    USD: Flake(0.3, [(12, 0)], "AssertionError: assert 'EUR' == 'USD'"),
    FACETS: Flake(0.2, [(89, 0)], "AssertionError: assert ['size', 'brand'] == ['brand', 'size']"),
    RESERVE: Flake(0.2, [(89, 55), (20, 0)], "KeyError: item {} has no price in EUR"),
    RECEIPT: Flake(0.3, [(89, 10)], "ConnectionRefusedError: 127.0.0.1:{}"),
    COUPON: Flake(0.3, [(89, 11)], "AssertionError: assert 2 == 1"),
    node("login", "token_expires"): Flake(0.25, [(89, 42)], "AssertionError: {} ms early"),
    node("refunds", "partial_refund"): Flake(0.3, [(80, 12)], "KeyError: 'order-{}'"),
    node("search", "reindex"): Flake(0.3, [(89, 50)], "OSError: too many open files"),
    node("stock", "import_csv"): Flake(1, [(2, 0)], "ValueError: unknown column 'sku'"),
}
STEADY = [
    node(module, f"{action}_{case}")
    for module in TEAMS
    for action in ("create", "update", "list", "cancel", "export")
    for case in ("empty", "as_guest", "as_admin", "twice", "in_bulk", "with_unicode")
]
MONTH_END = node("refunds", "cancel_twice")
TESTS = [*FLAKES, EUR, *STEADY]
# Test -> its reason, and each day on which the marker was written, with the days that it gave.
QUARANTINES = {
    CAPTURE: ("the sandbox gateway times out", {44: 14, 30: 14, 16: 14}),
    RECEIPT: ("the mail server starts late", {25: 28}),
    FACETS: ("facets come from a set", {5: 14}),
}


def write_tests(root, days_ago):
    sources = defaultdict(lambda: "import pytest\n")
    for test in TESTS:
        path, name = test.split("::")
        reason, terms = QUARANTINES.get(test, ("", {}))
        sources[path] += "\n\n"
        if written := [day for day in terms if day >= days_ago]:
            end = NOW + (terms[written[-1]] - written[-1]) * DAY
            until = datetime.fromtimestamp(end, timezone.utc).date()
            owner = f"@shop/{TEAMS[Path(path).stem.removeprefix('test_')]}"
            arguments = f'until="{until}", reason="{reason}", owner="{owner}"'
            sources[path] += f"@pytest.mark.quarantine({arguments})\n"
        sources[path] += f"def {name}(): ...\n"
    for path, source in sources.items():
        (root / path).write_text(source)


def git(root, *arguments, at=NOW):
    facts = {"NAME": "shop team", "EMAIL": "shop@example.invalid", "DATE": f"{int(at)} +0000"}
    env = {f"GIT_{who}_{key}": facts[key] for who in ("AUTHOR", "COMMITTER") for key in facts}
    command = ["git", "-c", "commit.gpgsign=false", *arguments]
    return subprocess.check_output(command, cwd=root, env=os.environ | env, text=True).strip()


def execute(test, day, chance, is_outage):
    flake = FLAKES.get(test, Flake(0, [], TIMEOUT))
    rate = flake.rate if any(start >= day >= end for start, end in flake.spells) else 0
    if day == SLOW_RUNNERS and test in STEADY[::14]:
        rate = 0.5
    if chance.random() >= (0.8 if is_outage else rate):
        return Execution(test, Outcome.PASSED, chance.uniform(0.2, 0.6))
    message = flake.message.format(chance.randrange(3000, 9000))
    failure = Failure("call", message.partition(":")[0], f"{test.partition('::')[0]}:5", message)
    return Execution(test, Outcome.FAILED, chance.uniform(0.4, 3), failure)


def record_day(history, commit, day, chance):
    for number in range(chance.randint(6, 10)):
        at = NOW - day * DAY - 60 * (10 - number)
        is_outage = (day, number) == (OUTAGE, 0)
        executions = tuple(execute(test, day, chance, is_outage) for test in TESTS)
        origin = Provenance("shop", commit, "main", "", "linux", pipeline=f"job-{number}")
        run = Run(new_uid(), "record", origin, at, at, {})
        history.put_run(run, [Trace(executions, Purpose.ORDINARY)])


def record_diagnoses(history, origin):
    def finding(test, failures, cause, *culprits, conditions=NO_CONDITIONS, **facts):
        seeds = Conditions({"hash-seed": 3, "random-seed": 81})
        replay = Replay((*culprits, test), seeds | conditions)
        facts |= {"cause": cause, "culprits": culprits, "conditions": conditions, "replay": replay}
        return Finding(test, Verdict.FLAKY if failures else Verdict.FRAGILE, 20, failures, **facts)

    leak = {"state": ("shop.settings['currency']",), "where": "tests/test_prices.py:9"}
    last_day = Conditions({"clock": f"{today().year + 1}-01-31T12:00:00"})
    findings = [
        finding(USD, 9, Cause.POLLUTED, EUR, **leak),
        finding(RESERVE, 10, Cause.POLLUTED, EUR, **leak),
        finding(FACETS, 8, "hash-seed", conditions=Conditions({"hash-seed": 3})),
        finding(CAPTURE, 7, Cause.NONDETERMINISTIC),
        finding(MONTH_END, 0, "clock", conditions=last_day, where="shop/refunds.py:14"),
    ]
    history.put_run(Run(new_uid(), "detect", origin, NOW, NOW, {"seed": 4711}), [], findings)


def record_fixes(history, origin):
    accepted = Verification("verified", [COUPON], origin.commit, "", ["tests/conftest.py"])
    accepted.causes[COUPON] = f"fails after {STEADY[0]}, which leaves shop.coupons.used changed"
    accepted.bounds[COUPON] = no_failure_in(60)
    accepted.orders = [
        OrderResult(COUPON, "after its polluter", 20, 20, 20, 0),
        OrderResult(COUPON, "shuffled", 20, 9, 40, 0),
    ]
    refused = Verification("band-aid", [CAPTURE], origin.commit, "", ["tests/test_gateway.py"])
    refused.band_aids = [BandAid("sleep", "tests/test_gateway.py", 6, "adds time.sleep(5)")]
    for day, evidence in ((10, accepted), (3, refused)):
        at = NOW - day * DAY
        details = evidence.to_json() | Delivery(Origin.TREE).details()
        history.put_run(Run(new_uid(), RUN_KIND, origin, at, at, details), ())


def make(root):
    (root / "tests").mkdir(parents=True)
    (root / "pytest.ini").write_text("[pytest]\n")
    owners = (f"/tests/test_{module}.py @shop/{team}\n" for module, team in TEAMS.items())
    (root / "CODEOWNERS").write_text("".join(owners))
    git(root, "init", "-q", "-b", "main")
    chance = random.Random(7)
    with History(default_path(root), own_folder=True) as history:
        for day in range(FIRST_DAY, -1, -1):
            if day % 7 == 6:  # a day of rest
                continue
            write_tests(root, day)
            git(root, "add", "-A")
            git(root, "commit", "-q", "--allow-empty", "-m", "Work", at=NOW - day * DAY)
            commit = git(root, "rev-parse", "HEAD")
            with history.writing():  # one transaction a day spares the disk
                record_day(history, commit, day, chance)
            if day == LAST_REPORT:
                Scoreboard(history, now=NOW - day * DAY).note_report()
        origin = Provenance("shop", commit, "main", "", "linux")
        record_diagnoses(history, origin)
        record_fixes(history, origin)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where to make it; must not exist yet")
    folder = parser.parse_args().folder
    if folder.exists():
        parser.error(f"{folder} exists. Name a new folder.")
    make(folder)
    print(f"Now run, in {folder}: flakedetect report --html report.html")
