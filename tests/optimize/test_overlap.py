import pytest

from tuppence.optimize.outcomes import Prompt
from tuppence.optimize.overlap import map_of, share_fitted_on


def prompts(start, stop):
    return [Prompt("reply", f"ticket {number}") for number in range(start, stop)]


FITTED = map_of(prompts(0, 5000))


@pytest.mark.parametrize(("start", "stop", "share"), [(0, 5000, 1), (10, 15, 1), (4800, 5800, 0.2)])
def test_the_share_of_rows_that_were_fitted_on_is_found(start, stop, share):
    assert share_fitted_on(FITTED, prompts(start, stop)) == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("size", [1, 3, 20, 500])
def test_new_rows_raise_no_alarm_however_often_they_repeat(size):
    starts = range(5000, 5000 + 40 * size, size)
    assert not any(share_fitted_on(FITTED, prompts(start, start + size) * 5) for start in starts)


def test_a_router_with_no_map_knows_no_rows():
    assert share_fitted_on("", prompts(0, 50)) == 0
