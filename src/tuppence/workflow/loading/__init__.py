"""Builds a checked definition from a file, or from the Python API's data.

`reading` parses the files, `layers` applies configuration and overrides, and `validation` makes the
definition or reports every fault. `goagent` converts GoAgent's server.yaml to a configuration.
"""

import gc
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from tuppence.errors import Fault, WorkflowError
from tuppence.workflow.checks import check
from tuppence.workflow.definition import KINDS, NO_OVERRIDES, Definition, Overrides
from tuppence.workflow.documents import Map, copied
from tuppence.workflow.findings import FILL_OR_REMOVE, LOADER_ONLY
from tuppence.workflow.frozen import as_data
from tuppence.workflow.loading import goagent, layers
from tuppence.workflow.loading.expansion import (
    HANDED_DOWN,
    MAX_NESTING,
    MAX_STEPS,
    Expansion,
    too_many_steps,
    workflow_file,
)
from tuppence.workflow.loading.layers import absolute, fault_at, steps_in
from tuppence.workflow.loading.validation import validate
from tuppence.workflow.reading import parse

_PLACEHOLDER = re.compile(r"(?<!\{)\$?\{\.?(([\w-]++)[\w.-]*+)\}(?!\})")


@contextmanager
def _gc_paused() -> Iterator[None]:
    """Pauses garbage collection. Loading makes many objects and little garbage, so it would waste time."""
    # If another thread's load has paused it, that load turns it on again. Disabling here could undo that.
    if collecting := gc.isenabled():
        gc.disable()
    try:
        yield
    finally:
        if collecting:
            gc.enable()


@_gc_paused()
def load(
    path: str | os.PathLike[str], overrides: Overrides = NO_OVERRIDES, *, import_code: bool = True
) -> Definition:
    """The workflow in a file, or in a folder's workflow.yaml, with its configuration applied.

    Its Python modules are imported, so that a bad `call` is found now, unless `import_code` is false.
    """
    loader, file = _Loader(import_code), workflow_file(absolute(path))
    data = loader.workflow(file)
    server, own = file.with_name("server.yaml"), file.with_name("tuppence.yaml")
    beside = [server] if goagent.is_server_file(server) else []
    return loader.finish(data, [*beside, *([own] if own.is_file() else [])], overrides)


@_gc_paused()
def build(data: Mapping[str, object], overrides: Overrides = NO_OVERRIDES) -> Definition:
    """The workflow that `data` describes. It has a file's keys, and may hold live objects."""
    loader, tree = _Loader(), _from_python(data)
    loader.prepare(tree, Path.cwd())
    return loader.finish(tree, [], overrides)


@_gc_paused()
def extend(definition: Definition, steps: Sequence[Mapping[str, object]]) -> Definition:
    """The workflow with more steps."""
    loader, data, added = _Loader(), _from_python(definition), _from_python({"steps": steps})
    loader.prepare(added, Path.cwd())
    data["steps"] += added["steps"]
    loader.expand(data)
    return validate(data, loader.faults, check, Definition)


def _from_python(value: object) -> Map:
    try:
        data: Map = copied(as_data(value))
    except RecursionError:
        raise WorkflowError([Fault("the workflow's data holds itself, or is nested too deeply")]) from None
    return data


def _single_brace_notices(data: Map) -> Iterator[str]:
    """Warns of `{input}`, which other tools fill in. It is not a fault: the text may be intended."""
    steps = [step for _, step in steps_in(data)]
    names = {"input", "item", "previous", *data.peek("variables"), *(str(step.get("id")) for step in steps)}
    for holder in (*steps, *layers.members(data.get("agents"))):
        for key in ("input", "instructions"):
            for found in _PLACEHOLDER.finditer(text) if isinstance(text := holder.get(key), str) else ():
                if found[2] in names:
                    message = f"{found[0]} is sent as it stands; to fill it in, write {{{{.{found[1]}}}}}"
                    yield str(fault_at(holder.places.get(key), message))


