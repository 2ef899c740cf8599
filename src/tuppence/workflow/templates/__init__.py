"""Renders templates and expressions, and lists the names that they read.

`syntax` splits a template into text and tags. Simple tags such as `{{.a.b}}` are rendered here, without
importing Jinja. Anything more becomes a Jinja `program`, which runs within the limits of `sandbox`.
"""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, Protocol

from tuppence.errors import StepError
from tuppence.workflow.templates import syntax
from tuppence.workflow.templates.syntax import Tag
from tuppence.workflow.values import (
    MAX_TEXT,
    as_named,
    excess,
    field_of,
    json_copy,
    size_of,
    to_text,
)

Path = tuple[str, ...]
_FIELD_OF_INPUT = re.compile(r'\binput\b(?:\["([^"\\]+)"\])?')
_TOO_MUCH = f"a template makes more than {MAX_TEXT:,} characters"


class Names(Protocol):
    def __getitem__(self, name: str, /) -> object: ...


def render_text(template: object, names: Names) -> str:
    if isinstance(template, str):
        return _template(template).text(names) if "{" in template else template
    return to_text(render_value(template, names))


def render_value(template: object, names: Names) -> Any:
    """Renders every string in a value. A string that is one expression keeps that expression's type."""
    if isinstance(template, str):
        return _template(template).value(names) if "{" in template else template
    # Without this limit, a list that holds an earlier output could grow with every step.
    if problem := excess(value := _NestedRenderer(names).render(template)):
        raise StepError(f"a template makes a value that {problem}")
    return value


def evaluate(expression: object, names: Names) -> Any:
    """The value of an expression, bare or in braces. A list of templates is rendered."""
    return (
        _expression(expression).value(names)
        if isinstance(expression, str)
        else render_value(expression, names)
    )


def paths_in(template: object, is_expression: bool = False) -> Iterator[Path]:
    """Each name that a template reads, with the fields that must exist under it."""
    return (path for parsed in _each_parsed(template, is_expression) for path in parsed.paths)


def paths_needed(template: object, is_expression: bool) -> Iterator[Path]:
    """As `paths_in`, less what a template that tests for a field reads only under some condition."""
    for parsed in _each_parsed(template, is_expression):
        yield from parsed.program.unconditional if parsed.program and parsed.program.tested else parsed.paths


def paths_of_numbers(template: object, is_expression: bool) -> Iterator[Path]:
    """The paths that a template hands to `float` or `int` as they are."""
    for parsed in _each_parsed(template, is_expression):
        yield from parsed.program.numeric if parsed.program else ()


def fields_of_input(template: object, is_expression: bool) -> Iterator[str]:
    """Each field of `input` that a template may read, present or not. "" is for a use of all of it."""
    for parsed in _each_parsed(template, is_expression):
        for tag in (part for part in parsed.parts if isinstance(part, Tag)):
            yield from _FIELD_OF_INPUT.findall(tag.jinja)


def paths_tested(expression: object) -> set[Path]:
    """The paths whose presence an expression asks about, as with `is defined`."""
    programs = (parsed.program for parsed in _each_parsed(expression, is_expression=True))
    return {path for program in programs if program for path in program.tested}


def _each_parsed(template: object, is_expression: bool = False) -> Iterator["_Parsed"]:
    """The templates in a value. An expression is one string, which needs no braces."""
    if isinstance(template, str) and (is_expression or "{" in template):
        yield _expression(template) if is_expression else _template(template)
    elif isinstance(template, dict | list | tuple):
        for member in template.values() if isinstance(template, dict) else template:
            yield from _each_parsed(member)


def lone_name(template: object) -> str | None:
    """The name, if a template is `{{.name}}` and nothing else."""
    if not (isinstance(template, str) and "{" in template):
        return None
    parsed = _template(template)
    path = parsed.lone.path if parsed.lone and len([part for part in parsed.parts if part]) == 1 else None
    return path[0] if path and len(path) == 1 else None


