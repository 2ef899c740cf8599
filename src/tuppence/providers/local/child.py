"""The embedded model's process: fetch the weights, serve them, and report to the parent in JSON lines."""

import json
import os
import secrets
import sys
import threading
import urllib.request
from pathlib import Path
from types import ModuleType

import psutil

from tuppence.errors import needs_extra
from tuppence.providers.local import catalog, weights
from tuppence.providers.protocol import ModelError


def main(source: str) -> None:
    reports = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints goes to the log

    def report(*fields: object) -> None:
        reports.write(json.dumps(fields) + "\n")

    watching_parent = threading.Thread(target=_exit_with_parent, daemon=True)
    watching_parent.start()
    try:
        engine = _engine()
        path = weights.fetch(source, lambda *progress: report("progress", *progress))
        report("progress", f"Loading local:{Path(source).name}", 0, None)
        key = secrets.token_urlsafe(24)
        server = engine.Server(_settings(engine, path, catalog.PRESETS.get(source), key))
    except ModelError as error:
        report("failed", str(error))
        os._exit(1)
    report("ready", f"{server.listening_address}/v1", key, _takes_tools(server.listening_address, key))
    watching_parent.join()


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


def _engine() -> ModuleType:
    try:
        import xllamacpp
    except ImportError as error:
        advice = "install libgomp1" if "libgomp" in str(error) else needs_extra("it", "local")
        raise ModelError(f"llama.cpp cannot load ({error}); {advice}") from None
    engine: ModuleType = xllamacpp
    return engine


def _settings(engine: ModuleType, path: Path, preset: catalog.Preset | None, key: str) -> object:
    settings = engine.CommonParams()
    settings.model.path = str(path)
    settings.n_parallel = catalog.SLOTS
    settings.n_ctx = catalog.SLOTS * (preset.context if preset else catalog.CONTEXT)
    settings.cpuparams.n_threads = settings.cpuparams_batch.n_threads = _threads()
    settings.cache_ram_mib = 256
    settings.warmup = False
    settings.verbosity = 1  # errors only
    if preset:
        # SmolLM2's own template drops tools in silence, and SmolVLM's is for parts that llama.cpp has joined.
        template = Path(__file__).with_name("smolvlm.jinja" if preset.sees else "smollm2.jinja")
        settings.chat_template = template.read_text(encoding="utf-8")
        if preset.sees:
            settings.mmproj.path = str(weights.projector_of(path))
        settings.fit_params = False
    # The port is open to every program and web page on this machine, so it gets a key and no extras.
    settings.hostnames = ["127.0.0.1"]
    settings.api_keys = [key]
    settings.ui = settings.endpoint_slots = False
    settings.offline = True
    return settings


def _threads() -> int:
    cores = psutil.cpu_count(logical=False) or os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    return min(cores, allowed, 8)  # past that, memory is the limit


def _takes_tools(address: str, key: str) -> bool:
    request = urllib.request.Request(f"{address}/props", headers={"Authorization": f"Bearer {key}"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        return bool(json.load(response)["chat_template_caps"]["supports_tools"])


if __name__ == "__main__":
    main(sys.argv[1])
