"""flakedetect mcp, through the official SDK's client and a real subprocess."""

import asyncio
import os

import pytest
from histories import Past, trace
from serving import body, result, serving
from support import BIN, wait_until_gone

from pytest_flakedetect.history import History
from pytest_flakedetect.model import (
    Cause,
    Conditions,
    Execution,
    Finding,
    Outcome,
    Provenance,
    Purpose,
    Replay,
    Trace,
    Verdict,
)

mcp = pytest.importorskip("mcp", reason="the MCP SDK needs Python 3.11")


def client_of(project, db=None):
    command, args = str(BIN / "flakedetect"), ["mcp", *(["--db", str(db)] if db else [])]
    place = {"env": project.environment(), "cwd": project.root}
    return mcp.Client(mcp.StdioServerParameters(command=command, args=args, **place))


def ask(project, *calls, db=None):
    """Each call's structured answer, or the text of its error. A function runs between calls."""

    async def session():
        async with client_of(project, db) as client:
            for call in calls:
                if callable(call):
                    call()
                else:
                    results.append(await client.call_tool(*call))

    results = []
    asyncio.run(session())
    return [each.content[0].text if each.is_error else each.structured_content for each in results]


def check(name, **more):
    return "check_test_flakiness", {"test_name": name, **more}


def fill(path, repo, strips):
    with History(path) as history:
        for number in range(max(map(len, strips.values()))):
            run = history.start_run(Provenance(repo, f"c{number}", "main", "", ""), "record")
            executions = tuple(
                Execution(test, Outcome.PASSED if strip[number] == "." else Outcome.FAILED, 0.1)
                for test, strip in strips.items()
                if number < len(strip)
            )
            history.add_traces(run, Trace(executions, Purpose.ORDINARY))
            history.finish_run(run)


def test_each_record_gets_its_verdict_and_lists_keep_their_limits(project):
    db = project.outside / "history.db"
    strips = {"t_broken": "FFFFF", "t_new": "F.", "t_sound": "." * 120, "t_repaired": "..F.."}
    strips |= {f"t_flips_{n:02}": ".F.F." for n in range(60)}
    strips |= {f"t_steady_{n}": "....." for n in range(80)}  # or those runs would be outages
    fill(db, "shop", strips)
    *checks, unknown, history, few, flakiest = ask(
        project,
        *map(check, ["t_broken", "t_new", "t_sound", "repaired", "t_flips_00", "t_brokn"]),
        ("get_test_history", {"test_name": "t_sound", "limit": 500}),
        ("get_test_history", {"test_name": "t_new"}),
        ("list_flakiest_tests", {"limit": 500}),
        db=db,
    )
    verdicts = ["broken", "too-little-data", "no-failures", "not-flaky", "likely-flaky"]
    assert [answer["verdict"] for answer in checks] == verdicts
    assert "t_broken" in unknown
    assert len(history["executions"]) == 100
    assert [each["outcome"] for each in few["executions"]] == ["passed", "failed"]
    assert [test["flip_rate"] for test in flakiest["tests"]] == [1.0] * 50


def test_five_ingested_results_have_three_flips(project, database):
    with serving(project, database) as server:
        sent = body(*(result(mark, second) for second, mark in enumerate(".F.FF")))
        assert server.post(sent).status_code == 201
    (answer,) = ask(project, check(sent["tests"][0]["test_name"]), db=database)
    assert [answer[key] for key in ("verdict", "flip_rate", "flips")] == ["flaky", 0.75, 3]


def test_new_runs_are_seen_and_repo_is_needed_only_among_several(project):
    db = project.outside / "history.db"

    def runs_arrive():
        fill(db, "shop", {"t": "FFFFF"})
        fill(db, "bank", {"t": "....."})

    calls = check("t"), runs_arrive, check("t"), check("t", repo="bank")
    empty, several, bank = ask(project, *calls, db=db)
    assert "no runs yet" in empty
    assert ("bank, shop" in several, bank["failures"]) == (True, 0)


