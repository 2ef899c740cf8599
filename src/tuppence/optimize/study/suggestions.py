"""Cheaper models of the providers that are in use, for a user who has named no candidates."""

import re
import shlex
import time
from collections.abc import Iterable

from tuppence.errors import UsageError
from tuppence.evaluate.intervals import percent
from tuppence.optimize.study.traced import require_traces
from tuppence.providers import price_list, prices
from tuppence.providers.provider import Provider
from tuppence.providers.registry import provider_of
from tuppence.store.database.backend import Connection
from tuppence.store.tracing import traces
from tuppence.workflow.definition import Definition, ModelSpec

MOST = 3  # for each model in use
_WORTH_TRYING = 0.8  # of its price, at most
_RECENT_S = 30 * 86_400


def models_of_app(db: Connection, app: str, models: Definition) -> list[ModelSpec]:
    """The ledger has only their names, so each is taken to be the first alias for it, if there is one."""
    require_traces(db, app)
    aliased = {spec.model: spec for spec in reversed(models.aliased_models().values())}
    names = traces.models_of(db, app, time.time() - _RECENT_S) or traces.models_of(db, app, 0)
    found = (aliased.get(name) or models.resolve(ModelSpec(model=name)) for name in names)
    return [spec for spec in found if isinstance(spec, ModelSpec)]


def missing_candidates(definition: Definition, used: Iterable[ModelSpec]) -> UsageError:
    lines, names = [], dict[str, None]()
    for spec in dict.fromkeys(used):
        if found := cheaper_than(spec, definition):
            listed = ", ".join(f"{name} ({percent(1 - share)} less)" for name, share in found.items())
            lines.append(f"  for {spec.model}: {listed}")
            names |= dict.fromkeys(found)
    needed = "--candidates takes models, with commas between them"
    if not names:
        return UsageError(f"{needed}. No cheaper model is known from the providers in use, so name your own")
    return UsageError(
        "\n".join(
            [
                f"{needed}. These come from the providers in use, and cost less for the same tokens:",
                *dict.fromkeys(lines),
                f"Nothing was spent. To try them, add --candidates {shlex.quote(','.join(names))}",
            ]
        )
    )


def cheaper_than(spec: ModelSpec, definition: Definition) -> dict[str, float]:
    """Each with its share of the model's price, the cheapest first. The user's own aliases have priority."""
    if not (price := prices.cost(spec, prices.TYPICAL)) or "embed" in spec.name:
        return {}
    own = {name: one for name, one in definition.aliased_models().items() if one.provider == spec.provider}
    # A model at an address of its own may have another seller, whose range is not known.
    newest = [] if spec.base_url else _newest(provider_of(spec))
    listed = {
        name: definition.resolve(name) for name in newest if all(name != each.model for each in own.values())
    }
    shares = {
        name: cost / price
        for name, other in {**own, **listed}.items()
        if isinstance(other, ModelSpec) and "embed" not in other.name
        if (cost := prices.cost(other, prices.TYPICAL)) is not None and cost <= _WORTH_TRYING * price
    }
    ranked = sorted(shares, key=shares.__getitem__)
    # Both ends are worth a try: the cheapest saves most, and the dearest is the likeliest to do the job.
    ends = [*ranked[:1], *reversed(ranked[1:])]
    kept = sorted(ends, key=lambda name: name not in own)[:MOST]
    return {name: shares[name] for name in ranked if name in kept}


def _newest(provider: Provider) -> list[str]:
    """The latest version of each size."""
    names = price_list.names(provider.name) if provider.general_models else []
    found = filter(None, (re.fullmatch(provider.general_models, name) for name in names))
    by_age = sorted(found, key=lambda match: [*map(int, re.findall(r"\d+", match["version"]))])
    return [*{match["size"]: f"{provider.name}:{match[0]}" for match in by_age}.values()]
