"""Amazon Bedrock: Claude through the Messages API, and OpenAI's models through the Responses API."""

from __future__ import annotations

import base64
import json
import re
import time
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from tuppence.errors import Fault, needs_extra
from tuppence.json_types import Json, JsonObject
from tuppence.providers.cloud import Cloud, checked_region, setting
from tuppence.providers.endpoint import Endpoint, ModelClient
from tuppence.providers.identity import Grant, Identity, bearer, no_credentials
from tuppence.providers.protocol import FaultKind, ModelConfig, ModelError
from tuppence.providers.wire.faults import ErrorReply

if TYPE_CHECKING:
    import httpx2
    from botocore.credentials import ReadOnlyCredentials
    from genai_prices.types import ModelInfo

_KEY_VARIABLE = "AWS_BEARER_TOKEN_BEDROCK"
_SIGN_IN = f"set {_KEY_VARIABLE}, or give AWS credentials that `aws sts get-caller-identity` accepts"
_ARN_OF_ID = re.compile(r"arn:[\w-]+:bedrock:[^/]*:(?:inference-profile|foundation-model)/")
_ARN_REGION = re.compile(r"arn:[\w-]+:bedrock:([\w-]+):")
_URL_REGION = re.compile(r"[/.]bedrock-[a-z-]+\.([a-z]+(?:-[a-z]+)+-\d+)\.")
# Mantle's ids, where the price list knows only those of the older API.
_LISTED_AS = {
    "anthropic.claude-haiku-4-5": "anthropic.claude-haiku-4-5-20251001-v1:0",
    "openai.gpt-oss-120b": "openai.gpt-oss-120b-1:0",
    "openai.gpt-oss-20b": "openai.gpt-oss-20b-1:0",
}


class BedrockError(ErrorReply):
    """Bedrock names an exception in a header, and gives some statuses a meaning of its own."""

    def __init__(self, body: Json, status: int | None = None, headers: Mapping[str, str] | None = None):
        super().__init__(
            {"message": body["Message"]} if isinstance(body, dict) and "Message" in body else body,
            status,
            headers,
        )
        self._exception = (headers or {}).get("x-amzn-errortype", "").partition(":")[0]
        # The model timed out or failed, so it had begun to work.
        self.billed = self.billed or self.status in (408, 424)

    @property
    def too_long(self) -> bool:
        return super().too_long or "Input is too long" in self.message

    @property
    def kind(self) -> FaultKind:
        if self._exception == "ServiceQuotaExceededException":
            return "rate_limit"
        return "passing" if self.status == 424 else super().kind


