import os
import sys
from textwrap import dedent

import pytest

from tuppence.errors import WorkflowError
from tuppence.workflow.definition import Overrides
from tuppence.workflow.loading import load


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("LLM_", "GOAGENT_", "TUPPENCE_MODEL")):
            monkeypatch.delenv(name)
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture
def write(tmp_path):
    def write(text, name="workflow.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
        return path

    return write


@pytest.fixture
def faults(write):
    def faults(text, **overrides):
        with pytest.raises(WorkflowError) as caught:
            load(write(text), Overrides(**overrides))
        return caught.value.faults

    return faults
