"""A run's images and PDFs, and which of them a request for approval is about."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tuppence.events import CallStarted, RunCreated
from tuppence.files import references
from tuppence.files.facts import FileFacts
from tuppence.json_types import JsonObject
from tuppence.server.dashboard import formats
from tuppence.server.dashboard.timeline import RunTimeline, ShownApproval
from tuppence.store import activity, files
from tuppence.store.database.backend import Connection

MAX_FILES = 1000
_EVENTS = 20  # of a step, in which to look for what it was shown


class ShownFile(NamedTuple):
    name: str
    facts: FileFacts
    address: str
    pages: Sequence[int]  # those to show. An image has one


def of_run(db: Connection, timeline: RunTimeline) -> list[ShownFile]:
    if not (stored := files.used_by(db, timeline.row.id, MAX_FILES)):
        return []
    names = _names(_given(db, timeline))
    order = {hash: place for place, hash in enumerate(names)}
    stored.sort(key=lambda facts: order.get(facts.hash, len(order)))
    return [_shown(timeline, facts, names) for facts in stored]


def under_review(db: Connection, timeline: RunTimeline, asked: ShownApproval) -> list[ShownFile]:
    """The files that the value was read from, or else those that the request names, or else all the run's."""
    named = [*references.within(asked.edit and asked.edit["value"]), *asked.files]
    wanted: dict[str, set[int]] = {}
    parts = [*_read_by(db, timeline, asked.edit["step"])] if asked.edit else []
    for hash, page in parts or [(str(file[references.MARK]), file.get("page")) for file in named]:
        wanted.setdefault(hash, set()).add(page if isinstance(page, int) else 0)
    names, found = _names([*named, *_given(db, timeline)]), []
    for hash, pages in list(wanted.items())[:MAX_FILES]:
        if facts := files.of_run(db, timeline.row.id, hash):
            whole = _shown(timeline, facts, names)
            found.append(whole._replace(pages=sorted(pages)) if pages <= {*whole.pages} else whole)
    return found or of_run(db, timeline)


def _read_by(db: Connection, timeline: RunTimeline, path: str) -> Iterator[tuple[str, object]]:
    """Each file in a step's requests, with its page if only one was sent."""
    for number in timeline.numbers.get(path, ())[:_EVENTS]:
        if (entry := activity.event(db, timeline.row.id, number)) and isinstance(entry.event, CallStarted):
            for message in entry.event.request["messages"]:
                for hash, _, page in (part.partition("#") for part in message.get("files", ())):
                    yield hash, int(page or 0)


def _given(db: Connection, timeline: RunTimeline) -> list[JsonObject]:
    first = activity.event(db, timeline.row.id, 1)
    return [*references.within(first.event.input)] if first and isinstance(first.event, RunCreated) else []


def _names(given: list[JsonObject]) -> dict[str, str]:
    return {str(file[references.MARK]): str(file.get("name") or "")[:120] for file in given}


def _shown(timeline: RunTimeline, facts: FileFacts, names: dict[str, str]) -> ShownFile:
    name = names.get(facts.hash) or ("A PDF" if facts.pages else "An image")
    address = f"{formats.url('/v1/runs', timeline.row.id)}/files/{facts.hash}"
    return ShownFile(name, facts, address, range(1, max(1, facts.pages) + 1))
