"""The Dockerfile's steps, run in a folder that stands for the image, since tests have no Docker engine.

The steps that change the system are left out, and the dependencies are those of the tests.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
import yaml

from tests.support.commands import until
from tests.support.gateway import HI, variables
from tests.support.postgres import PASSWORD, free_port
from tests.support.provider import Provider

ROOT = Path(__file__).parents[1]
OF_THE_SYSTEM = ("apt-get ", "useradd ")
OFFLINE = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_IGNORE_INSTALLED": "1", "PIP_NO_COMPILE": "1"}


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Its root, its environment, and the last of each instruction."""
    root = tmp_path_factory.mktemp("image")
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
    text = re.sub(r"(?<=[ =])/(?=opt|src|data)", f"{root}/", text)
    sent = (ROOT / ".dockerignore").read_text().splitlines()
    env = {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "HOME": str(root)}
    env["PYTHONPATH"] = os.pathsep.join(path for path in sys.path if path.endswith("site-packages"))
    last = {}
    for word, rest in re.findall(r"^([A-Z]+) (.*)", text, re.MULTILINE):
        last[word] = rest
        if word in ("ARG", "ENV"):
            env |= dict(pair.replace("$PATH", env["PATH"]).split("=") for pair in rest.split())
        elif word == "WORKDIR":
            Path(rest).mkdir()
        elif word == "COPY" and not rest.startswith("--from"):
            *sources, target = rest.split()
            for source in sources:
                assert f"!{source}" in sent
                copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
                copy(ROOT / source, Path(last["WORKDIR"], target))
        elif word == "RUN" and not rest.startswith(OF_THE_SYSTEM):
            building = env | OFFLINE | {"PIP_NO_BUILD_ISOLATION": "0"}  # pip reads 0 as "no isolation"
            subprocess.run(rest, shell=True, check=True, cwd=last["WORKDIR"], env=building)
    shutil.rmtree(root / "src")  # the last stage has only what was installed
    return root, env, last


def test_the_image_refuses_to_serve_without_a_key(image):
    _, env, last = image
    command = [*json.loads(last["ENTRYPOINT"]), *json.loads(last["CMD"])]
    done = subprocess.run(command, env=env, cwd=last["WORKDIR"], capture_output=True, text=True)
    assert (done.returncode, "TUPPENCE_API_KEY" in done.stderr) == (2, True)


@pytest.mark.databases("postgres")
def test_the_compose_files_service_becomes_healthy_forwards_a_call_and_stops(image, db):
    root, env, last = image
    compose = yaml.safe_load((ROOT / "compose.yaml").read_text())
    service, port = compose["services"]["tuppence"], str(free_port())
    [mounted] = service["configs"]
    (file := root / "gateway.yaml").write_text(compose["configs"][mounted["source"]]["content"])
    here = {mounted["target"]: str(file), "0.0.0.0": "127.0.0.1"}
    command = [*json.loads(last["ENTRYPOINT"]), *(here.get(word, word) for word in service["command"])]
    given = {
        "TUPPENCE_DB": db.replace(f":{PASSWORD}", ""),
        "PGPASSWORD": PASSWORD,
        "TUPPENCE_API_KEY": "sesame",
    }
    assert given.keys() <= service["environment"].keys()
    check = json.loads(last["HEALTHCHECK"].partition("CMD")[2].replace(last["EXPOSE"], port))

    def is_healthy():
        return subprocess.run(check, env=env, stderr=subprocess.DEVNULL).returncode == 0

    assert not is_healthy()
    with Provider("Hello") as provider:
        options = {"env": env | given | variables(provider), "cwd": last["WORKDIR"]}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([*command, "--port", port], **options, **pipes) as server:
            try:
                assert "Serving" in server.stderr.readline()
                until(is_healthy)
                headers = {"authorization": "Bearer sesame"}
                with httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=120) as http:
                    body = {"model": "gpt-6-luna", "messages": HI}
                    assert http.post("/v1/chat/completions", json=body).status_code == 200
                    assert 'tuppence_budget_used_ratio{budget="everything"}' in http.get("/metrics").text
                server.send_signal(signal.SIGTERM)
                printed, _ = server.communicate(timeout=120)
            finally:
                server.kill()
    assert [json.loads(line)["route"] for line in printed.splitlines()][-2:] == [
        "/v1/chat/completions",
        "/metrics",
    ]
