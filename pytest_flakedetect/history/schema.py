"""The tables, as an append-only list of migrations. A released step never changes.

The SQL keeps to what SQLite and PostgreSQL share, but for the type name BLOB. Integer ids are
local to one database; runs and traces are the same everywhere by `uid`, tests and repositories
by name, and failures by digest. `packing` describes the blobs and how text is escaped.
"""

from collections.abc import Callable

from pytest_flakedetect.history import migrations
from pytest_flakedetect.history.database import Database

# fmt: off
MIGRATIONS: tuple[tuple[str | Callable[[Database], None], ...], ...] = (
    (
        "CREATE TABLE repos (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",

        # Numbers count up from 0 in each repository. A name can be too long for an index, so
        # writers keep names unique under the write lock.
        """CREATE TABLE tests (
            repo INTEGER NOT NULL REFERENCES repos,
            number INTEGER NOT NULL,
            name TEXT NOT NULL,
            PRIMARY KEY (repo, number)
        )""",

        # One invocation. `code_changed` is 1 if source was edited while it ran.
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY,
            uid TEXT NOT NULL UNIQUE,
            repo INTEGER NOT NULL REFERENCES repos,
            kind TEXT NOT NULL,
            started_at DOUBLE PRECISION NOT NULL,
            finished_at DOUBLE PRECISION,
            commit_sha TEXT,
            branch TEXT,
            fingerprint TEXT NOT NULL,
            environment TEXT NOT NULL,
            environment_label TEXT NOT NULL,
            ci_run TEXT,
            pipeline TEXT,
            code_changed INTEGER NOT NULL DEFAULT 0,
            details TEXT NOT NULL
        )""",
        "CREATE INDEX runs_by_code ON runs (repo, fingerprint, environment, commit_sha)",

        # What one process ran. The large blobs come last, so that a scan never reads them.
        # A random seed is text because it may be any Python integer.
        """CREATE TABLE traces (
            id INTEGER PRIMARY KEY,
            uid TEXT NOT NULL UNIQUE,
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            position INTEGER NOT NULL,
            purpose TEXT NOT NULL,
            round INTEGER,
            hash_seed BIGINT,
            random_seed TEXT,
            worker TEXT NOT NULL,
            forked INTEGER NOT NULL,
            parallel INTEGER NOT NULL,
            passed INTEGER NOT NULL,
            failed INTEGER NOT NULL,
            outcomes BLOB NOT NULL,
            repeats BLOB NOT NULL,
            sequence BLOB NOT NULL,
            durations BLOB NOT NULL
        )""",
        "CREATE INDEX traces_by_run ON traces (run, position)",

        # One distinct failure, however often it was seen.
        """CREATE TABLE failures (
            id INTEGER PRIMARY KEY,
            digest TEXT NOT NULL UNIQUE,
            phase TEXT NOT NULL,
            kind TEXT NOT NULL,
            location TEXT NOT NULL,
            message TEXT NOT NULL,
            shared_fixture TEXT,
            traceback BLOB NOT NULL
        )""",

        # One execution that failed. `cell` is its outcome as `packing` writes it.
        """CREATE TABLE failed_executions (
            trace INTEGER NOT NULL REFERENCES traces ON DELETE CASCADE,
            position INTEGER NOT NULL,
            test INTEGER NOT NULL,
            cell INTEGER NOT NULL,
            failure INTEGER REFERENCES failures,
            PRIMARY KEY (trace, position)
        )""",
        "CREATE INDEX failed_executions_by_test ON failed_executions (test)",
        "CREATE INDEX failed_executions_by_failure ON failed_executions (failure)",

        # One run's verdict on one test. Plain passes have no row.
        """CREATE TABLE findings (
            run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
            test INTEGER NOT NULL,
            verdict TEXT NOT NULL,
            cause TEXT,
            body BLOB NOT NULL,
            PRIMARY KEY (run, test)
        )""",

        # A file that a run wrote into the checkout; `vcs.outputs` explains the two digests.
        """CREATE TABLE leftovers (
            repo INTEGER NOT NULL REFERENCES repos,
            path TEXT NOT NULL,
            left_as TEXT NOT NULL,
            counts_as TEXT NOT NULL,
            PRIMARY KEY (repo, path)
        )""",

        # The tests that the last report held as flaky. `scope` spells out its filters.
        """CREATE TABLE last_reports (
            repo INTEGER NOT NULL REFERENCES repos,
            scope TEXT NOT NULL,
            made_at DOUBLE PRECISION NOT NULL,
            flaky BLOB NOT NULL,
            PRIMARY KEY (repo, scope)
        )""",
    ),
    (
        # Every factor's value, as a URL's query. The two seed columns are empty from here on.
        # A trace with few of the repository's tests may also leave `outcomes` empty: see `packing`.
        "ALTER TABLE traces ADD COLUMN conditions TEXT NOT NULL DEFAULT ''",
        """UPDATE traces SET hash_seed = NULL, random_seed = NULL, conditions =
            COALESCE('hash-seed=' || hash_seed, '') || '&' ||
            COALESCE('random-seed=' || random_seed, '')
            WHERE hash_seed IS NOT NULL OR random_seed IS NOT NULL""",
    ),
    (
        migrations.give_findings_one_form,
        # pytest's rootdir, from the top of the checkout. A run with none counts for each project.
        "ALTER TABLE runs ADD COLUMN project TEXT",
        migrations.forget_unknown_branches,
    ),
)
# fmt: on