class Bedrock(Cloud):
    name = "bedrock"
    price_list_id = "aws"
    url_suffix = r"(/openai)?/v1$"
    url_hint = "bedrock-mantle."
    key_variables = (_KEY_VARIABLE,)
    settings = ("region", "deployment")
    error_reply = BedrockError
    takes_beta_query = False
    schema_with_tools = True
    chat_limit_keys = ("max_completion_tokens", "max_tokens")

    def listing(self, name: str) -> ModelInfo | None:
        name = _model_id(name)
        return super().listing(name) or super().listing(_LISTED_AS.get(name, name))

    def listed_names(self, spec: ModelConfig, reply_model: str | None = None) -> tuple[str, ...]:
        # A reply names the model but not its profile, and a global one costs less than a regional one.
        profile = spec.deployment or ""
        return (profile if self.listing(profile) else spec.name,)

    def check(self, name: str, spec: ModelConfig | None) -> Fault | None:
        if _is_openai(name) or "anthropic." in name or _model_id(name).startswith("arn:"):
            return None
        hint = "write Bedrock's id, such as bedrock:global.anthropic.claude-sonnet-5"
        return Fault(f"'bedrock:{name}' is not one of Anthropic's or OpenAI's models on Bedrock", hint=hint)

    def default_address(self, spec: ModelConfig) -> tuple[str, str]:
        variable = "AWS_BEDROCK_BASE_URL" if _is_openai(spec.name) else "ANTHROPIC_BEDROCK_BASE_URL"
        return self._configured_address(spec) or _address(spec, _named_region(spec, "")), variable

    def endpoint(self, spec: ModelConfig) -> Endpoint:
        key, source = self.key(spec)
        own_url = spec.base_url or self._configured_address(spec)
        region = _named_region(spec, own_url or "")
        if not (key and own_url):  # a key needs a region only to find the address
            region = _checked(spec, region or _profile_region(spec))
        url = self.address(spec) if own_url else _address(spec, region)
        if key:
            identity = Identity.of_key(bearer(key), source)
        else:
            identity = _aws_chain(spec, "bedrock-mantle" if _is_mantle(url) else "bedrock", region or "")
        return Endpoint(spec.model, url, key, source, identity, spec.deployment, region or "")

    def reads_pdfs(self, name: str) -> bool:
        return "claude" in name

    def connect(self, endpoint: Endpoint) -> ModelClient:
        return self._openai(endpoint) if _is_openai(endpoint.name) else self._claude(endpoint)

    def apis(self, name: str) -> tuple[str, ...]:
        return ("responses",) if _is_openai(name) else ("messages",)

    def forward_to(self, endpoint: Endpoint, path: str, body: JsonObject, headers: dict[str, str]) -> str:
        if _is_openai(endpoint.name):
            return f"{endpoint.url}{'' if 'gpt-oss' in endpoint.name else '/openai'}/v1{path}"
        if _is_mantle(endpoint.url):
            return f"{endpoint.url.removesuffix('/anthropic')}/anthropic/v1{path}"
        del body["model"], headers["anthropic-version"]
        body.setdefault("anthropic_version", "bedrock-2023-05-31")  # some models there refuse any later one
        if betas := headers.pop("anthropic-beta", "").replace(",", " ").split():
            given = listed if isinstance(listed := body.get("anthropic_beta"), list) else []
            body["anthropic_beta"] = [*given, *(beta for beta in betas if beta not in given)]
        route = "invoke-with-response-stream" if body.pop("stream", None) else "invoke"
        if path.endswith("count_tokens"):
            route = "count-tokens"
            _wrap_for_counting(body)
        return f"{endpoint.url}/model/{quote(endpoint.target, ':')}/{route}"

    def _configured_address(self, spec: ModelConfig) -> str | None:
        if _is_openai(spec.name):
            return setting("AWS_BEDROCK_BASE_URL")
        return setting("ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME")

    def _claude(self, endpoint: Endpoint) -> ModelClient:
        from anthropic import AsyncAnthropicBedrock, AsyncAnthropicBedrockMantle
        from anthropic._streaming import SSEDecoder

        from tuppence.providers.clients import cloud

        class Runtime(AsyncAnthropicBedrock):
            def _make_sse_decoder(self, options: object = None) -> SSEDecoder:
                return SSEDecoder()  # the relay has already unwrapped the binary stream

        mantle = _is_mantle(endpoint.url)
        client = (AsyncAnthropicBedrockMantle if mantle else Runtime)(
            api_key=cloud.PLACEHOLDER,
            aws_region=endpoint.region or cloud.PLACEHOLDER,
            base_url=endpoint.url.removesuffix("/anthropic") + ("/anthropic" if mantle else ""),
            http_client=cloud.SigningClient(endpoint),
            max_retries=0,
            open_telemetry=False,
        )
        return cloud.for_claude(self, endpoint, client, _model_id(endpoint.name))

    def _openai(self, endpoint: Endpoint) -> ModelClient:
        from openai import AsyncOpenAI
        from pydantic_ai.models.bedrock_mantle import BedrockMantleResponsesModel
        from pydantic_ai.models.openai import OpenAIResponsesModelSettings
        from pydantic_ai.providers.bedrock_mantle import BedrockMantleProvider

        from tuppence.providers.clients import cloud
        from tuppence.providers.wire.responses import ResponsesReader

        http = cloud.SigningClient(endpoint)
        client = AsyncOpenAI(
            api_key=cloud.PLACEHOLDER, base_url=endpoint.url, http_client=http, max_retries=0
        )
        provider = BedrockMantleProvider(openai_client=client)
        model = BedrockMantleResponsesModel(_model_id(endpoint.name), provider=provider)
        _ = model.client.responses  # imports it now, off the event loop
        settings = OpenAIResponsesModelSettings(openai_store=False, extra_body={"model": endpoint.target})
        return cloud.CloudClient(self, endpoint, model, ResponsesReader, settings)


