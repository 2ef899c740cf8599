"""A Jinja sandbox that treats values as JSON, and limits a template's size, loops and time."""

import io
import json
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

from jinja2 import StrictUndefined, Undefined, pass_context
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tuppence.errors import StepError
from tuppence.files.references import pages
from tuppence.json_types import Json
from tuppence.workflow.templates.numbers import as_factor, to_float, to_int
from tuppence.workflow.values import (
    MAX_TEXT,
    MEMBER_SIZE,
    MissingField,
    field_of,
    json_copy,
    kind_of,
    size_of,
    to_text,
)

T = TypeVar("T")

MAX_ROUNDS = 200_000
MAX_SECONDS = 5
MAX_BITS = 4096
_TOO_LONG = f"it makes a number of more than {MAX_BITS:,} bits"

_TEXT_FILTERS = "capitalize center escape format indent lower replace string title trim truncate"
TEXT_FILTERS = {*_TEXT_FILTERS.split(), "upper", "wordcount"}
_LIST_FILTERS = "batch count first join last length list map max min reject rejectattr reverse select"
LIST_FILTERS = {*_LIST_FILTERS.split(), "selectattr", "slice", "sort", "sum", "unique", "groupby"}
OTHER_FILTERS = {*"abs default dictsort float int items pages round tojson urlencode".split()}  # noqa: SIM905
_TEXT_METHODS = "capitalize count endswith find join lower lstrip replace rstrip split splitlines startswith"
_SPLITS_ON = {"split": " \t\n", "splitlines": "\n", "title": " \t\n-({[<", "wordcount": " \t\n"}
_NO_SPLIT = ("count", "first", "last", "length", "reverse")  # list filters that do not split text
METHODS = {
    str: {*_TEXT_METHODS.split(), "strip", "title", "upper"},
    Mapping: {"get", "items", "keys", "values"},
}


class RenderLimits:
    """The characters, loop rounds and time that one rendering has left."""

    def __init__(self) -> None:
        self.room = 3 * MAX_TEXT  # text is counted when it is built, and again when it is written
        self.rounds = MAX_ROUNDS
        self.deadline = time.thread_time() + MAX_SECONDS

    def check(self, size: float) -> None:
        if size > min(self.room, MAX_TEXT):
            raise StepError(f"it makes more than {MAX_TEXT:,} characters")
        if time.thread_time() > self.deadline:
            raise StepError(f"it works for more than {MAX_SECONDS} seconds")

    def charge(self, value: T) -> T:
        """Counts a value that the template has built, and returns it."""
        if isinstance(value, int) and value.bit_length() > MAX_BITS:
            raise StepError(_TOO_LONG)
        size = size_of(value)
        self.check(size)
        self.room -= size
        return value

    def loop(self, members: Iterable[T] | None) -> Iterator[T]:
        for member in () if members is None else members:
            self.rounds -= 1
            if self.rounds < 0:
                raise StepError(f"it loops more than {MAX_ROUNDS:,} times")
            self.check(0)
            yield member


limits: ContextVar[RenderLimits] = ContextVar("allowance")


def _result_size(name: str, value: Any, args: list[Any]) -> float:
    """An upper bound on the size of an operation's result. It is 0 unless that can far exceed the input."""
    widest = max((abs(arg) if isinstance(arg, int) else size_of(arg) for arg in args), default=0)
    if name == "format":
        widths = sum(float(digits) for spec in re.findall(r"%(?:\([^%]*\))?[-+ #\d.]+", value)
                     for digits in re.findall(r"\d+", spec))  # fmt: skip
        return widths + str(value).count("%") * (widest if "*" in value else size_of(args))
    if name == "replace":
        return (str(value).count(to_text(args[0])) if args else 0) * size_of(args[1:])
    if name in _SPLITS_ON:
        cut = args[0] if name == "split" and args and isinstance(args[0], str) else None
        pieces = sum(map(value.count, [cut] if cut else _SPLITS_ON[name]))
        most = args[1] if name == "split" and args[1:] and args[1] >= 0 else pieces
        return MEMBER_SIZE * int(min(pieces, most))
    if name == "urlencode":  # a byte may become three characters
        return 3 * len(to_text(value).encode(errors="replace"))
    if name == "round":
        return widest * MAX_TEXT / 300
    times: dict[str, Callable[[], int]] = {
        "center": lambda: 1,
        "batch": lambda: MEMBER_SIZE + size_of(args[1:]),
        "slice": lambda: 8 * MEMBER_SIZE,
        "indent": lambda: value.count("\n") + 1,
        "join": lambda: len(value),
    }
    if name in ("trim", "strip", "lstrip", "rstrip"):  # these make little, but compare every pair
        return len(value) * widest / 1000
    return times[name]() * widest if name in times else 0


