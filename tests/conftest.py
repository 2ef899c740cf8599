import os

import pytest
from hypothesis import HealthCheck, settings

from tuppence.gate import limits

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# Between them these reach every statement that the store has.
ON_BOTH = (
    "tests/store/test_store.py",
    "tests/store/test_spend.py",
)


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Give every test its store in PostgreSQL.")


def pytest_generate_tests(metafunc):
    """A test has a SQLite store, unless it is in ON_BOTH or its `databases` mark lists other kinds."""
    if mark := metafunc.definition.get_closest_marker("databases"):
        metafunc.parametrize("database", mark.args)
    elif metafunc.definition.nodeid.startswith(ON_BOTH) and not metafunc.config.getoption("--postgres"):
        metafunc.parametrize("database", ["sqlite", "postgres"])


@pytest.fixture
def database(request):
    return "postgres" if request.config.getoption("--postgres") else "sqlite"


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture(autouse=True)
def db(database, request, tmp_path, monkeypatch):
    """Each test has its own default store, and none of the developer's keys or settings."""
    for name in list(os.environ):
        if name.endswith("_API_KEY") or name.startswith(("TUPPENCE_", "LLM_", "GOAGENT_", "OTEL_", "TEMPORAL_")):
            monkeypatch.delenv(name)
    location = str(tmp_path / "store.db")
    if database == "postgres":
        location = request.getfixturevalue("postgres").new_store()
    monkeypatch.setenv("TUPPENCE_DB", location)
    monkeypatch.setattr(limits, "_limiters", {})
    return location