def _wrap_for_counting(body: JsonObject) -> None:
    """Bedrock counts only a request that it could run, whose limit is above its budget for thinking."""
    thinking = body.get("thinking")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else 0
    runnable = {"max_tokens": max(1024, budget + 1 if isinstance(budget, int) else 0), **body}
    body.clear()
    body["input"] = {"invokeModel": {"body": base64.b64encode(json.dumps(runnable).encode()).decode()}}


def _model_id(name: str) -> str:
    """The id in an ARN. That of an application's own profile holds none, and is returned whole."""
    return _ARN_OF_ID.sub("", name)


def _is_openai(name: str) -> bool:
    return "openai." in name


def _is_mantle(url: str) -> bool:
    parts = urlsplit(url)
    return "bedrock-mantle." in parts.netloc or parts.path.endswith("/anthropic")


def _address(spec: ModelConfig, region: str | None) -> str:
    region = _checked(spec, region)
    # Mantle knows a model by a bare id, with neither a profile's prefix nor a version.
    if re.fullmatch(r"(openai|anthropic)\.[\w.-]+(?<!-v\d)", spec.deployment or spec.name):
        return f"https://bedrock-mantle.{region}.api.aws"
    return f"https://bedrock-runtime.{region}.amazonaws.com"


def _checked(spec: ModelConfig, region: str | None) -> str:
    return checked_region(spec, region, "AWS_REGION", "us-east-1")


def _named_region(spec: ModelConfig, url: str) -> str | None:
    found = _URL_REGION.search(url) or _ARN_REGION.match(spec.deployment or spec.name)
    return spec.region or (found[1] if found else setting("AWS_REGION", "AWS_DEFAULT_REGION"))


def _profile_region(spec: ModelConfig) -> str | None:
    try:
        from botocore.session import Session

        region: str | None = Session().get_config_variable("region")
    except ImportError:
        return None
    except Exception as error:
        raise no_credentials(spec.model, error, _SIGN_IN) from None
    return region


def _aws_chain(spec: ModelConfig, service: str, region: str) -> Identity:
    try:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import NoCredentialsError
        from botocore.session import Session
    except ImportError:
        extra = needs_extra("Signing with AWS credentials", "bedrock")
        raise ModelError(f"{spec.model} needs a key: set {_KEY_VARIABLE}. {extra}") from None

    session = Session()
    session.set_config_variable("region", region)

    def signature(credentials: ReadOnlyCredentials, request: httpx2.Request) -> Mapping[str, str]:
        # Only these are signed, since others may change on the way.
        headers = {name: request.headers[name] for name in ("host", "content-type")}
        signed = AWSRequest(request.method, str(request.url), headers, request.content)
        SigV4Auth(credentials, service, region).add_auth(signed)
        return dict(signed.headers)

    def fetch() -> Grant:
        if (source := session.get_credentials()) is None:
            raise NoCredentialsError
        now = source.get_frozen_credentials()
        # botocore renews them at least ten minutes early, whenever it is asked for them.
        due = hasattr(source, "refresh_needed") and source.refresh_needed()
        return Grant(partial(signature, now), (now.secret_key, now.token), time.time() + (0 if due else 60))

    return Identity(fetch, _SIGN_IN, "check that your AWS credentials are current and may invoke this model")
