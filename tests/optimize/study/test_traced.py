import json

import pytest
from typer.testing import CliRunner

from tests.support.provider import Provider
from tests.support.studies import answering, models, moves, optimize, report, weak_at_solving
from tuppence import Tracer
from tuppence.cli.app import app
from tuppence.errors import UsageError


def trace(capture, *more_parts):
    tracer = Tracer("bot", capture=capture)
    for n in range(101, 125):
        for task in ("tidy", "solve"):
            with tracer.trace(task) as span:
                said = [
                    ("system", "Keep {{braces}}."),
                    ("user", "Hi"),
                    ("assistant", "Hello"),
                    ("user", f"{task} {n}"),
                ]
                prompt = [{"role": role, "content": text} for role, text in said]
                if more_parts:
                    prompt[-1]["content"] = [{"type": "text", "text": said[-1][1]}, *more_parts]
                usage = {"input_tokens": 500, "output_tokens": 9}
                span.record_cost(provider="openai", model="gpt-4o", **usage, prompt=prompt, answer=str(n))
    tracer.shutdown()


def test_a_traced_app_gets_a_verdict_for_each_step(tmp_path):
    trace(capture=True)
    with Provider(answering(weak_at_solving)) as provider:
        (config := tmp_path / "models.yaml").write_text(json.dumps({"models": models(provider)}))
        found = report("--app", "bot", "--config", config)
        asked = len(provider.requests)
        shown = optimize("--app", "bot", "--config", config).stdout
    assert moves(found) == {"tidy": "cheap", "solve": None}
    assert "tidy moves from openai:gpt-4o to cheap" in shown
    assert len(provider.requests) == asked == 12 + 12 + 12
    assert [m["content"] for m in provider.requests[0].messages[:3]] == ["Keep {{braces}}.", "Hi", "Hello"]


def test_a_traced_call_is_never_replayed_without_its_image(tmp_path):
    trace(True, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}})
    with Provider(answering(weak_at_solving)) as provider:
        (config := tmp_path / "models.yaml").write_text(json.dumps({"models": models(provider)}))
        shown = CliRunner().invoke(
            app,
            ["optimize", "--app", "bot", "--config", str(config), "--candidates", "cheap", "--budget", "1"],
        )
    assert "images or documents" in f"{shown.output} {shown.exception}" and not provider.requests


def test_traces_without_prompts_say_how_to_capture_them():
    trace(capture=False)
    with pytest.raises(UsageError, match="capture=True"):
        report("--app", "bot", candidates="ollama:cheap")


def test_no_file_is_written_for_calls_that_do_not_pass_a_gateway(tmp_path):
    trace(capture=True)
    with pytest.raises(UsageError, match="--out moves calls on the gateway"):
        report("--app", "bot", "--out", tmp_path / "cheaper.yaml", candidates="ollama:cheap")
