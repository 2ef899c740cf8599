import pytest

from tests.support.browser import chromium
from tests.support.server import serving


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser
