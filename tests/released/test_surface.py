from tests.released.surface import released, today


def test_nothing_that_was_released_has_gone_or_changed():
    assert sorted(released() - today()) == [], "programs rely on these"


def test_nothing_is_public_by_accident():
    assert sorted(today() - released()) == [], "to keep these for good: python -m tests.released.surface"
