"""Programs that some tests need and pip cannot install."""

import os
import shutil
from pathlib import Path

import pytest

TOOLS = Path(__file__).parents[2] / ".tools" / "bin"
CLIENTS = Path(__file__).parents[2] / ".clients" / "bin"

forbidden = False  # under --quick


def need(name):
    """The program's path. Without it the test is skipped, except in CI, where every test must run."""
    found = shutil.which(name) or shutil.which(name, path=TOOLS)
    return _or_skip(name, found, "is neither on PATH nor in .tools/bin")


def need_client(name):
    """Never one on PATH, which would be the developer's own."""
    return _or_skip(name, shutil.which(name, path=CLIENTS), "is not in .clients/bin. Run `make clients`")


def need_script(name):
    """A file of an npm package that `make clients` installs."""
    file = CLIENTS.parent / "lib" / "node_modules" / name
    return _or_skip(name, file.exists() and file, "is not in .clients. Run `make clients`")


def _or_skip(name, found, absence):
    if forbidden:
        pytest.fail(f"this test needs {name}, so list it under NOT_QUICK in tests/conftest.py")
    if found:
        return Path(found)
    reason = f"{name} {absence}"
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)
