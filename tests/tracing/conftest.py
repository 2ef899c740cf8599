import pytest

from tuppence.store.store import open_store


@pytest.fixture
def store(db):
    with open_store(db) as store:
        yield store