def test_a_diagnosis_and_a_quarantine_are_passed_on(project):
    project.env["FLAKEDETECT_TODAY"] = "2030-01-01"
    project.write(
        "test_a.py",
        """
        import pytest
        @pytest.mark.quarantine(until="2030-01-05", owner="shop")
        def test_victim(): pass
        """,
    )
    victim = "test_a.py::test_victim"
    found = Finding(
        victim,
        Verdict.FLAKY,
        cause=Cause.POLLUTED,
        culprits=("p",),
        conditions=Conditions({"time-zone": "UTC"}),
        where="app.py:3",
        replay=Replay(quoted="pytest p"),
    )
    past = Past(project.root / ".flakedetect/history.db")
    with past.history:
        past.run(*(trace({victim: mark}, Purpose.ROUND) for mark in ".F"), findings=[found])
    (answer,) = ask(project, check("test_victim"))
    assert (answer["conditions"], answer["where"]) == ({"time-zone": "UTC"}, "app.py:3")
    assert "usual repair: give each datetime its zone" in answer["advice"]
    assert (answer["verdict"], answer["cause"]) == ("flaky", "polluted")
    assert (answer["replay"], answer["quarantine"]["until"]) == ("pytest p", "2030-01-05")


def test_an_assistant_hears_all_the_evidence_and_whose_change_it_is(project):
    names = ("old", "worse", "mine", "broke", "polluter", "fragile", "probed")
    old, worse, mine, broke, polluter, fragile, probed = tests = [f"a.py::t_{n}" for n in names]
    past = Past(project.root / ".flakedetect/history.db")
    with past.history:
        found = [
            Finding(probed, Verdict.FLAKY, cause=Cause.POLLUTED, culprits=(polluter,)),
            Finding(fragile, Verdict.FRAGILE, cause="time-zone"),
        ]
        marks = dict.fromkeys(tests, "." * 6) | dict.fromkeys((old, worse), "F.") | {probed: "."}
        past.run(trace(marks), findings=found, commit=project.commit(), days_ago=1)
        project.git("switch", "-qc", "topic")
        marks = {old: ".F", worse: "FFF", mine: ".F", broke: "FF"}
        past.run(trace(marks), branch="topic", commit=project.commit())
    answers = dict(zip(names, ask(project, *map(check, tests)), strict=True))
    assert {name: (a["verdict"], a["predates_change"]) for name, a in answers.items()} == {
        "old": ("flaky", True),
        "worse": ("flaky", False),
        "mine": ("flaky", False),
        "broke": ("broken", False),
        "polluter": ("polluter", None),
        "fragile": ("fragile", True),
        "probed": ("flaky", True),
    }
    excused = [name for name, a in answers.items() if "need not come from" in a["summary"]]
    assert excused == ["old", "probed"]
    assert "In a probe it failed. Otherwise it failed 0 of 1 run" in answers["probed"]["summary"]
    assert answers["polluter"]["victims"] == [probed]


@pytest.mark.long
def test_an_assistant_can_diagnose_repair_and_verify_and_no_file_changes(project):
    project.write("test_a.py", "import os\ndef test_victim(): assert 'X' not in os.environ\n")
    project.write("test_b.py", "import os\n\n\ndef test_polluter():\n    os.environ['X'] = '1'\n")
    project.commit()

    async def session():
        async with client_of(project) as client:
            for tool in ("why", "fix"):
                answer = await client.call_tool(tool, {"test_name": "test_victim"})
                answers.append(answer.structured_content)
            assert project.git("status", "--porcelain") == ""
            project.run("git", "apply", input=answers[1]["patch"].encode())
            answer = await client.call_tool("verify", {"test_names": ["test_victim"]})
            answers.append(answer.structured_content)

    answers = []
    asyncio.run(session())
    assert [answer["verdict"] for answer in answers] == ["flaky", "verified", "verified"]
    assert answers[0]["culprits"] == ["test_b.py::test_polluter"]


@pytest.mark.skipif(os.name != "posix", reason="asks ps")
@pytest.mark.parametrize("tool", ["why", pytest.param("fix", marks=pytest.mark.long)])
def test_an_experiment_reports_progress_and_ends_when_it_is_cancelled(project, tool):
    pids = project.outside / "counters/pids"
    source = f"""
        import os, time
        def test_hangs():
            print(os.getpid(), file=open({str(pids)!r}, "a"), flush=True)
            time.sleep(3600)
    """
    project.write("test_a.py", source)

    async def note(progress, total, message):
        said.append(message)

    async def session():
        async with client_of(project) as client:
            call = client.call_tool(tool, {"test_name": "test_hangs"}, progress_callback=note)
            running = asyncio.ensure_future(call)
            while not (running.done() or (said and project.counter("pids"))):
                await asyncio.sleep(0.05)
            assert running.cancel(), running.result()
            await asyncio.to_thread(wait_until_gone, pids.read_text().split())
            refused = await client.call_tool(tool, {"test_name": "--apply"})
            assert "is no test" in refused.content[0].text

    said = []
    asyncio.run(session())
