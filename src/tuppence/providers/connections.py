"""The models in use on one event loop. Nothing heavy loads before a model's `prepare`."""

from functools import partial
from typing import TYPE_CHECKING

from tuppence.providers.endpoint import Endpoint, ModelClient
from tuppence.providers.lazy import LazyModel
from tuppence.providers.protocol import Model, ModelConfig
from tuppence.providers.provider import Provider
from tuppence.providers.registry import provider_of

if TYPE_CHECKING:
    import aiohttp

MAX_FORWARDERS = 1000  # a gateway's clients may name any number of models


class Connections:
    def __init__(self) -> None:
        self._models: dict[tuple[str | None, ...], LazyModel] = {}
        self._forwarders: dict[tuple[str | None, ...], LazyModel] = {}
        self._session: aiohttp.ClientSession | None = None

    def model(self, spec: ModelConfig) -> Model:
        if (key := _key(spec)) not in self._models:
            self._models[key] = provider_of(spec).model(spec)
        return self._models[key]

    def forwarder(self, spec: ModelConfig) -> LazyModel:
        """The same model, for an app's own requests."""
        if (key := _key(spec)) not in self._forwarders:
            if len(self._forwarders) >= MAX_FORWARDERS:
                self._forwarders.clear()
            provider = provider_of(spec)
            self._forwarders[key] = provider.model(spec, partial(self._forwarding, provider))
        return self._forwarders[key]

    async def aclose(self) -> None:
        while self._models:
            await self._models.popitem()[1].aclose()
        if self._session:
            await self._session.close()

    def _forwarding(self, provider: Provider, endpoint: Endpoint) -> ModelClient:
        from tuppence.providers.clients.transport import open_session
        from tuppence.providers.forwarding.client import Forwarder

        def session() -> "aiohttp.ClientSession":
            self._session = self._session or open_session()
            return self._session

        if provider.cuts_prompts:
            from tuppence.providers.forwarding.ollama import OllamaForwarder

            return OllamaForwarder(session, provider, endpoint)
        return Forwarder(session, provider, endpoint)


def _key(spec: ModelConfig) -> tuple[str | None, ...]:
    return spec.model, spec.base_url, spec.api_key_env, spec.key_file, spec.region, spec.deployment
