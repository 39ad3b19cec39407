"""The Windows that `.ci/wine FOLDER` made, as a scratch project."""

import os
from pathlib import Path

from support import Project


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


class WindowsProject(Project):
    """`pytest` and `flakedetect` are the Windows programs, and the shell is PowerShell."""

    patience = 1800

    def __init__(self, root, home):
        super().__init__(root)
        self.home = home
        programs = self.outside / "bin"
        programs.mkdir()
        for name in ("Scripts/pytest", "Scripts/flakedetect", "python"):
            program = programs / Path(name).name
            program.write_text(f'#!/bin/sh\nexec wine "{home}/python/{name}.exe" "$@"\n')
            program.chmod(0o755)
        del self.env["TMPDIR"]
        self.env |= {
            "PATH": f"{programs}:{os.environ['PATH']}",
            "LC_ALL": "C.UTF-8",
            "WINEPREFIX": str(home / "prefix"),
            "WINEDEBUG": "-all",
            "COUNTERS": on_windows(self.outside / "counters"),
            "PYTHONPATH": on_windows(self.outside),
            "DOTNET_ROOT": str(home / "powershell/lib/dotnet"),
            "POWERSHELL_TELEMETRY_OPTOUT": "1",
            "POWERSHELL_UPDATECHECK": "Off",
        }

    def pytest(self, *args, **options):
        return self.run("pytest", *args, **options)

    def flakedetect(self, *args, **options):
        return self.run("flakedetect", *args, **options)

    def shell(self, line, **options):
        return self.run(self.home / "powershell/bin/pwsh", "-NoProfile", "-c", line, **options)
