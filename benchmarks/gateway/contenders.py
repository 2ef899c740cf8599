"""The gateways, each in a process of its own in front of one provider."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.engines import QUIET
from tests.support.commands import COMMAND, tuppence_json, until

MODEL = "gpt-4o-mini"


@dataclass
class Contender:
    name: str
    url: str
    process: psutil.Process
    headers: dict[str, str] = field(default_factory=dict)

    def cpu(self):
        return sum(sum(each.cpu_times()[:2]) for each in self._processes())

    def memory(self):
        return sum(each.memory_info().rss for each in self._processes())

    def _processes(self):
        return self.process, *self.process.children(recursive=True)


@contextlib.contextmanager
def started(name, command, headers=None, own_session=False, **variables):
    """`{port}` in the command stands for a free port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [str(word).replace("{port}", str(port)) for word in command]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def listening():
        assert process.poll() is None, f"{name} did not start: {' '.join(words)}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        words, env=os.environ | QUIET | variables, start_new_session=own_session, **quiet
    ) as process:
        try:
            until(listening, patience=300)
            yield Contender(name, f"http://127.0.0.1:{port}/v1", psutil.Process(process.pid), headers or {})
        finally:
            process.kill()


def provider():
    return started("The provider alone", [sys.executable, "-m", "benchmarks.gateway.provider", "{port}"])


def ours(upstream, folder):
    """With a named key, a budget for everyone and one for each user, and its ledger synced to disk."""
    budgets = [{"limit": 1000, "per": "month"}, {"limit": 100, "per": "day", "each": "user"}]
    (config := folder / "ours.yaml").write_text(
        json.dumps({"gateway": {"models": ["openai:*"]}, "budgets": budgets})
    )
    key = tuppence_json("keys", "create", "benchmark")["key"]
    command = [*COMMAND, "serve", "--config", config, "--port", "{port}"]
    headers = {"authorization": f"Bearer {key}"}
    return started("Tuppence", command, headers, OPENAI_BASE_URL=upstream, OPENAI_API_KEY="none")


def litellm(upstream, folder, peers):
    """With one worker, and no database or budget."""
    target = {"model": f"openai/{MODEL}", "api_base": upstream, "api_key": "none"}
    settings = {
        "model_list": [{"model_name": MODEL, "litellm_params": target}],
        "litellm_settings": {"telemetry": False, "num_retries": 0},
        "general_settings": {"master_key": (key := "sk-benchmark-0123456789abcdef")},
    }
    (config := folder / "litellm.yaml").write_text(json.dumps(settings))
    command = [Path(peers, "bin/litellm"), "--config", config, "--host", "127.0.0.1", "--port", "{port}"]
    headers = {"authorization": f"Bearer {key}"}
    return started("LiteLLM", command, headers, LITELLM_LOG="ERROR", LITELLM_MODE="PRODUCTION")


def portkey(upstream, peers):
    """It keeps no ledger and has no budgets."""
    script = Path(peers, "node_modules/@portkey-ai/gateway/build/start-server.js")
    headers = {
        "authorization": "Bearer none",
        "x-portkey-provider": "openai",
        "x-portkey-custom-host": upstream,
    }
    command = ["node", script, "--port={port}", "--headless"]
    return started("Portkey", command, headers, NODE_ENV="production", TRUSTED_CUSTOM_HOSTS="127.0.0.1")
