"""`flakedetect prune`."""

from random import Random

import in_process
from histories import Past, trace

project = in_process.project


def test_prune_keeps_90_days_and_gives_the_space_back(project):
    def prune(*args, **options):
        return project.flakedetect("prune", "--json", *args, **options).json()

    assert prune()["removed"] == 0
    path = project.root / ".flakedetect/history.db"
    assert not path.parent.exists()
    past = Past(path)
    with past.history:
        past.run(trace({"a": "F"}, message=Random(1).randbytes(200_000).hex()), days_ago=91)
        past.strip("a", "F", days_ago=92)
        past.strip("a", "F.", days_ago=89)
    before = path.read_bytes()
    assert prune("--dry-run")["removed"] == 2
    assert project.flakedetect("prune", "--repo=typo").code == 2
    assert path.read_bytes() == before

    assert project.flakedetect("prune").stdout.startswith("Removed 2 runs older than 90 days")
    assert path.stat().st_size < len(before) - 350_000
    shown = project.flakedetect("show", "a", "--json").json()
    assert (shown["runs"], [one["message"] for one in shown["messages"]]) == (2, ["boom"])
    assert prune(env={"FLAKEDETECT_TODAY": "2999-01-01"})["kept"] == 0
