"""The arguments that several commands take, and their meaning."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from tuppence.cli.streams import output_to_stderr
from tuppence.cli.terminal import warn
from tuppence.errors import UsageError
from tuppence.json_types import Json
from tuppence.times import parse_age

if TYPE_CHECKING:
    from tuppence.cluster.placement import Placement
    from tuppence.workflow.definition import Definition, Overrides

MAX_INPUT_BYTES = 32_000_000
MAX_ENV_BYTES = 1_000_000


def typed(argument: str) -> str:
    """An argument as valid text. In a locale that is not UTF-8, Python gives other bytes as surrogates."""
    return argument.encode(errors="surrogateescape").decode(errors="replace")


def typed_if_given(argument: str | None) -> str | None:
    return argument and typed(argument)


WorkflowFile = Annotated[
    Path, Argument(metavar="WORKFLOW", help="A workflow file, or a folder with workflow.yaml.")
]
WorkflowId = Annotated[
    str | None, Option("--workflow", metavar="ID", callback=typed_if_given, help="Only this workflow's.")
]
RunId = Annotated[str, Argument(metavar="RUN", callback=typed, help="A run's id.")]
Input = Annotated[str | None, Argument(metavar="[INPUT]", help="The run's input, as text.")]
InputJson = Annotated[str | None, Option(metavar="JSON", help="The run's input, as JSON.")]
InputFile = Annotated[
    str | None, Option(metavar="FILE", help="Read the input from a UTF-8 file; - is stdin.")
]
Files = Annotated[
    list[str] | None,
    Option(
        "--file",
        metavar="[NAME=]FILE",
        help="An image or a PDF, which steps read as input.file or input.NAME.",
    ),
]
Configs = Annotated[
    list[Path] | None, Option("--config", metavar="FILE", help="A configuration file; later ones win.")
]
Models = Annotated[
    list[str] | None,
    Option("--model", metavar="[ALIAS=]MODEL", help="Set a model alias, by default `default`."),
]
Assign = Annotated[list[str] | None, Option("--assign", metavar="STEP=MODEL", help="Set one step's model.")]
Vars = Annotated[list[str] | None, Option("--var", metavar="K=V", help="Set a variable.")]
Attributes = Annotated[
    list[str] | None, Option("--attribute", metavar="K=V", help="Label the calls, for `costs --by`.")
]
Budget = Annotated[float | None, Option(metavar="USD", help="The most that the run may spend in all.")]
Conversation = Annotated[str | None, Option(metavar="ID", help="The conversation that this is a turn of.")]
EnvFile = Annotated[Path | None, Option(metavar="FILE", help="Load keys from a file of NAME=VALUE lines.")]
Db = Annotated[
    str | None, Option(metavar="PATH_OR_URL", help="The store. Default: TUPPENCE_DB, or your data folder.")
]
Retention = Annotated[
    str | None, Option(metavar="AGE", help="Every hour, prune what is older than this, such as 30d.")
]
LogFormat = Annotated[
    Literal["text", "json"], Option(metavar="text|json", help="The form of the log's lines.")
]
Temporal = Annotated[
    str | None, Option(metavar="HOST:PORT", help="Execute on the workers of this Temporal server.")
]
Namespace = Annotated[
    str | None,
    Option(metavar="NAME", help="Temporal's namespace. Default: TEMPORAL_NAMESPACE, or `default`."),
]
TaskQueue = Annotated[
    str | None,
    Option(metavar="NAME", help="Temporal's task queue. Default: TEMPORAL_TASK_QUEUE, or `tuppence`."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Print only the final output.")]


def pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    found = {}
    for item in given or ():
        name, equals, value = typed(item).partition("=")
        if not equals or not name.strip():
            raise UsageError(f"{flag} takes NAME=VALUE, and {item[:80]!r} is not")
        found[name.strip()] = value
    return found


def age(flag: str, text: str) -> float:
    if (seconds := parse_age(text)) is None:
        raise UsageError(f"{flag} takes an age such as 90m, 12h, 30d or 2w, and {text[:40]!r} is not")
    return seconds


def retention(given: str | None) -> float | None:
    seconds = None if given is None else age("--retention", given)
    if seconds is not None and seconds < 3600:  # 0 may be meant as no limit, and 6m as six months
        raise UsageError(f"--retention is at least 1h, and {given} is less. Leave it out to keep everything")
    return seconds


def overrides(
    configs: list[Path] | None,
    models: list[str] | None,
    assign: list[str] | None,
    variables: list[str] | None,
    under: "Overrides | None" = None,
) -> "Overrides":
    from tuppence.workflow.definition import Overrides

    under = under or Overrides()
    aliased = [model if "=" in model.partition(":")[0] else f"default={model}" for model in models or ()]
    return Overrides(
        configs=(*under.configs, *map(str, configs or ())),
        models={**under.models, **pairs("--model", aliased)},
        assign={**under.assign, **pairs("--assign", assign)},
        variables={**under.variables, **pairs("--var", variables)},
    )


def load(workflow: Path, laid_over: "Overrides", import_code: bool = True) -> "Definition":
    from tuppence.workflow import loading

    with output_to_stderr():  # the user's modules may print as they are imported
        definition = loading.load(workflow, laid_over, import_code=import_code)
    for notice in definition.notices:
        warn(f"note: {notice}")
    return definition


def load_env(file: Path | None) -> None:
    """Loads a file of keys. A variable that is already set keeps its value, unless that is empty."""
    if file:
        from io import StringIO

        from dotenv.parser import parse_stream

        found = {}
        for entry in parse_stream(StringIO(read_text(str(file), MAX_ENV_BYTES, "a file of keys"))):
            text = entry.original.string  # never shown: it may hold a key
            if entry.error or "\0" in text or "=" in (entry.key or ""):
                line = entry.original.line + text.removesuffix(text.lstrip()).count("\n")
                raise UsageError(f"{file}:{line}: write NAME=VALUE, and close any quote")
            if entry.key:
                found[entry.key] = entry.value
        os.environ.update({name: value for name, value in found.items() if value and not os.getenv(name)})


def run_input(
    text: str | None, as_json: str | None, file: str | None, files: list[str] | None = None
) -> object:
    """The run's input. With files it is an object, in which a text becomes the field `text`."""
    from tuppence.files.file import File, beside

    input = text_or_json("input", "as an argument", text, as_json, file)
    fields: dict[str, list[File]] = {}
    for item in files or ():
        name, equals, path = item.partition("=")
        if not (equals and re.fullmatch(r"[\w -]+", name)) or os.path.exists(item):
            name, path = "file", item
        fields.setdefault(name, []).append(File(path))
    return beside(input, fields) if fields else input


