"""The types of a definition's fields. Each accepts the forms that people write, and converts them."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    Tag,
    ValidationInfo,
    WithJsonSchema,
)
from pydantic_core import to_jsonable_python

from tuppence.money import MAX_USD
from tuppence.workflow.code import Code
from tuppence.workflow.documents import Numeral
from tuppence.workflow.values import kind_of, to_text

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86_400}
_NUMBER = r"(?:[0-9]++(?:\.[0-9]*+)?|\.[0-9]++)"
_PART = re.compile(rf"({_NUMBER})\s*+({'|'.join(_UNITS)})\s*+")
_AMBIGUOUS = 1_000_000  # eleven days in seconds, or a millisecond in GoAgent's nanoseconds
THAWING = {"thawing": True}


@dataclass
class Shape:
    """A JSON Schema, and the pydantic model that it came from, if any."""

    json: dict[str, Any]
    model: Code | None = None


class NotADuration(ValueError):
    pass


def seconds(value: object) -> float:
    """A duration such as `500ms` or `1m30s`, a timedelta, or a number of seconds."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif isinstance(value, str) and re.fullmatch(f"(?:{_PART.pattern})++", text := value.strip().lower()):
        value = round(sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(text)), 9)
    elif type(value) is not bool and re.fullmatch(rf"-?{_NUMBER}(?:e[-+]?[0-9]+)?", str(value).strip()):
        if (value := float(str(value))) >= _AMBIGUOUS:
            raise ValueError("is ambiguous: so large a number may be nanoseconds; give a unit, as in 30s")
    else:
        raise NotADuration("must be a duration such as 500ms, 30s or 1m30s, or a number of seconds")
    if not 0 <= value <= 365 * _UNITS["d"]:
        raise ValueError("must be between 0 and 365 days")
    return float(value)


def _duration(value: object, info: ValidationInfo) -> object:
    return value if info.context is THAWING else seconds(value)


def text(value: object) -> object:
    """`id: 123` and `version: 1.10` are text, as they were written."""
    if isinstance(value, Numeral):
        return value.text
    return to_text(value) if isinstance(value, int | float) else value


def _question(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be the text to show the person, as in `approval: Send this?`")
    return text(value)


def _number(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value.value if isinstance(value, Numeral) else value


def several(value: object) -> Sequence[object]:
    """Wraps a single value in a list, so that `depends_on: a` means `depends_on: [a]`."""
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    return value if isinstance(value, list | tuple) else [value]


def json_value(value: object, labels: bool = False) -> Any:
    """Copies a value into JSON's types. With `labels`, a number such as 1.10 becomes the text "1.10"."""
    if isinstance(value, Numeral):
        value = value.text if labels else value.value
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("holds a number that is not finite")
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, dict):
        return {text(key): json_value(member, labels) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [json_value(member, labels) for member in value]
    try:
        return value.isoformat() if isinstance(value, date) else to_jsonable_python(value)
    except ValueError:
        raise ValueError(f"holds a {type(value).__name__}, which JSON cannot hold") from None


def _code(value: object) -> Code:
    if isinstance(value, Code):
        return value
    if callable(value):
        return Code.of(value)
    if isinstance(value, str) and re.fullmatch(r".+:[\w.<>]+", value):
        return Code(value)
    raise ValueError("must be module:function, as in tools:save_report")


def _shape(value: Any, info: ValidationInfo) -> Shape:
    if isinstance(value, Shape):
        return value
    if info.context is THAWING:
        return Shape(value["json"], value.get("model") and Code(value["model"]))
    if isinstance(value, type) and issubclass(value, BaseModel):
        try:
            return Shape(value.model_json_schema(by_alias=info.field_name != "state"), Code.of(value))
        except Exception as error:  # the user's class may run any code
            raise ValueError(f"has no JSON Schema: {error}") from None
    if isinstance(value, dict):
        return Shape(json_value(value))
    raise ValueError(f"must be a JSON Schema or a pydantic model, not {kind_of(value)}")


def _url(value: str) -> str:
    try:
        parts = urlsplit(value)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError("must be a URL that starts with http:// or https://")
    secret = re.compile(r"key$|token|secret|password|^auth|^sig", re.IGNORECASE)
    if "@" in parts.netloc or any(secret.search(name) for name, _ in parse_qsl(parts.query)):
        raise ValueError("holds credentials, which every run would store; name a key with `api_key_env`")
    return value


def _server(value: object) -> str | tuple[str, ...]:
    if isinstance(value, str) and re.match(r"\s*\w+://", value):
        return _url(value.strip())
    try:
        words = shlex.split(value) if isinstance(value, str) else [text(word) for word in several(value)]
    except ValueError:
        raise ValueError("has a quote that is not closed") from None
    command = tuple(word for word in words if isinstance(word, str))
    if not command or len(command) < len(words):
        raise ValueError("must be a URL, or a command with its arguments")
    for word in command:
        if re.search(r"://[^/@\s]*:[^/@\s]*@", word):
            raise ValueError("holds credentials, which every run would store; pass them on with `env`")
    return command


def _env_name(value: object) -> str:
    name = value if isinstance(value, str) else ""
    looks_like_a_key = re.search(r"[A-Za-z0-9]{24}", name) and not name.isupper()
    if looks_like_a_key or name.startswith("whsec_") or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError("takes the name of an environment variable, such as HOUSE_KEY, and never its value")
    return str(value)


def _memory(value: object) -> bool | int:
    if isinstance(value, int) and value >= 0:
        return value
    raise ValueError("must be true, false or a number of turns")


def _items(value: object) -> object:
    if isinstance(value, str | list | tuple):
        return json_value(value)
    raise ValueError("must be an expression or a list")


def _schema(*types: str) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types) if types[1:] else types[0]})


