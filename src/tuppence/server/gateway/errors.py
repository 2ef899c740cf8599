"""A call that got no answer, as its client is told of it."""

import math
import time

from pydantic_core import to_json

from tuppence.errors import TuppenceError
from tuppence.gate.budgets import MissingAttribute
from tuppence.gate.call import OverBudget, Unpriced
from tuppence.providers.forwarding.apis import Api
from tuppence.providers.forwarding.request import JSON
from tuppence.providers.protocol import ModelError, Rejection
from tuppence.server.replies import RETRY_AFTER_S, status_of
from tuppence.store.clients.keys import NamedKey
from tuppence.store.clients.refusals import RefusalCause, RefusedCalls
from tuppence.store.texts import storable

_OF_KIND = {"passing": 502, "rate_limit": 429, "quota": 402, "setup": 500, "permanent": 502}


def rejection_for(error: TuppenceError, api: Api, streaming: bool) -> Rejection:
    """A provider's own error is passed on as it came. `streaming` says that the reply has begun."""
    given = error.rejection if isinstance(error, ModelError) else None
    if given and given.body is not None and (given.status == 200 or not streaming):
        return given
    status, message = given.status if given else _status(error), storable(str(error), 2000)
    if isinstance(error, OverBudget) and api.limit_keys and error.amount > (error.balance.limit or 0) > 0:
        message += ". This call would not fit even an unspent budget: lower its output limit, or send less"
    if streaming:
        return Rejection(status, (), api.error_event(status, message))
    again = status in (429, 503)
    wait: float | None = RETRY_AFTER_S if again else None
    if isinstance(error, ModelError):
        again, wait = not error.permanent, error.retry_after
    headers = [JSON, (b"x-should-retry", b"true" if again else b"false")]
    if wait is not None:
        headers.append((b"retry-after", b"%d" % math.ceil(wait)))
    code = "over_budget" if isinstance(error, OverBudget) else None
    return Rejection(status, headers, to_json(api.error(status, message, code)))


def refusal_of(error: TuppenceError, status: int, app: str, key: NamedKey | None) -> RefusedCalls:
    """As the store counts it."""
    cause: RefusalCause = "busy" if status in (429, 503) else "request"
    account = ""
    match error:
        case OverBudget():
            cause, account = "budget", error.balance.key
        case MissingAttribute():
            cause = "attribute"
        case Unpriced():
            cause = "price"
    return RefusedCalls(
        app, key.name if key else "", cause, account, 1, time.time(), storable(str(error), 500)
    )


def _status(error: TuppenceError) -> int:
    match error:
        case OverBudget():
            return 402
        case ModelError():
            return _OF_KIND[error.kind]
    return status_of(error)
