"""Reads a YAML or JSON file."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from tuppence.errors import Fault, WorkflowError
from tuppence.workflow.documents import MAX_ALIASED, MAX_DEPTH, Map, Measurer, Numeral, Seq, copied, decoded

MAX_BYTES = 16_000_000
MAX_VALUES = 2_000_000  # keys included

_CONSTANTS = {
    spelling: value
    for word, value in {"null": None, "true": True, "false": False, "~": None, "": None}.items()
    for spelling in (word, word.title(), word.upper())
}
# With a leading zero, digits are a code and not a number.
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]{0,99})(\.[0-9]*)?|(\.[0-9]+))([eE][-+]?[0-9]{1,2})?")
_ONE_BRACE = re.compile(r"(?<!\{)\{ *+\.?+([\w.-]{1,200}+) *+\}")
_CUT_OFF = re.compile(r" ++#(?:[0-9].*)?\{\{")  # as in `Fix issue #{{.input}}`
_COLON = re.compile(r"\s*+:")
_SEPARATOR = re.compile("[\x85\u2028\u2029]")  # libyaml ends a line at these, where an editor shows none
_SURROGATES = re.compile(r"\\\\|((?:\\u[dD][89a-fA-F][0-9a-fA-F]{2})++)")
_QUOTE = 'put the template in quotes, as in input: "{{.input}}"'


class Parsed(NamedTuple):
    """A file whose aliases still share their anchors' values, so nothing in it may be changed."""

    data: Map
    aliased: int  # what the aliases add

    def expanded(self) -> Map:
        data: Map = copied(self.data) if self.aliased else self.data
        return data


def read(path: Path, faults: list[Fault]) -> Map:
    """The file's mapping. Faults that leave the rest readable go to `faults`; others are raised."""
    return parse(path, faults).expanded()


def parse(path: Path, faults: list[Fault]) -> Parsed:
    import yaml
    from yaml.reader import ReaderError

    builder = _Builder(str(path), faults)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            builder.stop(f"the file is larger than {MAX_BYTES // 10**6} MB")
        text = decoded(content)
    except OSError as error:
        builder.stop(f"cannot read the file: {error.strerror}")
    except UnicodeDecodeError as error:
        builder.stop("the file is not UTF-8", content.count(b"\n", 0, error.start) + 1, "save it as UTF-8")
    if path.suffix.lower() == ".json" or re.match(r'\s*\{\s*"', text):
        text = _SURROGATES.sub(_join_surrogates, text.replace("\t", " "))  # YAML takes no tab as an indent

    try:
        # Only libyaml's events are used, so none of PyYAML's own types are: `no` stays text.
        data = builder.build(yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)), text)
    except yaml.MarkedYAMLError as error:  # not str(error): that quotes the line, perhaps a secret
        marks = [mark for mark in (error.context_mark, error.problem_mark) if mark]
        unclosed = "quoted scalar" in str(error.context) or "simple key" in str(error.context)
        lines = text.split("\n")
        line = min(marks[0 if unclosed else -1].line, len(lines) - 1)
        if "nesting depth" in str(error.problem):  # it looks ahead, so it may meet its own limit first
            builder.stop(f"values are nested more than {MAX_DEPTH} deep", line + 1)
        cause = ", ".join(part for part in (error.context, error.problem) if part)
        if (odd := _SEPARATOR.search(text)) and odd.start() < marks[-1].index:
            hint = f"replace the U+{ord(odd[0]):04X} that came with pasted text by a plain line break"
            if (first := text.count("\n", 0, odd.start())) + 2 >= line:
                builder.stop(f"this is not valid YAML: {cause}", first + 1, hint)
        builder.stop(f"this is not valid YAML: {cause}", line + 1, _hint(lines, line, cause))
    except ReaderError as error:
        line = text.count("\n", 0, text.find(chr(error.character))) + 1
        builder.stop("the file holds a control character", line, "save it as plain text, in UTF-8")
    except ValueError:  # a tag that is not UTF-8, say
        builder.stop("this is not valid YAML", builder.line)
    if not isinstance(data, Map | None):
        builder.stop("the file must hold keys and values, such as `id: support`", 1)
    return Parsed(data or Map(), builder.aliased)


