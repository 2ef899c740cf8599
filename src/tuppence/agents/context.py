"""What a Python step or tool is given."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any

from tuppence.agents import attachments
from tuppence.agents.host import HostAttempt, Pause, StateDraft
from tuppence.errors import StepError
from tuppence.files import references
from tuppence.json_types import Json, JsonObject
from tuppence.store.texts import digest
from tuppence.workflow.definition import Agent
from tuppence.workflow.signatures import Injected

Ask = Callable[[Agent | str | None, str], Awaitable[object]]


class Context(Injected):
    """A step's view of its run, made by Tuppence. Every value is the step's own copy."""

    def __init__(self, attempt: HostAttempt, input: Json, ask: Ask, call: str = "") -> None:
        self._step = attempt.step
        self._attempt = attempt
        self._input = input
        self._ask = ask
        self._call = call
        self._draft: StateDraft | None = None
        self._loop = attempt.step.run.loop
        self._asking: set[asyncio.Future[object]] | None = set()

    @cached_property
    def input(self) -> Any:
        """The step's `input`; without one, its item, its dependencies' outputs, or the run's input.

        In a tool, the call's arguments.
        """
        return copy.deepcopy(self._input)

    @cached_property
    def run_input(self) -> Any:
        return copy.deepcopy(self._step.run.input)

    @property
    def steps(self) -> Mapping[str, Any]:
        """Each ancestor's output, by id."""
        return self._step.outputs

    @property
    def state(self) -> Any:
        """The shared state as this step's ancestors left it. Assign the fields named in `writes`."""
        self._draft = self._draft or self._step.draft()
        return self._draft.state

    @state.setter
    def state(self, _: object) -> None:
        raise StepError("ctx.state cannot be replaced; assign its fields, as in `ctx.state.plan = ...`")

    @cached_property
    def variables(self) -> Mapping[str, Any]:
        return copy.deepcopy(dict(self._step.variables))

    @cached_property
    def attributes(self) -> Mapping[str, Any]:
        """The run's attributes, with the workflow's and the step's `metadata`, as its calls carry them."""
        return copy.deepcopy(dict(self._step.attributes))

    @cached_property
    def item(self) -> Any:
        """The current item of a `for_each`, or None outside one."""
        return self._optional("item")

    @cached_property
    def previous(self) -> Any:
        """The last round's output in a `repeat`; None in the first round, or outside one."""
        return self._optional("previous")

    @property
    def run_id(self) -> str:
        return self._step.run.id

    @property
    def path(self) -> str:
        """This instance of the step, such as `research[3]/summarise`."""
        return self._step.path

    @property
    def attempt(self) -> int:
        """Which attempt at the step this is, counted from 1."""
        return self._attempt.number

    @property
    def idempotency_key(self) -> str:
        """The same on every retry and resume of this step or tool call, and different for any other."""
        return digest(f"{self.run_id} {self.path} {self._call}")

    async def ask(self, agent: Agent | str | None, prompt: object) -> Any:
        """Ask an agent, one of the workflow's by name, or None for the default agent.

        The prompt may hold files, as in `["What is this?", File("scan.png")]`.
        The answer is text, or the value that the agent's `output_schema` describes. It is journaled, so
        running the step again does not pay for it again.
        """
        if (asking := self._asking) is None:
            raise StepError("this attempt at the step has ended, so it can no longer ask a model")
        asking.add(task := asyncio.ensure_future(self._ask_noting_pauses(agent, prompt)))
        task.add_done_callback(asking.discard)
        return await task

    def ask_sync(self, agent: Agent | str | None, prompt: object) -> Any:
        """`ask`, for a function that is not async."""
        if asyncio._get_running_loop() is self._loop:
            raise StepError("in an async function, use `await ctx.ask(...)` in place of `ctx.ask_sync(...)`")
        return asyncio.run_coroutine_threadsafe(self.ask(agent, prompt), self._loop).result()

    async def read(self, file: Mapping[str, Any]) -> bytes:
        """The content of one of the run's files, such as `ctx.run_input["file"]`."""
        if not references.is_reference(file):
            raise StepError('ctx.read takes one of the run\'s files, such as ctx.run_input["file"]')
        (part,) = await attachments.parts_for(self._attempt, [dict(file)])
        return await self._attempt.read_file(part)

    def read_sync(self, file: Mapping[str, Any]) -> bytes:
        """`read`, for a function that is not async."""
        if asyncio._get_running_loop() is self._loop:
            raise StepError(
                "in an async function, use `await ctx.read(...)` in place of `ctx.read_sync(...)`"
            )
        return asyncio.run_coroutine_threadsafe(self.read(file), self._loop).result()

    async def _ask_noting_pauses(self, agent: Agent | str | None, prompt: object) -> object:
        try:
            return await self._ask(agent, await attachments.written(self._attempt, prompt))
        except Pause as pause:  # noted, because the function might go on as if it had an answer
            self._attempt.pauses.append(pause)
            raise

    async def _close(self) -> None:
        """Wait for questions that the function left open, since they are paid for. Cancel them if it was."""
        asking, self._asking = self._asking, None
        if not asking:
            return
        if (current := asyncio.current_task()) and current.cancelling():
            for task in asking:
                task.cancel()
        await asyncio.gather(*asking, return_exceptions=True)

    def _written(self) -> JsonObject:
        return self._draft.written() if self._draft else {}

    def _optional(self, name: str) -> Json:
        try:
            return copy.deepcopy(self._step[name])
        except KeyError:
            return None
