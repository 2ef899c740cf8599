"""A typed Python function as a tool: the schema of its arguments, and their validation."""

import inspect
import typing
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model

from tuppence.agents.context import Context
from tuppence.errors import StepError


class Signature:
    def __init__(self, function: Callable[..., Any]) -> None:
        self.context: str | None = None  # the parameter that takes a Context, which the model never sees
        fields: dict[str, Any] = {}
        self._names: dict[str, str] = {}
        try:
            for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
                kind = Any if parameter.annotation is parameter.empty else parameter.annotation
                if name in getattr(function, "keywords", ()):  # a partial has set it, perhaps to a key
                    continue
                if Context in (kind, *typing.get_args(kind)):
                    self.context = name
                elif parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                    # Under an alias, a parameter may be called `json` or `schema` as pydantic's methods are.
                    self._names[field := f"p{len(fields)}"] = name
                    default = ... if parameter.default is parameter.empty else parameter.default
                    fields[field] = (Annotated[kind, Field(alias=name)], default)
            self._model = create_model("arguments", __config__=ConfigDict(extra="forbid"), **fields)
            self.schema: dict[str, Any] = self._model.model_json_schema()
        except (NameError, TypeError, ValueError, PydanticUserError) as error:
            cause = str(error).splitlines()[0]
            raise StepError(
                f"the parameters of {getattr(function, '__name__', function)} cannot be a tool's: {cause}"
            ) from None
        for part in (self.schema, *self.schema["properties"].values()):
            part.pop("title", None)
            if isinstance(part.get("default"), str | dict | list) and "enum" not in part:
                del part["default"]  # it may be a key

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            valid = self._model.model_validate(arguments)
        except ValidationError as error:
            problems = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:10])
            raise StepError(f"the arguments are wrong: {'; '.join(problems)}") from None
        return {name: getattr(valid, field) for field, name in self._names.items()}


signature_of = lru_cache(maxsize=1024)(Signature)
