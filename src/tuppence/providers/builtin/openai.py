"""OpenAI, through its Responses API."""

from collections.abc import Mapping

from tuppence.providers.endpoint import Endpoint, ModelClient
from tuppence.providers.protocol import Request, Tier
from tuppence.providers.provider import Provider


class OpenAI(Provider):
    name = price_list_id = "openai"
    makes_models = True
    general_models = r"gpt-(?P<version>[\d.]+)-(?P<size>nano|mini|luna|terra|sol)"
    default_url = "https://api.openai.com/v1"
    url_variable = "OPENAI_BASE_URL"
    key_variables = ("OPENAI_API_KEY",)
    schema_with_tools = True
    usage_on_request = True
    speaks = ("chat", "responses", "embeddings")
    chat_limit_keys = ("max_completion_tokens", "max_tokens")

    def reads_pdfs(self, name: str) -> bool:
        return True

    def tiers(self, name: str) -> tuple[Tier, ...]:
        return ("flex", "batch")

    def request_settings(self, request: Request) -> Mapping[str, object]:
        return {"openai_service_tier": "flex"} if request.tier == "flex" else {}

    def gives_logprobs(self, name: str) -> bool:
        return True

    def connect(self, endpoint: Endpoint) -> ModelClient:
        from openai import AsyncOpenAI
        from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
        from pydantic_ai.providers.openai import OpenAIProvider

        from tuppence.providers.clients import relay
        from tuppence.providers.clients.jobs.client import JobClient
        from tuppence.providers.clients.jobs.openai import OpenAIJobs
        from tuppence.providers.wire.responses import ResponsesReader

        http = relay.RelayClient()
        client = AsyncOpenAI(api_key=endpoint.key, base_url=endpoint.url, http_client=http, max_retries=0)
        _ = client.responses  # imports it now, off the event loop
        model = OpenAIResponsesModel(endpoint.name, provider=OpenAIProvider(openai_client=client))
        # Unless it is named, the tier is the account's default, which may cost more than the call's hold.
        settings = OpenAIResponsesModelSettings(openai_store=False, openai_service_tier="default")
        jobs = OpenAIJobs(endpoint, lambda: {**client.default_headers, **client.auth_headers})
        return JobClient(self, endpoint, model, ResponsesReader, settings).with_jobs(jobs)
