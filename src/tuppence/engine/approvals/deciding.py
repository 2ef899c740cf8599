"""A person's decision, from any process. It is checked in a read, and then left in the run's inbox."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import NamedTuple

from tuppence.engine.approvals import timeouts
from tuppence.engine.progress import ApprovalRequest
from tuppence.engine.results import is_open
from tuppence.engine.stored import StoredRun
from tuppence.errors import UsageError
from tuppence.events import Verdict
from tuppence.json_types import Json
from tuppence.status import PAUSED, Status
from tuppence.store.database.backend import Connection
from tuppence.store.history import inbox
from tuppence.store.quality import feedback
from tuppence.store.quality.feedback import Feedback, Via
from tuppence.store.store import Store
from tuppence.store.texts import storable
from tuppence.workflow.definition import Definition, Shape
from tuppence.workflow.paths import place_of

MAX_COMMENT = 100_000


class Review(NamedTuple):
    """What a person says to a request."""

    approved: bool
    comment: str = ""
    by: str | None = None  # a key's name, or a user of this machine
    via: Via = "python"
    fields: Mapping[str, object] = MappingProxyType({})  # corrections, by paths such as `lines.0.amount`
    value: object = None  # in place of the whole value

    @property
    def corrects(self) -> bool:
        return bool(self.fields) or self.value is not None


class DecisionReceipt(NamedTuple):
    paused: bool  # the run needs someone to carry it on
    warnings: list[str]


async def prepare(
    store: Store, run_id: str, which: str, review: Review, definition: Definition | None = None
) -> Callable[[Connection], DecisionReceipt]:
    """Check a review, and return the write that records it.

    The check may run the user's validators, which must not hold up the store's writer.
    """
    if len(review.comment) > MAX_COMMENT:
        raise UsageError(f"a comment is at most {MAX_COMMENT:,} characters")

    def checked(db: Connection) -> Callable[[Connection], DecisionReceipt]:
        stored = StoredRun.load(db, run_id)
        request, verdict = _request(stored, which), Verdict(approved=review.approved, comment=review.comment)
        if review.by:
            verdict["by"] = storable(review.by, 200)
        if review.corrects:
            _correct(verdict, request, review, definition or stored.definition)
        return partial(_post, run_id=run_id, id=request.id, verdict=verdict, review=review)

    return await store.read(checked)


def _correct(verdict: Verdict, request: ApprovalRequest, review: Review, definition: Definition) -> None:
    from tuppence.engine.approvals import corrections

    if not (edit := request.edit):
        raise corrections.BadCorrection(f"{request.path} has no `edit`, so it has no value to correct")
    shape, folder = Shape(edit["schema"]), None
    for place, step, owner in definition.walk():
        own = place == place_of(edit["step"]) and step.kind == "agent" and owner.agent_of(step).output_schema
        if own and own.json == shape.json:  # it may have a pydantic model too
            shape, folder = own, owner.folder
    try:
        value = corrections.corrected(edit["value"], shape, review.value, review.fields, folder)
    except corrections.BadCorrection as error:
        raise corrections.BadCorrection(
            f"the correction was refused, and nothing was decided: {error}", error.parts
        ) from None
    if changes := corrections.changes(edit["value"], value):
        verdict["value"], verdict["changes"] = value, changes


def _post(db: Connection, run_id: str, id: str, verdict: Verdict, review: Review) -> DecisionReceipt:
    stored = StoredRun.load(db, run_id)
    timeouts.expire(db, stored)
    request, status = stored.progress.requests[id], stored.row.status
    unread = inbox.read(db, run_id).decisions.get(id)
    if before := request.decision or unread:
        paused = status == Status.INTERRUPTED or (status in PAUSED and unread is not None)
        return DecisionReceipt(paused, _repeated(request.path, before, verdict, review))
    if not is_open(stored.progress, id):
        raise UsageError(f"{request.path} no longer waits for a decision: the run is {status}")
    now = verdict["decided_at"] = time.time()
    inbox.post_decision(db, run_id, id, verdict)
    timeouts.forget(db, run_id, id)
    if request.edit and "changes" in verdict:
        comment, step = storable(review.comment, feedback.MAX_COMMENT), request.edit["step"]
        given = Feedback(None, verdict["value"], comment, verdict.get("by"), review.via, now, step)
        feedback.add(db, run_id, given)
    return DecisionReceipt(status not in (Status.RUNNING, Status.PENDING), [])


def already_decided(path: str, before: Verdict) -> str:
    by = "its timeout" if before.get("timed_out") else before.get("by")
    said = f"{path} has already been {'approved' if before['approved'] else 'rejected'}"
    return f"{said} by {by}" if by else said


def _repeated(path: str, before: Verdict, verdict: Verdict, review: Review) -> list[str]:
    """The first decision stands. Raises if a second one contradicts it, or else says what was not kept."""
    said = already_decided(path, before)
    if before["approved"] != verdict["approved"]:
        raise UsageError(said)
    if review.corrects and _outcome(before) != _outcome(verdict):
        how = "with other corrections" if "changes" in before else "as it was"
        raise UsageError(f"{said}, {how}. To be asked again, rerun it with --ask-again")
    warnings = [f"{said}, and those corrections stand"] if "changes" in before and not review.corrects else []
    if review.comment not in ("", before["comment"]):
        warnings.append(f"{said}, so this comment was not kept")
    return warnings


def _outcome(verdict: Verdict) -> tuple[bool, Json]:
    return "changes" in verdict, verdict.get("value")


def _request(stored: StoredRun, which: str) -> ApprovalRequest:
    requests = stored.progress.requests
    if which in requests:
        return requests[which]
    named = [
        r for r in requests.values() if which in (r.path, place := place_of(r.path), place.rpartition("/")[2])
    ]
    if len(named) == 1:
        return named[0]
    waiting = ", ".join(f"{r.id} ({r.path})" for r in requests.values() if is_open(stored.progress, r.id))
    problem = (
        f"{which} has asked {len(named)} times, so name the request"
        if named
        else f"{which} has not asked for approval"
    )
    raise UsageError(
        f"{problem}. " + (f"Waiting: {waiting}" if waiting else "Nothing in this run is waiting")
    )
