"""Which model or router a client means by a name, if it may ask for that."""

from functools import lru_cache

from tuppence.gate.bounding import can_take
from tuppence.gate.call import ReuseHint
from tuppence.gate.routing import models_behind
from tuppence.providers import price_list
from tuppence.providers.forwarding.apis import CHAT, MESSAGES, RESPONSES, Api
from tuppence.providers.provider import Provider
from tuppence.providers.registry import PROVIDERS
from tuppence.server.admission import Refused
from tuppence.tracing.conventions import MAX_NAME
from tuppence.workflow.definition import ModelRef, ModelSpec
from tuppence.workflow.findings import closest
from tuppence.workflow.gateway import Configuration, GatewaySettings


def provider_for(api: Api) -> str:
    """Whose SDK speaks an API."""
    return "anthropic" if api is MESSAGES else "openai"


class Catalog:
    def __init__(self, definition: Configuration, settings: GatewaySettings) -> None:
        self.definition, self._settings = definition, settings
        self.reuse_hint = ReuseHint(allowed=settings.prompt_cache)
        self.cache = settings.cache
        self._aliases = {*definition.models, *definition.routers}
        named = dict.fromkeys(name.partition(":")[0] for name in settings.models)
        self._providers = [PROVIDERS[name] for name in named if name in PROVIDERS]
        self.find = lru_cache(maxsize=1024)(self._find)
        # A call that its step's model could only refuse stays with the one that the app asked for.
        self.assigned: dict[tuple[str, Api], ModelRef] = {
            (step, api): self._resolved(ref)
            for step, ref in definition.assign.items()
            for api in (CHAT, RESPONSES, MESSAGES)
            if all(can_take(spec, api) for spec in models_behind(definition, ref))
        }

    def names(self) -> list[str]:
        """For a pattern, the models that are in the price list."""
        found = [name for name in self._settings.models if "*" not in name]
        for provider in self._providers:
            listed = (
                price_list.names(provider.price_list_id) if provider.price_list_id == provider.name else ()
            )
            found += [name for name in listed if self._allows(provider, name)]
        return list(dict.fromkeys(found))

    def _find(self, name: str, api: Api) -> ModelRef | None:
        if len(name) > MAX_NAME or not name.isprintable() or name != name.strip():
            return None
        return self._resolved(ref) if (ref := self._named(name, api)) else None

    def _resolved(self, ref: ModelRef) -> ModelRef:
        """A router is returned by its name, and a model as its settings."""
        return target if isinstance(target := self.definition.resolve(ref), ModelSpec) else ref

    def _named(self, name: str, api: Api) -> str | None:
        if name in self._settings.models:
            return name
        prefix, _, rest = name.partition(":")
        if prefix in PROVIDERS and rest:
            return name if self._allows(PROVIDERS[prefix], rest) else None
        # A model that a provider is known to have must not go to another, only because that one is listed.
        makers = [p for p in PROVIDERS.values() if p.makes_models and p.listing(name)]
        allowed = [provider for provider in self._providers if self._allows(provider, name)]
        chosen = [provider for provider in allowed if provider.listing(name)] or [
            provider for provider in allowed if not makers or provider.price_list_id != provider.name
        ]
        if not chosen:
            return None
        if name in self._aliases and makers:  # it changes what an app gets for a name that it already sends
            return name
        best = min(chosen, key=lambda p: (api.name not in p.apis(name), p.name != provider_for(api)))
        return f"{best.name}:{name}"

    def _allows(self, provider: Provider, name: str) -> bool:
        """No pattern lets a client name a file on this machine, or a download."""
        if (full := f"{provider.name}:{name}") in self._settings.models:
            return True
        risky = any(names and names.match(name) for names in (provider.path_names, provider.link_names))
        return bool(name) and not risky and self._settings.allows(full) and not provider.check(name, None)

    def unknown(self, name: str, workflows: list[str]) -> Refused:
        offered = [*self._settings.models, *workflows]
        meant = closest(name[:MAX_NAME], [offer for offer in offered if "*" not in offer])
        advice = f"Did you mean {meant!r}?" if meant else f"It offers: {', '.join(offered)}"
        return Refused(404, f"this gateway has no model {name[:80]!r}. {advice}")
