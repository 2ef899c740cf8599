import pytest

from tests.support.provider import Provider


class Script:
    """What a module's provider answers. Each test sets `answer`."""

    answer = None

    def __call__(self, asked):
        return self.answer(asked) if self.answer else f"You said {asked.prompt}"


@pytest.fixture(scope="module")
def shared_script():
    return Script()


@pytest.fixture(scope="module")
def shared_provider(shared_script):
    with Provider(shared_script) as provider:
        yield provider


@pytest.fixture
def script(shared_script):
    yield shared_script
    shared_script.answer = None


@pytest.fixture
def sent(shared_provider):
    """Gives the requests that the provider has had during this test."""
    before = len(shared_provider.requests)
    return lambda: shared_provider.requests[before:]


@pytest.fixture(scope="module")
def priced(shared_provider):
    """A model whose worst case is about a cent a call."""
    return shared_provider.model(
        "ollama:m", price={"input": 1, "output": 100}, max_tokens=100, concurrency=64
    )
