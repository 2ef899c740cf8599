"""What the gateway adds to a body for its meter and the provider's cache, and what a model has refused."""

import re

from tuppence.json_types import JsonObject
from tuppence.providers.endpoint import Endpoint
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.prefixes.marks import marked, refuses_marks
from tuppence.providers.wire.faults import ErrorReply

SMALLEST_LIMIT = 256  # with less, a call is paid for and most answers are cut off
_ABOUT_THE_LIMIT = re.compile(r"max_\w*tokens|max_?output|completion tokens|output tokens", re.IGNORECASE)
_NUMBER = re.compile(r"\b\d{3,6}\b")


class AddedFields:
    def __init__(self, endpoint: Endpoint, chat_limit_key: str) -> None:
        self._model, self._chat_limit_key = endpoint.target, chat_limit_key
        self._takes_stream_options = self.takes_marks = True
        self.highest_limit = 10**9

    def hides_usage(self, request: Forwarded) -> bool:
        """Whether we ask for a stream's usage, which the app did not."""
        if not (request.api.name == "chat" and request.body.get("stream") and self._takes_stream_options):
            return False
        options = request.body.get("stream_options")
        return not (isinstance(options, dict) and options.get("include_usage"))

    def body(self, request: Forwarded, limit: int) -> JsonObject:
        body = {**request.body, "model": self._model}
        if request.marks and self.takes_marks:
            body = marked(body, request.marks)
        if self.hides_usage(request):
            options = body.get("stream_options")
            body["stream_options"] = {**(options if isinstance(options, dict) else {}), "include_usage": True}
        if limit:
            for key in request.api.limit_keys:  # they are null, or mean no limit
                body.pop(key, None)
            body[self._chat_limit_key if request.api.name == "chat" else request.api.limit_keys[0]] = limit
        return body

    def withdraw(self, request: Forwarded, limit: int, was_marked: bool, refusal: ErrorReply) -> int | None:
        """If a model turned down only what we added, the limit with which to try again."""
        reason = refusal.reason
        if was_marked and refuses_marks(refusal):
            self.takes_marks = False
            return limit
        if refusal.billed or refusal.status not in (400, 413, 422):
            return None
        if self.hides_usage(request) and re.match(r"[^{]*(stream.?options|include_usage)", reason):
            self._takes_stream_options = False
            return limit
        if not limit or not (refusal.too_long or _ABOUT_THE_LIMIT.search(reason)):
            return None
        asks_for_new_name = re.search("max_completion_tokens.{0,3}instead", reason)
        if asks_for_new_name and self._chat_limit_key == "max_tokens":
            self._chat_limit_key = "max_completion_tokens"
            return limit
        if limit <= SMALLEST_LIMIT or limit in map(request.body.get, request.api.limit_keys):  # the app's own
            return None
        if refusal.too_long:  # the prompt and the limit do not fit together, and the next prompt may
            return max(SMALLEST_LIMIT, limit // 4)
        named = [n for n in map(int, _NUMBER.findall(reason)) if SMALLEST_LIMIT <= n < limit]
        if named:
            self.highest_limit = max(named)
        return max(named, default=max(SMALLEST_LIMIT, limit // 4))
