"""A hash of whatever in a workflow can change a row's result."""

import ast
import inspect
import os
from pathlib import Path

from tuppence.providers import registry
from tuppence.store.texts import digest, dumps
from tuppence.workflow.code import Code
from tuppence.workflow.definition import Agent, Definition, LearnedRouter, ModelSpec, Shape, Step, Tool
from tuppence.workflow.frozen import Frozen

_CACHES = {"cache", "prompt_cache"}
# These say what a run may spend, how fast it goes, where its files lie, or what it is called.
_IGNORED: dict[type, set[str]] = {
    Definition: {"name", "description", "metadata", "budget", "daily_budget", "concurrency", "prices"}
    | {"budgets", "notify", "file", "folder", "overrides", "display", "notices", "forced_tier"},
    Step: {"name", "metadata", "concurrency", "timeout", "retry_policy", "reuse", "safe"} | _CACHES,
    Agent: _CACHES,
    ModelSpec: {"price", "image_tokens", "concurrency", "requests_per_minute", "tokens_per_minute"}
    | {"api_key_env", "key_file", "tier", "deadline", *_CACHES},
    Tool: {"env", "api_key_env", "timeout", "reuse", "safe"},
}


def version_of(definition: Definition) -> str:
    return digest(dumps(_relevant(definition)))


def _relevant(value: object, key: str = "") -> object:
    """A value without the parts that cannot change a result."""
    match value:
        case LearnedRouter():
            return digest(Path(value.learned).read_bytes().hex())
        case Shape():
            return value.json
        case Code():
            return [os.path.basename(value.ref), _source(value)]
        case Frozen():
            fields, ignored = type(value).model_fields, _IGNORED.get(type(value), ())
            given = ((name, getattr(value, name)) for name in fields if name not in ignored)
            return {name: _relevant(part, name) for name, part in given if part != fields[name].default}
        case dict():
            return {name: _relevant(member) for name, member in value.items()}
        case list() | tuple():
            return [_relevant(member, key) for member in value]
        case str() if key == "mcp" and os.path.isabs(value):
            return os.path.basename(value)
        case str() if registry.named(value.partition(":")[0]).path_names and os.path.isabs(
            value.partition(":")[2]
        ):
            return os.path.basename(value)
    return value


def _source(code: Code) -> str | None:
    """A hash of the function's module, ignoring comments and layout. None for an installed package."""
    try:
        file = Path(inspect.getfile(inspect.unwrap(code.target)))
        return None if "site-packages" in file.parts else digest(ast.unparse(ast.parse(file.read_bytes())))
    except (TypeError, OSError, SyntaxError, ValueError):  # it has no source file
        return None
