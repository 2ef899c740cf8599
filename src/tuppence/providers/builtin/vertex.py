"""Google's Vertex AI: Gemini and Claude."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from datetime import UTC
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any, cast
from urllib.parse import quote

from tuppence.json_types import JsonObject
from tuppence.providers import price_list
from tuppence.providers.cloud import Cloud, checked_region, is_claude, setting
from tuppence.providers.endpoint import Endpoint, ModelClient
from tuppence.providers.identity import Grant, Identity, bearer, no_credentials
from tuppence.providers.protocol import ModelConfig, ModelError, Request, Tier

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_SIGN_IN = "run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS"
_URL_REGION = re.compile(r"\b([a-z][a-z0-9-]+)-aiplatform\.|\baiplatform\.([a-z]+)\.rep\.")
_PUBLISHER = re.compile(r"^(?:.*publishers/\w+/models/|google/|anthropic/)|@default$")

# The price list has the global endpoint's prices. Anywhere else, newer models cost a tenth more.
_REGIONAL = "regional/"
_PREMIUM = Decimal("1.1")
_ONE_PRICE = re.compile(r"claude-(3|4-|(opus|sonnet)-4-[01]$)|gemini-([12]\.|pro|flash|embedding-001)")
_WITH_PREMIUM = re.compile(r"claude-|gemini-\d")


class Vertex(Cloud):
    name = "vertex"
    price_list_id = "google"
    media_as_text = True
    url_suffix = r"/v1(beta1)?$"
    url_hint = "aiplatform."
    settings = ("region",)
    takes_beta_query = False

    def listing(self, name: str) -> ModelInfo | None:
        bare = _PUBLISHER.sub("", name.removeprefix(_REGIONAL))
        return _regional(bare) if name.startswith(_REGIONAL) else super().listing(bare)

    def listed_names(self, spec: ModelConfig, reply_model: str | None = None) -> tuple[str, ...]:
        place = "" if _region(spec) in ("global", None) else _REGIONAL
        return tuple(place + name for name in super().listed_names(spec, reply_model))

    def tiers(self, name: str) -> tuple[Tier, ...]:
        return () if is_claude(name) else ("flex",)

    def request_settings(self, request: Request) -> Mapping[str, object]:
        return {"google_cloud_service_tier": "flex_only"} if request.tier == "flex" else {}

    def default_address(self, spec: ModelConfig) -> tuple[str, str]:
        if url := setting(variable := _url_variable(spec)):
            return url, variable
        region = _checked_region(spec)
        hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
        return f"https://{hosts.get(region, f'{region}-aiplatform')}.googleapis.com", variable

    def endpoint(self, spec: ModelConfig) -> Endpoint:
        region, url, (token, source) = _checked_region(spec), self.address(spec), self.key(spec)
        project = setting("ANTHROPIC_VERTEX_PROJECT_ID") if is_claude(spec.name) else None
        identity, own = (Identity.of_key(bearer(token), source), None) if token else _default_identity(spec)
        if not (project := project or setting("GOOGLE_CLOUD_PROJECT", "GCLOUD_PROJECT") or own):
            raise ModelError(f"{spec.model} needs a project: set GOOGLE_CLOUD_PROJECT")
        return Endpoint(spec.model, url, token, source, identity, region=region, project=project)

    def reads_pdfs(self, name: str) -> bool:
        return name.startswith(("claude", "gemini"))

    def connect(self, endpoint: Endpoint) -> ModelClient:
        return self._claude(endpoint) if is_claude(endpoint.name) else self._gemini(endpoint)

    def apis(self, name: str) -> tuple[str, ...]:
        return ("messages",) if is_claude(name) else ()

    def forward_to(self, endpoint: Endpoint, path: str, body: JsonObject, headers: dict[str, str]) -> str:
        place = f"projects/{quote(endpoint.project, '')}/locations/{endpoint.region}"
        models = f"{endpoint.url}/v1/{place}/publishers/anthropic/models"
        version = headers.pop("anthropic-version")
        body.setdefault("anthropic_version", "vertex-2023-10-16" if version.startswith("2023-") else version)
        if path.endswith("count_tokens"):
            return f"{models}/count-tokens:rawPredict"
        del body["model"]
        return f"{models}/{quote(endpoint.name, '@')}:{'streamRaw' if body.get('stream') else 'raw'}Predict"

    def _gemini(self, endpoint: Endpoint) -> ModelClient:
        from google.genai import Client
        from google.oauth2.credentials import Credentials
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google_cloud import GoogleCloudProvider

        from tuppence.providers.builtin.google import http_options
        from tuppence.providers.clients import cloud
        from tuppence.providers.wire.gemini import GeminiReader

        client = Client(
            vertexai=True,
            credentials=Credentials(cloud.PLACEHOLDER),  # type: ignore[no-untyped-call]
            project=endpoint.project,
            location=endpoint.region,
            http_options=http_options(endpoint, "v1beta1", cloud.SigningClient(endpoint)),
        )
        model = GoogleModel(endpoint.name, provider=GoogleCloudProvider(client=client))
        return cloud.CloudClient(self, endpoint, model, GeminiReader, settings_key="generationConfig")

    def _claude(self, endpoint: Endpoint) -> ModelClient:
        from anthropic import AsyncAnthropicVertex

        from tuppence.providers.clients import cloud

        client = AsyncAnthropicVertex(
            access_token=cloud.PLACEHOLDER,
            project_id=endpoint.project,
            region=endpoint.region,
            base_url=f"{endpoint.url}/v1",
            http_client=cloud.SigningClient(endpoint),
            max_retries=0,
            open_telemetry=False,
        )
        return cloud.for_claude(self, endpoint, client, endpoint.name)


def region_in(address: str) -> str | None:
    """The region that a URL or a host's name is in, if it is Vertex's."""
    if found := _URL_REGION.search(address):
        return found[1] or found[2]
    return "global" if "aiplatform.googleapis.com" in address else None


def _url_variable(spec: ModelConfig) -> str:
    return "ANTHROPIC_VERTEX_BASE_URL" if is_claude(spec.name) else "GOOGLE_VERTEX_BASE_URL"


def _region(spec: ModelConfig) -> str | None:
    variables = ("CLOUD_ML_REGION",) if is_claude(spec.name) else ()
    url = spec.base_url or setting(_url_variable(spec)) or ""
    return spec.region or region_in(url) or setting(*variables, "GOOGLE_CLOUD_LOCATION")


def _checked_region(spec: ModelConfig) -> str:
    return checked_region(spec, _region(spec), "GOOGLE_CLOUD_LOCATION", "global or europe-west4")


def _default_identity(spec: ModelConfig) -> tuple[Identity, str | None]:
    """The application default credentials, and their project."""
    import google.auth
    from google.auth.transport import requests

    try:
        credentials, project = google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])
    except Exception as error:
        raise no_credentials(spec.model, error, _SIGN_IN) from None

    def fetch() -> Grant:
        credentials.refresh(requests.Request())  # type: ignore[no-untyped-call]
        expiry, billed_to = credentials.expiry, credentials.quota_project_id
        grant = bearer(str(credentials.token), expiry.replace(tzinfo=UTC).timestamp() if expiry else math.inf)
        quota = {"x-goog-user-project": billed_to} if billed_to else {}
        return replace(grant, headers=lambda request: {**grant.headers(request), **quota})

    denied = "check that the project has Vertex AI enabled, and that your account may use it"
    return Identity(fetch, _SIGN_IN, denied), project or credentials.quota_project_id


@lru_cache(maxsize=1024)
def _regional(name: str) -> ModelInfo | None:
    listed = price_list.find("google", name)
    if listed is None or _ONE_PRICE.match(listed.id):
        return listed
    if not _WITH_PREMIUM.match(listed.id):
        return None
    return cast("ModelInfo", _with_premium(listed))


def _with_premium(part: object) -> object:
    """A copy of an entry in the price list, or of a part of one, in which every token costs more."""
    from genai_prices.types import ModelPrice

    if isinstance(part, Decimal):
        return part * _PREMIUM
    if isinstance(part, list):
        return [_with_premium(member) for member in part]
    if isinstance(part, ModelPrice):
        return ModelPrice(
            **vars(part) | _dearer({k: v for k, v in vars(part).items() if k.endswith("_mtok")})
        )
    if is_dataclass(part) and not isinstance(part, type):
        return replace(
            part, **_dearer({each.name: getattr(part, each.name) for each in fields(part) if each.init})
        )
    return part


def _dearer(parts: dict[str, object]) -> dict[str, Any]:
    return {name: _with_premium(part) for name, part in parts.items()}
