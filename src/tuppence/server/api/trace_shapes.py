"""The replies about traces and spend. These classes are used only in the OpenAPI document."""

from typing import Annotated

from pydantic import Field

from tuppence.server.api.routing import PublishedBody
from tuppence.server.api.shapes import Basis, UnsentBody

Time = Annotated[str, Field(description="ISO 8601, in UTC.")]


class _Tokens(PublishedBody):
    input_tokens: int
    output_tokens: int
    cost_basis: Basis


class CallBody(_Tokens):
    model: str
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    cost_usd: float | None = Field(description="Null if the model has no price.")
    unpriced_units: list[str] = Field(description="What it was billed for that the cost leaves out.")


class SpanBody(PublishedBody):
    span_id: str
    parent_id: str | None
    name: str
    step: str = Field(
        description="What its cost is counted under: its name, or for `chat MODEL` its parent's."
    )
    started_at: Time
    duration_s: float
    error: str | None
    attributes: dict[str, object]
    content: dict[str, object] | None = Field(
        description="`system`, `input` and `output`, if they were sent."
    )
    call: CallBody | None = Field(description="The call that it was charged for.")


class TraceSummaryBody(_Tokens):
    trace_id: str
    workflow_id: str = Field(description="The app's name.")
    name: str = Field(description="That of its first span.")
    session: str | None
    started_at: Time
    duration_s: float
    span_count: int
    error_count: int = Field(description="The spans that failed.")
    calls: int
    cost_usd: float


class _Page(PublishedBody):
    has_more: bool = Field(description="If so, ask again with `offset` raised by the number listed here.")


class TracesBody(_Page):
    traces: list[TraceSummaryBody]


class TraceBody(_Page, TraceSummaryBody):
    spans: list[SpanBody]


class _Figures(_Tokens):
    calls: int
    estimated_calls: int
    unpriced_models: list[str] = Field(description="The models that make the cost partial.")


class GroupBody(_Figures):
    key: str | None = Field(description="Null for the calls that lack the attribute.")
    workflow_id: str | None = Field(None, description="Only by step.")
    cost_usd: float
    cost_share: float
    cost_share_basis: str = Field(description="If `partial`, the share is only of the cost that is known.")
    call_share: float


class SpendBody(_Figures):
    total_usd: float
    held_usd: float
    unpriced_units: list[str] = Field(description="What was billed for and has no known price.")
    unsent: list[UnsentBody] = Field(description="The calls that no model was asked for.")
    by: str
    groups: list[GroupBody]
