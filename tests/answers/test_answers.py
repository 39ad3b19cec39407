"""Each command's answers on known projects, by their meaning and not by their words.

To accept a new answer on purpose, run with FREEZE_ANSWERS=1 and read the change to expected/.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
TOP = HERE.parent.parent
VICTIMS = {
    "first-import-under-a-patch": "test_real_rate",
    "loggers-disabled": "test_missing_address_is_logged",
    "module-reloaded": "test_too_heavy",
    "session-fixture-mutated": "test_count",
    "set-up-class-leaks": "test_base",
}
DETECTED = ("set-up-by-an-import", "unclosed-file", "writer-comes-first", "purges-old-files")
SHOPS_VICTIM = "tests/test_checkout.py::test_price_in_dollars"


def use(project, folder):
    (project.root / "pytest.ini").unlink()
    shutil.copytree(folder, project.root, dirs_exist_ok=True, ignore=lambda *_: ["__pycache__"])
    project.commit()


def meaning(entry):
    """Dates and seeds are left out, since they follow the day."""
    kept = {name: entry[name] for name in ("verdict", "cause", "culprits", "state", "where")}
    return kept | {"factors": sorted(entry["conditions"]), "replay": bool(entry["replay"])}


def findings(result):
    entries = result.report["tests"] + result.report["shared_failures"]
    troubled = {each["id"]: meaning(each) for each in entries if each["verdict"] != "passed"}
    return {"code": result.code, "tests": len(entries), "troubled": troubled}


@pytest.fixture
def check(request):
    def check(answer):
        path = HERE / "expected" / f"{request.node.name.removeprefix('test_')}.json"
        if os.environ.get("FREEZE_ANSWERS"):
            path.write_text(json.dumps(answer, indent=1, sort_keys=True) + "\n")
        assert answer == json.loads(path.read_text())

    return check


def test_detect_on_the_generated_suite(project, check, tmp_path):
    project.run(sys.executable, TOP / "benchmarks/planted/make_suite.py", tmp_path / "suite")
    use(project, tmp_path / "suite")
    answer = findings(project.detect_by_default(20))
    truth = json.loads(project.read("truth.json"))
    # Where several causes or culprits are right, which one is named follows chance.
    answer["troubled"] = {
        test: (each["verdict"], each["cause"]) for test, each in answer["troubled"].items()
    }
    check(json.loads(json.dumps(answer | {"planted": len(truth)})))


def test_detect_on_the_rare_failures(project, check):
    use(project, TOP / "benchmarks/planted/rare")
    troubled = findings(project.detect_by_default(20))["troubled"]
    # A rare draw or race that a round happens to meet is flaky, and otherwise fragile.
    check({test: [each["cause"], each["replay"]] for test, each in troubled.items()})


@pytest.mark.parametrize("case", DETECTED)
def test_detect(project, check, case):
    use(project, HERE / "cases" / case)
    check(findings(project.detect_by_default(6)))


def test_retry(project, check):
    use(project, HERE / "cases/retry-hides-a-first-start")
    result = project.pytest("--flake-retry=2", "--flake-json=../report.json")
    result.report = json.loads(project.read("../report.json"))
    check(findings(result))


@pytest.mark.parametrize("source", ["ci.log", "ci.xml"])
def test_why(project, check, source):
    use(project, HERE / "cases/failed-once-in-ci")
    entries = project.flakedetect("why", "--from", source, "--json", "--flake-seed=1").json()
    check({each["id"]: [each["cause"], each["culprits"]] for each in entries})


@pytest.mark.parametrize("case", VICTIMS)
def test_fix(project, check, case):
    use(project, HERE / "cases" / case)
    answer = project.flakedetect("fix", VICTIMS[case], "--runs=8", "--json").json()
    check({name: answer[name] for name in ("verdict", "files", "patch")})


@pytest.mark.parametrize("change", ["mends", "skips", "misses"])
def test_verify(project, check, change):
    use(project, TOP / "examples/shop")
    source = project.read("tests/test_europe.py")
    changed = {
        "mends": source + '    shop.settings["currency"] = "USD"\n',
        "skips": "import pytest\n\npytestmark = pytest.mark.skip\n" + source,
        "misses": source + "    assert shop.settings\n",
    }
    project.write("tests/test_europe.py", changed[change])
    answer = project.flakedetect("verify", SHOPS_VICTIM, "--runs=8", "--json").json()
    check([answer["verdict"], answer["files"], [each["kind"] for each in answer["band_aids"]]])


def test_bisect(project, check):
    use(project, TOP / "examples/shop")
    polluter = project.read("tests/test_europe.py")
    (project.root / "tests/test_europe.py").unlink()
    commits = [project.commit(), project.commit()]
    project.write("tests/test_europe.py", polluter)
    commits += [project.commit(), project.commit()]
    answer = project.flakedetect("bisect", SHOPS_VICTIM, "--good", commits[0], "--json").json()
    check(commits.index(answer["commit"]))