class _Loader:
    def __init__(self, import_code: bool = True) -> None:
        self.import_code = import_code
        self.faults: list[Fault] = []
        self.files: dict[Path, Map] = {}
        self.expansion = Expansion(self.faults)
        self.size = self.aliased = 0
        self.looped = False

    def refuse(self, holder: Map, key: str, message: str, hint: str | None = None) -> None:
        self.faults.append(fault_at(holder.places.get(key), message, hint))
        del holder[key]

    def read(self, file: Path) -> Map:
        if file in self.expansion.parsed:
            parsed, faults = self.expansion.parsed.pop(file)
            self.faults += faults
        else:
            parsed = parse(file, self.faults)
        self.aliased += parsed.aliased
        data = parsed.expanded()
        for holder, key in list(layers.model_slots(data)):
            if isinstance(model := holder[key], Map) and "key_file" in model:
                self.refuse(model, "key_file", "unknown key 'key_file'", "name a key with `api_key_env`")
        for key in layers.BUDGETS:
            if data.get(key, 0) is None:
                self.refuse(data, key, f"`{key}` is empty", "give an amount in dollars, or remove the key")
        return data

    def workflow(self, file: Path) -> Map:
        if file not in self.files:
            data = self.files[file] = self.read(file)
            if not data:
                raise WorkflowError([*self.faults, Fault("the file is empty", file=str(file))])
            for _, step in steps_in(data):
                # Ignoring one of these when it is empty could run a step, or call a model, by mistake.
                for key in (*KINDS, "when", "for_each", "edit"):
                    if step.get(key, "") is None:
                        self.refuse(step, key, f"`{key}` is empty", FILL_OR_REMOVE)
                if not isinstance(step.get("workflow", ""), str):
                    self.refuse(step, "workflow", "`workflow` must be a file", "write inner steps as `steps`")
            self.prepare(data, file.parent)
            data.setdefault("id", file.parent.name if file.stem == "workflow" else file.stem)
            data["file"] = str(file)
        return self.files[file]

    def prepare(self, data: Map, folder: Path) -> None:
        """Refuses the loader's own keys, renames `agent_type`, and makes paths absolute from `folder`."""
        for key in [key for key in data if key in LOADER_ONLY or key == "assign"]:
            self.faults.append(layers.unknown_key_in(data, key, Definition.model_fields))
            del data[key]
        for _, step in steps_in(data):
            if "agent_type" in step and step.get("agent") is not None:
                self.refuse(
                    step, "agent_type", "`agent_type` is another name for `agent`", "keep one of them"
                )
            elif "agent_type" in step:
                step.rename("agent_type", "agent")
            if isinstance(step.get("workflow"), str | os.PathLike):
                step["workflow"] = workflow_file(absolute(step["workflow"], folder))
        layers.check_budgets(data, self.faults)
        layers.anchor_models(data, folder)
        data["folder"] = str(folder)

    def finish(self, data: Map, beside: list[Path], overrides: Overrides) -> Definition:
        given = _from_python(overrides)
        configs = given["configs"] = [absolute(config) for config in overrides.configs]
        layers.anchor_models(given, Path.cwd())
        data["overrides"] = copied(given)

        server, has_gateway = None, False
        for file in [*beside, *map(Path, configs)]:
            config = self.read(file)
            if goagent.is_server(config):
                server = goagent.ServerConfig(config, file, self.faults)
                config = server.configuration()
            layers.anchor_models(config, file.parent)
            if str(file.parent) != data["folder"]:
                layers.anchor_tools(config, file.parent)
            layers.lay_over(data, config, self.faults, file)
            has_gateway |= "gateway" in config
        shared = data.peek("assign").keys() - overrides.assign.keys() if has_gateway else set()
        declared = {*data.peek("variables")}, {*data.peek("models"), *data.peek("routers")}
        for layer in self._caller_layers(data, given):
            layers.lay_over(data, layer, self.faults)
        if server:
            server.adapt(data)

        self.expand(data)
        layers.assign(data, self.faults, shared)
        if notice := next(_single_brace_notices(data), None):
            data["notices"] = [*data.get("notices", ()), notice]
        return validate(data, self.faults, lambda found: check(found, self.import_code, declared), Definition)

    def _caller_layers(self, data: Map, given: Map) -> Iterator[Map]:
        """Yields the last layers of configuration: TUPPENCE_MODEL, then the caller's overrides."""
        if model := os.environ.get("TUPPENCE_MODEL", "").strip():
            layer = copied({"models": {"default": model}})
            layer["models"].places["default"] = "TUPPENCE_MODEL", None
            layers.anchor_models(layer, Path.cwd())
            yield layer
        del given["configs"]
        given["variables"] = layers.typed_variables(
            given.peek("variables"), data.peek("variables"), self.faults
        )
        for key, flag in {"models": "--model", "assign": "--assign", "variables": "--var"}.items():
            given.peek(key).places.update(dict.fromkeys(given.peek(key), (flag, None)))
        yield given

    def expand(self, data: Map) -> None:
        if any("workflow" in step for _, step in steps_in(data)):
            self.expansion.check(data, self.aliased)
        self.include(data, ())

    def include(self, data: Map, outer: tuple[str, ...], depth: int = 0) -> None:
        """Reads each `workflow: FILE` into its step, and hands the outer models, prices and routers down."""
        chain = (*outer, os.path.realpath(data["file"])) if data.get("file") else outer
        for place, step in steps_in(data):
            self.size += 1
            level = depth + place.count("/")
            if self.size > MAX_STEPS or level > MAX_NESTING:
                limit = f"{MAX_NESTING} levels of" if level > MAX_NESTING else f"{MAX_STEPS:,}"
                raise WorkflowError([*self.faults, too_many_steps(step, limit)])
            if isinstance(file := step.get("workflow"), Path):
                self._read_into(step, file, chain)
            if isinstance(inner := step.get("workflow"), Map):
                shared = {key: data.peek(key) for key in HANDED_DOWN}
                self.size += sum(len(section) for section in shared.values()) // 10
                layers.lay_over(inner, copied(shared), self.faults)
                self.include(inner, chain, level + 1)

    def _read_into(self, step: Map, file: Path, chain: tuple[str, ...]) -> None:
        if (real := os.path.realpath(file)) in chain:
            loop = " -> ".join(Path(link).name for link in (*chain[chain.index(real) :], real))
            self.refuse(step, "workflow", f"a workflow includes itself: {loop}")
            self.looped = True
        elif self.looped and file in self.files:  # files that all include each other have no end of paths
            del step["workflow"]
        elif not os.path.isfile(file):
            self.refuse(
                step, "workflow", f"there is no file {file}", "a path is relative to the file it is in"
            )
        else:
            try:
                step["workflow"] = copied(self.workflow(file))
                return
            except WorkflowError as error:
                self.faults[:] = error.faults
                del step["workflow"]
        step["output_schema"] = {}  # its output is unknown, so let templates read any field
