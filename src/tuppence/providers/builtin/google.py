"""Google's Gemini API."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tuppence.providers.endpoint import Endpoint, ModelClient
from tuppence.providers.protocol import Request, Tier
from tuppence.providers.provider import Provider

if TYPE_CHECKING:
    from google.genai.types import HttpOptions

    from tuppence.providers.clients.relay import RelayClient


class Google(Provider):
    name = price_list_id = "google"
    makes_models = True
    general_models = r"gemini-(?P<version>[\d.]+)-(?P<size>flash-lite|flash|pro)"
    default_url = "https://generativelanguage.googleapis.com"
    url_suffix = r"/v1(beta)?$"
    key_variables = ("GOOGLE_API_KEY", "GEMINI_API_KEY")
    media_as_text = True

    def reads_pdfs(self, name: str) -> bool:
        return True

    def tiers(self, name: str) -> tuple[Tier, ...]:
        return ("flex", "batch")

    def request_settings(self, request: Request) -> Mapping[str, object]:
        return {"service_tier": "flex"} if request.tier == "flex" else {}

    def connect(self, endpoint: Endpoint) -> ModelClient:
        from google.genai import Client
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        from tuppence.providers.clients import relay
        from tuppence.providers.clients.jobs.client import JobClient
        from tuppence.providers.clients.jobs.google import GoogleJobs
        from tuppence.providers.wire.gemini import GeminiReader

        options = http_options(endpoint, "v1beta", relay.RelayClient())
        client = Client(vertexai=False, api_key=endpoint.key, http_options=options)
        model = GoogleModel(endpoint.name, provider=GoogleProvider(client=client))
        jobs = GoogleJobs(endpoint, lambda: {"x-goog-api-key": endpoint.key})
        return JobClient(self, endpoint, model, GeminiReader, settings_key="generationConfig").with_jobs(jobs)


def http_options(endpoint: Endpoint, version: str, http: "RelayClient") -> "HttpOptions":
    from google.genai import types

    from tuppence.providers.clients.transport import ssl_context

    context = ssl_context()  # without it, the SDK loads the certificates three times
    return types.HttpOptions(
        base_url=endpoint.url,
        api_version=version,
        httpx_async_client=http,
        client_args={"verify": context},
        async_client_args={"verify": context, "ssl": context},
        retry_options=types.HttpRetryOptions(attempts=1),
    )
