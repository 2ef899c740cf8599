"""What an app's request may be billed for, read from its body."""

import re
from dataclasses import dataclass, field

from tuppence.json_types import Json, JsonObject
from tuppence.providers import images
from tuppence.providers.forwarding.request import Forwarded, History, unfit
from tuppence.providers.protocol import USUAL_TERMS
from tuppence.providers.wire.reader import WireEvent
from tuppence.providers.wire.units import listed

# As in the gate's bound for a workflow's request: a token for each byte, and margins for what is added.
_BASE, _PER_TURN, _WITH_TOOLS, _BUILT_IN_TOOL = 320, 16, 800, 5000
_AUDIO_CHARACTERS = 16  # of base64 to a token, at a lower bit rate than speech is ever sent at
_DEPTH = 8

HISTORY = ("previous_response_id", "conversation", "prompt", "thread", "cached_content")
_UNBOUNDED = ("mcp_servers", "fallbacks", "container", "models", "plugins", "search_parameters", "extra_body")
_NOTABLE = frozenset(
    (
        *HISTORY,
        *_UNBOUNDED,
        *("n", "best_of", "n_cmpl", "prediction", "modalities", "audio", "web_search_options"),
        *("service_tier", "speed", "cache_control", "prompt_cache_options", "context_management"),
    )
)
_AS_TEXT = re.compile(  # parts whose bytes are all that they hold
    r"message|(input_|output_|summary_|reasoning_)?text|refusal|(redacted_)?thinking|reasoning|compaction\w*"
    r"|content|\w*(tool_use|_call|_output|_result|_error|tool_reference|_tools)|mcp_approval_\w+|program"
)
_IMAGES = ("image", "image_url", "input_image", "computer_screenshot")
_APPS_TOOL = re.compile(r"local_shell|apply_patch|computer\w*|(bash|text_editor|memory|browser_toolset)_\d+")
_SEARCH = re.compile(r"web_search\w*|file_search|web_fetch_\d+")
_SEARCHING_MODEL = re.compile(r"-search-|sonar")


@dataclass(slots=True)
class BillableContent:
    input_tokens: int
    limit: int | None  # of one answer's tokens, if the app set one
    answers: int = 1
    predicted: int = 0  # tokens that are billed as output on top of the limit
    unseen: str = ""  # what stands for input that the body does not show, if anything does
    fetched: bool = False  # some input is at an address, so counting it now proves nothing
    unbounded: str = ""  # what can cost any amount, if anything can
    compacts: bool = False  # the provider may first run the model to shorten the conversation
    lookups: list[WireEvent] = field(default_factory=list)  # the provider's tools that search or fetch
    searches_anyway: bool = False
    audio: bool = False
    long_cache: bool = False
    image_tokens: int | None = None  # for each image, if the user has set that
    terms: dict[str, str] = field(default_factory=dict)


def billable_content(request: Forwarded, model: str, image_tokens: int | None = None) -> BillableContent:
    body, api = request.body, request.api
    turns = api.turns(body)
    limits = [_count(body, key) for key in api.limit_keys if body.get(key) is not None]
    # Some servers read zero or less as no limit. To Anthropic, zero means no answer.
    limited = limits and min(limits) >= (0 if api.name == "messages" else 1)
    billable = BillableContent(
        _BASE + request.size + _PER_TURN * len(turns), max(limits) if limited else None
    )
    billable.image_tokens = image_tokens
    for turn in turns:
        if type(turn.get("content")) is not str or len(turn) > 2:
            _read_part(turn, billable, model, _DEPTH)
    for part in listed(body.get("system")):
        _read_part(part, billable, model, _DEPTH)
    if billable.lookups and api.name == "messages":  # a limit can be added only to the entries of `tools`
        billable.unbounded = "a provider's tool inside a message"
    if body.get("tools") or body.get("functions"):
        billable.input_tokens += _WITH_TOOLS
        _read_tools(body.get("tools"), billable)
    if not _NOTABLE.isdisjoint(body):
        history = request.history if request.history and request.history.model == model else None
        _read_settings(body, billable, history)
    if _SEARCHING_MODEL.search(model):
        billable.searches_anyway = True
    if model.endswith(":online") or "deep-research" in model:
        billable.unbounded = f"the searches of {model}"
    return billable


def _count(body: WireEvent, key: str) -> int:
    value = body[key]
    if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 or abs(value) > 10**9:
        raise unfit(f"`{key}` must be a whole number, up to 1,000,000,000")
    return int(value)


def limit_of(tool: WireEvent, request: Forwarded) -> int | None:
    """How often the app lets the provider use one of its own tools. Each API has its own place for that."""
    holder, key = (request.body, "max_tool_calls") if request.api.name == "responses" else (tool, "max_uses")
    return None if holder.get(key) is None else max(0, _count(holder, key))


