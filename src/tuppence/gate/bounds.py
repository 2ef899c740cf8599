"""The most input tokens that a request can be billed for."""

import json

from tuppence.providers.protocol import MediaPart, Request

# No tokenizer makes more than one token of a byte. The margins cover what a provider adds around the
# text: its chat template, and its own instructions on using tools or following a schema.
_BASE, _PER_MESSAGE, _WITH_TOOLS, _WITH_SCHEMA = 64, 16, 800, 256


def size(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def input_bound(request: Request) -> int:
    total = _BASE
    for message in request.messages:
        total += _PER_MESSAGE + size(message.content)
        total += sum(_PER_MESSAGE + part.tokens for part in message.parts if isinstance(part, MediaPart))
        for call in (*message.tool_calls, *filter(None, [message.answers])):
            total += _PER_MESSAGE + size(call.id + call.name)
        total += sum(size(call.arguments) for call in message.tool_calls)
        if message.carried:
            total += len(json.dumps(message.carried))
    if request.tools:
        total += _WITH_TOOLS + len(json.dumps([(t.name, t.description, t.parameters) for t in request.tools]))
    if request.output_schema is not None:
        total += _WITH_SCHEMA + len(json.dumps(request.output_schema))
    if request.extra_body:  # a server may put it into the prompt
        total += len(json.dumps(request.extra_body))
    return total
