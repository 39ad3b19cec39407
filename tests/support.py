"""A scratch project that tests drive as a user would: real processes, real git."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

BIN = Path(sys.executable).parent
KEPT_VARIABLES = ("PATH", "LANG", "LC_ALL", "SYSTEMROOT", "LD_LIBRARY_PATH")

# Importable in every scratch project, to script an outcome without chance or sleeps.
SCRIPT_MODULE = '''
import os
from pathlib import Path


def count(name):
    """1 on the first call with this name in any process, then 2, and so on."""
    with open(Path(os.environ["COUNTERS"], name), "ab", buffering=0) as file:
        file.write(b".")
        return file.tell()
'''


@dataclass
class Result:
    code: int
    stdout: str
    stderr: str
    report: dict | None = None

    @property
    def out(self):
        return self.stdout + self.stderr

    def json(self):
        return json.loads(self.stdout)

    def entry(self, ending):
        """The --flake-json entry of the one test whose id ends like this."""
        (found,) = [test for test in self.report["tests"] if test["id"].endswith(ending)]
        return found

    @property
    def verdicts(self):
        return {test["id"].split("::")[-1]: test["verdict"] for test in self.report["tests"]}


class Project:
    patience = 300  # seconds, for one command

    def __init__(self, root):
        self.root = root
        self.outside = root.with_name(root.name + "-outside")
        for folder in (root, self.outside / "counters", self.outside / "tmp"):
            folder.mkdir(parents=True)
        (self.outside / "script.py").write_text(SCRIPT_MODULE)
        # Entry-point names. Loading only these keeps each process quick and predictable.
        self.plugins = ["flakedetect", "xdist", "pytest_cov"]
        self.env = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ} | {
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.outside),
            "TMPDIR": str(self.outside / "tmp"),
            "COUNTERS": str(self.outside / "counters"),
            "PYTHONPATH": str(self.outside),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "COLUMNS": "120",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CEILING_DIRECTORIES": str(root.parent),
            "GIT_AUTHOR_NAME": "tests",
            "GIT_AUTHOR_EMAIL": "tests@example.invalid",
            "GIT_COMMITTER_NAME": "tests",
            "GIT_COMMITTER_EMAIL": "tests@example.invalid",
        }
        self.write("pytest.ini", "[pytest]\n")

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        # Bytecode is keyed by size and whole seconds, so a quick edit could go unseen.
        for stale in path.parent.glob(f"__pycache__/{path.stem}.*"):
            stale.unlink()
        return path

    def read(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def counter(self, name):
        path = self.outside / "counters" / name
        return path.stat().st_size if path.exists() else 0

    def environment(self, extra=None):
        plugins = " ".join(f"-p {name}" for name in self.plugins)
        return self.env | {"PYTEST_ADDOPTS": plugins} | (extra or {})

    def start(self, *command, env=None, cwd=".", **popen):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=self.root / cwd,
            env=self.environment(env),
            **pipes | popen,
        )

    def run(self, *command, input=None, **options):
        with self.start(*command, stdin=subprocess.PIPE, **options) as process:
            try:
                streams = process.communicate(input, timeout=self.patience)
            finally:
                process.kill()
        return Result(process.returncode, *(data.decode(errors="replace") for data in streams))

    def shell(self, line, **options):
        return self.run("sh", "-c", line, **options)

    def pytest(self, *args, **options):
        return self.run(BIN / "pytest", *args, **options)

    def flakedetect(self, *args, **options):
        return self.run(BIN / "flakedetect", *args, **options)

    def detect(self, rounds, *args, probes=False, diagnose=False, **options):
        """Leave out the steps that the test is not about. Those that run have their defaults."""
        flags = [] if probes else ["--flake-no-probes"]
        flags += [] if diagnose else ["--flake-no-diagnose"]
        return self.detect_by_default(rounds, *flags, *args, **options)

    def detect_by_default(self, rounds, *args, **options):
        """Run detection as users do, with a fixed seed."""
        path = self.outside / "report.json"
        path.unlink(missing_ok=True)
        flags = [f"--flake-detect={rounds}", f"--flake-json={path}", "--flake-seed=1"]
        result = self.pytest(*flags, *args, **options)
        result.report = json.loads(path.read_text()) if path.exists() else None
        return result

    def git(self, *args):
        result = self.run("git", *args)
        assert result.code == 0, result.out
        return result.stdout.strip()

    def commit(self, message="change"):
        """Commit everything, in a new repository if need be, and return the commit."""
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
            (self.root / ".git/info").mkdir(exist_ok=True)
            (self.root / ".git/info/exclude").write_text("__pycache__/\n")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")


def wait_until_gone(pids):
    """Fail unless these processes end. A zombie has ended."""
    deadline = time.monotonic() + 60
    while pids:
        listing = ["ps", "-o", "stat=", "-p", ",".join(map(str, pids))]
        states = subprocess.run(listing, capture_output=True, text=True).stdout.split()
        if all(state.startswith("Z") for state in states):
            return
        assert time.monotonic() < deadline, f"still running: {pids}"
        time.sleep(0.02)
