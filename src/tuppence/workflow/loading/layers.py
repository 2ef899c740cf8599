"""Lays configuration files and the caller's overrides over a workflow's data, before it is validated."""

import json
import os
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tuppence.errors import Fault
from tuppence.providers import registry
from tuppence.workflow.budgets import MAX_BUDGETS, Budget
from tuppence.workflow.documents import Map, Place, Seq
from tuppence.workflow.fields import json_value
from tuppence.workflow.findings import FILL_OR_REMOVE, LOADER_ONLY, suggest, unknown_key
from tuppence.workflow.values import excess, kind_of, listed

SECTIONS = ("models", "prices", "routers", "agents", "tools", "variables", "assign")
BUDGETS = ("budget", "daily_budget")
_HOLD_MODELS = ("model", "fallbacks", "choices", "default", "cascade", "agree", "otherwise", "teacher")
_SHARES_NAMES_WITH = {"models": "routers", "routers": "models"}  # one name cannot be in both


Slot = tuple[Any, Any]  # a mapping or a list, and a key in it


def fault_at(place: Place | None, message: str, hint: str | None = None) -> Fault:
    file, line = place or (None, None)
    return Fault(message, file, line, hint)


def unknown_key_in(holder: Map, key: str, known: Iterable[str]) -> Fault:
    finding = unknown_key((key,), known)
    return fault_at(holder.places.get(key), finding.message, finding.hint)


def members(value: object) -> list[Map]:
    """The mappings in a section or a list. Validation reports any other member."""
    found = value.values() if isinstance(value, Map) else value if isinstance(value, Seq) else ()
    return [member for member in found if isinstance(member, Map)]


def steps_in(data: Map, included: bool = False) -> Iterator[tuple[str, Map]]:
    """Every step and its place, with those of the workflows that it has `included` if asked."""
    stack = [("", data)]
    while stack:
        prefix, holder = stack.pop()
        for step in members(holder.get("steps")) if isinstance(holder.get("steps"), Seq) else ():
            place = f"{prefix}{step.get('id')}"
            yield place, step
            inner = step.get("workflow") if included else None
            stack.append((f"{place}/", inner if isinstance(inner, Map) else step))


def _slots(holder: Map, key: str) -> list[Slot]:
    inner = holder.get(key)
    if isinstance(inner, Seq):
        return [(inner, index) for index in range(len(inner))]
    if isinstance(inner, Map) and key in (*SECTIONS, "choices"):
        return [(inner, name) for name in inner]
    return [] if inner is None else [(holder, key)]


def model_slots(data: Map) -> Iterator[Slot]:
    """Everywhere that a model stands in one file's data."""
    stack = [slot for key in ("models", "routers", "assign") for slot in _slots(data, key)]
    agents = [*members(data.get("agents")), *(step for _, step in steps_in(data))]
    while agents:
        agent = agents.pop()
        stack += _slots(agent, "model")
        agents += [inner for key in ("agent", "tools") for holder, at in _slots(agent, key)
                   if isinstance(inner := holder[at], Map)]  # fmt: skip
        agents += [agent["tools"]] if isinstance(agent.get("tools"), Map) else []
    while stack:
        yield (slot := stack.pop())
        if isinstance(ref := slot[0][slot[1]], Map):
            stack += [inner for key in _HOLD_MODELS for inner in _slots(ref, key)]


def absolute(path: str | os.PathLike[str], folder: str | Path = "") -> str:
    return os.path.abspath(os.path.join(folder, os.path.expanduser(path)))


def anchor_models(data: Map, folder: Path) -> None:
    """Makes the paths of GGUF files, fitted routers and encoders absolute."""
    for holder, key in model_slots(data):
        ref = holder[key]
        if isinstance(ref, Map) and isinstance(ref.get("learned"), str | Path):
            ref["learned"] = absolute(ref["learned"], folder)
        elif isinstance(ref, Map) and str(ref.get("encoder")).startswith((".", "~")):
            ref["encoder"] = absolute(str(ref["encoder"]), folder)
        elif isinstance(ref, str):
            provider, _, name = ref.partition(":")
            if (paths := registry.named(provider).path_names) and paths.match(name):
                holder[key] = f"{provider}:{absolute(name, folder)}"


def anchor_tools(config: Map, folder: Path) -> None:
    """Ties a configuration file's tools to its own folder: a run knows only the workflow's."""
    for tools, name in _slots(config, "tools"):
        holder, key = (tools[name], "call") if isinstance(tools[name], Map) else (tools, name)
        if isinstance(ref := holder.get(key) if isinstance(holder, Map) else None, str):
            module, _, function = ref.rpartition(":")
            if module.endswith(".py") or ("." not in module and os.path.isfile(folder / f"{module}.py")):
                holder[key] = f"{absolute(module.removesuffix('.py'), folder)}.py:{function}"
        if key == "call" and isinstance(command := holder.get("mcp"), str | Seq) and "://" not in command:
            try:
                words = shlex.split(command) if isinstance(command, str) else command
            except ValueError:
                continue  # validation reports the open quote
            beside = {word for word in words if isinstance(word, str) and os.path.isfile(folder / word)}
            holder["mcp"] = [absolute(word, folder) if str(word) in beside else word for word in words]


