"""The bodies of the routes for runs. The classes for replies are used only in the OpenAPI document."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from tuppence.engine.approvals.deciding import MAX_COMMENT
from tuppence.money import MAX_USD
from tuppence.server.api.routing import ErrorBody, LimitedFields, PublishedBody
from tuppence.status import RunStatus

Basis = Annotated[
    Literal["exact", "estimated", "partial"],
    Field(description="`estimated` if some usage never arrived, `partial` if some model has no price."),
]
Name = Annotated[str | None, Field(description="A served workflow's id. Optional where only one is served.")]
Conversation = Annotated[str | None, Field(description="Runs with one id are the turns of a conversation.")]
Budget = Annotated[
    float | None,
    Field(ge=0, le=MAX_USD, description="Dollars for the whole run, at most the workflow's budget."),
]


class MessageBody(PublishedBody):
    model_config = ConfigDict(extra="allow")

    message: str | None = Field(
        None, description="The run's input. Required.", examples=["Where is my order?"]
    )
    conversation_id: Conversation = None
    workflow: Name = None


class _Action(PublishedBody):
    model_config = ConfigDict(extra="forbid", strict=True)

    wait: bool = Field(False, description="Answer once the run has stopped.")


class NewRunBody(_Action):
    workflow: Name = None
    input: object = Field("", description="Text, or any JSON.")
    budget: Budget = None
    conversation_id: Conversation = None
    attributes: Annotated[dict[str, str | int | float | bool], LimitedFields] = Field(
        {}, description="Labels to group costs by."
    )


class ResumptionBody(_Action):
    budget: Budget = None


class DecisionBody(_Action):
    step: str = Field(description="The request's id, or its step's if that has asked only once.")
    comment: str = Field("", max_length=MAX_COMMENT, description="Kept, and readable by later steps.")
    set: Annotated[dict[str, object], LimitedFields] = Field(
        {}, description="With an approval: corrections, by field, such as `total` or `lines.0.amount`."
    )
    value: object = Field(None, description="In place of the whole value that is under review.")


class AnswerBody(PublishedBody):
    response: object = Field(description="The run's output, or its field `response` if it has one.")
    metadata: dict[str, object] = Field(description="`run_id`, `cost_usd`, and the fields beside `response`.")


class UnansweredBody(ErrorBody):
    run_id: str | None = None


class WaitingBody(PublishedBody):
    run_id: str
    status: Literal["waiting"]


class ApprovalBody(PublishedBody):
    id: str
    step: str
    text: str
    value: object = Field(None, description="With `edit`, what the reviewer may correct.")
    schema_: dict[str, object] | None = Field(None, alias="schema", description="What a correction must fit.")
    deadline: str | None = Field(None, description="With `timeout`, when it ends, in ISO 8601.")


class ChangeBody(PublishedBody):
    field: str = Field(description="Empty for the whole value.")
    before: object
    after: object


class DecidedBody(PublishedBody):
    id: str
    step: str
    approved: bool
    comment: str
    by: str | None = Field(description="The name of a key, or of a user of the machine.")
    at: str | None = Field(description="In ISO 8601.")
    changes: list[ChangeBody]
    timed_out: bool


class _Outcome(PublishedBody):
    output: object
    error: str | None
    duration_s: float
    cost_usd: float
    cost_basis: Basis


class StepBody(_Outcome):
    id: str
    name: str | None
    status: str
    attempts: int
    model: str | None
    input_tokens: int
    output_tokens: int
    reason: str | None = Field(description="Why it was skipped or blocked.")
    warnings: list[str]
    steps: list["StepBody"] = Field(description="Its items, rounds or inner steps.")


StepBody.model_rebuild()  # its reference to itself resolves only once the module has the name


class UnsentBody(PublishedBody):
    answered_by: Literal["cache", "student"]
    calls: int
    saved_usd: float | None = Field(description="What they would have cost. Null if that is not known.")
    cost_basis: Basis


class RunBody(_Outcome):
    run_id: str
    workflow_id: str
    status: RunStatus
    unpriced_models: list[str] = Field(description="Those that make the cost partial.")
    unpriced_units: list[str] = Field(description="What they billed for that has no known price.")
    unsent: list[UnsentBody] = Field(description="The calls that no model was asked for.")
    needed_usd: float | None = Field(description="When over budget, the least budget that lets it go on.")
    queued: bool = Field(description="Whether it waits for a provider's batch job.")
    approvals: list[ApprovalBody] = Field(description="The requests that wait for a decision.")
    decisions: list[DecidedBody]
    warnings: list[str] = Field(description="After a second decision, what of it was not kept.")
    state: object
    steps: list[StepBody]
