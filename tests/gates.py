"""verify's gate in this process, so that many changes can share one examination of the base."""

import contextlib
import os
from unittest import mock

from pytest_flakedetect.lab.workspace import Workspace
from pytest_flakedetect.workflows.verify.gate import Gate, Terms


class Bench:
    """Its base is the project as it was when the bench was opened."""

    def __init__(self, project, workspace):
        self._project, self._workspace = project, workspace
        self._base = workspace.working_tree()
        with self._environment():
            self.baselines = self._gate().baselines

    def _environment(self):
        return mock.patch.dict(os.environ, self._project.environment(), clear=True)

    def _gate(self, **options):
        return Gate(self._workspace, self._base, None, Terms(["test_victim"], print, **options), [])

    def gate(self, **options):
        gate = self._gate(**options)
        gate.baselines = self.baselines
        return gate

    def judge(self, files, runs=4):
        """The evidence on the base with these files written. None deletes one."""
        tree = self._workspace.copy_of(self._base)
        for name, text in files.items():
            if text is None:
                (tree / name).unlink()
            else:
                (tree / name).write_text(text)
        with self._environment():
            return self.gate(runs=runs).judge(tree)


@contextlib.contextmanager
def open_bench(project):
    with mock.patch.dict(os.environ, project.environment(), clear=True):
        workspace = Workspace(project.root)
    with workspace:
        yield Bench(project, workspace)
