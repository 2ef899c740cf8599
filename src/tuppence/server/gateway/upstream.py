"""Under `tuppence exec`, a call goes where the app would have sent it, and with the same key."""

import os
from collections.abc import Mapping

from tuppence.providers.cloud import Cloud
from tuppence.providers.forwarding.apis import Api
from tuppence.providers.registry import PROVIDERS
from tuppence.server.admission import Refused
from tuppence.server.gateway.catalog import Catalog, provider_for
from tuppence.store.texts import digest
from tuppence.tracing.routes import provider_at
from tuppence.workflow.definition import ModelRef, ModelSpec, Router
from tuppence.workflow.editing import changed
from tuppence.workflow.gateway import Configuration, GatewaySettings, unfit_for_apps

MAX_APP_KEYS = 1000
_ANY = ("openai:*", "anthropic:*")
_AT_MAKERS_PRICES = {
    name
    for provider in PROVIDERS.values()
    if provider.makes_models or isinstance(provider, Cloud)
    for name in (provider.name, provider.price_list_id)
}


class Upstreams:
    """A catalog for each key that the app sends."""

    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._catalogs: dict[tuple[str, str], Catalog] = {}
        self.usual = self._catalog({})

    def catalog(self, api: Api, apps_key: str | None) -> Catalog:
        if not apps_key:
            return self.usual
        if (known := (provider_for(api), apps_key)) not in self._catalogs:
            if len(self._catalogs) >= MAX_APP_KEYS:
                raise Refused(400, f"the app has sent over {MAX_APP_KEYS:,} different keys")
            # Settings name a key's variable and never hold the key, which keeps it out of errors and hashes.
            # The cache tells accounts apart by that name, so a key must have the same one each time.
            os.environ[variable := f"KEY_SENT_BY_THE_APP_{digest(apps_key)[:12].upper()}"] = apps_key
            self._catalogs[known] = self._catalog({known[0]: variable})
        return self._catalogs[known]

    def _catalog(self, key_variables: Mapping[str, str]) -> Catalog:
        given = self._configuration
        settings = {name: getattr(given, name) for name in Configuration.model_fields}
        definition = _AppConfiguration.model_construct(**settings, key_variables=key_variables)
        own = given.gateway or GatewaySettings()
        return Catalog(definition, own) if own.models else _AnyModel(definition, changed(own, models=_ANY))


class _AnyModel(Catalog):
    def _named(self, name: str, api: Api) -> str | None:
        if name not in self._aliases:
            return f"{provider_for(api)}:{name}"
        assert isinstance(self.definition, Configuration)
        if unfit := unfit_for_apps(self.definition, name):
            raise Refused(400, f"an app cannot use '{name}': {unfit.message}; {unfit.hint}")
        return name


class _AppConfiguration(Configuration):
    key_variables: Mapping[str, str]

    def resolve(self, ref: ModelRef | None) -> ModelSpec | Router:
        spec = super().resolve(ref)
        if not isinstance(spec, ModelSpec) or spec.provider not in ("openai", "anthropic"):
            return spec
        if spec.base_url or spec.api_key_env or spec.key_file:
            return spec
        provider = PROVIDERS[spec.provider]
        changes = {"api_key_env": self.key_variables.get(provider.name)}
        # Many sellers speak these two APIs, each at its own prices. The clouds sell at the makers'.
        address = os.environ.get(provider.url_variable, "").rstrip("/")
        seller = address and provider_at(f"{address}/")
        if seller and seller not in _AT_MAKERS_PRICES:
            api_root = f"{address}/v1" if provider.name == "anthropic" else address
            changes |= {"model": f"{seller}:{spec.name}", "base_url": api_root}
            if changes["api_key_env"] is None and os.environ.get(provider.key_variables[0]):
                changes["api_key_env"] = provider.key_variables[0]
        return super().resolve(spec.model_copy(update=changes))