def text_or_json(name: str, as_text: str, text: str | None, as_json: str | None, file: str | None) -> Json:
    """A value from whichever of its three flags was given."""
    if sum(source is not None for source in (text, as_json, file)) > 1:
        raise UsageError(f"give the {name} in one way: {as_text}, with --{name}-json, or with --{name}-file")
    if file is not None:
        text = read_text(file, MAX_INPUT_BYTES, f"an {name}")
        return _json(text, file) if file.lower().endswith(".json") else text
    return typed(text or "") if as_json is None else _json(typed(as_json), f"--{name}-json")


def placement(temporal: str | None, namespace: str | None, task_queue: str | None) -> "Placement | None":
    """Only the flag sends work to a cluster: TEMPORAL_ADDRESS may be set for other programs."""
    if temporal is None:
        if namespace or task_queue:
            raise UsageError("--namespace and --task-queue go with --temporal HOST:PORT")
        return None
    from tuppence.cluster.client import placement_for

    return placement_for(temporal, namespace, task_queue)


def existing(db: str | None) -> str | None:
    """For a command that only looks up runs: a mistyped path must not make an empty database."""
    from tuppence.store.database.location import locate

    named = db or os.environ.get("TUPPENCE_DB")
    if named and "://" not in locate(named) and named != ":memory:" and not Path(named).expanduser().exists():
        raise UsageError(f"there is no database at {named}")
    return db


def command(words: str, db: str | None) -> str:
    """A command for the user to copy. A database's URL may hold a password, so it is not repeated."""
    return f"tuppence {words}" + (f" --db {'URL' if '://' in db else shlex.quote(db)}" if db else "")


def read_text(file: str, most: int, what: str) -> str:
    from tuppence.workflow.documents import decoded

    with open(sys.stdin.fileno() if file == "-" else file, "rb", closefd=file != "-") as source:
        data = source.read(most + 1)
    if len(data) > most:
        raise UsageError(f"{file}: {what} is at most {most:,} bytes")
    try:
        if data.startswith(b"%PDF-"):  # some are all ASCII
            raise UsageError(f"{file} is a PDF, not text. Give it to a run with --file")
        return decoded(data)
    except UnicodeDecodeError:
        if data.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF8", b"RIFF")):
            raise UsageError(f"{file} is an image, not text. Give it to a run with --file") from None
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8") from None


def _json(text: str, name: str) -> Json:
    from tuppence.workflow.values import MAX_DEPTH, excess

    def refuse(word: str) -> None:
        raise ValueError(f"it has {word}; write a number or null")

    try:
        value: Json = json.loads(text, parse_constant=refuse)
    except ValueError as error:
        raise UsageError(f"{name} is not valid JSON: {error}") from None
    except RecursionError:
        raise UsageError(f"{name} is nested more than {MAX_DEPTH} deep") from None
    if too := excess(value):
        raise UsageError(f"{name} {too}")
    return value