def _bounded(name: str, function: Callable[..., object]) -> Callable[..., object]:
    first = int(hasattr(function, "jinja_pass_arg"))  # some filters take Jinja's context first

    @wraps(function)
    def bounded(*given: Any, **options: object) -> object:
        value, args = given[first], given[first + 1 :]
        if name in ("abs", "round") and isinstance(value, Undefined):
            return value  # whose error names the cause
        if name in ("abs", "round", "sum") and isinstance(value, str):
            raise StepError(f"`{name}` is for numbers, not text; use `| float` first")
        if name in TEXT_FILTERS:
            value = _text(value)
        elif name in LIST_FILTERS and value is None:
            value = []
        elif name in LIST_FILTERS and name not in _NO_SPLIT and isinstance(value, str):
            limits.get().check(MEMBER_SIZE * len(value))
        if name == "join" and not (args[1:] or options.get("attribute")):
            value = [_text(member) for member in value]
        if name in ("map", "reject", "rejectattr", "select", "selectattr"):
            value = limits.get().loop(value)
        if name == "sum" and not isinstance(options.get("start", args[1] if args[1:] else 0), int | float):
            raise StepError("`sum` adds numbers only")
        limits.get().check(_result_size(name, value, [*args, *options.values()]))
        result = function(*given[:first], value, *args, **options)
        if isinstance(result, Iterator):
            result = list(result)
        if name in ("default", "first", "last", "max", "min"):  # these only pick, and make nothing
            return result
        return limits.get().charge(str(result) if isinstance(result, str) else result)

    return bounded


def _for_numbers(name: str, test: Any) -> Callable[..., bool]:
    """Makes a test refuse text. The test uses `%`, which would format text with no limit on its size."""

    def checked(value: object, *args: object, **options: object) -> bool:
        if isinstance(value, str):
            raise StepError(f"`{name}` tests a number, not text; use `| int` first")
        return bool(test(value, *args, **options))

    return checked


def as_json(value: object) -> Json:
    """The JSON value of an expression. `x if test` with no `else` is null; a missing field raises."""
    return None if type(value) is Undefined else json_copy(value)


def _text(value: object) -> str:
    return to_text(as_json(value))


def _default(value: object, default_value: object = "", boolean: bool = False) -> object:
    return (
        default_value if value is None or isinstance(value, Undefined) or (boolean and not value) else value
    )


def _tojson(value: object, indent: int | None = None) -> str:
    if indent is None:
        return json.dumps(as_json(value), ensure_ascii=False)
    text = io.StringIO()
    for piece in json.JSONEncoder(ensure_ascii=False, indent=min(indent, 8)).iterencode(as_json(value)):
        text.write(piece)
        if text.tell() > MAX_TEXT:  # indents grow with the depth; the caller refuses what is too long
            break
    return text.getvalue()


def _range(*args: int) -> list[int]:
    if (numbers := range(*args))[MAX_ROUNDS:]:
        raise StepError(f"a range holds at most {MAX_ROUNDS:,} numbers")
    return list(numbers)


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("+", "*", "**", "%"))

    def __init__(self) -> None:
        super().__init__(undefined=StrictUndefined, optimized=False)
        self.globals = {"range": _range}
        known = {**self.filters, "default": _default, "tojson": _tojson, "float": to_float, "int": to_int}
        known["pages"] = pages
        self.filters = {
            name: _bounded(name, known[name]) for name in TEXT_FILTERS | LIST_FILTERS | OTHER_FILTERS
        }
        for name in ("divisibleby", "even", "odd"):
            self.tests[name] = _for_numbers(name, self.tests[name])
        self.filters["d"] = self.filters["default"]
        # Taking the context keeps Jinja from running these while it compiles.
        self.filters["_text"] = pass_context(lambda _, value: limits.get().charge(_text(value)))
        self.filters["_charge"] = pass_context(lambda _, value: limits.get().charge(value))
        self.filters["_slice"] = pass_context(
            lambda _, value, *ends: None if value is None else limits.get().charge(value[slice(*ends)])
        )
        self.filters["_factor"] = pass_context(lambda _, value: as_factor(value))
        self.filters["_loop"] = pass_context(lambda _, value: limits.get().loop(value))

    def getitem(self, obj: object, argument: Any) -> object:
        if isinstance(obj, Undefined):
            return obj
        if isinstance(obj, LoopContext) and not argument.startswith("_"):
            return getattr(obj, argument)
        try:
            return field_of(obj, argument)
        except MissingField as missing:
            return StrictUndefined(hint=missing.args[0], exc=type(missing))  # type: ignore[arg-type]

    def getattr(self, obj: object, attribute: str) -> object:
        if obj is None or isinstance(obj, Undefined):
            return lambda *_: obj
        if any(isinstance(obj, kind) and attribute in names for kind, names in METHODS.items()):
            return getattr(obj, attribute)
        raise StepError(f"{kind_of(obj)} has no method '{attribute}' that a template may call")

    def call(
        self, context: Context, function: Callable[..., object], /, *args: object, **options: object
    ) -> object:
        name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
        if name == "join" and args:
            limits.get().check(_result_size(name, args[0], [owner]))
        elif isinstance(owner, str):
            limits.get().check(_result_size(name, owner, list(args)))
        result = context.call(function, *args, **options)
        if name == "get":
            return result
        return limits.get().charge(list(result) if name in METHODS[Mapping] else result)

    def call_binop(self, context: Context, operator: str, left: object, right: object) -> object:
        if isinstance(left, int) and isinstance(right, int):
            bits = {"**": (left.bit_length() - 1) * right, "*": left.bit_length() + right.bit_length()}
            if bits.get(operator, 0) > MAX_BITS:
                raise StepError(_TOO_LONG)
        elif operator == "*":
            times, repeated = (left, right) if isinstance(left, int) else (right, left)
            limits.get().check(times * size_of(repeated) if isinstance(times, int) else 0)
        elif operator == "%" and isinstance(left, str):
            limits.get().check(
                _result_size("format", left, list(right) if isinstance(right, tuple) else [right])
            )
        return limits.get().charge(super().call_binop(context, operator, left, right))
