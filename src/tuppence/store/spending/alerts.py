"""Telling the webhooks of `notify` that a budget has reached 80%, or is spent.

A hold carries whom to tell, so the message is written with the charge, whichever process writes that.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from pydantic_core import from_json, to_json

from tuppence.json_types import JsonObject
from tuppence.money import dollars, to_usd
from tuppence.store import notifications
from tuppence.store.database.backend import Connection
from tuppence.store.database.overlap import overlap_of
from tuppence.store.notifications import Notice, Recipient
from tuppence.store.spending.accounts import Account, AccountKind, Balance
from tuppence.store.spending.ledger import CallRow
from tuppence.store.texts import iso_time
from tuppence.workflow.webhooks import Topic

WARNING_PERCENT = 80

_REACHED = "SELECT 1 FROM accounts WHERE name = ? AND spent >= ?"

Figures = Callable[[list[str]], Mapping[str, tuple[int | None, int, int]]]


class AlertAccount(NamedTuple):
    """An account in one period."""

    key: str
    limit: int | None
    called: str
    resets_at: float | None
    workflow: str
    run_id: str  # if the account is that run's own


def watch_for(to: Sequence[Recipient], payers: Iterable[Account], call: CallRow) -> str | None:
    """What a hold is to carry. A batch's limit is only in the store."""
    watched = [_watched(one, call) for one in payers if one.limit is not None or one.kind is AccountKind.POOL]
    return to_json([to, watched]).decode() if watched else None


def after_charges(db: Connection, watches: Iterable[str], figures: Figures) -> None:
    found = [
        ([Recipient(*one) for one in to], AlertAccount(*account))
        for to, accounts in map(from_json, watches)
        for account in accounts
    ]
    now = figures([account.key for _, account in found])
    for to, account in found:
        stored_limit, spent, _ = now[account.key]
        if limit := stored_limit if account.limit is None else account.limit:
            for topic, threshold in _levels(limit):
                if spent >= threshold:
                    _tell(db, to, topic, account._replace(limit=limit), spent)
                elif overlap := overlap_of(db):  # two charges that each fall short may reach it together
                    overlap.retry_if(_REACHED, (account.key, threshold))


def after_refusal(db: Connection, to: Sequence[Recipient], full: Balance, call: CallRow) -> None:
    """A budget that cannot pay for the next call is as good as spent."""
    if call.cost is not None and full.spent + call.cost > (full.limit or 0):
        account = _watched(full.account, call)._replace(limit=full.limit)
        _tell(db, to, "budget.spent", account, full.spent, call.cost)


def _levels(limit: int) -> Iterator[tuple[Topic, int]]:
    yield "budget.warning", -(-limit * WARNING_PERCENT // 100)
    yield "budget.spent", limit


def _watched(account: Account, call: CallRow) -> AlertAccount:
    run_id, at = call.run_id if account.kind is AccountKind.RUN else "", call.started_at
    called = account.called or {
        AccountKind.RUN: f"the budget of run {account.name.strip()}",
        AccountKind.WORKFLOW: f"the daily budget of {account.name}",
        AccountKind.POOL: f"the budget of batch {account.name}",
    }.get(account.kind, f"the budget of {account.name}")
    return AlertAccount(
        account.key(at), account.limit, called, account.period.resets_at(at), call.workflow, run_id
    )


def _tell(
    db: Connection,
    to: Sequence[Recipient],
    topic: Topic,
    account: AlertAccount,
    spent: int,
    refused: int | None = None,
) -> None:
    limit = account.limit or 0
    # One outsized call, refused early on, must not use up the message that the budget's real end deserves.
    identity = [account.key, limit, spent * 100 >= limit * WARNING_PERCENT]
    ids = (notifications.id_for(one, topic, identity) for one in to if topic in one.events)
    if all(notifications.exists(db, id) for id in ids):
        return
    state = f"has reached {WARNING_PERCENT}%" if topic == "budget.warning" else "is spent"
    if refused is not None and spent < limit:
        state = f"cannot pay for a call that may cost {dollars(refused)}"
    resets_at = iso_time(account.resets_at) if account.resets_at else None
    text = f"{account.workflow}: {account.called} {state}. Spent: {dollars(spent)} of {dollars(limit)}."
    text += f" It resets on {resets_at[:10]} (UTC)." if resets_at else ""
    data: JsonObject = {
        "workflow_id": account.workflow,
        "run_id": account.run_id or None,
        "budget": account.called,
        "limit_usd": to_usd(limit),
        "spent_usd": to_usd(spent),
        "refused_usd": None if refused is None else to_usd(refused),
        "resets_at": resets_at,
    }
    notice = Notice(topic, identity, account.workflow, text, data, account.run_id, account=account.key)
    notifications.add(db, to, notice)
