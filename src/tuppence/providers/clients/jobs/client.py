"""The client of a provider that has batch jobs. A call in a job is written and read as a live one is."""

import contextlib
import json
from dataclasses import replace
from typing import NamedTuple

from pydantic_ai import messages as ai
from pydantic_ai.models.batch import BatchRequest, BatchResult

from tuppence.json_types import JsonObject
from tuppence.providers import schemas
from tuppence.providers.clients.base import reply_of
from tuppence.providers.clients.jobs.api import JobApi
from tuppence.providers.clients.relay import final_body
from tuppence.providers.clients.sdk import SdkClient
from tuppence.providers.clients.visible import VisibleText
from tuppence.providers.protocol import CountedError, ModelError, Reply, Request
from tuppence.providers.wire.faults import ErrorReply
from tuppence.providers.wire.logprobs import probability_of, tokens_in
from tuppence.providers.wire.messages import MessagesReader
from tuppence.providers.wire.reader import GARBLED, WireEvent

_JOINER = "\u200d"  # pydantic-ai puts it into special tokens in a prompt, and takes it out of the reply


class Encoded(NamedTuple):
    line: JsonObject
    betas: str  # the beta features that it needs, which hold for a whole job
    warnings: tuple[str, ...]


class JobClient(SdkClient):
    jobs: JobApi

    def with_jobs(self, jobs: JobApi) -> "JobClient":
        self.jobs = jobs
        return self

    async def encode(self, call: str, request: Request, schema_in_prompt: bool) -> Encoded:
        request = self.sendable(request)
        if schema_in_prompt and request.output_schema is not None:
            request = schemas.in_prompt(request)
        try:
            encoded = await self._model.batch_encode(
                BatchRequest(
                    custom_id=call,
                    messages=self._history(request.messages),
                    model_settings=self._settings_for(request),
                    model_request_parameters=self._parameters(request),
                )
            )
        except Exception as error:
            if request.output_schema is not None:
                return await self.encode(call, request, schema_in_prompt=True)
            detail = self.endpoint.redact(f"{type(error).__name__}: {error}")
            raise ModelError(f"{self.endpoint.model}: the request could not be made ({detail})") from None
        body = final_body(json.loads(encoded.body), request)
        betas = ",".join(json.loads(encoded.group).get("betas", ()))
        return Encoded(self.jobs.line(call, body), betas, self._dropped_settings(request, encoded.body))

    def decode(self, document: WireEvent) -> Reply:
        """A reply that the provider counts as a success, so any failure here is billed."""
        reader, text = self.reader(), VisibleText(lambda _: None)
        with contextlib.suppress(*GARBLED):
            events = reader.as_events(document)
            for event in events:
                reader.read(event)
            said = "".join(map(reader.text, events))
            if reader.finish and not reader.error:
                turn = (
                    self._decoded(document)
                    if _JOINER in said or any(map(reader.calls_a_tool, events))
                    else None
                )
                text.feed((turn.text or "") if turn and _JOINER in said else said)
                calls = self.tool_calls(turn) if turn else []
                reply = replace(reply_of(reader, text.end(), calls), service_tier="batch")
                tokens = [token for event in events for token in tokens_in(reader.logprobs(event))]
                reply = replace(reply, probability=probability_of(reply.text, tokens))
                return replace(reply, carried=self._carried(turn)) if turn and calls else reply
        fault = ErrorReply(reader.error) if reader.error else None
        problem = self.endpoint.redact(fault.message) if fault else "the reply could not be read"
        message, kind = f"{self.endpoint.model}: {problem}", fault.kind if fault else "passing"
        if reader.usage:
            raise CountedError(message, kind, reader.usage)
        raise ModelError(message, kind, billed=True)

    def _decoded(self, document: WireEvent) -> ai.ModelResponse | None:
        whole = {"type": "succeeded", "message": document} if self.reader is MessagesReader else document
        result = BatchResult(custom_id="call", status="succeeded", body=json.dumps(whole))
        try:
            return self._model.batch_decode(result, BatchRequest(custom_id="call", messages=[]))
        except Exception as error:  # the library's own errors are of many classes
            raise ValueError from error
