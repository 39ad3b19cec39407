"""A scratch project whose `flakedetect` runs in this process, which spares it the imports.

A module opts in with `project = in_process.project`. Where the process itself is the point,
`project.run(BIN / "flakedetect", ...)` still starts one.
"""

import gc
import io
import os
import sys
from unittest import mock

import pytest
from support import Project, Result

from pytest_flakedetect.cli import main


class InProcess(Project):
    def flakedetect(self, *args, env=None, cwd=".", input=b""):
        stdin, *outputs = (io.TextIOWrapper(io.BytesIO(b), "utf-8") for b in (input, b"", b""))
        threshold = gc.get_threshold()  # `import` raises it
        with (
            pytest.MonkeyPatch.context() as patch,
            mock.patch.dict(os.environ, self.environment(env), clear=True),
            mock.patch.multiple(sys, stdin=stdin, stdout=outputs[0], stderr=outputs[1]),
        ):
            patch.chdir(self.root / cwd)
            try:
                with pytest.raises(SystemExit) as ending:
                    main([str(word) for word in args], "flakedetect")
            finally:
                gc.set_threshold(*threshold)
        for stream in outputs:
            stream.seek(0)
        return Result(ending.value.code, *(stream.read() for stream in outputs))


@pytest.fixture
def project(tmp_path):
    return InProcess(tmp_path / "project")