def _join_surrogates(found: re.Match[str]) -> str:
    """Rewrites a surrogate pair, which is how JSON escapes an emoji, as YAML's single escape."""
    if not found[1]:
        return found[0]
    text = json.loads(f'"{found[1]}"').encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return "".join(f"\\U{ord(character):08x}" for character in text)


def _hint(lines: list[str], at: int, cause: str) -> str:
    line = lines[at]
    if line.startswith("```"):
        return "remove the Markdown fence around the text"
    if any(re.match(r"\s*(//|/\*)", near) for near in lines[max(at - 2, 0) : at + 1]):
        return "remove the comment that starts with // or /*, or start it with #"
    if re.match(r" *\t", line) or "tab character" in cause:
        return "use spaces, not tabs"
    for number in (at, at - 1):  # the parser may stumble only on the next line
        if number >= 0 and re.search(r"(^ *|[:-])\xa0", lines[number]):
            return f"line {number + 1} has a no-break space; type a plain space"
    if re.search(r"[:-]\s+\{[{%]", line):
        return _QUOTE
    if "Unicode character escape" in cause:
        return "write the character itself, not its escape"
    if "escape" in cause or "double-quoted" in cause:
        return "inside double quotes, write a backslash twice; or use single quotes"
    return "check the indentation and the quotes; text that holds `: ` must be in quotes"


@dataclass
class _OpenValue:
    """A mapping or a list that is being read."""

    value: Map | Seq
    line: int
    anchor: str | None
    key: tuple[object, int] | None = None
    template: bool = False
    bare: str | None = None  # a key that has been refused for having no colon
    merged: set[object] = field(default_factory=set)  # keys that came by `<<`, which a later one may replace


