import os

import pytest
from hypothesis import HealthCheck, settings

from tuppence.gate import limits

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def db(tmp_path, monkeypatch):
    """Each test has its own default store, and none of the developer's keys or settings."""
    for name in list(os.environ):
        if name.endswith("_API_KEY") or name.startswith(("TUPPENCE_", "LLM_", "GOAGENT_", "OTEL_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TUPPENCE_DB", path := str(tmp_path / "store.db"))
    monkeypatch.setattr(limits, "_limiters", {})
    return path
