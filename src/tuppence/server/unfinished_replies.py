"""The text of the models' replies that are still being written, which the store does not have yet."""

from typing import NamedTuple

from tuppence.events import CallFinished, Entry, TextStreamed

KEPT = 5000  # characters at the end of each reply


class ReplySoFar(NamedTuple):
    call: str
    step: str
    text: str
    cut: bool  # its start is no longer kept


class UnfinishedReplies:
    def __init__(self) -> None:
        self._runs: dict[str, dict[str, ReplySoFar]] = {}

    def hear(self, entry: Entry) -> None:
        if isinstance(event := entry.event, TextStreamed):
            calls = self._runs.setdefault(entry.run_id, {})
            text = (before.text if (before := calls.get(event.call)) else "") + event.text
            calls[event.call] = ReplySoFar(event.call, entry.step, text[-KEPT:], len(text) >= KEPT)
        elif isinstance(event, CallFinished):
            self._runs.get(entry.run_id, {}).pop(event.call, None)

    def of(self, run_id: str) -> list[ReplySoFar]:
        """Pages call this from other threads."""
        return list(self._runs.get(run_id, {}).copy().values())

    def forget(self, run_id: str) -> None:
        self._runs.pop(run_id, None)
