"""The assistant as a plain OpenAI app. It uses no workflow: `Tracer` alone records what each call costs."""

import json
import sys
from typing import Literal

from openai import OpenAI, OpenAIError
from pydantic import BaseModel, ValidationError

from tuppence import Tracer

CLASSIFIER = "gpt-6-luna"
MODELS = {"simple": "gpt-6-luna", "moderate": "gpt-6.1-terra", "complex": "gpt-6.2-sol"}
PROMPTS = {
    "question": "You are a knowledgeable assistant. Reply with a short, direct answer.",
    "request": "You are a capable assistant. Do what the user asks, without preamble.",
    "greeting": "You are a friendly assistant. Greet the user in one sentence and offer to help.",
    "complaint": "You are a patient support agent. Apologise, and suggest one next step.",
    "unknown": "You are a helpful assistant. If the message is unclear, ask what the user needs.",
}
CLASSIFY = (
    'Classify the message as JSON. Its "intent" is question, request, greeting, complaint or unknown. '
    'Its "complexity" is simple (small talk or one fact), moderate (a short explanation or task) '
    "or complex (deep analysis or design)."
)
MEMORY_TURNS = 10

tracer = Tracer("assistant-script")


class Labels(BaseModel):
    intent: Literal["question", "request", "greeting", "complaint", "unknown"]
    complexity: Literal["simple", "moderate", "complex"]


def ask(client: OpenAI, model: str, instructions: str, turns: list, **options) -> str:
    messages = [{"role": "system", "content": instructions}, *turns]
    reply = client.chat.completions.create(model=model, messages=messages, **options).choices[0].message
    return reply.content or reply.refusal or ""


@tracer.trace("classify")  # a span as a decorator
def classify(client: OpenAI, turns: list) -> Labels:
    answer = ask(client, CLASSIFIER, CLASSIFY, turns, response_format={"type": "json_object"})
    try:
        return Labels.model_validate_json(answer)
    except ValidationError:
        return Labels(intent="unknown", complexity="moderate")


def converse(messages: list[str]) -> None:
    client = tracer.wrap(OpenAI())  # from here on, each call is priced and recorded
    turns, labels = [], None
    with tracer.session():
        for message in messages:
            turns = [*turns[-2 * MEMORY_TURNS :], {"role": "user", "content": message}]
            labels = labels or classify(client, turns)
            model = MODELS[labels.complexity]
            # A span as a block. `tuppence costs --by intent` groups by its attributes.
            with tracer.trace("reply", attributes=labels.model_dump()):
                response = ask(client, model, PROMPTS[labels.intent], turns)
            turns.append({"role": "assistant", "content": response})
            print(json.dumps({"response": response, **labels.model_dump(), "model": model}))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python traced.py MESSAGE [NEXT_MESSAGE ...]")
    try:
        converse(sys.argv[1:])
    except OpenAIError as error:
        sys.exit(f"error: {error}")
    finally:
        tracer.shutdown()
