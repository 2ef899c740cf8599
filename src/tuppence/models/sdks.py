"""Each provider's SDK, set up to send once, keep nothing and report to nobody. Only the one in use loads."""

import warnings
from typing import Any, NamedTuple, cast

from pydantic_ai import exceptions
from pydantic_ai.models import Model
from pydantic_ai.profiles import ModelProfile

from tuppence.models import readings, wire
from tuppence.models.endpoint import Endpoint

# A reply's warnings and `prices.deprecated` say these things in the user's terms.
warnings.filterwarnings("ignore", category=exceptions.UnsupportedSettingWarning)
warnings.filterwarnings("ignore", category=exceptions.DeprecatedModelWarning)
warnings.filterwarnings("ignore", "Sampling parameters", module="pydantic_ai")


class Sdk(NamedTuple):
    model: Model
    reading: type[readings.Reading]
    settings: dict[str, Any]


def connect(endpoint: Endpoint, http: wire.Client) -> Sdk:
    provider, _, name = endpoint.model.partition(":")
    builders = {"openai": _openai, "anthropic": _anthropic, "google": _google, "openrouter": _openrouter}
    sdk = builders[provider](name, endpoint, http)
    _ = sdk.model.profile  # worked out on first use, which should not be during a call
    return sdk


def _openai_client(endpoint: Endpoint, http: wire.Client, resource: str) -> Any:
    from openai import AsyncOpenAI

    # Given no key at all, the SDK would take OPENAI_API_KEY.
    key = endpoint.key or "none"
    client = AsyncOpenAI(api_key=key, base_url=endpoint.url, http_client=http, max_retries=0)
    getattr(client, resource)  # imports it now, off the event loop
    return client


def _openai(name: str, endpoint: Endpoint, http: wire.Client) -> Sdk:
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(openai_client=_openai_client(endpoint, http, "responses"))
    model = OpenAIResponsesModel(name, provider=provider)
    # Left open, the tier is the account's default, which may cost more than the call's hold.
    return Sdk(model, readings.ResponsesReading, {"openai_store": False, "openai_service_tier": "default"})


def _openrouter(name: str, endpoint: Endpoint, http: wire.Client) -> Sdk:
    from pydantic_ai.models.openrouter import OpenRouterModel
    from pydantic_ai.providers.openrouter import OpenRouterProvider

    provider = OpenRouterProvider(openai_client=_openai_client(endpoint, http, "chat"))
    # The library would also cut a `<think>` out of the middle of an answer; `VisibleText` does that job.
    profile = cast(ModelProfile, {"thinking_tags": None})
    return Sdk(OpenRouterModel(name, provider=provider, profile=profile), readings.ChatReading, {})


def _anthropic(name: str, endpoint: Endpoint, http: wire.Client) -> Sdk:
    from anthropic import AsyncAnthropic
    from pydantic_ai.models.anthropic import AnthropicLossyStrictSchemaWarning, AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    # Every answer is validated against the whole schema anyway.
    warnings.filterwarnings("ignore", category=AnthropicLossyStrictSchemaWarning)
    client = AsyncAnthropic(
        api_key=endpoint.key, base_url=endpoint.url, http_client=http, max_retries=0, open_telemetry=False
    )
    _ = client.beta.messages
    model = AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
    return Sdk(model, readings.AnthropicReading, {})


def _google(name: str, endpoint: Endpoint, http: wire.Client) -> Sdk:
    from google.genai import Client, types
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    context = wire.ssl_context()  # or the SDK loads the certificates three times over
    options = types.HttpOptions(
        base_url=endpoint.url,
        api_version="v1beta",
        httpx_async_client=http,
        client_args={"verify": context},
        async_client_args={"verify": context, "ssl": context},
        retry_options=types.HttpRetryOptions(attempts=1),
    )
    provider = GoogleProvider(client=Client(vertexai=False, api_key=endpoint.key, http_options=options))
    return Sdk(GoogleModel(name, provider=provider), readings.GoogleReading, {})
