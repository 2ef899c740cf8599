"""What may stand where a model is named: its settings, or a router."""

from __future__ import annotations

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Tag, model_validator

from tuppence.json_types import JsonObject
from tuppence.providers import extra_body
from tuppence.providers.cloud import REGION
from tuppence.providers.protocol import Effort, PdfForm, Tier
from tuppence.providers.registry import PROVIDERS, provider_of
from tuppence.workflow import fields as f
from tuppence.workflow.cache_setting import Cache
from tuppence.workflow.frozen import Frozen, chosen_by, has
from tuppence.workflow.key_file import read_key


class Price(Frozen):
    """Dollars per million tokens."""

    input: f.Rate
    output: f.Rate
    cached_input: f.Rate | None = None
    cache_write: f.Rate | None = None


Priced = Annotated[
    Annotated[Price, Tag("<rates>")] | Annotated[Literal["free"], Tag("<free>")],
    chosen_by(
        lambda value: "<free>" if value == "free" else "<rates>" if isinstance(value, dict | Price) else None,
        "`free`, or {input, output} in dollars per million tokens",
    ),
]


def _named_in_full(model: str) -> str:
    if not re.fullmatch(r"[a-z\d][^\sA-Z:]*:\S.*", model):
        raise ValueError("must be named as provider:model, as `tuppence costs --by model` shows it")
    return model


Prices = dict[Annotated[f.Text, AfterValidator(_named_in_full)], Priced]  # by `provider:model`


def _region(name: str) -> str:
    if not REGION.fullmatch(name):
        raise ValueError("must be a region's name, such as us-east-1, europe-west4 or global")
    return name


_Region = Annotated[str, AfterValidator(_region)]


def _unreserved(fields: JsonObject) -> JsonObject:
    if refusal := next(extra_body.refusals(fields), None):
        raise ValueError(refusal)
    return fields


class Example(Frozen):
    input: f.Json
    output: f.Json


class ModelSpec(Frozen):
    model: str
    base_url: f.Url | None = None
    api_key_env: f.EnvName | None = None
    region: _Region | None = None
    deployment: f.Text | None = None
    price: Priced | None = None
    temperature: f.Temperature | None = None
    max_tokens: f.Count | None = None
    context_window: f.Count | None = None
    reasoning_effort: Effort | None = None
    extra_body: Annotated[dict[str, f.Json], AfterValidator(_unreserved)] | None = None
    vision: bool | None = None
    pdf: PdfForm | None = None
    image_tokens: f.Count | None = None
    max_image_size: f.Pixels | None = None
    examples: Annotated[tuple[Example, ...], f.SEVERAL] = ()
    cache: Cache | None = None
    tier: Tier | None = None
    deadline: f.Timeout | None = None
    prompt_cache: bool = True
    concurrency: f.Count | None = None
    requests_per_minute: f.Count | None = None
    tokens_per_minute: f.Count | None = None
    fallbacks: Annotated[tuple[_Fallback, ...], f.SEVERAL] = ()
    key_file: str | None = None  # set by the loader: the server.yaml that holds the key

    @model_validator(mode="after")
    def _settings_of_its_provider(self) -> ModelSpec:
        for key in ("region", "deployment"):
            if getattr(self, key) and key not in provider_of(self).settings:
                takers = " and ".join(name for name, each in PROVIDERS.items() if key in each.settings)
                raise ValueError(f"takes no `{key}`, which is for models on {takers}")
        return self

    @property
    def provider(self) -> str:
        return self.model.partition(":")[0]

    @property
    def name(self) -> str:
        return self.model.partition(":")[2]

    @property
    def output_limit(self) -> int:
        return self.max_tokens or provider_of(self).output_limit

    def on_tier(self, tier: Tier | None) -> ModelSpec:
        return self.model_copy(update={"tier": tier})

    def __hash__(self) -> int:
        return hash(self.model)  # pydantic's own would fail on `extra_body`

    def key_from_file(self) -> str | None:
        return read_key(self.key_file) if self.key_file else None


class ByRouter(Frozen):
    by: str
    choices: dict[f.Text, ModelRef]
    default: ModelRef | None = None


def _probability(probability: float) -> float:
    if not 0 <= probability <= 1:
        raise ValueError("must be from 0 to 1, as 0.9 is for 90%")
    return probability


class CascadeRouter(Frozen):
    cascade: Annotated[tuple[ModelRef, ...], f.SEVERAL]
    accept: f.Text | None = None
    confidence: Annotated[f.Number, AfterValidator(_probability)] | None = None


class AgreeRouter(Frozen):
    agree: tuple[ModelRef, ModelRef]
    otherwise: ModelRef

    @model_validator(mode="before")
    @classmethod
    def _two(cls, data: object) -> object:
        if isinstance(data, dict) and len(f.several(data.get("agree"))) != 2:
            raise ValueError("must list exactly two models under `agree`")
        return data


class LearnedRouter(Frozen):
    learned: str


def _share(share: float) -> float:
    if not 0.5 <= share <= 0.999:
        raise ValueError("must be from 0.5 to 0.999, as 0.95 is for 95%")
    return share


class StudentRouter(Frozen):
    teacher: ModelRef
    agreement: Annotated[f.Number, AfterValidator(_share)] = 0.95
    always_ask: f.Names = ()
    encoder: f.Text | None = None


Router = ByRouter | CascadeRouter | AgreeRouter | LearnedRouter | StudentRouter
_FORMS = {
    "<by>": ("by", "choices"),
    "<cascade>": ("cascade", "accept", "confidence"),
    "<agree>": ("agree", "otherwise"),
    "<learned>": ("learned",),
    "<student>": ("teacher", "agreement", "always_ask", "encoder"),
}


def _router_form(value: object) -> str | None:
    return next((form for form, keys in _FORMS.items() if has(value, *keys)), None)


def _model_form(value: object) -> str | None:
    if isinstance(value, str):
        return "<name>"
    return "<router>" if _router_form(value) else "<model>" if isinstance(value, dict | ModelSpec) else None


_Model = Annotated[ModelSpec, Tag("<model>")]
AnyRouter = Annotated[
    Annotated[ByRouter, Tag("<by>")]
    | Annotated[CascadeRouter, Tag("<cascade>")]
    | Annotated[AgreeRouter, Tag("<agree>")]
    | Annotated[LearnedRouter, Tag("<learned>")]
    | Annotated[StudentRouter, Tag("<student>")],
    chosen_by(_router_form, "a router, with one of the keys by, cascade, agree, learned and teacher"),
]
_Fallback = Annotated[f.Name | _Model, chosen_by(_model_form, "a model or its alias")]
ModelRef = Annotated[
    f.Name | _Model | Annotated[AnyRouter, Tag("<router>")],
    chosen_by(_model_form, "provider:name, an alias, a model's settings or a router"),
]
