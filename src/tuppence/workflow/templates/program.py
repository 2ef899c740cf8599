"""A template that needs Jinja: parsed when it is checked, and compiled when it is first rendered."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, nodes
from jinja2.visitor import NodeTransformer

from tuppence.errors import StepError
from tuppence.workflow.templates.sandbox import RenderLimits, Sandbox, as_json, limits
from tuppence.workflow.templates.syntax import LITERAL_BRACES, Tag, as_written
from tuppence.workflow.values import FieldOfText, as_named, excess, listed

MAX_DEPTH = 50
_JINJA = Sandbox()


class Program:
    """Gives the value of a lone expression, and the text of anything else."""

    def __init__(self, parts: Sequence[str | Tag]) -> None:
        self._parts = parts
        self._lone = len(parts) == 1 and isinstance(parts[0], Tag) and not parts[0].statement
        self._variables: set[str] = set()
        self.paths: list[tuple[str, ...]] = []
        self.tested: list[tuple[str, ...]] = []  # those that it asks about, as with `is defined`
        self.unconditional: list[tuple[str, ...]] = []  # those that it reads whatever its conditions give
        self.numeric: list[tuple[str, ...]] = []  # those that go straight into `float` or `int`
        try:
            self._scan(self._parse(), {"_parts", "range"}, 0, guarded=False)
        except TemplateSyntaxError as error:
            tags = [part for part in parts if isinstance(part, Tag)]
            line, culprit = 1, tags[-1]
            for tag in tags:  # each tag starts a line of its own, so the line says which is at fault
                if line <= error.lineno:
                    culprit = tag
                line += tag.jinja.count("\n") + 1
            cause = re.sub(
                r"end of (statement block|print statement)", "the end", as_written(error.message or "")
            )
            cause = cause.replace("token 'the end'", "the end").rstrip(".")
            advice = f"; {LITERAL_BRACES}" if ":" in culprit.written or not culprit.written else ""
            raise StepError(f"cannot read `{culprit.written[:80]}`: {cause}{advice}") from None
        except (RecursionError, ValueError):
            raise StepError("an expression is nested too deeply, or holds too long a number") from None

    def _parse(self) -> nodes.Template:
        def jinja(index: int, part: str | Tag) -> str:
            if isinstance(part, str):
                return f"{{{{ _parts[{index}] }}}}"
            if self._lone:
                return f"{{% set result = {part.jinja} %}}"
            return f"{{% {part.jinja} %}}{{#\n#}}" if part.statement else f"{{{{ {part.jinja} }}}}{{#\n#}}"

        return _JINJA.parse("".join(jinja(index, part) for index, part in enumerate(self._parts)))

    def _scan(
        self, node: nodes.Node, bound: set[str], depth: int, guarded: bool, always: bool = True
    ) -> None:
        """Collects the names and fields that are read. Fields under `default` or a test may be missing."""
        if depth > MAX_DEPTH:
            raise StepError(f"an expression is nested more than {MAX_DEPTH} deep")
        root, keys = _fields_of(node)
        if isinstance(root, nodes.Name):
            if root.ctx != "load":
                bound.add(root.name)
            elif root.name not in bound:
                self._variables.add(root.name)
                self.paths.append((as_written(root.name), *(() if guarded else keys)))
                self.unconditional += self.paths[-1:] if always else []
            return
        self.tested += _tested_by(node)
        self.numeric += _made_number_by(node)
        always = always and not isinstance(node, nodes.If | nodes.CondExpr | nodes.And | nodes.Or | nodes.For)
        children = list(node.iter_child_nodes())
        if isinstance(node, nodes.Filter | nodes.Test):
            kind, known = (
                ("test", _JINJA.tests) if isinstance(node, nodes.Test) else ("filter", _JINJA.filters)
            )
            if node.name not in known:
                names = listed(sorted(name for name in known if name[0].isalpha()), 60)
                raise StepError(f"there is no {kind} '{as_written(node.name)}'; the {kind}s are: {names}")
            guarded = guarded or node.name in ("default", "d", "defined", "undefined")
        elif isinstance(node, nodes.Call) and isinstance(node.node, nodes.Name) and node.node.name != "range":
            raise StepError(f"there is no function '{node.node.name}'; use a filter, as in `topics | length`")
        elif isinstance(node, nodes.For):
            self._scan(node.iter, bound, depth + 1, guarded, always)
            children, bound = [child for child in children if child is not node.iter], bound | {"loop"}
        elif isinstance(node, nodes.Assign):
            children.reverse()
        for child in children:
            self._scan(child, bound, depth + 1, guarded, always)

    @cached_property
    def _template(self) -> Template:
        return _JINJA.from_string(_AddLimits().visit(self._parse()).set_environment(_JINJA))

    def run(self, lookup: Callable[[str], object]) -> object:
        values: dict[str, object] = {"_parts": self._parts}
        for variable in self._variables:
            name = as_written(variable)
            try:
                values[variable] = as_named(name, lookup(name))
            except KeyError:
                values[variable] = StrictUndefined(hint=f"there is no name '{name}'")
        token = limits.set(RenderLimits())
        try:
            if self._lone:
                result = vars(self._template.make_module(values))["result"]
                if problem := excess(result):
                    raise StepError(f"its value {problem}")
                return as_json(result)
            return limits.get().charge(self._template.render(values))
        except Exception as error:  # whatever an expression raises is the template's fault
            kind, cause = StepError, str(error).replace("'NoneType'", "null")
            if isinstance(error, FieldOfText):
                kind, cause = FieldOfText, error.args[0]
            if isinstance(error, TypeError) and "'str'" in cause and re.search("'(int|float)'", cause):
                cause += "; `| float` makes a number of text"
            written = " ... ".join(part.written for part in self._parts if isinstance(part, Tag))
            raise kind(f"cannot render `{written[:120]}`: {cause}") from None
        finally:
            limits.reset(token)


def _fields_of(node: nodes.Node) -> tuple[nodes.Node, list[str]]:
    """Splits `a.b.c` into the node of `a` and the names of the fields."""
    keys = list[str]()
    while isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Const):
        keys.insert(0, str(node.arg.value))
        node = node.node
    return node, keys


def _tested_by(node: nodes.Node) -> list[tuple[str, ...]]:
    """The path whose presence a node asks about, if it does."""
    match node:
        case nodes.Test(name="defined" | "undefined"):
            return _path_of(node.node)
        case nodes.Compare(
            expr=nodes.Const(value=str(key)),
            ops=[nodes.Operand(op="in" | "notin", expr=nodes.Name(name="input"))],
        ):
            return [("input", key)]
    return []


def _made_number_by(node: nodes.Node) -> list[tuple[str, ...]]:
    if not (isinstance(node, nodes.Filter) and node.name in ("float", "int")):
        return []
    given = node.node
    while isinstance(given, nodes.Filter) and given.name in ("default", "d", "trim"):
        given = given.node
    return _path_of(given) if given else []


def _path_of(node: nodes.Node) -> list[tuple[str, ...]]:
    """A path that starts with no name starts with an empty one."""
    root, keys = _fields_of(node)
    return [(as_written(root.name) if isinstance(root, nodes.Name) else "", *keys)]


def _filtered(name: str, node: nodes.Node, *args: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(args), [], None, None, lineno=node.lineno)


class _AddLimits(NodeTransformer):
    """Rewrites a template so that all it builds, writes or loops over counts towards its limits."""

    def generic_visit(self, node: nodes.Node, *args: object, **kwargs: object) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.Output | nodes.Concat):
            node.nodes = [_filtered("_text", child) for child in node.nodes]
        elif isinstance(node, nodes.Mul):
            node.left, node.right = (
                side if isinstance(side, nodes.Const) else _filtered("_factor", side)
                for side in (node.left, node.right)
            )
        elif isinstance(node, nodes.For):
            node.iter = _filtered("_loop", node.iter)
        elif isinstance(node, nodes.Getitem) and isinstance(node.arg, nodes.Slice):
            ends = (node.arg.start, node.arg.stop, node.arg.step)
            return _filtered("_slice", node.node, *(end or nodes.Const(None) for end in ends))
        elif isinstance(node, nodes.List | nodes.Dict | nodes.Tuple) and getattr(node, "ctx", "") != "store":
            return _filtered("_charge", node)
        return node