def check_budgets(data: Map, faults: list[Fault]) -> Seq:
    """One file's entries of `budgets`, after the checks that need to know which file they came from."""
    entries, place = data.get("budgets", Seq()), data.places.get("budgets")
    if not isinstance(entries, Seq) or len(entries) > MAX_BUDGETS:
        message = f"`budgets` must be a list of up to {MAX_BUDGETS:,} entries"
        faults.append(fault_at(place, message, "write `budgets: [{limit: 5, per: day}]`"))
        del data["budgets"]
        return Seq()
    names = set[str]()
    for entry in members(entries):
        for key in LOADER_ONLY & entry.keys():
            faults.append(unknown_key_in(entry, key, Budget.model_fields))
            del entry[key]
        for key in ("each", "where", "required"):  # ignoring one would change whom the budget binds
            if entry.get(key, "") is None and key in entry.places:
                faults.append(fault_at(entry.places[key], f"`{key}` is empty", FILL_OR_REMOVE))
        if (name := _name_of(entry)) in names:
            faults.append(fault_at(entry.places.get("name"), f"two budgets are called '{name}'"))
        names.update([name] if name else [])
    return entries


def _name_of(entry: object) -> str | None:
    return str(entry["name"]) if isinstance(entry, Map) and entry.get("name") is not None else None


def _add_budgets(data: Map, added: Seq, file: str) -> None:
    """A configuration's entries join those so far. One with a name replaces an earlier configuration's."""
    before, names, joined = data.get("budgets") or Seq(), {*map(_name_of, added)} - {None}, Seq()
    for entry in members(added):
        entry["file"] = file
    for entries in (before, added):
        for index, entry in enumerate(entries):
            if entries is added or not (_name_of(entry) in names and "file" in entry):
                if index in entries.places:
                    joined.places[len(joined)] = entries.places[index]
                joined.append(entry)
    data["budgets"] = joined


def lay_over(data: Map, config: Map, faults: list[Fault], file: str | Path = "") -> None:
    """A configuration's entries replace the workflow's by name."""
    for key, entries in list(config.items()):
        place = config.places.get(key)
        if key in (*BUDGETS, "notify"):
            data.take(config, key)
        elif key == "budgets":
            _add_budgets(data, check_budgets(config, faults), absolute(file))
        elif key == "gateway":  # it is no part of a workflow
            continue
        elif key not in SECTIONS:
            faults.append(unknown_key_in(config, key, (*SECTIONS, *BUDGETS, "budgets", "notify", "gateway")))
        elif isinstance(entries, Map):
            for name in entries:
                if key in _SHARES_NAMES_WITH and name not in config.peek(_SHARES_NAMES_WITH[key]):
                    data.section(_SHARES_NAMES_WITH[key]).pop(name, None)
                if key == "assign":  # the strongest is applied last, whether it names an id or a place
                    data.section(key).pop(name, None)
                data.section(key).take(entries, name)
        elif entries is not None:
            faults.append(fault_at(place, f"`{key}` must be keys and values"))


def typed_variables(given: Mapping[str, object], declared: Map, faults: list[Fault]) -> Map:
    """`--var` gives text, which becomes the kind of value that the workflow declares."""
    typed = Map()
    for name, value in given.items():
        typed[name] = value
        like = getattr(declared.get(name), "value", declared.get(name))
        if not isinstance(value, str) or not isinstance(like, int | float | list | dict):
            continue
        try:
            typed[name] = _like(like, value.strip())
        except (KeyError, ValueError, RecursionError):
            expected = kind_of(like) + (" in JSON" if isinstance(like, list | dict) else "")
            faults.append(Fault(f"the variable '{name}' must be {expected}, like its value in the workflow"))
    return typed


def _like(declared: object, text: str) -> object:
    """The text, read as the same kind of value as `declared`."""
    if isinstance(declared, list | dict):
        if kind_of(value := json.loads(text)) != kind_of(declared) or excess(value):
            raise ValueError(text)
        return json_value(value)
    if isinstance(declared, bool):
        return {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}[text.lower()]
    return int(text) if text.lstrip("+-").isdecimal() else json_value(float(text))


def assign(data: Map, faults: list[Fault], shared: Collection[str]) -> None:
    """Moves each entry of `assign` on to the step that it names, by its place or by an id that is unique.

    A name that is `shared` with a gateway may be a step of its apps.
    """
    assigned = data.section("assign")
    del data["assign"]
    steps = dict(steps_in(data, included=True)) if assigned else {}
    by_id: dict[str, list[str]] = {}
    for place in steps:
        by_id.setdefault(place.rpartition("/")[2], []).append(place)
    for name, model in assigned.items():
        written = assigned.places.get(name)
        places = [name] if name in steps else by_id.get(name, [])
        if model is None:
            faults.append(fault_at(written, f"`assign` gives no model for '{name}'"))
        elif len(places) == 1:
            steps[places[0]].put("model", model, written or (None, None))
        elif places:
            hint = f"name one by its place: {listed(places)}"
            faults.append(fault_at(written, f"`assign`: several steps are called '{name}'", hint))
        elif name not in shared:
            hint = suggest(name, steps, "steps")
            faults.append(fault_at(written, f"`assign`: there is no step '{name}'", hint))
