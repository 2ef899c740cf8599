"""What `check` says about prompts that a provider could cache, and will not."""

import re
from collections.abc import Iterator

from tuppence.gate.bounds import size
from tuppence.gate.routing import models_behind
from tuppence.providers.caching_rules import USUAL_MINIMUM, rules_of
from tuppence.providers.prefixes.recent import BYTES_PER_TOKEN
from tuppence.workflow.definition import Definition, Step
from tuppence.workflow.templates import names_in, syntax
from tuppence.workflow.templates.syntax import Tag
from tuppence.workflow.values import to_text

_USUAL_BYTES_PER_TOKEN = 4


def caching_warnings(definition: Definition) -> Iterator[str]:
    for place, step, owner in definition.walk():
        if step.kind != "agent" or (agent := owner.agent_of(step)).prompt_cache is False:
            continue
        models = [spec for spec in models_behind(owner, agent.model) if spec.prompt_cache]
        before, change, after = 0, None, 0
        for part in _prompt(owner, step):
            if isinstance(part, Tag):
                change = change or part
            elif change:
                after += part
            else:
                before += part
        shortest = min([rules_of(spec).minimum for spec in models] + [USUAL_MINIMUM]) * BYTES_PER_TOKEN
        if models and change and after >= shortest // 2 and before + after >= shortest:
            yield (
                f"in the step {place}, `{change.written[:60]}` changes from call to call and stands before "
                f"about {round(after / _USUAL_BYTES_PER_TOKEN, -2):,.0f} tokens of fixed text, which a "
                "provider then cannot cache. Put the fixed text first"
            )
        for spec in models:
            rules = rules_of(spec)
            if rules.needs_mark and rules.long_enough(before) and not rules.pays and spec.price != "free":
                yield (
                    f"the long prompts of {spec.model} are not cached, because its price does not say what "
                    "that costs. Give its `price` a `cached_input` and a `cache_write`"
                )


def _prompt(owner: Definition, step: Step) -> Iterator[int | Tag]:
    """In the order that the model reads it: the size of each fixed text, and each tag that changes."""
    agent = owner.agent_of(step)
    yield from _template(agent.instructions, owner, step)
    yield sum(size(to_text(example.input) + to_text(example.output)) for example in agent.examples or ())
    yield from _template(step.input, owner, step)


def _template(template: object, owner: Definition, step: Step) -> Iterator[int | Tag]:
    if isinstance(template, dict | list):
        for member in template.values() if isinstance(template, dict) else template:
            yield from _template(member, owner, step)
    if not isinstance(template, str):
        return
    # What stays the same for all the items of a `for_each` can be cached among them.
    changing = names_in(template) - owner.variables.keys() if step.for_each is None else {"item", "previous"}
    for part in syntax.split(template):
        if isinstance(part, str):
            yield size(part)
        elif part.path and part.path[0] in owner.variables:
            yield size(to_text(owner.variables[part.path[0]])) if len(part.path) == 1 else 0
        elif changing & ({part.path[0]} if part.path else set(re.findall(r"[\w-]+", part.written))):
            yield part
