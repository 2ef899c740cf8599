"""The base class of a provider. A subclass states only where it differs from these defaults."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from tuppence.errors import Fault
from tuppence.json_types import JsonObject
from tuppence.providers import price_list
from tuppence.providers.endpoint import Endpoint, ModelClient
from tuppence.providers.lazy import LazyModel
from tuppence.providers.protocol import ModelConfig, ModelError, Request, Tier
from tuppence.providers.wire.faults import ErrorReply

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


class Provider:
    name: str  # what stands before the colon in `provider:model`

    default_url = ""
    url_variable = ""  # the environment variable that replaces the default
    url_suffix = r"/(chat/completions|responses)$"  # cut from a pasted URL, since the client adds it again
    url_hint = ""  # a traced request whose address holds this text is this provider's
    key_variables: tuple[str, ...] = ()  # the first that is set is used; with none, no key is needed

    settings: tuple[str, ...] = ()  # which of `region` and `deployment` it takes
    model_header = ""  # the reply's header that names the model, where its body may name a deployment
    error_reply = ErrorReply

    price_list_id: str | None = None  # its id in genai-prices
    makes_models = False  # it is their maker, and does not only host or resell them
    general_models = ""  # matches the listed models that do any task, with groups for `version` and `size`
    free = False
    # What the list lacks: terms that multiply every token's price. An account's settings can bring them on.
    premiums: Mapping[tuple[str, str], Decimal] = MappingProxyType({})
    states_cost = False  # it resells at varying prices, takes a request's `max_price`, and reports the cost
    media_as_text = False  # audio input that has no listed rate costs the same as text

    embedded = False  # its models run in a child of this process
    concurrency: int | None = None  # calls that it works on at once; more would queue there and time out
    output_limit = 4096  # the default of `max_tokens`
    schema_with_tools = False  # most enforce a schema token by token, which rules out a tool call
    schema_of_any_type = False  # most take only a schema whose root is an object
    usage_on_request = False  # a traced Chat Completions stream reports usage only if asked to

    speaks: tuple[str, ...] = ()  # the APIs in which the gateway forwards an app's request as it is
    # The fields that are sure to limit a chat's output. Ollama, for one, ignores max_completion_tokens.
    chat_limit_keys: tuple[str, ...] = ("max_tokens",)
    takes_beta_query = True  # Anthropic's SDK adds ?beta=true to an address, except for some clouds
    cuts_prompts = False  # in silence, as Ollama does with a forwarded one that is too long

    link_names: re.Pattern[str] | None = None  # names that are addresses to download a model from
    path_names: re.Pattern[str] | None = None  # names that are files' paths, which the loader makes absolute

    connection_advice = ""  # replaces the usual advice when the server cannot be reached
    context_advice = "use a model with a larger one"

    def connect(self, endpoint: Endpoint) -> ModelClient:
        """The client that writes this provider's requests. Import its libraries here."""
        raise NotImplementedError

    def model(self, spec: ModelConfig, load: Callable[[Endpoint], ModelClient] | None = None) -> LazyModel:
        return LazyModel(spec, self.endpoint, load or self.load)

    def apis(self, name: str) -> tuple[str, ...]:
        """What one of its models `speaks`."""
        return self.speaks

    def forward_to(self, endpoint: Endpoint, path: str, body: JsonObject, headers: dict[str, str]) -> str:
        """The URL for an app's request. It may edit `body` and `headers`."""
        if endpoint.key and not endpoint.identity:
            headers["authorization"] = f"Bearer {endpoint.key}"
        address, mark, query = endpoint.url.partition("?")
        return address.rstrip("/") + path + mark + query

    def load(self, endpoint: Endpoint) -> ModelClient:
        client = self.connect(endpoint)
        self.listing(endpoint.name)  # the price list is slow to load, which should not delay the first call
        return client

    def listing(self, name: str) -> ModelInfo | None:
        """A model's entry in the price list."""
        return price_list.find(self.price_list_id, name) if self.price_list_id else None

    def listed_names(self, spec: ModelConfig, reply_model: str | None = None) -> tuple[str, ...]:
        """The names to look for with `listing`. The first that is listed gives a call its price."""
        return (reply_model, spec.name) if reply_model else (spec.name,)

    def endpoint(self, spec: ModelConfig) -> Endpoint:
        return Endpoint(spec.model, self.address(spec), *self.credentials(spec))

    def address(self, spec: ModelConfig) -> str:
        url, source = (spec.base_url, "base_url") if spec.base_url else self.default_address(spec)
        return _checked_address(self, spec.model, url, source)

    def _checked(self, model: str, url: str, source: str) -> str:
        if not (url := url.strip()):
            raise ModelError(f"{model} needs a base_url, such as http://localhost:8080/v1")
        try:
            parts = urlsplit(url := self.complete_url(url))
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ModelError(f"{model}: {source} is not a URL; write it as http://HOST:PORT/PATH")
        return re.sub(self.url_suffix, "", url.rstrip("/"))

    def default_address(self, spec: ModelConfig) -> tuple[str, str]:
        """The address of a model that has no `base_url`, and the variable that sets it."""
        return os.environ.get(self.url_variable) or self.default_url, self.url_variable

    def complete_url(self, url: str) -> str:
        """Add the parts of an address that this provider lets people leave out."""
        return url

    def key_sources(self, spec: ModelConfig) -> tuple[str, ...]:
        return (spec.api_key_env,) if spec.api_key_env else self.key_variables

    def credentials(self, spec: ModelConfig) -> tuple[str | None, str | None]:
        """The key, and the file or variable that it came from."""
        names = self.key_sources(spec)
        sources = [(spec.key_from_file(), spec.key_file)] if spec.key_file else []
        for value, source in sources + [(os.environ.get(name), name) for name in names]:
            if key := (value or "").strip():
                if not (key.isascii() and key.isprintable()):
                    raise ModelError(f"The key in {source} holds characters that no key has; copy it again")
                return key, source
        if not names:
            return None, None
        advice = f"set {names[0]}, or name a file that sets it with --env-file"
        raise ModelError(f"{spec.model} needs a key: {advice}")

    def takes_schema(self, request: Request) -> bool:
        """Whether it can enforce the request's schema. If not, the schema goes in the prompt."""
        is_object = (request.output_schema or {}).get("type") == "object"
        return (is_object or self.schema_of_any_type) and (not request.tools or self.schema_with_tools)

    def tiers(self, name: str) -> tuple[Tier, ...]:
        """The slow tiers that it can serve this model on."""
        return ()

    def gives_logprobs(self, name: str) -> bool:
        """Whether this model can be asked for the probabilities of its tokens. It may still give none."""
        return False

    def sees(self, name: str) -> bool | None:
        """Whether this model takes images. None leaves that to be told from its name."""
        return None

    def reads_pdfs(self, name: str) -> bool:
        """Whether this model takes a PDF as it is."""
        return False

    def needs_cache_marks(self, name: str) -> bool:
        """Whether this model's prompts are cached only up to a `cache_control`."""
        return False

    def request_settings(self, request: Request) -> Mapping[str, object]:
        """Settings for pydantic-ai that depend on the request."""
        return {}

    def not_found_advice(self, endpoint: Endpoint, status: int, message: str) -> str:
        return f"check the model's name and the address {endpoint.shown_url}"

    def check(self, name: str, spec: ModelConfig | None) -> Fault | None:
        """What is wrong with a model, found when its workflow loads. A bare name has no `spec`."""
        return None


_checked_address = lru_cache(maxsize=1024)(Provider._checked)
