import contextlib
import random

import pytest

from tuppence.workflow.fields import seconds


@pytest.mark.parametrize(
    ("written", "value"), [("500ms", 0.5), ("1m30s", 90), ("1h 5m", 3900), (".5S", 0.5), (2, 2), ("2.5", 2.5)]
)
def test_durations(written, value):
    assert seconds(written) == value


@pytest.mark.parametrize("written", ["", "s", "1m30", "-1s", -1, True, "nan", float("inf"), "9999d", [1]])
def test_what_is_not_a_duration_is_refused(written):
    with pytest.raises(ValueError, match="must be"):
        seconds(written)


def test_a_number_that_may_be_nanoseconds_is_ambiguous():
    with pytest.raises(ValueError, match="nanoseconds"):
        seconds(30_000_000_000)


def test_random_durations_add_up_and_noise_is_refused():
    chance, units = random.Random(4), {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
    for _ in range(2000):
        parts = [(chance.randrange(999), unit) for unit in chance.sample(list(units), chance.randint(1, 4))]
        assert seconds("".join(f"{n}{u}" for n, u in parts)) == pytest.approx(
            sum(n * units[u] for n, u in parts)
        )
        with contextlib.suppress(ValueError):
            assert (
                0
                <= seconds("".join(chance.choices("0199.-+e msh_٣", k=chance.randint(0, 8))))
                <= 365 * 86_400
            )
