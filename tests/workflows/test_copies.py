"""Copies of a project, and edits to it, leave the user's files as theirs."""

import os
import shutil
import socket

import pytest
from test_verify import really_fix, repo, verify  # noqa: F401

from pytest_flakedetect.checkout.vcs import copies
from pytest_flakedetect.lab.patches import Patch

WRITER = """
    import os, pathlib

    for name in {names}:
        with open(name, "r+") as file:
            assert file.read().startswith("mine")
            file.write(" and a test's")
    held = list(pathlib.Path(os.environ["TMPDIR"]).rglob("big.bin"))
    pathlib.Path(os.environ["COUNTERS"], f"copies-{{len(held)}}").touch()
"""


def test_verify_writes_through_no_link_and_holds_ignored_data_twice(repo):  # noqa: F811
    root, far = repo.root, repo.outside / "far"
    far.mkdir()
    mine = [repo.write(name, "mine") for name in ("data/a", "node_modules/b", "big.bin")]
    mine += [repo.write(far / name, "mine") for name in ("c", "d", "deep/e")]
    (root / "inward").symlink_to(root / "data")
    (root / "outward").symlink_to(far / "c")
    (root / "climbing").symlink_to(os.path.relpath(far / "d", root))
    (root / "ignored").symlink_to(far / "deep")
    (far / "deep/back").symlink_to(root / "big.bin")
    names = ["inward/a", "node_modules/b", "outward", "climbing", "ignored/e", "ignored/back"]
    repo.write("conftest.py", WRITER.format(names=names))
    repo.write(".gitignore", "node_modules\nbig.bin\nignored\n")
    repo.commit()
    really_fix(repo)
    evidence = verify(repo)
    assert (evidence["verdict"], evidence["files"]) == ("verified", ["test_a.py"])
    assert {path.read_text() for path in mine} == {"mine"}
    assert [path.name for path in (repo.outside / "counters").glob("copies-*")] == ["copies-2"]


def test_a_copy_passes_over_what_it_cannot_take(project, monkeypatch):
    for name in ("kept", "gone", "secret"):
        project.write(name, name)
    os.mkfifo(project.root / "pipe")
    monkeypatch.chdir(project.root)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("socket")
    for name, text in {"loop": "loop", "up": "..", "new": project.outside / "new"}.items():
        (project.root / name).symlink_to(text)
    real_copy = shutil.copy2

    def copy(source, target, **options):
        if source.name == "gone":
            source.unlink()
        if source.name == "secret":  # root can read anything
            raise PermissionError
        real_copy(source, target, **options)

    monkeypatch.setattr(shutil, "copy2", copy)
    copies.Origin(project.root).copy_working_tree(target := project.outside / "copy")
    assert set(copies.files_under(target)) == {"kept", "pytest.ini", "loop", "up", "new"}
    assert all((target / name).resolve().is_relative_to(target) for name in ("up", "new"))


def test_linked_data_that_is_too_large_is_named(project, monkeypatch):
    monkeypatch.setattr(copies, "MOST_LINKED_BYTES", 3)
    (project.root / "data").symlink_to(project.write(project.outside / "huge", "1234"))
    with pytest.raises(copies.CannotCopy, match=r"data leads to .*huge.*read-only"):
        copies.Origin(project.root).copy_working_tree(project.outside / "copy")


@pytest.mark.long
@pytest.mark.parametrize(
    "commands",
    [
        [("fix", "test_victim", "--apply", "--runs=4")],
        [("quarantine", verb, "test_a.py::test_victim") for verb in ("add", "remove")],
    ],
    ids=["fix", "quarantine"],
)
def test_an_edited_file_keeps_its_owner_mode_and_other_names(repo, commands):  # noqa: F811
    path, twin = repo.root / "test_a.py", repo.outside / "twin"
    os.link(path, twin)
    path.chmod(0o664)
    if os.geteuid() == 0:
        os.chown(path, 1234, 5678)
    for command in commands:
        before, text = path.stat(), path.read_text()
        result = repo.flakedetect(*command)
        assert result.code == 0, result.out
        assert twin.read_text() == path.read_text() != text
        assert path.stat()[:6] == before[:6]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_new_file_belongs_to_the_owner_of_its_folder(tmp_path):
    os.chown(tmp_path, 1234, 5678)
    Patch({"new/conftest.py": (None, b"")}).write_to(tmp_path)
    assert {(p.stat().st_uid, p.stat().st_gid) for p in tmp_path.rglob("*")} == {(1234, 5678)}
