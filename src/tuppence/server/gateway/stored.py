"""Requests that name what a provider keeps from earlier ones: whose it is, and how many tokens it stands for.

To the provider, all callers are one account.
"""

from collections.abc import Callable
from dataclasses import replace

from tuppence.providers.forwarding.request import Forwarded, ForwardedReply, History
from tuppence.server.admission import Refused
from tuppence.store.clients import stored_ids
from tuppence.store.clients.keys import KeyRole, NamedKey
from tuppence.store.database.backend import Connection
from tuppence.store.store import Store

MAX_IDS = 10_000


async def looked_up(store: Store, request: Forwarded, key: NamedKey | None) -> Forwarded:
    """A conversation is made at the provider, so it belongs to the first key that uses it here."""
    api, body = request.api, request.body
    previous, conversation = api.previous(body), api.conversation(body) if key else None
    ids = [*filter(None, [previous, conversation]), *(api.item_ids(body) if key else ())]
    if not ids:
        return request
    if len(ids) > MAX_IDS:
        raise Refused(400, f"the request names more than {MAX_IDS:,} stored items")

    def look(db: Connection) -> tuple[list[str], History | None]:
        foreign = stored_ids.of_others(db, ids, key.name) if key else []
        if key and conversation and not foreign:
            stored_ids.add(db, [conversation], key.name, never_expires=True)
        size = stored_ids.size_of(db, previous) if previous else None
        return foreign, History(*size) if size else None

    foreign, history = await (store.write if conversation else store.read)(look)
    if foreign and key and key.role is not KeyRole.ADMIN:
        raise Refused(403, f"the key {key.name} cannot use {foreign[0][:80]!r}, which belongs to another key")
    return replace(request, history=history)


def with_ids(
    charge: Callable[[Connection], None],
    request: Forwarded,
    model: str,
    reply: ForwardedReply,
    key_name: str | None,
) -> Callable[[Connection], None]:
    """A call's charge and its reply's ids share a transaction, so the ids are known when the reply ends."""
    if not ((id := reply.id) and request.api.is_stored(request.body)):
        return charge
    never_expires, size = bool(request.api.conversation(request.body)), _history(request, model, reply)

    def both(db: Connection) -> None:
        charge(db)
        stored_ids.add(db, [id], key_name, never_expires, size)
        stored_ids.add(db, reply.item_ids if key_name else (), key_name, never_expires)

    return both


def _history(request: Forwarded, model: str, reply: ForwardedReply) -> History | None:
    """None if a later request could be billed for more than this reply's counts show."""
    body, earlier = request.body, request.history
    shortened = body.get("context_management") or body.get("truncation") == "auto"
    unknown_start = request.api.conversation(body) or (request.api.previous(body) and not earlier)
    inherited = body.get("thread") and not request.bound.plain  # a thread keeps its tools and cache marks
    if shortened or unknown_start or inherited or not reply.usage:
        return None
    written = reply.usage.output_tokens + (earlier.output_tokens if earlier else 0)
    return History(model, reply.usage.input_tokens, written)
