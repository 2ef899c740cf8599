"""Figures that a thread works out."""

import threading

import pytest

from tests.support.commands import until
from tuppence.server.dashboard import cached_figures
from tuppence.server.dashboard.cached_figures import SlowFigures


def test_no_page_waits_for_slow_work_and_many_share_one_reading(monkeypatch):
    monkeypatch.setattr(cached_figures, "PATIENCE_S", 0)
    figures, gate, readings = SlowFigures(), threading.Event(), []

    def work():
        readings.append(1)
        return gate.wait() and len(readings)

    assert [figures.get("advice", "a", work) for _ in range(3)] == [None] * 3
    gate.set()
    first = until(lambda: figures.get("advice", "a", work))
    assert (first.value, first.behind) == (1, False)
    monkeypatch.setattr(cached_figures, "REST", 1e15)
    assert (figures.get("advice", "b", work), readings) == (first._replace(behind=True), [1])
    assert figures.get("advice", "b", work, patient=True)[::4] == (2, False)  # a download takes no old one
    monkeypatch.setattr(cached_figures, "REST", 0)
    until(lambda: figures.get("advice", "c", work)[::4] == (3, False))


def test_an_error_reaches_one_page_and_the_next_tries_again():
    figures = SlowFigures()
    with pytest.raises(ZeroDivisionError):
        figures.get("advice", "a", lambda: 1 / 0, patient=True)
    assert figures.get("advice", "a", lambda: 1, patient=True).value == 1


def test_only_the_figures_that_were_wanted_last_are_kept():
    figures = SlowFigures()
    for name in range(cached_figures.KEPT + 1):
        figures.get(name, "a", lambda: "first", patient=True)
    assert [figures.get(name, "a", lambda: "again", patient=True).value for name in (1, 0)] == [
        "first",
        "again",
    ]
