"""An entry of `notify`. It names its address and its secret, and never holds them."""

from typing import Annotated, Literal, get_args

from pydantic import Field, model_validator

from tuppence.workflow import fields as f
from tuppence.workflow.frozen import Frozen

MAX_WEBHOOKS = 20

Topic = Literal["approval.waiting", "run.failed", "budget.warning", "budget.spent"]


class Webhook(Frozen):
    url_env: f.EnvName
    secret_env: f.EnvName | None = None
    events: Annotated[tuple[Topic, ...], f.SEVERAL] = get_args(Topic)
    max_per_batch: Annotated[int, Field(strict=True, ge=0)] = 10

    @model_validator(mode="before")
    @classmethod
    def _holds_no_secret(cls, data: object) -> object:
        if isinstance(data, str) or (isinstance(data, dict) and data.keys() & {"url", "webhook", "secret"}):
            raise ValueError(
                "takes `url_env` and `secret_env`, which name environment variables. "
                "An address or a secret that is written here would be stored with every run"
            )
        if isinstance(data, dict) and data.get("events") in ([], ()):
            raise ValueError("has no `events`; leave the key out to be told of everything")
        return data
