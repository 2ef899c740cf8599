"""What Azure, Bedrock and Vertex share: several makers' models, behind one account's credentials."""

import os
import re
from collections.abc import Callable

from tuppence.providers.endpoint import Endpoint, ModelClient
from tuppence.providers.lazy import CloudModel, LazyModel
from tuppence.providers.protocol import ModelConfig, ModelError
from tuppence.providers.provider import Provider

REGION = re.compile(r"[a-z][a-z0-9-]{1,40}")  # it becomes part of a host's name


class Cloud(Provider):
    """Its `endpoint` runs in a thread, so it may import libraries and read files."""

    def model(self, spec: ModelConfig, load: Callable[[Endpoint], ModelClient] | None = None) -> LazyModel:
        return CloudModel(spec, self.endpoint, load or self.load)

    def key(self, spec: ModelConfig) -> tuple[str | None, str | None]:
        """A key and its source, if one is named or set. Without one, the cloud's own sign-in is used."""
        if spec.api_key_env or spec.key_file or setting(*self.key_sources(spec)):
            return self.credentials(spec)
        return None, None

    def needs_cache_marks(self, name: str) -> bool:
        return "messages" in self.apis(name)

    def not_found_advice(self, endpoint: Endpoint, status: int, message: str) -> str:
        return f"check the model's name, and that it is offered in {endpoint.region or endpoint.shown_url}"


def is_claude(name: str) -> bool:
    return name.lower().startswith("claude")


def setting(*variables: str) -> str | None:
    """The value of the first of these environment variables that is set."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables)), None)


def checked_region(spec: ModelConfig, region: str | None, variable: str, example: str) -> str:
    if not region or not REGION.fullmatch(region):
        raise ModelError(f"{spec.model} needs a region, such as {example}: set {variable}, or its `region`")
    return region
