"""What a new run starts from, checked before anything is stored or spent."""

import base64
import math
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NamedTuple

from tuppence.agents import attachments
from tuppence.agents.functions import jsonable, jsonable_object
from tuppence.errors import StepError, UsageError
from tuppence.events import RunCreated
from tuppence.files import references
from tuppence.files.file import File
from tuppence.gate.call import Unpriced
from tuppence.gate.routing import models_behind
from tuppence.json_types import Json
from tuppence.money import MAX_USD, to_nano
from tuppence.providers import file_forms, prices
from tuppence.providers.protocol import FilePart
from tuppence.status import Status
from tuppence.store import files
from tuppence.store.database.backend import Connection
from tuppence.store.history import runs, turns
from tuppence.store.history.runs import RunRow
from tuppence.store.texts import dumps, storable
from tuppence.workflow.definition import Agent, Definition, ModelRef, ModelSpec
from tuppence.workflow.templates import names_in_expression
from tuppence.workflow.values import MAX_TEXT, to_text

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
    files: Sequence[File] = ()  # those that its input or history has only references to
    now: float | None = None  # what templates read as `now`, if not the time of its creation
    last_message: str | None = None  # of a chat request, if the input has more

    def rows(self, definition: Definition, status: Status) -> "NewRun":
        found = [*self.files]
        try:
            input, variables, attributes = (
                jsonable(self.input, found),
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
        hashes = references.hashes_in(text)
        if hashes:
            _refuse_unreadable(definition, input)
            text = _preview(input)
        hashes.update(hash for turn in self.history or () for hash in references.hashes_in(turn[0]))
        row = RunRow(
            self.run_id or new_run_id(), definition.id, runs.hash_of(definition.frozen), status, time.time(),
            storable(text, 200), labels, budget, self.pool, self.conversation, self.placement,
            key_name=self.key_name,
        )  # fmt: skip
        created = RunCreated(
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
            now=self.now,
            last_message=self.last_message,
        )
        return NewRun(row, created, tuple(found), tuple(hashes))


class NewRun(NamedTuple):
    row: RunRow
    created: RunCreated  # its first event
    files: Sequence[File]
    hashes: Sequence[str]  # of every file that it refers to

    def join(self, db: Connection) -> None:
        """Gives it its files and its place in a conversation, in the transaction that stores its row."""
        row, created = self.row, self.created
        if row.conversation:
            turns.join(db, row)
        files.add(db, self.files, row.id)
        files.share(db, self.hashes, row.id, row.key_name)
        for earlier in filter(None, (created.rerun_of, *created.replies_of)):
            files.inherit(db, row.id, earlier)


def _preview(input: Json) -> str:
    """An input with files, as a list of runs shows it."""
    text, beside = attachments.prompt_of(input, ())
    return " ".join([*map(references.name_of, beside), references.split(text)[0]]).strip()


def _refuse_unreadable(definition: Definition, input: Json) -> None:
    """So that no earlier step is paid for, if a step's models cannot take the file that it is sure to get."""
    for step in definition.steps:
        if step.when is not None or step.on_error == "continue":
            continue
        given = [written for written in step.files if names_in_expression(written) == {"input"}]
        with suppress(StepError):  # the step itself reports an expression that fails
            for file in attachments.named_by(given, {"input": input}):
                specs = models_behind(definition, definition.agent_of(step).model)
                reasons = [
                    file_forms.why_not(FilePart(references.stated_facts(file)), spec) for spec in specs
                ]
                if all(reasons) and "media_type" in file:
                    raise UsageError(
                        f"the step {step.id} cannot read {references.name_of(file)}: {reasons[0]}"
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
