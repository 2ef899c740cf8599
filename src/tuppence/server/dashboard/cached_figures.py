"""Figures that need every call to be read. A thread works them out and they are kept, so no page waits."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar, cast

T = TypeVar("T")

PATIENCE_S = 0.3  # that a page waits for a new figure
REST = 30  # a figure that took longer than that is kept for this many times as long as it took
KEPT, AT_ONCE = 16, 2


class CachedFigure(NamedTuple, Generic[T]):
    value: T
    at: float
    took: float
    stamp: Hashable
    behind: bool = False  # the store has changed since


@dataclass
class _Figure:
    last: CachedFigure[object] | None = None
    coming: Future[CachedFigure[object]] | None = None


class SlowFigures:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._figures: dict[Hashable, _Figure] = {}  # the most recently wanted come last
        self._turns = threading.Semaphore(AT_ONCE)

    def get(
        self, name: Hashable, stamp: Hashable, work: Callable[[], T], patient: bool = False
    ) -> CachedFigure[T] | None:
        """The latest result of `work`, or None while there is none. It is done again once `stamp` differs."""
        with self._lock:
            figure = self._figures[name] = self._figures.pop(name, _Figure())
            if len(self._figures) > KEPT and (dropped := self._figures.pop(next(iter(self._figures))).coming):
                dropped.cancel()
            self._collect(figure)
            if not figure.coming and _is_due(figure.last, stamp, patient):
                figure.coming = Future()
                # A daemon, so that a server which is told to stop does not wait for it.
                threading.Thread(target=self._work, args=(figure.coming, stamp, work), daemon=True).start()
            coming, last = figure.coming, figure.last
        if coming and (not last or last.took < PATIENCE_S or patient):
            wait([coming], None if patient else PATIENCE_S)
            with self._lock:
                last = self._collect(figure)
        return cast(CachedFigure[T], last._replace(behind=last.stamp != stamp)) if last else None

    def _collect(self, figure: _Figure) -> CachedFigure[object] | None:
        """An error is raised once, for the page that comes upon it."""
        if (coming := figure.coming) and coming.done():
            figure.coming = None
            figure.last = figure.last if coming.cancelled() else coming.result()
        return figure.last

    def _work(
        self, coming: Future[CachedFigure[object]], stamp: Hashable, work: Callable[[], object]
    ) -> None:
        with self._turns:
            if coming.set_running_or_notify_cancel():
                at = time.time()
                try:
                    coming.set_result(CachedFigure(work(), at, time.time() - at, stamp))
                except Exception as error:
                    coming.set_exception(error)


def _is_due(last: CachedFigure[object] | None, stamp: Hashable, patient: bool) -> bool:
    """Whoever is patient gets no old figure, since a download cannot say what time it is from."""
    if not last:
        return True
    rested = last.took < PATIENCE_S or time.time() > last.at + REST * last.took
    return last.stamp != stamp and (patient or rested)
