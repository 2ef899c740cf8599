"""The finished calls of a run, kept so that none is made twice."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from tuppence.events import (
    AttemptFailed,
    CallFinished,
    CallKey,
    Entry,
    Routed,
    StepFinished,
    StepStarted,
    StudentPassed,
    ToolFinished,
    Warned,
)
from tuppence.status import Status
from tuppence.workflow.paths import place_of

Recording = CallFinished | ToolFinished | StudentPassed
_ANY_PLACE = ""


class Recordings:
    def __init__(self, for_rerun: bool = False) -> None:
        """A step that has completed never looks its calls up again, so they are kept only `for_rerun`."""
        self.warnings: set[str] = set()  # of all steps
        self._for_rerun = for_rerun
        self._calls: dict[str, dict[CallKey, Recording]] = {}  # by the step's path
        self._by_place: dict[tuple[str, str], dict[tuple[str, CallKey], Recording]] = defaultdict(dict)
        self._dropped: set[tuple[str, CallKey]] = set()
        self._notes: dict[str, set[Routed | Warned]] = {}

    def apply(self, entry: Entry) -> None:
        path, event = entry.step, entry.event
        if isinstance(event, StepStarted):  # by far the commonest of those that leave nothing here
            return
        if isinstance(event, (AttemptFailed, StepFinished)):
            if key := event.dropped:
                self._dropped.add((path, key))
                self._calls.get(path, {}).pop(key, None)
                self._by_place.get((place_of(path), key.hash), {}).pop((path, key), None)
            elif isinstance(event, StepFinished) and event.status is Status.COMPLETED and not self._for_rerun:
                self._calls.pop(path, None)
                self._notes.pop(path, None)
        elif isinstance(event, (CallFinished, ToolFinished, StudentPassed)) and event.key:
            self._calls.setdefault(path, {})[key := CallKey(event.key, event.n or 0)] = event
            if self._for_rerun:
                self._by_place[place_of(path), key.hash][path, key] = event
        elif isinstance(event, (Routed, Warned)):
            self._notes.setdefault(path, set()).add(event)
            if isinstance(event, Warned):
                self.warnings.add(event.message)

    def free_orphans(self, places: Collection[str]) -> None:
        """Let any step take the replies of steps that are not among these: they may have been renamed."""
        replies = [
            (place in places, hash, at, found)
            for (place, hash), recorded in self._by_place.items()
            for at, found in recorded.items()
            if isinstance(found, CallFinished) and found.reply
        ]
        # A step that has already taken a reply over keeps it to itself.
        kept = {(hash, str(found.reply)) for exists, hash, _, found in replies if exists}
        for _, hash, at, found in replies:
            if (hash, str(found.reply)) not in kept:
                self._by_place[_ANY_PLACE, hash][at] = found

    def find(self, path: str, key: CallKey) -> Recording | None:
        return self._calls.get(path, {}).get(key)

    def take(self, path: str, key: CallKey) -> Iterator[Recording]:
        """For a rerun: the recordings of a request, each given out once.

        Those of the step's other items come last. They serve when its list has shifted.
        """
        for place in (place_of(path), _ANY_PLACE):
            unused = self._by_place.get((place, key.hash), {})
            while unused:
                yield unused.pop((path, key) if (path, key) in unused else next(iter(unused)))

    def was_dropped(self, path: str, key: CallKey) -> bool:
        return (path, key) in self._dropped

    def has_note(self, path: str, note: Routed | Warned) -> bool:
        return note in self._notes.get(path, ())
