"""Whether an app's request depends on more than it says. The same words may then deserve another answer."""

from tuppence.json_types import Json
from tuppence.providers.forwarding.billable import HISTORY, billable_content
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.protocol import ModelError

_ADDRESSES = ("url", "image_url", "file_url", "file_uri")


def depends_on_state(request: Forwarded, model: str) -> bool:
    """On something that the provider keeps, on what is at an address, or on a tool that the provider runs."""
    body = request.body
    if any(map(body.get, HISTORY)) or _points_away(body.get(request.api.turns_key)):
        return True
    try:
        billable = billable_content(request, model)
    except ModelError:  # the next stage refuses it
        return True
    speaks = body.get("audio")  # the provider keeps that sound for an hour, under an id
    return bool(billable.unbounded or billable.lookups or billable.searches_anyway or speaks)


def _points_away(value: Json) -> bool:
    if isinstance(value, list):
        return any(map(_points_away, value))
    if not isinstance(value, dict) or value.get("type") == "tool_use":  # its input is only text to the model
        return False
    if value.get("file_id") or value.get("type") == "item_reference" or value.keys() == {"id"}:
        return True
    addresses = (value.get(key) for key in _ADDRESSES)
    if any(isinstance(address, str) and not address.startswith("data:") for address in addresses):
        return True
    return any(map(_points_away, value.values()))
