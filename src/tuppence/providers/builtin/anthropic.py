"""Anthropic, through its Messages API."""

import warnings
from decimal import Decimal
from types import MappingProxyType

from tuppence.json_types import JsonObject
from tuppence.providers import schemas
from tuppence.providers.endpoint import Endpoint, ModelClient
from tuppence.providers.protocol import Request, Tier
from tuppence.providers.provider import Provider


class Anthropic(Provider):
    name = price_list_id = "anthropic"
    makes_models = True
    general_models = r"claude-(?P<size>haiku|sonnet|opus)-(?P<version>[\d-]+)"
    default_url = "https://api.anthropic.com"
    url_variable = "ANTHROPIC_BASE_URL"
    url_suffix = r"/v1(/messages)?$"
    key_variables = ("ANTHROPIC_API_KEY",)
    schema_with_tools = True
    speaks = ("messages",)
    premiums = MappingProxyType({("inference_geo", "us"): Decimal("1.1")})

    def reads_pdfs(self, name: str) -> bool:
        return True

    def tiers(self, name: str) -> tuple[Tier, ...]:
        return ("batch",)

    def needs_cache_marks(self, name: str) -> bool:
        return True

    def takes_schema(self, request: Request) -> bool:
        # Anthropic has only a strict mode, which would answer an open object with `{}`.
        return super().takes_schema(request) and schemas.is_closed(schemas.typed(request.output_schema or {}))

    def forward_to(self, endpoint: Endpoint, path: str, body: JsonObject, headers: dict[str, str]) -> str:
        headers["x-api-key"] = endpoint.key or ""  # older servers take only this, and newer SDKs send a token
        return super().forward_to(endpoint, f"/v1{path}", body, headers)

    def connect(self, endpoint: Endpoint) -> ModelClient:
        from anthropic import AsyncAnthropic
        from pydantic_ai.models.anthropic import AnthropicLossyStrictSchemaWarning, AnthropicModel
        from pydantic_ai.providers.anthropic import AnthropicProvider

        from tuppence.providers.clients import relay
        from tuppence.providers.clients.jobs.anthropic import AnthropicJobs
        from tuppence.providers.clients.jobs.client import JobClient
        from tuppence.providers.wire.messages import MessagesReader

        # Every answer is validated against the whole schema anyway.
        warnings.filterwarnings("ignore", category=AnthropicLossyStrictSchemaWarning)
        http = relay.RelayClient()
        client = AsyncAnthropic(
            api_key=endpoint.key, base_url=endpoint.url, http_client=http, max_retries=0, open_telemetry=False
        )
        _ = client.beta.messages  # imports it now, off the event loop
        model = AnthropicModel(endpoint.name, provider=AnthropicProvider(anthropic_client=client))
        jobs = AnthropicJobs(endpoint, lambda: {**client.default_headers, **client.auth_headers})
        return JobClient(self, endpoint, model, MessagesReader).with_jobs(jobs)
