"""The embedded model. The package `providers.local` runs its server, which speaks Chat Completions."""

import asyncio
import re

from tuppence.errors import Fault
from tuppence.providers import lazy
from tuppence.providers.endpoint import Endpoint, ModelClient
from tuppence.providers.local import catalog, forcing, servers
from tuppence.providers.protocol import ModelConfig, ModelError, OnProgress, OnText, Rejection, Reply, Request
from tuppence.providers.provider import Provider


class Local(Provider):
    name = "local"
    free = True
    embedded = True
    concurrency = catalog.SLOTS
    output_limit = 512
    schema_of_any_type = True
    link_names = re.compile(r"hf:|(https://)?(hf|huggingface)\.co/", re.IGNORECASE)
    path_names = re.compile(rf"(?!{link_names.pattern}|.*://).*\.gguf\Z", re.IGNORECASE | re.DOTALL)

    def gives_logprobs(self, name: str) -> bool:
        return True

    def sees(self, name: str) -> bool:
        return name in catalog.PRESETS and catalog.PRESETS[name].sees

    def connect(self, endpoint: Endpoint) -> ModelClient:
        from tuppence.providers.clients.chat import ChatClient

        return ChatClient(self, endpoint, strict_schemas=False)

    def model(self, spec: ModelConfig, load: object = None) -> lazy.LazyModel:
        return _EmbeddedModel(spec, self.endpoint, self.load)

    def check(self, name: str, spec: ModelConfig | None) -> Fault | None:
        if name in catalog.PRESETS or name.lower().endswith(".gguf"):
            return None
        return Fault(
            f"unknown model 'local:{name}'", hint="use local:tiny, small, large or vision, or a .gguf file"
        )


class _EmbeddedModel(lazy.LazyModel):
    """Asks for the server's address at every call, because a server that died restarts on a new port."""

    async def complete(self, request: Request, on_text: OnText) -> Reply:
        if request.controls and request.controls.tool_choice == "required":
            return forcing.as_call(await super().complete(forcing.as_schema(request), lambda text: None))
        if request.tools and not (await servers.get(self._spec.name).ready(lambda *_: None)).takes_tools:
            error = ModelError(
                f"{self._spec.model} cannot call tools: its chat template has no place for them"
            )
            error.rejection = Rejection(400)
            raise error
        return await super().complete(request, on_text)

    async def _ready(self, on_progress: OnProgress) -> ModelClient:
        server = servers.get(self._spec.name)
        if (self._spec.provider, "load") not in lazy.imported and not self._opening.locked():
            # Opening a client that is never used makes its libraries load while the model does.
            unused = Endpoint(self._spec.model, "http://127.0.0.1")
            await asyncio.gather(server.ready(on_progress), self._open(unused))
        address = await server.ready(on_progress)
        return await self._open(Endpoint(self._spec.model, address.url, address.key))
