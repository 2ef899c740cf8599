import re
from pathlib import Path

import pytest
import schemathesis
from hypothesis import given, settings
from hypothesis.strategies import one_of
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from tests.support.flows import flow
from tests.support.server import serving

CHECKS = [not_a_server_error, content_type_conformance, response_schema_conformance]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    gated = flow({"id": "gate", "approval": "{{.input}}?"}, id="gated", budget=1)
    with serving(gated, db=tmp_path_factory.mktemp("openapi") / "store.db") as server:
        yield server


def test_no_request_gives_a_server_error_or_an_undescribed_reply(server):
    api = schemathesis.openapi.from_url(f"{server.url}/openapi.json")
    statuses = set()

    def check(case):
        # Left to chance, almost no request would name a run or a workflow that exists.
        if len(str((case.path_parameters or {}).get("run_id", ""))) % 2:
            case.path_parameters["run_id"] = server.http.post("/v1/runs", json={"wait": True}).json()[
                "run_id"
            ]
        for name, real in {"workflow": "gated", "model": "gated", "step": "gate"}.items():
            if isinstance(case.body, dict) and isinstance(case.body.get(name), str):
                case.body[name] = real
        statuses.add(case.call_and_validate(checks=CHECKS).status_code)

    for found in api.get_all_operations():
        cases = one_of([found.ok().as_strategy(generation_mode=mode) for mode in GenerationMode])
        settings(max_examples=30)(given(cases)(check))()
    assert statuses >= {200, 202, 400, 404, 409}


def test_the_manual_lists_every_route(server):
    manual = (Path(__file__).parents[2] / "docs/reference/server.md").read_text(encoding="utf-8")
    paths = server.http.get("/openapi.json").json()["paths"]
    routes = {
        f"{method.upper()} {re.sub('{.*?}', 'ID', path.replace('{hash}', 'HASH'))}"
        for path in paths
        for method in paths[path]
    }
    assert set(re.findall(r"^\| `((?:GET|POST) /\S+)`", manual, re.M)) == routes