SEVERAL = BeforeValidator(several)
_Number = BeforeValidator(_number)
_SCALAR = _schema("string", "number", "boolean")
_NAMES = _schema("string", "number", "array")

Name = Annotated[str, Tag("<name>")]  # as one form of a union
Text = Annotated[str, BeforeValidator(text), _SCALAR]
Question = Annotated[str, BeforeValidator(_question)]
Names = Annotated[tuple[Text, ...], SEVERAL, _NAMES]
Json = Annotated[Any, BeforeValidator(lambda value: json_value(value))]
Label = Annotated[Any, BeforeValidator(lambda value: json_value(value, labels=True))]
Count = Annotated[int, Field(ge=1, le=10**12), _Number]
Pixels = Annotated[int, Field(ge=32, le=8000), _Number]
Number = Annotated[float, _Number]
Temperature = Annotated[float, Field(ge=0, le=2, allow_inf_nan=False), _Number]
Multiplier = Annotated[float, Field(ge=1, le=1000, allow_inf_nan=False), _Number]
Dollars = Annotated[float, Field(ge=0, le=MAX_USD, allow_inf_nan=False), _Number]
Rate = Annotated[Decimal, Field(ge=0, le=MAX_USD), _Number, _schema("number", "string")]
Delay = Annotated[float, BeforeValidator(_duration), _schema("string", "number")]
Timeout = Annotated[float, Field(gt=0), BeforeValidator(_duration), _schema("string", "number")]
Url = Annotated[str, AfterValidator(_url)]
EnvName = Annotated[str, PlainValidator(_env_name), _schema("string")]
EnvNames = Annotated[tuple[EnvName, ...], SEVERAL, _NAMES]
Function = Annotated[Code, PlainValidator(_code), _schema("string")]
Schema = Annotated[Shape, PlainValidator(_shape), _schema("object")]
Server = Annotated[str | tuple[str, ...], PlainValidator(_server), _schema("string", "array")]
Memory = Annotated[bool | int, PlainValidator(_memory), _schema("boolean", "integer")]
Items = Annotated[str | list[Json], PlainValidator(_items), _schema("string", "array")]