class _Builder:
    """Builds values from the parser's events, with no recursion and with YAML 1.2's few types."""

    def __init__(self, file: str, faults: list[Fault]) -> None:
        self.file, self.faults = file, faults
        self.line, self.end = 1, 0  # the current event's line, and where the previous event ended
        self.open: list[_OpenValue] = []
        self.anchors: dict[str, object] = {}
        self.values = self.aliased = 0
        self.measurer = Measurer()
        self.documents: list[object] = []

    def stop(self, message: str, line: int | None = None, hint: str | None = None) -> NoReturn:
        earlier = [fault for fault in self.faults if (fault.file, fault.line) != (self.file, line)]
        raise WorkflowError([*earlier, Fault(message, self.file, line, hint)]) from None

    def build(self, events: Iterable[Any], text: str) -> object:
        for event in events:
            kind, self.line = type(event).__name__, event.start_mark.line + 1
            tag = str(getattr(event, "tag", None) or "").replace("tag:yaml.org,2002:", "!!")
            if tag not in ("", "!!str", "!!int", "!!float", "!!bool", "!!null", "!!map", "!!seq"):
                self.stop("YAML tags are not supported", self.line, "put text that starts with ! in quotes")
            self._check_lost_text(kind, event, text)
            self.end = event.end_mark.index
            if kind == "ScalarEvent":
                is_key = self.open and isinstance(self.open[-1].value, Map) and not self.open[-1].key
                value = _scalar(event.value, bool(is_key or event.style or tag == "!!str"))
                self._add(value, self.line, event.anchor)
            elif kind == "AliasEvent":
                self._alias(event.anchor)
            elif kind in ("MappingStartEvent", "SequenceStartEvent"):
                if len(self.open) >= MAX_DEPTH:
                    self.stop(f"values are nested more than {MAX_DEPTH} deep", self.line)
                self.open.append(_OpenValue(Map() if kind[0] == "M" else Seq(), self.line, event.anchor))
            elif kind in ("MappingEndEvent", "SequenceEndEvent"):
                done = self.open.pop()
                # An unquoted template is already reported. "input" is a valid placeholder for it anywhere.
                self._add("input" if done.template else done.value, done.line, done.anchor)
        return self.documents[0] if self.documents else None

    def _check_lost_text(self, kind: str, event: Any, text: str) -> None:
        """Reports valid YAML that would send a model something other than what was written."""
        if kind == "MappingStartEvent" and (found := _ONE_BRACE.match(text, event.start_mark.index)):
            hint = f'a template has two braces and quotes, as in "{{{{.{found[1]}}}}}"'
            self.faults.append(
                Fault(f"YAML reads `{found[0]}` as a key with no value", self.file, self.line, hint)
            )
        elif kind == "ScalarEvent" and not event.style and _CUT_OFF.match(text, event.end_mark.index):
            message = "YAML reads ` #` and the template after it as a comment"
            self.faults.append(Fault(message, self.file, event.end_mark.line + 1, "put the text in quotes"))
        elif kind == "ScalarEvent" and not event.value and self.open and not _COLON.match(text, self.end):
            self._check_bare_key()

    def _check_bare_key(self) -> None:
        """Reports `{text: Hello, world}` or `{type:string}`, without quoting it: it may hold a secret."""
        key, line = self.open[-1].key or (None, 0)
        in_template = any(isinstance(outer.value, Map) and not outer.key for outer in self.open[-2:-1])
        reported = any((fault.file, fault.line) == (self.file, line) for fault in self.faults[-1:])
        if isinstance(key, str) and not (in_template or reported):
            hint = "put a space after the colon" if ":" in key else "put text that holds a comma in quotes"
            message = "YAML reads some text between { and } as a key with no value"
            self.faults.append(Fault(message, self.file, line, hint))
            self.open[-1].bare = key

    def _alias(self, name: str) -> None:
        if name not in self.anchors:
            self.stop("an alias has no anchor before it", self.line, "put text that starts with * in quotes")
        size, depth = self.measurer.size_and_depth(value := self.anchors[name])
        self.aliased += size
        if self.aliased > MAX_ALIASED:
            self.stop(f"aliases add more than {MAX_ALIASED:,} values to the file", self.line)
        if len(self.open) + depth - 1 > MAX_DEPTH:
            self.stop(f"values are nested more than {MAX_DEPTH} deep", self.line)
        self._add(value, self.line, None)

    def _add(self, value: object, line: int, anchor: str | None) -> None:
        self.values += 1
        if self.values > MAX_VALUES:
            self.stop(f"the file holds more than {MAX_VALUES:,} keys and values", line)
        if anchor:
            self.anchors[anchor] = value
        if not self.open:
            if value is not None and self.documents:
                self.stop("the file holds a second document", line, "remove the `---` above this line")
            self.documents += [] if value is None else [value]
        elif isinstance((parent := self.open[-1]).value, Seq):
            parent.value.places[len(parent.value)] = self.file, line
            parent.value.append(value)
        elif not parent.key:
            parent.key = value, line
        else:
            (key, line), parent.key = parent.key, None
            self._entry(parent, key, value, line)

    def _entry(self, parent: _OpenValue, key: object, value: object, line: int) -> None:
        mapping = parent.value
        assert isinstance(mapping, Map)
        merged = value if isinstance(value, Seq) else [value]
        maps = [other for other in merged if isinstance(other, Map)]
        if not isinstance(key, str):
            parent.template = True
            self.faults.append(Fault("YAML reads `{{` without quotes as a mapping", self.file, line, _QUOTE))
        elif key == "<<" and len(maps) == len(merged):
            for other in reversed(maps):
                for name in other:
                    if name in parent.merged or name not in mapping:
                        mapping.take(other, name)
                        parent.merged.add(name)
        elif key in mapping and key not in parent.merged:
            hint = f"it is also on line {mapping.places[key][1]}; keep one of them"
            self.faults.append(Fault(f"the key '{key}' is given twice", self.file, line, hint))
        elif key != parent.bare:
            mapping.put(key, value, (self.file, line))
            parent.merged.discard(key)


def _scalar(text: str, quoted: bool) -> object:
    if quoted:
        return text
    if number := _NUMBER.fullmatch(text):
        value = float(text) if any(number.groups()) else int(text)
        return value if str(value) == text else Numeral(value, text)
    return _CONSTANTS.get(text, text)
