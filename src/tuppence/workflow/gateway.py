"""A configuration file on its own, and its `gateway` section."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from tuppence.providers.registry import PROVIDERS
from tuppence.workflow import fields as f
from tuppence.workflow.cache_setting import Cache
from tuppence.workflow.checks.references import References, inner_models
from tuppence.workflow.definition import ByRouter, CascadeRouter, Definition, ModelRef, ModelSpec
from tuppence.workflow.documents import Keys
from tuppence.workflow.findings import Finding
from tuppence.workflow.frozen import Frozen
from tuppence.workflow.templates import names_in_expression

ROUTERS_READ = ("input", "attributes", "output")


class GatewaySettings(Frozen):
    models: f.Names = ()
    cache: Cache | None = None  # for the models that have none of their own
    capture: bool = False
    prompt_cache: bool = True

    def allows(self, name: str) -> bool:
        """Whether an alias, or a model as `provider:name`, is listed."""
        return name in self.models or any(
            fnmatchcase(name, listed) for listed in self.models if "*" in listed
        )


class Configuration(Definition):
    """A placeholder workflow that holds the files' settings."""

    gateway: GatewaySettings | None = None
    assign: dict[str, ModelRef] = {}  # noqa: RUF012 (pydantic copies it)

    def only_for_runs(self) -> list[str]:
        """A warning for each limit that looks as if it capped an app's calls, and does not."""
        limits = (("budget", self.budget, "total"), ("daily_budget", self.daily_budget, "day"))
        return [
            f"`{key}` caps the runs of workflows, and not an app's calls. "
            f"For those, write `budgets: [{{limit: {limit:g}, per: {per}}}]`"
            for key, limit, per in limits
            if limit is not None
        ]


def gateway_findings(configuration: Configuration, references: References, served: bool) -> Iterator[Finding]:
    """Only a gateway that is `served` must list its models. One app's own may ask for any."""
    for step, ref in configuration.assign.items():
        yield from references.model(ref, ("assign", step))
        yield from _beyond_a_request(ref, references, ("assign", step), set())
    if not (gateway := configuration.gateway):
        return
    if served and not gateway.models:
        yield Finding(("gateway", "models"), "`gateway` lists no model", 'write `models: ["openai:*"]`')
    for index, name in enumerate(gateway.models):
        keys, provider = ("gateway", "models", index), name.partition(":")[0]
        if "*" not in name:
            yield from references.model(name, keys)
            yield from _beyond_a_request(name, references, keys, set())
        elif provider not in PROVIDERS:
            hint = f'start it with a provider, as in "openai:*". They are: {", ".join(PROVIDERS)}'
            yield Finding(keys, f"'{name}' names no provider", hint)
        elif provider == "compatible":
            hint = "give each an alias under `models`, with its `base_url`, and list the aliases"
            yield Finding(keys, "compatible models have no address of their own", hint)
        else:
            for alias in _aliases_under(name, references):
                yield from _beyond_a_request(alias, references, keys, set())


def unfit_for_apps(configuration: Configuration, alias: str) -> Finding | None:
    """Why a gateway cannot use an alias that it does not list, and so has not checked."""
    return next(_beyond_a_request(alias, References(configuration, False), (), set()), None)


def _aliases_under(pattern: str, references: References) -> Iterator[str]:
    """An alias that has a model's own name is what an app gets for that name."""
    provider = PROVIDERS[pattern.partition(":")[0]]
    for alias in references.aliases:
        named = provider.listing(alias) and fnmatchcase(f"{provider.name}:{alias}", pattern)
        if named or fnmatchcase(alias, pattern):
            yield alias


def _beyond_a_request(ref: ModelRef, references: References, keys: Keys, seen: set[str]) -> Iterator[Finding]:
    """A gateway has no steps or variables for a router to read, and no run to wait in."""
    if isinstance(ref, str):
        if ref in references.aliases and ref not in seen:
            seen.add(ref)
            yield from _beyond_a_request(references.aliases[ref], references, keys, seen)
        return
    if isinstance(ref, ModelSpec) and ref.tier == "batch":
        problem = f"it leads to {ref.model} with `tier: batch`, and an app cannot wait a day for its reply"
        yield Finding(
            keys, problem, "use `tier: flex` on the gateway, or `tuppence batch` for the batch tier"
        )
    if isinstance(ref, ModelSpec) and ref.examples:
        problem = (
            f"it leads to {ref.model} with `examples`, and a gateway leaves an app's messages as they are"
        )
        yield Finding(keys, problem, "put the examples in the app's prompt")
    if isinstance(ref, CascadeRouter) and ref.confidence is not None:
        problem = "it leads to a cascade with `confidence`, which only a workflow's steps can use"
        yield Finding(keys, problem, "use `accept` or `agree` on the gateway")
    expression = (
        ref.by if isinstance(ref, ByRouter) else ref.accept if isinstance(ref, CascadeRouter) else None
    )
    if not any(references.model(ref, keys)):  # else it has a fault of its own, which is reported
        for name in sorted(names_in_expression(expression) - set(ROUTERS_READ)):
            hint = "a gateway's router can read `input`, which is the user's last message, and `attributes`"
            yield Finding(keys, f"it leads to a router that reads '{name}', which only a workflow has", hint)
    for _, inner in inner_models(ref):
        yield from _beyond_a_request(inner, references, keys, seen)
