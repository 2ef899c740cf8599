"""What a new run starts from, checked before anything is stored or spent."""

import base64
import math
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal

from tuppence.agents.functions import jsonable, jsonable_object
from tuppence.errors import StepError, UsageError
from tuppence.events import RunCreated
from tuppence.gate.call import Unpriced
from tuppence.gate.routing import models_behind
from tuppence.money import MAX_USD, to_nano
from tuppence.providers import prices
from tuppence.status import Status
from tuppence.store.history.runs import RunRow
from tuppence.store.texts import digest, dumps, storable
from tuppence.workflow.definition import Agent, Definition, ModelRef, ModelSpec
from tuppence.workflow.templates import to_text
from tuppence.workflow.values import MAX_TEXT

MAX_ATTRIBUTES_BYTES = 16_384
_RUN_ID = re.compile(r"\w[\w.:@=+-]{0,199}")


@dataclass(frozen=True, slots=True)
class Start:
    input: object = ""
    run_id: str | None = None
    budget: float | None = None  # in place of the workflow's
    variables: Mapping[str, object] = field(default_factory=dict)
    attributes: Mapping[str, object] = field(default_factory=dict)
    conversation: str | None = None
    history: Sequence[Sequence[str]] | None = None  # earlier exchanges, from a caller that keeps them itself
    pool: str | None = None  # the name of a budget shared with other runs
    placement: str | None = None
    rerun_of: str | None = None
    replay: bool = False  # a rerun that may have no side effect
    replies_of: tuple[str, ...] = ()  # more runs whose model replies a rerun may reuse
    key_name: str | None = None  # the named key of the client that asks for it
    fresh_since: float | None = None  # no cached answer from before this time is used
    evaluates: str | None = None  # the workflow that a replay measures whole, with its cache and students
    ask_again: bool = False  # a rerun that takes over no approval

    def rows(self, definition: Definition, status: Status) -> tuple[RunRow, RunCreated]:
        """The run's row, and its first event."""
        try:
            input, variables, attributes = (
                jsonable(self.input),
                jsonable_object(self.variables),
                jsonable_object(self.attributes),
            )
        except StepError as error:
            raise UsageError(str(error)) from None
        text, labels = to_text(input), dumps(attributes)
        if len(text) > MAX_TEXT:
            raise UsageError(f"the input has {len(text):,} characters; the limit is {MAX_TEXT:,}")
        if len(labels) > MAX_ATTRIBUTES_BYTES:
            raise UsageError(f"the attributes take more than {MAX_ATTRIBUTES_BYTES:,} bytes")
        if unknown := self.variables.keys() - definition.variables.keys():
            declared = ", ".join(definition.variables) or "none"
            raise UsageError(f"the workflow has no variable {min(unknown)}; its variables are: {declared}")
        if self.run_id is not None and not _RUN_ID.fullmatch(self.run_id):
            raise UsageError(
                "a run's id is up to 200 letters, digits and . : @ = + - _ and starts with a letter or digit"
            )
        if (name := self.conversation) is not None and not (0 < len(name) <= 200 and name.isprintable()):
            raise UsageError("a conversation's id is 1 to 200 printable characters")
        budget = nano_budget(definition.budget if self.budget is None else self.budget)
        selected = any(b.value_for(definition.metadata | attributes) is not None for b in definition.budgets)
        for capped in (definition,) if budget is not None or selected else definition.budgeted:
            refuse_unpriced(capped)
        row = RunRow(
            self.run_id or new_run_id(), definition.id, digest(definition.frozen), status, time.time(),
            storable(text, 200), labels, budget, self.pool, self.conversation, self.placement,
            key_name=self.key_name,
        )  # fmt: skip
        return row, RunCreated(
            input,
            variables,
            attributes,
            self.history or (),
            self.rerun_of,
            self.replay,
            list(self.replies_of),
            self.fresh_since,
            self.evaluates,
            ask_again=self.ask_again,
        )


def nano_budget(usd: float | None) -> int | None:
    if usd is not None and not (
        isinstance(usd, int | float | Decimal) and math.isfinite(usd) and 0 <= usd <= MAX_USD
    ):
        raise UsageError(f"a budget is a number of dollars from 0 to {MAX_USD:,}, and {usd!r} is not")
    return None if usd is None else to_nano(usd)


def new_run_id() -> str:
    """Sixteen characters that sort by time."""
    bits = time.time_ns() // 1_000_000 << 38 | secrets.randbits(38)
    return base64.b32hexencode(bits.to_bytes(10)).decode().lower()


def refuse_unpriced(definition: Definition) -> None:
    for spec in models_used(definition):
        if prices.worst_case(spec, 1, 1) is None:
            raise UsageError(str(Unpriced(spec.model)))


def models_used(definition: Definition) -> Iterator[ModelSpec]:
    return (spec for owner, ref in refs_used(definition) for spec in models_behind(owner, ref))


def refs_used(definition: Definition) -> Iterator[tuple[Definition, ModelRef | None]]:
    """The models and routers that steps name, each with its workflow. A function may ask others."""
    for _, step, owner in definition.walk():
        if step.kind == "call" and step.model:
            yield owner, step.model
        agents = [owner.agent_of(step)] if step.kind == "agent" else []
        for agent in agents:
            yield owner, agent.model
            for tool in agent.tools or ():
                found = owner.agents.get(tool) if isinstance(tool, str) and tool not in owner.tools else tool
                if isinstance(found, Agent) and found not in agents:
                    agents.append(found)
