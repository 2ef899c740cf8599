"""Azure OpenAI, through its v1 Responses API, and Claude in Microsoft Foundry."""

import logging
from typing import cast

from tuppence.errors import needs_extra
from tuppence.json_types import JsonObject
from tuppence.providers.cloud import Cloud, is_claude, setting
from tuppence.providers.endpoint import Endpoint, ModelClient
from tuppence.providers.identity import Grant, Identity, bearer, no_credentials
from tuppence.providers.protocol import ModelConfig, ModelError

_TOKEN_VARIABLE = "AZURE_OPENAI_AD_TOKEN"


class Azure(Cloud):
    name = price_list_id = "azure"
    url_variable = "AZURE_OPENAI_ENDPOINT"
    # The portal shows a resource's address in several forms, each with one API's path.
    url_suffix = r"(/(openai|anthropic)(/(v1|deployments|responses)\b.*)?|/api/projects/.*|/v1)$"
    key_variables = (_TOKEN_VARIABLE, "AZURE_OPENAI_API_KEY")
    settings = ("deployment",)
    model_header = "x-ms-served-model"
    schema_with_tools = True
    usage_on_request = True
    chat_limit_keys = ("max_completion_tokens", "max_tokens")

    def listed_names(self, spec: ModelConfig, reply_model: str | None = None) -> tuple[str, ...]:
        # A deployment may be named after one model and serve another, whose price may be unknown.
        if reply_model and not spec.deployment and not reply_model.lower().startswith(spec.name.lower()):
            return (reply_model,)
        return super().listed_names(spec, reply_model)

    def default_address(self, spec: ModelConfig) -> tuple[str, str]:
        if is_claude(spec.name):
            resource = (setting("ANTHROPIC_FOUNDRY_RESOURCE") or "").lower()
            if url := setting("ANTHROPIC_FOUNDRY_BASE_URL"):
                return url, "ANTHROPIC_FOUNDRY_BASE_URL"
            if resource.replace("-", "").isalnum():
                return f"https://{resource}.services.ai.azure.com", "ANTHROPIC_FOUNDRY_RESOURCE"
        if url := setting(self.url_variable):
            return url, self.url_variable
        advice = f"set {self.url_variable}, or its `base_url`, to https://RESOURCE.openai.azure.com"
        raise ModelError(f"{spec.model} needs the address of your resource: {advice}")

    def key_sources(self, spec: ModelConfig) -> tuple[str, ...]:
        if is_claude(spec.name) and not spec.api_key_env:
            # Foundry's variables may name another resource, which must not get Azure OpenAI's key.
            apart = setting("ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE")
            return ("ANTHROPIC_FOUNDRY_API_KEY", *(() if apart else self.key_variables))
        return super().key_sources(spec)

    def endpoint(self, spec: ModelConfig) -> Endpoint:
        url, (key, source) = self.address(spec), self.key(spec)
        if not key:
            identity = _entra(spec, self.key_sources(spec)[-1])
        elif source == _TOKEN_VARIABLE or key.startswith("eyJ"):  # how every Entra token starts
            identity = Identity.of_key(bearer(key), source)
        else:
            headers = {"api-key": key, **({"x-api-key": key} if is_claude(spec.name) else {})}
            identity = Identity.of_key(Grant(lambda _: headers, (key,)), source)
        return Endpoint(spec.model, url, key, source, identity, spec.deployment)

    def gives_logprobs(self, name: str) -> bool:
        return not is_claude(name)

    def reads_pdfs(self, name: str) -> bool:
        return name.startswith(("claude", "gpt-4", "gpt-5", "gpt-6"))

    def connect(self, endpoint: Endpoint) -> ModelClient:
        return self._claude(endpoint) if is_claude(endpoint.name) else self._openai(endpoint)

    def apis(self, name: str) -> tuple[str, ...]:
        return ("messages",) if is_claude(name) else ("chat", "responses", "embeddings")

    def forward_to(self, endpoint: Endpoint, path: str, body: JsonObject, headers: dict[str, str]) -> str:
        return f"{endpoint.url}/{'anthropic' if is_claude(endpoint.name) else 'openai'}/v1{path}"

    def not_found_advice(self, endpoint: Endpoint, status: int, message: str) -> str:
        return (
            f"check that {endpoint.shown_url} has a deployment named {endpoint.target}, or set `deployment`"
        )

    def _openai(self, endpoint: Endpoint) -> ModelClient:
        from openai import AsyncAzureOpenAI, AsyncOpenAI
        from pydantic_ai.models.openai import OpenAIResponsesModel, OpenAIResponsesModelSettings
        from pydantic_ai.providers.azure import AzureProvider

        from tuppence.providers.clients import cloud
        from tuppence.providers.wire.responses import ResponsesReader

        # The SDK's Azure class would add an `api-version`, which the v1 API does not take.
        url, http = f"{endpoint.url}/openai/v1", cloud.SigningClient(endpoint)
        client = AsyncOpenAI(api_key=cloud.PLACEHOLDER, base_url=url, http_client=http, max_retries=0)
        _ = client.responses  # imports it now, off the event loop
        provider = AzureProvider(openai_client=cast(AsyncAzureOpenAI, client))
        profile = OpenAIResponsesModel(endpoint.name, provider=provider).profile
        model = OpenAIResponsesModel(endpoint.target, provider=provider, profile=lambda _: profile)
        # Unless it is named, the tier is the deployment's, which may cost more than the call's hold.
        settings = OpenAIResponsesModelSettings(openai_store=False, openai_service_tier="default")
        return cloud.CloudClient(self, endpoint, model, ResponsesReader, settings)

    def _claude(self, endpoint: Endpoint) -> ModelClient:
        from anthropic import AsyncAnthropicFoundry

        from tuppence.providers.clients import cloud

        client = AsyncAnthropicFoundry(
            api_key=cloud.PLACEHOLDER,
            base_url=f"{endpoint.url}/anthropic",
            http_client=cloud.SigningClient(endpoint),
            max_retries=0,
            open_telemetry=False,
        )
        return cloud.for_claude(self, endpoint, client, endpoint.name)


def _entra(spec: ModelConfig, key_variable: str) -> Identity:
    try:
        from azure.identity import DefaultAzureCredential
    except ImportError:
        extra = needs_extra("Signing in with Entra ID", "azure")
        raise ModelError(f"{spec.model} needs a key: set {key_variable}. {extra}") from None

    # Without a handler, Python prints the library's long account of each failure beside our error.
    if not (logger := logging.getLogger("azure.identity")).handlers:
        logger.addHandler(logging.NullHandler())
    advice = f"set {key_variable}, or sign in with `az login`, a service principal or a managed identity"
    try:
        credential = DefaultAzureCredential()
    except Exception as error:
        raise no_credentials(spec.model, error, advice) from None
    audience = "ai.azure.com" if is_claude(spec.name) else "cognitiveservices.azure.com"

    def fetch() -> Grant:
        token = credential.get_token(f"https://{audience}/.default")
        return bearer(token.token, token.expires_on)

    return Identity(fetch, advice, "check that your Entra identity has a role on this resource")
