"""What a provider's error means: whether to try again, when, and whether it may be billed."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC

from tuppence.json_types import Json
from tuppence.providers.protocol import FaultKind

# Told by the code and not the wording, because Google and Azure call an ordinary rate limit a "quota".
_NO_CREDIT = {
    "insufficient_quota",
    "credit_balance_exhausted",
    "organization_spend_limit_exceeded",
    "project_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
    "billing_error",
    "exceeded_current_quota_error",
}
_NO_CREDIT_WORDS = re.compile(r"credit balance is too low|reached your specified API usage limits")
_TOO_FAST = {"rate_limit_exceeded", "rate_limit_error", "slow_down", "RESOURCE_EXHAUSTED"}
_BAD_REQUEST = {
    "invalid_request_error",
    "invalid_prompt",
    "authentication_error",
    "permission_error",
    "not_found_error",
    "request_too_large",
    "BadRequestError",
    "INVALID_ARGUMENT",
    "MISSING_THOUGHT_SIGNATURE",
    "data_residency_mismatch",
    "content_filter",
}
_BAD_CONTENT = re.compile(r"_policy(?:_violation)?$|(?:^|_)image(?:_|$)")  # such as OpenAI's `bio_policy`
_BAD_ANSWER = {"tool_use_failed", "json_validate_failed", "output_parse_failed"}  # Groq's, with status 400
_NEVER_FITS = re.compile(r"Request too large for")  # one request is larger than a minute's whole allowance
_NO_ROUTE = "Unexpected endpoint or method"  # LM Studio says so with status 200
_TOO_LONG = re.compile(
    r"context_length_exceeded|exceed_context_size|prompt is too long|maximum context length"
    r"|exceeds the (?:available )?context|input token count.{0,30}exceeds"
    r"|(?:longer|greater) than the (?:model's )?context length|context length of only"
    r"|exceeded model token limit|reduce the length of the messages|tokens \+ `max_new_tokens` must be"
)
_SCHEMA = re.compile(r"schema|response.?format|output_config|grammar|structured.output", re.IGNORECASE)
# By name, because a traced app may use httpx where we use httpx2.
_NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol")


def never_sent(error: BaseException) -> bool:
    """Whether an HTTP client failed before the request left, so that it cannot be billed."""
    return any(kind.__name__ in _NEVER_SENT for kind in type(error).__mro__)


def _may_be_billed(status: int) -> bool:
    """An error from a proxy, such as 502 or 520, may have come after the model had answered."""
    return status > 500 and status not in (501, 503, 529)


class ErrorReply:
    """An error as a provider sent it: with an error status, or as an event in a reply."""

    def __init__(self, body: Json, status: int | None = None, headers: Mapping[str, str] | None = None):
        self._headers = headers or {}
        body = body[0] if isinstance(body, list) and body else body
        error = (body.get("error") or body) if isinstance(body, dict) else body
        self._error: Mapping[str, Json] = error if isinstance(error, dict) else {}
        metadata = self._error.get("metadata")
        self._metadata: Mapping[str, Json] = metadata if isinstance(metadata, dict) else {}
        self.message = _described(self._error.get("message") or self._error.get("detail") or error)
        if isinstance(raw := self._metadata.get("raw"), str):  # what OpenRouter's own provider said
            self.message += f": {raw}"
        self._codes = {str(self._error.get(key)) for key in ("code", "type", "status")}
        if status is None and self.message.startswith(_NO_ROUTE):
            status = 404
        stated = (str(self._error.get(key)) for key in ("code", "status_code"))
        self.status = status or next((int(code) for code in stated if re.fullmatch(r"[45]\d\d", code)), None)
        self._bad_answer = bool(self._codes & _BAD_ANSWER or self._error.get("failed_generation"))
        self.billed = status is None or _may_be_billed(status) or self._bad_answer

    @property
    def refuses_form(self) -> bool:
        """Whether the request was turned down, at no charge, in a way that another form of it may not be."""
        turned_down = not self.billed and self.status in (400, 422, 500)
        return turned_down and self.kind in ("permanent", "passing") and not self.too_long

    @property
    def reason(self) -> str:
        """The message, and the parameter that it is about."""
        return f"{self._error.get('param') or ''} {self.message}"[:4000]

    @property
    def refuses_schema(self) -> bool:
        return self.refuses_form and bool(_SCHEMA.search(self.reason))

    @property
    def too_long(self) -> bool:
        return bool(_TOO_LONG.search(" ".join([self.message, *self._codes])))

    @property
    def kind(self) -> FaultKind:
        if "in_flight" in str(self._metadata.get("limit_source")):  # OpenRouter's 402, until other calls end
            return "rate_limit"
        if self.status == 402 or self._codes & _NO_CREDIT or _NO_CREDIT_WORDS.search(self.message):
            return "quota"
        advice = self._headers.get("x-should-retry")
        if advice == "false" or _NEVER_FITS.match(self.message):
            return "permanent"
        if self._bad_answer:
            return "passing"
        if self.status == 429 or self._codes & _TOO_FAST:
            return "rate_limit"
        if self.too_long or any(map(_BAD_CONTENT.search, self._codes)):
            return "permanent"
        if self.status is None:
            return "permanent" if self._codes & _BAD_REQUEST else "passing"
        passing = (
            advice == "true" or self.status in (408, 409, 498) or (self.status >= 500 and self.status != 501)
        )
        return "passing" if passing else "permanent"

    @property
    def retry_after(self) -> float | None:
        hint = self._headers.get("retry-after", "")
        details = self._error.get("details")
        in_body = (
            [d.get("retryDelay") for d in details if isinstance(d, dict)] if type(details) is list else []
        )
        waits = [
            _number(self._headers.get("retry-after-ms", "")) / 1000,
            _number(hint),
            _until(hint),
            *(_number(str(delay).removesuffix("s")) for delay in in_body),
        ]
        return next((max(0.0, wait) for wait in waits if math.isfinite(wait)), None)


def _described(error: Json) -> str:
    """An error as text. A validator's list of faults gives where and what, without the input it quotes."""
    if isinstance(error, dict) and isinstance(error.get("detail"), list):
        error = error["detail"]
    if isinstance(error, list) and all(isinstance(item, dict) and "msg" in item for item in error):
        places = [item.get("loc") if isinstance(item.get("loc"), list) else () for item in error]
        return "; ".join(
            f"{'.'.join(map(str, place))}: {item['msg']}" for place, item in zip(places, error, strict=True)
        )
    return str(error or "")


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return math.nan


def _until(date: str) -> float:
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(date)
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time()
    return math.nan
