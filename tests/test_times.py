import time
from datetime import datetime

import pytest

from tuppence.times import parse_age, parse_moment


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0", 0), ("45s", 45), ("90m", 5400), (" 1.5 h ", 5400), ("7d", 604_800), ("2w", 1_209_600)],
)
def test_an_age_is_a_number_and_a_unit(text, seconds):
    assert parse_age(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "30", "-1d", "1y", "9999999999d", "soon", "2027-02-30", "2027-01-\udcff"]
)
def test_other_text_is_neither_an_age_nor_a_moment(text):
    assert parse_age(text) is None
    assert parse_moment(text, end_of_day=True) is None


@pytest.mark.parametrize(
    ("text", "end_of_day", "meant"),
    [
        ("2027-01-31", False, "2027-01-31T00:00Z"),
        ("2027-01-31", True, "2027-02-01T00:00Z"),
        ("2027-1-5", False, "2027-01-05T00:00Z"),
        ("2027-01-31 12:00", True, "2027-01-31T12:00Z"),
        ("2027-01-31T12:00-05:00", False, "2027-01-31T17:00Z"),
        ("0001-01-01", False, "1970-01-01T00:00Z"),
        ("999999999w", False, "1970-01-01T00:00Z"),
        ("9999-12-31", True, "9000-01-01T00:00Z"),
    ],
)
def test_a_moment_is_in_utc_and_can_always_be_shown(text, end_of_day, meant):
    assert parse_moment(text, end_of_day=end_of_day) == datetime.fromisoformat(meant).timestamp()


@pytest.mark.parametrize(("ahead", "offset"), [(False, -3600), (True, 3600)])
def test_an_age_counts_from_now_and_not_to_the_end_of_a_day(ahead, offset):
    before = time.time()
    moment = parse_moment("1h", end_of_day=True, ahead=ahead)
    assert before + offset <= moment <= time.time() + offset
