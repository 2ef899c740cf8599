import pytest

from tuppence.batch import job_rounds
from tuppence.engine import sweeper
from tuppence.engine.jobs import settling, waiter


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(settling, "DOUBT_S", 0.05)
    monkeypatch.setattr(waiter, "SOONEST_S", 0.01)
    monkeypatch.setattr(waiter, "QUIET_S", 0.3)
    for module in (sweeper, job_rounds):
        monkeypatch.setattr(module, "SWEEP_S", 0.02)
