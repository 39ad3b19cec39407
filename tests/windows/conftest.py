import os
from pathlib import Path

import pytest
from windows_project import WindowsProject


@pytest.fixture
def project(tmp_path):
    # "nul" is Windows' null device, and "é" is another byte in its code page.
    return WindowsProject(tmp_path / "nullable café", Path(os.environ["WINE_FOLDER"]))
