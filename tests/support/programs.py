"""Programs that some tests need and pip cannot install."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools" / "bin"


def need(name):
    """The program's path. Without it the test is skipped, except in CI, where every test must run."""
    if found := shutil.which(name) or shutil.which(name, path=TOOLS):
        return Path(found)
    reason = f"{name} is neither on PATH nor in .tools/bin"
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)