def _read_settings(body: JsonObject, billable: BillableContent, history: History | None) -> None:
    given = {key: value for key in _NOTABLE.intersection(body) if (value := body[key]) is not None}
    billable.answers = max([1, *(_count(given, key) for key in ("n", "best_of", "n_cmpl") if key in given)])
    billable.predicted = len(str(given["prediction"]).encode()) if "prediction" in given else 0
    billable.audio |= "audio" in given or "audio" in str(given.get("modalities"))
    billable.searches_anyway = "web_search_options" in given
    billable.compacts = "compact" in str(given.get("context_management"))
    for key in ("cache_control", "prompt_cache_options"):
        billable.long_cache |= _is_long(given.get(key))
    for key in ("service_tier", "speed"):
        if (term := str(given.get(key, "")).lower()) not in (*USUAL_TERMS, "flex", "standard_only"):
            billable.terms[key] = term
    for key in HISTORY:
        if history and key in given and key in ("thread", "previous_response_id"):
            billable.input_tokens += _BASE + history.input_tokens + history.output_tokens
        elif given.get(key) and given[key] != {"type": "create"}:
            billable.unseen = f"`{key}`"
    if given.get("thread") and billable.lookups:
        billable.unbounded = "a `thread` with the provider's tools, which its later turns inherit,"
    for key in _UNBOUNDED:
        if given.get(key):
            billable.unbounded = f"`{key}`"
    if given.get("prompt") and "messages" not in body:
        billable.unbounded = "a stored `prompt`, which may have tools of its own,"


def _read_tools(tools: Json, billable: BillableContent) -> None:
    for tool in listed(tools):
        billable.long_cache |= _is_long(tool.get("cache_control"))
        kind = str(tool.get("type") or "custom")
        if kind == "namespace":
            _read_tools(tool.get("tools"), billable)
        elif kind in ("function", "custom"):
            continue
        elif _SEARCH.fullmatch(kind):
            billable.lookups.append(tool)
        elif not _is_the_apps(tool, kind):
            billable.unbounded = f"the provider's tool `{kind[:60]}`"
        billable.input_tokens += _BUILT_IN_TOOL


def _is_the_apps(tool: WireEvent, kind: str) -> bool:
    match tool:
        case {"type": "shell", "environment": {"type": place}}:
            return bool(place == "local")
        case {"type": "shell"} | {"type": "tool_search", "execution": "client"}:
            return True
    return bool(_APPS_TOOL.fullmatch(kind))


def _read_part(part: WireEvent, billable: BillableContent, model: str, depth: int) -> None:
    kind = str(part.get("type") or ("message" if "role" in part else "item_reference"))
    if "cache_control" in part:
        billable.long_cache |= _is_long(part["cache_control"])
    if kind in _IMAGES:
        _read_image(part, billable, model)
    elif kind == "input_audio":
        encoded = len(_text(sound.get("data"))) if isinstance(sound := part.get("input_audio"), dict) else 0
        billable.audio, billable.input_tokens = (
            True,
            billable.input_tokens - encoded + encoded // _AUDIO_CHARACTERS,
        )
    elif kind == "document" and _is_text(source := part.get("source")):
        _read_part({"type": "content", "content": source}, billable, model, depth - 1)
    elif not (depth and _AS_TEXT.fullmatch(kind)) or part.get("audio") or kind == "image_generation_call":
        billable.unseen = f"a part of type `{kind[:60]}`"
        billable.fetched |= _has_address(part)
        billable.audio |= bool(part.get("audio"))
    else:
        if "tools" in part:
            _read_tools(part["tools"], billable)
        for key in ("content", "output"):
            inner = part.get(key)
            for member in [inner] if isinstance(inner, dict) else listed(inner):
                if "type" in member:
                    _read_part(member, billable, model, depth - 1)


def _read_image(part: WireEvent, billable: BillableContent, model: str) -> None:
    holder = next((h for key in ("source", "image_url") if isinstance(h := part.get(key), dict)), part)
    given = [key for key in ("data", "url", "image_url", "file_id") if holder.get(key)]
    # If it is given in two ways, there is no telling which one the provider reads.
    alone = len(given) == 1 and (holder is part or len(part.keys() & {"source", "image_url", "file_id"}) == 1)
    encoded = _text(holder[given[0]]) if alone else ""
    inline = given == ["data"] or encoded.startswith("data:")
    size = images.size_of(encoded[encoded.find(",", 0, 100) + 1 :]) if inline else None
    tokens = billable.image_tokens or images.tokens(model, size, holder.get("detail"))
    billable.input_tokens += tokens - inline * len(encoded)


def _text(value: Json) -> str:
    """Only text is sure to be no longer than its bytes in the body, from which its length is taken away."""
    return value if isinstance(value, str) else ""


def _is_text(source: Json) -> bool:
    return isinstance(source, dict) and source.get("type") in ("text", "content")


def _has_address(part: WireEvent) -> bool:
    holders = [part, *(inner for inner in part.values() if isinstance(inner, dict))]
    return any(str(value)[:4].lower() == "http" for holder in holders for value in holder.values())


def _is_long(mark: Json) -> bool:
    return isinstance(mark, dict) and mark.get("ttl") not in (None, "5m", "30m")
