import shutil
from pathlib import Path

import pytest


@pytest.fixture
def example(tmp_path, monkeypatch):
    """Copies an example into the test's working folder, where it may be edited and may write."""
    monkeypatch.chdir(tmp_path)
    return lambda name: shutil.copytree(Path(__file__).parents[2] / "examples" / name, tmp_path / name)
