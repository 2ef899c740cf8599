"""GoAgent's server.yaml, translated at load time so that nothing else knows of it."""

import re
from pathlib import Path

from tuppence.errors import Fault, StepError, WorkflowError
from tuppence.workflow.definition import KINDS
from tuppence.workflow.documents import Map, copied
from tuppence.workflow.fields import text
from tuppence.workflow.findings import suggest
from tuppence.workflow.key_file import from_environment, written_key
from tuppence.workflow.loading.layers import fault_at, members, steps_in
from tuppence.workflow.reading import read
from tuppence.workflow.templates import names_in

_PROVIDERS = ("ollama", "openai", "openrouter", "anthropic")
_FORMATS = ("simple", "table", "json")
_USED = ("llm", "api", "agents", "prompts", "output")
_SLOTS = ("category", "input", "requirements")


def is_server(config: Map) -> bool:
    agents = config.peek("agents")
    return "llm" in config or isinstance(agents.get("sub"), list) or "id" in agents.peek("leader")


def is_server_file(file: Path) -> bool:
    """Whether a server.yaml is GoAgent's. An unreadable one counts as such, so that its fault is shown."""
    try:
        return file.is_file() and is_server(read(file, []))
    except WorkflowError:
        return True


def _literal(words: object) -> str:
    """Text escaped so that a template shows it as it is."""
    return re.sub(r"\{(?=[{%])", '{{ "{" }}', str(text(words)))


class ServerConfig:
    def __init__(self, config: Map, file: Path, faults: list[Fault]) -> None:
        self.config, self.file, self.faults = config, file, faults
        self.llm, self.api, section = config.peek("llm"), config.peek("api"), config.peek("agents")
        self.leader = section.peek("leader")
        for holder, key in [*((config, key) for key in _USED), (section, "leader")]:
            if not isinstance(holder.get(key), Map | None):
                self.refuse(holder, key, f"`{key}` must be keys and values")

        # A step's `agent_type` matches an id, else the first agent of that type.
        agents = members(section.get("sub"))
        self.agents = {str(agent["type"]): agent for agent in reversed(agents) if agent.get("type")}
        if self.leader:
            self.agents.setdefault("leader", self.leader)
        self.agents |= {str(agent["id"]): agent for agent in (self.leader, *agents) if agent.get("id")}

    def refuse(self, holder: Map, key: str, message: str, hint: str | None = None) -> None:
        place = holder.places.get(key, (str(self.file), None))
        self.faults.append(fault_at(place, message, hint))

    def configuration(self) -> Map:
        """The default model and the agents, as a configuration file would give them."""
        layer = Map()
        if model := self._model():
            layer.section("models").put("default", model, self.config.places.get("llm"))
        for key, agent in self.agents.items():
            name = agent.get("name") or f"the {agent.get('type', 'leader')} agent"
            field = f", a specialist in {_literal(agent['category'])}" if agent.get("category") else ""
            settings = {"name": agent.get("id", key), "instructions": f"You are {_literal(name)}{field}."}
            layer.section("agents").put(key, copied(settings), agent.places.get("id"))
        return layer

    def _model(self) -> Map | None:
        provider, name, url = (
            from_environment(key) or self.llm.get(key) for key in ("provider", "model", "base_url")
        )
        if not (provider or name):
            return None
        if (provider := str(provider or "ollama").lower()) not in _PROVIDERS:
            hint = suggest(provider, _PROVIDERS, "providers")
            self.refuse(self.llm, "provider", f"unknown provider '{provider}'", hint)
            return None
        if not name:
            self.refuse(self.config, "llm", "`llm` names no `model`")
            return None
        model = Map()
        if url := str(url or "").rstrip("/"):
            if provider == "openai" and not re.match(r"https://api\.openai\.com(/|$)", url):
                provider = "compatible"
            if provider == "openai" and not url.endswith("/v1"):
                url += "/v1"
            model.put("base_url", url, self.llm.places.get("base_url"))
        model.put("model", f"{provider}:{name}", self.llm.places.get("model"))
        if self.llm.get("temperature") is not None:
            model.take(self.llm, "temperature")
        if self.llm.get("max_tokens"):
            model.take(self.llm, "max_tokens")
        if from_environment("api_key") or written_key(self.config):
            model["key_file"] = str(self.file)
        return model

    def adapt(self, data: Map) -> None:
        """Gives the workflow the rest: its steps' defaults and wrapper, its concurrency and its display."""
        wrapper = self._wrapper(data)
        for _, step in steps_in(data):
            if not any(kind in step for kind in KINDS if kind != "agent"):
                agent = self.agents.get(str(step.get("agent")), Map())
                self._defaults(step, agent)
                if wrapper and isinstance(step.get("input"), str | None):
                    self._wrap(step, agent, wrapper)
        if parallel := self.leader.get("max_parallel_tasks"):
            data.put("concurrency", parallel, self.leader.places.get("max_parallel_tasks"))
        if display := self.config.peek("output").get("format"):
            if display in _FORMATS:
                data["display"] = display
            else:
                hint = suggest(str(display), _FORMATS, "formats")
                self.refuse(self.config["output"], "format", f"unknown format '{display}'", hint)
        unused = [f"prompts.{name}" for name in self.config.peek("prompts") if name != "recommendation"]
        unused += [key for key in self.config if key not in _USED]
        if unused:
            data["notices"] = [f"{self.file.name}: Tuppence does not use {', '.join(unused)}"]

    def _defaults(self, step: Map, agent: Map) -> None:
        for holder, key in ((agent, "timeout"), (self.api, "request_timeout"), (self.llm, "timeout")):
            if step.get("timeout") is None and holder.get(key) and "approval" not in step:
                step.put("timeout", holder[key], holder.places.get(key))
        if step.get("retry_policy") is not None:
            return
        holder = agent if agent.get("max_retries") is not None else self.api
        if isinstance(retries := holder.get("max_retries"), int):
            step.section("retry_policy").put("max_attempts", retries + 1, holder.places.get("max_retries"))
        elif retries is not None:
            self.refuse(holder, "max_retries", "`max_retries` must be a whole number")
        if delay := self.api.get("retry_delay"):
            step.section("retry_policy").put("initial_delay", delay, self.api.places.get("retry_delay"))

    def _wrapper(self, data: Map) -> str | None:
        prompts = self.config.peek("prompts")
        wrapper = str(prompts.get("recommendation") or "")
        known = [*_SLOTS, *data.peek("variables")]
        try:
            unknown = sorted(names_in(wrapper).difference(known))
        except StepError as error:
            self.refuse(prompts, "recommendation", str(error))
            return None
        for name in unknown:
            self.refuse(prompts, "recommendation", f"unknown name '{name}'", suggest(name, known, "names"))
        return None if unknown else wrapper

    def _wrap(self, step: Map, agent: Map, wrapper: str) -> None:
        if (own := step.get("input")) is None:
            parents = step.get("depends_on") or ["input"]
            names = ["item"] if "for_each" in step else parents if isinstance(parents, list) else [parents]
            own = "\n\n".join(f"{{{{.{name}}}}}" for name in names)
        category = _literal(agent.get("category") or agent.get("type") or "general")
        slot = rf"\{{\{{\s*\.?({'|'.join(_SLOTS)})\s*\}}\}}"
        step["input"] = re.sub(slot, lambda found: category if found[1] == "category" else own, wrapper)