def fixed_start(template: object, names: Names, is_fixed: Callable[[str], bool]) -> str:
    """What a template renders before its first tag that may give another text next time."""
    if not isinstance(template, str):
        return ""
    parsed, start = _template(template), []
    if all(is_fixed(path[0]) for path in parsed.paths):
        return render_text(template, names)
    for part in parsed.parts:
        if isinstance(part, Tag) and not (part.path and is_fixed(part.path[0])):
            break
        start.append(part if isinstance(part, str) else _Parsed([part]).text(names))
    return "".join(start)


def names_in(template: object) -> set[str]:
    return {path[0] for path in paths_in(template)}


def names_in_expression(expression: object) -> set[str]:
    return {path[0] for path in paths_in(expression, is_expression=True)}


class _NestedRenderer:
    """Renders the strings in a list or an object, and fails once their total size passes the limit."""

    def __init__(self, names: Names) -> None:
        self.names, self.room = names, MAX_TEXT

    def render(self, part: object) -> object:
        if isinstance(part, dict):
            return {key: self.render(member) for key, member in part.items()}
        if isinstance(part, list | tuple):
            return [self.render(member) for member in part]
        if isinstance(part, str):
            part = render_value(part, self.names)
            self.room -= size_of(part)
            if self.room < 0:
                raise StepError(_TOO_MUCH)
        return part


class _Parsed:
    def __init__(self, parts: list[str | Tag]) -> None:
        tags = [part for part in parts if isinstance(part, Tag)]
        blank = all(part.isspace() for part in parts if isinstance(part, str))
        self.parts = parts
        # Space around a lone expression, such as the newline that ends a YAML block, does not make it text.
        self.lone = tags[0] if len(tags) == 1 and blank and not tags[0].statement else None
        self.paths = [tag.path for tag in tags if tag.path]
        self.program = None
        if len(self.paths) < len(tags):
            from tuppence.workflow.templates.program import Program

            self.program = Program(tags if self.lone else parts)
            self.paths = self.program.paths

    def value(self, names: Names) -> object:
        if not self.lone:
            return self.text(names)
        value = self._read(self.lone, names)
        return self._with_spacing(value) if isinstance(value, str) else value

    def text(self, names: Names) -> str:
        if self.lone:
            return self._with_spacing(to_text(self._read(self.lone, names)))
        if self.program:
            return str(self.program.run(names.__getitem__))
        pieces, size = [], 0
        for part in self.parts:
            pieces.append(piece := part if isinstance(part, str) else to_text(self._read(part, names)))
            if (size := size + len(piece)) > MAX_TEXT:
                raise StepError(_TOO_MUCH)
        return "".join(pieces)

    def _with_spacing(self, text: str) -> str:
        return "".join(part if isinstance(part, str) else text for part in self.parts)

    def _read(self, tag: Tag, names: Names) -> object:
        if self.program:
            return self.program.run(names.__getitem__)
        assert tag.path
        try:
            value = names[tag.path[0]]
        except KeyError:
            raise StepError(f"cannot render `{tag.written}`: there is no name '{tag.path[0]}'") from None
        try:
            value = as_named(tag.path[0], value) if tag.path[1:] else value
            for key in tag.path[1:]:
                value = field_of(value, key)
        except StepError as missing:
            raise type(missing)(f"cannot render `{tag.written}`: {missing.args[0]}") from None
        return value if isinstance(value, str | dict | list) else json_copy(value)


@lru_cache(maxsize=65_536)
def _template(template: str) -> _Parsed:
    return _Parsed(syntax.split(template))


@lru_cache(maxsize=65_536)
def _expression(expression: str) -> _Parsed:
    if not expression.lstrip().startswith("{{"):
        try:
            return _Parsed([syntax.bare(expression)])
        except StepError:
            if "{{" not in expression:
                raise
    elif (parsed := _template(expression.strip())).lone:
        return parsed
    # Rendered as text, `{{.n}} > 3` would always be true.
    raise StepError(
        f"`{expression[:80]}` is not one expression; leave out the braces, as in `review.score > 3`"
    )
