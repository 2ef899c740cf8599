"""Requests written by pydantic-ai and a provider's SDK, which know each hosted model's quirks."""

import json
import warnings
from dataclasses import replace
from functools import partial
from typing import cast

from pydantic_ai import exceptions
from pydantic_ai import messages as ai
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from tuppence.json_types import Json
from tuppence.providers import schemas
from tuppence.providers.clients import relay
from tuppence.providers.clients.base import HttpClient, reply_of
from tuppence.providers.clients.exchange import Exchange
from tuppence.providers.clients.visible import VisibleText
from tuppence.providers.endpoint import Endpoint
from tuppence.providers.extra_body import spelling
from tuppence.providers.protocol import (
    Controls,
    FilePart,
    MediaPart,
    Message,
    Reply,
    Request,
    TextPart,
    ToolCall,
)
from tuppence.providers.provider import Provider
from tuppence.providers.wire.reader import Reader

# A reply's warnings and `prices.deprecated` say these things in the user's terms.
warnings.filterwarnings("ignore", category=exceptions.UnsupportedSettingWarning)
warnings.filterwarnings("ignore", category=exceptions.DeprecatedModelWarning)
warnings.filterwarnings("ignore", "Sampling parameters", module="pydantic_ai")


class SdkClient(HttpClient):
    """The model's SDK must send through a `RelayClient`, with its own retries and telemetry off."""

    def __init__(
        self,
        provider: Provider,
        endpoint: Endpoint,
        model: Model,
        reader: type[Reader],
        settings: ModelSettings | None = None,
        settings_key: str | None = None,  # where a body holds the temperature, if not at its top
    ) -> None:
        super().__init__(provider, endpoint)
        self._model, self.reader = model, reader
        self._settings, self._settings_key = settings or ModelSettings(), settings_key
        self._profile = model.profile  # worked out on first use, which should not be during a call
        self._reasons = self._profile.get("supports_thinking") or self._profile.get("thinking_always_enabled")
        self._takes_temperature: dict[object, bool] = {}

    def takes_schema(self, request: Request) -> bool:
        return bool(self._profile.get("supports_json_schema_output")) and super().takes_schema(request)

    async def send(self, request: Request, exchange: Exchange, text: VisibleText) -> Reply:
        token = relay.current.set(relayed := relay.Relay(exchange, text, request))
        if request.controls:
            exchange.lost_from = partial(self._lost, request.controls)
        try:
            async with model_request_stream(
                self._model,
                self._history(request.messages),
                model_settings=self._settings_for(request),
                model_request_parameters=self._parameters(request),
                instrument=False,
            ) as stream:
                async for event in stream:
                    if relayed.shows_text:
                        continue
                    if isinstance(event, ai.PartStartEvent) and isinstance(event.part, ai.TextPart):
                        text.feed(event.part.content)
                    elif isinstance(event, ai.PartDeltaEvent) and isinstance(event.delta, ai.TextPartDelta):
                        text.feed(event.delta.content_delta)
                response = stream.get()
        except relay.OnlyText:
            response = ai.ModelResponse([])
        except Exception:
            # The library raises on some refusals and empty cut-off replies, which are replies to us.
            if exchange.reader.finish not in ("length", "refusal"):
                raise
            response = ai.ModelResponse([])
        finally:
            relay.current.reset(token)
        if exchange.fault:
            raise exchange.fault
        if request.controls and request.controls.one_tool_call:  # Gemini has no such setting
            later = [part for part in response.parts if isinstance(part, ai.ToolCallPart)][1:]
            response = replace(response, parts=[part for part in response.parts if part not in later])
        calls = self.tool_calls(response)
        reply = reply_of(exchange.reader, text.end(), calls)
        if dropped := self._dropped_settings(request, exchange.sent):
            reply = replace(reply, warnings=dropped)
        return replace(reply, carried=self._carried(response)) if calls else reply

    def tool_calls(self, response: ai.ModelResponse) -> list[ToolCall]:
        return [_call(part) for part in response.parts if isinstance(part, ai.ToolCallPart)]

    def _settings_for(self, request: Request) -> ModelSettings:
        settings: ModelSettings = {**self._settings, "max_tokens": request.max_tokens}
        settings.update(cast(ModelSettings, self.provider.request_settings(request)))
        if request.temperature is not None:
            settings["temperature"] = request.temperature
        if effort := request.reasoning_effort:  # the library picks the nearest level that the model has
            settings["thinking"] = False if effort == "none" else effort
        if request.logprobs:  # the library leaves it out for a model that is reasoning, which would refuse it
            settings.update(cast(ModelSettings, {"openai_logprobs": True}))
        if controls := request.controls:
            asked = {"stop_sequences": [*controls.stop], "tool_choice": controls.tool_choice}
            settings.update(
                cast(ModelSettings, {**controls.sampling, **{k: v for k, v in asked.items() if v}})
            )
            if controls.one_tool_call:
                settings["parallel_tool_calls"] = False
        return settings

    def _lost(self, controls: Controls, content: bytes) -> str | None:
        """The library silently drops a setting that a model cannot take. Only the body shows it."""
        if not (asked := [*controls.sampling, *(["stop"] if controls.stop else [])]):
            return None
        body = json.loads(content)
        sent = {spelling(key).removesuffix("sequences") for key in body.get(self._settings_key, body)}
        return next((name for name in asked if spelling(name) not in sent), None)

    def _dropped_settings(self, request: Request, sent: bytes | str) -> tuple[str, ...]:
        """A warning for each setting that was left out of the body because the model does not take it."""
        dropped: tuple[str, ...] = ()
        if request.temperature is not None and not self._sent_temperature(request, sent):
            dropped += (self.not_sent("temperature"),)
        if request.reasoning_effort not in (None, "none") and not self._reasons:
            dropped += (self.not_sent("reasoning_effort"),)
        return dropped

    def _sent_temperature(self, request: Request, sent: bytes | str) -> bool:
        """The library silently drops a temperature that a model cannot take. Only the body shows it."""
        kind = bool(request.tools), request.output_schema is None, request.reasoning_effort
        if kind not in self._takes_temperature:  # parse one body of each kind, not every call's
            body = json.loads(sent)
            self._takes_temperature[kind] = "temperature" in body.get(self._settings_key, body)
        return self._takes_temperature[kind]

    def _parameters(self, request: Request) -> ModelRequestParameters:
        tools = [
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters,
                strict=False,
            )
            for tool in request.tools
        ]
        if request.output_schema is None:
            return ModelRequestParameters(function_tools=tools)
        schema = schemas.typed(request.output_schema)
        # With None the library turns strict mode on if the rest of the provider's rules allow it.
        strict = None if schemas.is_closed(schema) else False
        output = OutputObjectDefinition(schema, name="answer", strict=strict)
        return ModelRequestParameters(function_tools=tools, output_mode="native", output_object=output)

    def _carried(self, response: ai.ModelResponse) -> Json:
        """The whole turn, if it holds reasoning or a signature that the provider wants to see again."""
        if not any(isinstance(part, ai.ThinkingPart) or part.provider_details for part in response.parts):
            return None
        [turn] = ai.ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)
        kept = {key: turn[key] for key in ("kind", "parts", "model_name", "provider_name") if key in turn}
        return {"model": self.endpoint.model, "turn": kept}

    def _history(self, messages: tuple[Message, ...]) -> list[ai.ModelMessage]:
        history: list[ai.ModelMessage] = []
        pending: list[ai.ModelRequestPart] = []
        for message in messages:
            if message.role == "assistant":
                history += [*([ai.ModelRequest(pending)] if pending else []), self._turn(message)]
                pending = []
            elif message.answers:
                pending.append(ai.ToolReturnPart(message.answers.name, message.content, message.answers.id))
            elif message.role == "system":
                pending.append(ai.SystemPromptPart(message.content))
            else:
                pending.append(ai.UserPromptPart(_said(message)))
        return [*history, ai.ModelRequest(pending)] if pending else history

    def _turn(self, message: Message) -> ai.ModelMessage:
        # After a fallback the turn may be another model's, whose signature means nothing here.
        if isinstance(message.carried, dict) and message.carried.get("model") == self.endpoint.model:
            return ai.ModelMessagesTypeAdapter.validate_python([message.carried["turn"]])[0]
        said = [ai.TextPart(message.content)] if message.content else []
        calls = [ai.ToolCallPart(call.name, call.arguments, call.id) for call in message.tool_calls]
        return ai.ModelResponse([*said, *calls])


def _said(message: Message) -> str | list[ai.UserContent]:
    if not any(isinstance(part, MediaPart) for part in message.parts):
        return message.content
    return [
        part.text if isinstance(part, TextPart) else ai.BinaryContent(part.data, media_type=part.media_type)
        for part in message.parts
        if not isinstance(part, FilePart)
    ]


def _call(part: ai.ToolCallPart) -> ToolCall:
    arguments = part.args or {}
    written = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(part.tool_call_id, part.tool_name, written)
