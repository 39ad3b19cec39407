"""What can be put into a history, and asked of it."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from pytest_flakedetect import extras
from pytest_flakedetect.history import packing
from pytest_flakedetect.history.database import Database, HistoryError, is_url
from pytest_flakedetect.history.database_sqlite import SqliteDatabase
from pytest_flakedetect.history.evidence import DIAGNOSING_KINDS, Scope
from pytest_flakedetect.history.names import BulkNames, Names
from pytest_flakedetect.history.timeline import Timeline
from pytest_flakedetect.history.traces import delete_trace, read_trace, write_trace
from pytest_flakedetect.model import Finding, Provenance, Purpose, Trace, Verdict, new_uid

_SAME_CODE = "(COALESCE(commit_sha, '') = ? AND fingerprint = ? AND environment = ?)"


class Run(NamedTuple):
    uid: str
    kind: str
    provenance: Provenance
    started_at: float
    finished_at: float | None
    details: dict[str, Any]
    code_changed: bool = False


def default_path(root: str | os.PathLike[str]) -> str:
    return os.path.join(root, ".flakedetect", "history.db")


class History:
    """Each method is one transaction, and raises `HistoryError` for any trouble with the file.

    Only writes create the file. With `own_folder`, they also hide its folder from git.
    `path` may be a postgresql:// URL. The attribute then holds it without its credentials.
    """

    def __init__(self, path: str | os.PathLike[str], *, own_folder: bool = False) -> None:
        self._database = _open(os.fspath(path), own_folder)
        self._names: dict[int, Names] = {}
        self._bulk_names: BulkNames | None = None
        self.path = self._database.path

    def __enter__(self) -> History:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def database(self) -> Database:
        """For this package's modules, which hold all SQL."""
        return self._database

    def close(self) -> None:
        self.forget_names()
        self._database.close()

    def wait_for_locks(self, seconds: float) -> None:
        self._database.patience = seconds

    def start_run(
        self,
        provenance: Provenance,
        kind: str,
        details: Mapping[str, Any] | None = None,
        *,
        uid: str | None = None,
        started_at: float | None = None,
    ) -> str:
        """Add a run, unless the history has one with this uid, and return its uid."""
        uid = uid or new_uid()
        with self.writing():
            if self._database.value("SELECT id FROM runs WHERE uid = ?", uid) is None:
                self._database.insert(
                    "runs",
                    uid=uid,
                    repo=self.intern_repo(provenance.repo),
                    kind=kind,
                    started_at=time.time() if started_at is None else started_at,
                    commit_sha=provenance.commit,
                    branch=provenance.branch,
                    fingerprint=provenance.fingerprint,
                    environment=provenance.environment,
                    environment_label=provenance.environment_label,
                    ci_run=provenance.ci_run,
                    pipeline=provenance.pipeline,
                    project=provenance.project,
                    details=json.dumps(dict(details or {})),
                )
        return uid

    def add_traces(self, run: str, *traces: Trace) -> None:
        """A trace replaces the stored one with its uid."""
        with self.writing():
            run_id, names = self._find_run(run)
            for trace in traces:
                write_trace(self._database, names, run_id, trace)

    def remove_trace(self, uid: str) -> None:
        with self.writing():
            delete_trace(self._database, uid)

    def finish_run(
        self,
        run: str,
        findings: Sequence[Finding] = (),
        details: Mapping[str, Any] | None = None,
        *,
        code_changed: bool = False,
    ) -> None:
        """Store the run's findings but for plain passes, and merge `details` into its own.

        A run during which the code changed is kept, but is no evidence about any code.
        """
        database = self._database
        with self.writing():
            run_id, names = self._find_run(run)
            failed = {
                names.by_number[test]
                for (test,) in database.rows(
                    "SELECT DISTINCT test FROM failed_executions"
                    " JOIN traces ON traces.id = trace WHERE run = ?",
                    run_id,
                )
            }
            kept = [f for f in findings if f.test in failed or not _is_plain_pass(f)]
            database.execute_many(
                "INSERT INTO findings (run, test, verdict, cause, body) VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT (run, test) DO UPDATE"
                " SET verdict = excluded.verdict, cause = excluded.cause, body = excluded.body",
                [
                    (run_id, n, f.verdict.value, f.cause, packing.pack_finding(f))
                    for n, f in zip(names.intern([f.test for f in kept]), kept, strict=True)
                ],
            )
            earlier = json.loads(database.value("SELECT details FROM runs WHERE id = ?", run_id))
            database.execute(
                "UPDATE runs SET finished_at = ?, code_changed = ?, details = ? WHERE id = ?",
                time.time(),
                int(code_changed),
                json.dumps({**earlier, **(details or {})}),
                run_id,
            )

    def set_aside(self, run: str) -> None:
        """Note that the code changed during a run which will stay unfinished."""
        with self.writing():
            self._database.execute("UPDATE runs SET code_changed = 1 WHERE uid = ?", run)

    def put_run(self, run: Run, traces: Sequence[Trace], findings: Sequence[Finding] = ()) -> None:
        """Store a whole run or nothing, in the place of any with its uid."""
        with self.writing():
            self._database.execute("DELETE FROM runs WHERE uid = ?", run.uid)
            self.start_run(run.provenance, run.kind, uid=run.uid, started_at=run.started_at)
            self.add_traces(run.uid, *traces)
            self.finish_run(run.uid, findings, run.details, code_changed=run.code_changed)
            self._database.execute(
                "UPDATE runs SET finished_at = ? WHERE uid = ?", run.finished_at, run.uid
            )

    def update_leftovers(self, repo: str, changes: Mapping[str, tuple[str, str] | None]) -> None:
        """Note files that a run wrote into the checkout. None forgets a file."""
        with self.writing():
            repo_id = self.intern_repo(repo)
            self._database.execute_many(
                "DELETE FROM leftovers WHERE repo = ? AND path = ?",
                [(repo_id, path) for path in changes],
            )
            self._database.execute_many(
                "INSERT INTO leftovers (repo, path, left_as, counts_as) VALUES (?, ?, ?, ?)",
                [(repo_id, path, *digests) for path, digests in changes.items() if digests],
            )

    def leftovers(self, repo: str) -> dict[str, tuple[str, str]]:
        rows = self._query(
            "SELECT path, left_as, counts_as FROM leftovers"
            " JOIN repos ON repos.id = repo WHERE name = ?",
            repo,
        )
        return {path: (left_as, counts_as) for path, left_as, counts_as in rows}

    def repos(self, commit: str | None = None) -> list[str]:
        """The repositories that have runs, or runs of this commit."""
        where, values = ("AND commit_sha = ?", [commit]) if commit else ("", [])
        rows = self._query(
            "SELECT name FROM repos WHERE EXISTS"
            f" (SELECT 1 FROM runs WHERE repo = repos.id AND kind <> 'log' {where}) ORDER BY name",
            *values,
        )
        return [name for (name,) in rows]

    def projects(self, repo: str) -> list[str]:
        """The folders of the pytest roots that have runs."""
        return self._distinct("project", repo)

    def branches(self, repo: str, projects: Sequence[str] | None = None) -> list[str]:
        """The one with the latest run comes first."""
        rows = self._query(
            "SELECT branch, project FROM runs JOIN repos ON repos.id = repo WHERE name = ?"
            " AND kind <> 'log' AND branch IS NOT NULL GROUP BY branch, project"
            " ORDER BY MAX(started_at) DESC, branch",
            repo,
        )
        ours = (name for name, folder in rows if not (projects and folder) or folder in projects)
        return list(dict.fromkeys(ours))

    def commits(self, repo: str, branch: str | None = None) -> list[str]:
        return self._distinct("commit_sha", repo, branch)

    def _distinct(self, column: str, repo: str, branch: str | None = None) -> list[str]:
        where, values = ("AND branch = ?", [branch]) if branch else ("", [])
        rows = self._query(
            f"SELECT DISTINCT {column} FROM runs JOIN repos ON repos.id = repo WHERE name = ?"
            f" AND kind <> 'log' AND {column} IS NOT NULL {where} ORDER BY {column}",
            repo,
            *values,
        )
        return [value for (value,) in rows]

    def runs(self, kind: str | None = None) -> list[Run]:
        """Every run, oldest first. Those with one time keep their order, as in the timeline."""
        where, values = ("WHERE kind = ?", [kind]) if kind else ("", [])
        rows = self._query(
            "SELECT uid, kind, started_at, finished_at, details, code_changed, name, commit_sha,"
            " branch, fingerprint, environment, environment_label, ci_run, pipeline, project"
            f" FROM runs JOIN repos ON repos.id = repo {where} ORDER BY started_at, runs.id",
            *values,
        )
        return [
            Run(uid, kind, Provenance(*origin), began, ended, json.loads(details), bool(changed))
            for uid, kind, began, ended, details, changed, *origin in rows
        ]

    def traces(self, run: str) -> list[Trace]:
        """A run's traces, in the order in which they were first added."""
        with self._database.reading() as exists:
            if not exists:
                return []
            run_id, names = self._find_run(run)
            ids = self._database.rows(
                "SELECT id FROM traces WHERE run = ? ORDER BY position", run_id
            )
            return [read_trace(self._database, names, trace_id) for (trace_id,) in ids]

    def findings(self, run: str) -> list[Finding]:
        with self._database.reading() as exists:
            if not exists:
                return []
            run_id, names = self._find_run(run)
            rows = self._database.rows("SELECT test, body FROM findings WHERE run = ?", run_id)
            return [packing.unpack_finding(names.by_number[test], body) for test, body in rows]

    def known_tests(self, repo: str) -> set[str]:
        with self.reading(repo) as names:
            return set(names.by_number) if names else set()

    def clean_rounds(self, provenance: Provenance, except_run: str | None = None) -> dict[str, int]:
        """Each test's passes in rounds on this code. A test that failed on it is left out."""
        timeline = Timeline(self, provenance.repo, None, None, provenance.code[1:])
        return timeline.clean_rounds(except_run)

    def known_flaky(self, provenance: Provenance, branch: str | None = None) -> set[str]:
        """The tests that this project's runs, or those of one branch, hold as flaky."""
        repo, project = provenance.repo, provenance.project
        projects, source = (project,) if project else None, provenance.code[1:3]
        scope = Scope(repo, repo, projects, source=lambda: source)
        return Timeline(self, repo, None, branch, scope=scope).held_as_flaky()

    def latest_findings(self, provenance: Provenance) -> dict[str, Finding]:
        """Each test's newest finding on this code. `not-run` never hides an older one."""
        with self.reading(provenance.repo) as names:
            if names is None:
                return {}
            rows = self._database.rows(
                "SELECT test, body FROM findings JOIN runs ON runs.id = run"
                f" WHERE repo = ? AND code_changed = 0 AND {_SAME_CODE}"
                " AND kind NOT IN (?, ?) ORDER BY verdict <> ?, started_at, uid",
                names.repo,
                *_code(provenance),
                *DIAGNOSING_KINDS,
                Verdict.NOT_RUN.value,
            )
            bodies = {names.by_number[test]: body for test, body in rows}
            return {test: packing.unpack_finding(test, body) for test, body in bodies.items()}

    def probes_done(self, provenance: Provenance) -> set[str]:
        """The keys of the probes that earlier runs on this code got through."""
        rows = self._query(
            f"SELECT details FROM runs JOIN repos ON repos.id = repo WHERE name = ?"
            f" AND {_SAME_CODE} AND kind = 'detect' AND code_changed = 0",
            provenance.repo,
            *_code(provenance),
        )
        return {key for (details,) in rows for key in json.loads(details).get("probes_done", ())}

    def failing_traces(self, provenance: Provenance, test: str, limit: int = 5) -> list[Trace]:
        """Whole traces in which the test failed: those on this code first, then newest first.

        Retries are left out: each follows a first failure, whose trace has the real order.
        """
        with self.reading(provenance.repo) as names:
            if names is None or test not in names.numbers:
                return []
            cells = ", ".join(map(str, packing.FAILED_CELLS))
            ids = self._database.rows(
                "SELECT traces.id FROM traces JOIN runs ON runs.id = run"
                " WHERE repo = ? AND ? IN ('', COALESCE(project, ?)) AND purpose <> ?"
                " AND traces.id IN"
                f" (SELECT trace FROM failed_executions WHERE test = ? AND cell IN ({cells}))"
                f" ORDER BY {_SAME_CODE} DESC, started_at DESC, runs.uid, position DESC LIMIT ?",
                names.repo,
                *[provenance.project or ""] * 2,
                Purpose.RETRY.value,
                names.numbers[test],
                *_code(provenance),
                limit,
            )
            return [read_trace(self._database, names, trace_id) for (trace_id,) in ids]

    def _query(self, sql: str, *values: Any) -> list[tuple[Any, ...]]:
        with self._database.reading() as exists:
            return self._database.rows(sql, *values) if exists else []

    @contextmanager
    def reading(self, repo: str) -> Iterator[Names | None]:
        """For this package's modules: one consistent view, or None for an unknown repository."""
        with self._database.reading() as exists:
            repo_id = self._repo_id(repo) if exists else None
            yield None if repo_id is None else self._names_of(repo_id)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Makes the writes inside one transaction. Creates the history if need be."""
        try:
            with self._database.writing():
                yield
        except BaseException:
            self.forget_names()  # they may hold numbers that were rolled back
            raise

    def forget_names(self) -> None:
        """For this package's modules, once the stored names may differ from those kept here."""
        self._names.clear()
        self._bulk_names = None

    def bulk_names(self, repo_id: int) -> BulkNames:
        """For this package's modules, inside `writing`. It is kept, so that imports stay linear."""
        if self._bulk_names is None or self._bulk_names.repo != repo_id:
            self._bulk_names = BulkNames(self._database, repo_id)
        self._bulk_names.refresh()
        return self._bulk_names

    def intern_repo(self, repo: str) -> int:
        """For this package's modules, inside `writing`: the repository's id, new if need be."""
        return self._repo_id(repo) or self._database.insert("repos", name=repo)

    def _repo_id(self, repo: str) -> int | None:
        repo_id: int | None = self._database.value("SELECT id FROM repos WHERE name = ?", repo)
        return repo_id

    def _names_of(self, repo_id: int) -> Names:
        names = self._names.setdefault(repo_id, Names(self._database, repo_id))
        names.refresh()
        return names

    def _find_run(self, uid: str) -> tuple[int, Names]:
        rows = self._database.rows("SELECT id, repo FROM runs WHERE uid = ?", uid)
        if not rows:
            raise HistoryError(
                f"The history {self.path} has no run {uid}. "
                "Do not replace or prune the file while tests run."
            )
        run_id, repo_id = rows[0]
        return run_id, self._names_of(repo_id)


def _open(location: str, own_folder: bool) -> Database:
    if not is_url(location):
        return SqliteDatabase(location, own_folder=own_folder)
    with extras.needing("postgres"):
        from pytest_flakedetect.history.postgres import PostgresDatabase
    return PostgresDatabase(location)


def _code(provenance: Provenance) -> tuple[str, str, str]:
    return provenance.commit or "", provenance.fingerprint, provenance.environment


def _is_plain_pass(finding: Finding) -> bool:
    noted = finding.failures or finding.cause or finding.notes or finding.quarantined
    return finding.verdict is Verdict.PASSED and not noted
