"""The size of what a template makes, from the sizes of what it reads."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import lru_cache

from jinja2 import Environment, nodes

from tuppence.costs.estimate import sizes as s
from tuppence.costs.estimate.sizes import Size
from tuppence.errors import StepError
from tuppence.json_types import Json
from tuppence.workflow import templates
from tuppence.workflow.templates import syntax
from tuppence.workflow.templates.syntax import Tag
from tuppence.workflow.values import as_named

Names = Mapping[str, Size]

# Filters and methods of text, each with how many times longer it can make it: `ΐ` triples in upper case.
_GROWTH = {
    **dict.fromkeys(("string", "trim", "strip", "lstrip", "rstrip"), 1),
    **dict.fromkeys(("lower", "upper", "title", "capitalize"), 3),
}


class _Unbounded(Exception):
    """A template does something whose result we cannot bound."""


def value(template: Json, names: Names) -> Size:
    """The size of what `templates.render_value` would give."""
    read = templates.names_in(template)
    if (known := _rendered(templates.render_value, template, read, names)) is not None:
        return known
    if isinstance(template, dict):
        return s.object_of({key: value(member, names) for key, member in template.items()})
    if isinstance(template, list | tuple):
        return s.list_of([value(member, names) for member in template])
    assert isinstance(template, str)  # any other value reads no names, and so was rendered above
    return _template(tuple(syntax.split(template)), names)


def text(template: str, names: Names) -> Size:
    """The size of what `templates.render_text` would give."""
    around = syntax.split(template) if "{" in template else []
    return s.joined(
        [value(template, names), *(s.exact(p) for p in around if isinstance(p, str) and p.isspace())]
    )


def expression(written: Json, names: Names) -> Size:
    """The size of what `templates.evaluate` would give."""
    read = templates.names_in_expression(written)
    if (known := _rendered(templates.evaluate, written, read, names)) is not None:
        return known
    if isinstance(written, str) and not written.lstrip().startswith("{{"):
        return _template((syntax.bare(written),), names)
    return value(written.strip() if isinstance(written, str) else written, names)


def _rendered(
    render: Callable[[Json, dict[str, Json]], Json], template: Json, read: Iterable[str], names: Names
) -> Size | None:
    """The real result, if all that it reads is known already."""
    sizes = {name: names[name] for name in read if name in names}
    given = {name: size.value for name, size in sizes.items() if size.value is not s.UNKNOWN}
    if len(given) < len(sizes):
        return None
    try:
        return s.exact(render(template, given))
    except StepError as error:
        return s.unbounded(s.BadInput.of(error))


def _template(parts: tuple[str | Tag, ...], names: Names) -> Size:
    tags = [part for part in parts if isinstance(part, Tag)]
    literals = {f"_text{index}": s.exact(part) for index, part in enumerate(parts) if isinstance(part, str)}
    try:
        body = _parsed(parts).body
        whole = _block(body, ChainMap(literals, names))  # type: ignore[arg-type]
    except (_Unbounded, StepError) as error:
        written = " ... ".join(tag.written for tag in tags)[:60]
        unknown = s.unbounded(f"the template `{written}` has no bound: {error}")
        return s.joined([*literals.values(), unknown])
    if len(tags) > 1 or tags[0].statement or not all(p.isspace() for p in parts if isinstance(p, str)):
        return whole
    assert isinstance(body[0], nodes.Output)
    # A tag that stands alone keeps its value's type. The spaces around it are kept only if that is text.
    lone = _bound(body[0].nodes[parts.index(tags[0])], names)
    if not literals or lone.length is not None:
        return lone
    padded = s.either([lone, whole])
    return replace(padded, options=lone.options or (lone,))


@lru_cache(maxsize=1024)
def _parsed(parts: tuple[str | Tag, ...]) -> nodes.Template:
    source = (
        f"{{{{ _text{index} }}}}" if isinstance(part, str)
        else f"{{% {part.jinja} %}}" if part.statement
        else f"{{{{ {part.jinja} }}}}"
        for index, part in enumerate(parts)
    )  # fmt: skip
    return Environment().parse("".join(source))


def _block(body: Iterable[nodes.Node], names: Names) -> Size:
    return s.joined([_statement(node, names) for node in body])


def _statement(node: nodes.Node, names: Names) -> Size:
    match node:
        case nodes.Output():
            return s.joined([_bound(inner, names) for inner in node.nodes])
        case nodes.If():
            branches = (node.body, *(other.body for other in node.elif_), node.else_)
            return s.either(_block(branch, names) for branch in branches)
        case nodes.For(target=nodes.Name(name=name), recursive=False):
            items = _bound(node.iter, names)
            if items.length is None:
                raise _Unbounded("it loops over something of unknown length")
            counts = dict.fromkeys(("index", "index0", "length", "revindex", "revindex0"), s.NUMBER)
            loop = replace(s.object_of(counts), each=s.either([items.member(None), s.BOOLEAN, s.NUMBER]))
            inner = ChainMap({syntax.as_written(name): items.member(None), "loop": loop}, names)  # type: ignore[arg-type]
            return s.either([s.joined([_block(node.body, inner)], items.length), _block(node.else_, names)])
    raise _Unbounded("it uses `set`, or a loop of several names")


def _bound(node: nodes.Node, names: Names) -> Size:
    match node:
        case nodes.Const():
            return s.exact(node.value)
        case nodes.Name():
            found = names.get(name := syntax.as_written(node.name), s.NULL)
            return replace(found, value=as_named(name, found.value))
        case nodes.Getitem(arg=nodes.Slice() as cut):
            return _sliced(_bound(node.node, names), cut)
        case nodes.Getitem(arg=nodes.Const(value=str() | int() as key)):
            return _bound(node.node, names).member(key)
        case nodes.Getitem():
            return _bound(node.node, names).member(None)
        case nodes.CondExpr():
            return s.either(_bound(one, names) if one else s.NULL for one in (node.expr1, node.expr2))
        case nodes.And() | nodes.Or():
            return s.either([_bound(node.left, names), _bound(node.right, names)])
        case nodes.Compare() | nodes.Not() | nodes.Test():
            return s.BOOLEAN
        case nodes.Concat():
            return s.joined([_bound(inner, names) for inner in node.nodes])
        case nodes.List():
            return s.list_of([_bound(inner, names) for inner in node.items])
        case nodes.Filter(node=nodes.Node() as given, kwargs=[], dyn_args=None, dyn_kwargs=None):
            return _filtered(node.name, _bound(given, names), [_bound(arg, names) for arg in node.args])
        case nodes.Call(node=nodes.Getattr(node=given, attr=method)) if method in _GROWTH:
            return s.either([_filtered(method, _bound(given, names), []), s.NULL])
    raise _Unbounded("it computes with a value that is made during the run")


def _filtered(name: str, given: Size, args: list[Size]) -> Size:
    if name in _GROWTH:
        return s.joined([given], _GROWTH[name])
    match name, args:
        case "default" | "d", _:
            return s.either([given, args[0] if args else s.exact("")])
        case "length" | "count" | "wordcount", _:
            return s.NUMBER
        case "first" | "last" | "min" | "max", _:
            return given.member(None)
        case "tojson", []:
            return s.string(given.json, 2 * given.json, given.unknowns)
        case "sort" | "unique" | "reverse" | "list", _ if given.length is not None:
            return _sliced(given, None)
        case "truncate", [Size(value=int(most))]:
            return s.string(4 * (most + 5), 6 * (most + 5))  # Jinja lets five more characters pass
        case "join", [] | [_]:
            gaps = given.json if given.length is None else given.length
            return s.joined([s.structure(given.json, given.unknowns), s.joined(args, gaps)])
    raise _Unbounded(f"it uses the filter `{name}` on a value that is made during the run")


def _sliced(given: Size, cut: nodes.Slice | None) -> Size:
    """Some of a list's items or of a text's characters, in any order."""
    match cut:
        case nodes.Slice(stop=nodes.Const(value=int(most)), step=None):
            length: int | None = most if given.length is None else min(most, given.length)
        case _:
            length = given.length
    is_list = given.length is not None or (given.schemas and given.schemas[0].get("type") == "array")
    if not is_list:
        length = s.either(_sliced(option, cut) for option in given.options).length if given.options else None
    kept = (given.text, given.escaped, given.json, given.unknowns)
    return Size(*kept, length=length, each=given.member(None))
