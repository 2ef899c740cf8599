"""The gate's stage that bounds the PDFs which a model gets as they are, if a budget must cover them.

A provider finds a PDF's text in its own way: in a form's fields, say, or by reading a scan. So only its own
count is a bound, or else the model's context window.
"""

import asyncio
import base64
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

from tuppence.files.facts import PDF
from tuppence.gate.admission import loaded, prepare
from tuppence.gate.bounding import with_margin
from tuppence.gate.call import Answer, Call
from tuppence.gate.caller import Caller
from tuppence.gate.tiers import Tiers
from tuppence.json_types import JsonObject
from tuppence.providers import file_forms, prices
from tuppence.providers.forwarding.apis import ANTHROPIC_VERSION, MESSAGES, RESPONSES, Api
from tuppence.providers.forwarding.request import Forwarded
from tuppence.providers.lazy import LazyModel
from tuppence.providers.protocol import FilePart, MediaPart, Message, Model, ModelError, Request, changed
from tuppence.providers.registry import provider_of
from tuppence.workflow.definition import ModelSpec

if TYPE_CHECKING:
    from tuppence.providers.forwarding.client import Forwarder

_AT_ONCE = 4  # each has a PDF in memory
_REMEMBERED = 10_000


class PdfCounting:
    def __init__(
        self,
        connect: Callable[[ModelSpec], Model],
        forward: Callable[[ModelSpec], LazyModel],
        next_stage: Tiers,
    ) -> None:
        self._connect, self._forward, self._next_stage = connect, forward, next_stage
        self._counts: dict[tuple[str, str | None, FilePart], int] = {}
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def __call__(self, call: Call, caller: Caller) -> Answer:
        request, spec = call.request, call.model
        if request.files and self._is_capped(call):
            pdfs = [part for part in request.files if file_forms.must_be_counted(part, spec)]
            others = [part for part in request.files if part not in pdfs]
            tokens = file_forms.most_tokens(others, spec, request.max_image_size)
            with caller.waiting():
                tokens += await self._bound(pdfs, spec, caller) if pdfs else 0
            call = call._replace(request=changed(request, file_tokens=tokens))
        return await self._next_stage(call, caller)

    def _is_capped(self, call: Call) -> bool:
        return (
            any(account.limit is not None for account in call.accounts)
            and not prices.is_free(call.model)
            and isinstance(self._connect(call.model), LazyModel)  # a stand-in has no provider to ask
        )

    async def _bound(self, pdfs: list[FilePart], spec: ModelSpec, caller: Caller) -> int:
        window, total = prices.context_window(spec), 0
        for part in pdfs:
            if counted := await self._count(part, spec, caller):
                total += counted
            elif window:
                caller.warn(f"{spec.model} did not count a PDF's tokens, so its context window was held")
                return window
            else:
                raise ModelError(
                    f"{spec.model} did not count a PDF's tokens and has no known context window, so a budget "
                    "cannot cover it. Give the model a `context_window`, or set its `pdf` to images or text",
                    "setup",
                )
        return min(with_margin(total), window or with_margin(total))

    async def _count(self, part: FilePart, spec: ModelSpec, caller: Caller) -> int | None:
        async with self._turns:
            if known := self._counts.get(key := (spec.model, spec.base_url, part)):
                return known
            await caller.checkpoint()
            await prepare(model := self._forward(spec), caller)
            alone = Request((Message("user", (part,)),), 0, files=(part,))
            (sent,) = (await loaded(Call(alone, spec), caller)).messages[0].parts
            asking = _asking_about(cast(MediaPart, sent).data, spec)
            if counted := await cast("Forwarder", model.client).count(asking):
                if len(self._counts) >= _REMEMBERED:
                    self._counts.clear()
                self._counts[key] = counted
            return counted


def _asking_about(pdf: bytes, spec: ModelSpec) -> Forwarded:
    data = base64.b64encode(pdf).decode()
    api: Api
    part: JsonObject
    if MESSAGES.name in provider_of(spec).apis(spec.name):
        api, key, headers = MESSAGES, "messages", {"anthropic-version": ANTHROPIC_VERSION}
        part = {"type": "document", "source": {"type": "base64", "media_type": PDF, "data": data}}
    else:
        api, key, headers = RESPONSES, "input", {}
        part = {"type": "input_file", "filename": "file.pdf", "file_data": f"data:{PDF};base64,{data}"}
    body: JsonObject = {key: [{"role": "user", "content": [part]}]}
    return Forwarded((), 0, api=api, body=body, size=len(data), headers=headers)
