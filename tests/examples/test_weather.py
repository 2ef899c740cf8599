import json
import runpy
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from tests.support.flows import statuses
from tuppence import Workflow
from tuppence.testing import ScriptedModel

BANGALORE = "What's the weather like in Bangalore?"
REPORT = (
    "Bengaluru, Karnataka, India\nNow: partly cloudy, 27.4 °C\nWeather data by Open-Meteo.com (CC BY 4.0)"
)
PLACES = {
    "Bangalore": {"name": "Bangalore Town", "admin1": "Sindh", "country": "Pakistan", "latitude": 24.87},
    "Bengaluru": {"name": "Bengaluru", "admin1": "Karnataka", "country": "India", "latitude": 12.97},
    "Singapore": {"name": "Singapore", "country": "Singapore", "latitude": 1.29},
}
CURRENT = {"time": "2026-03-01T12:00", "interval": 900, "temperature_2m": 27.4, "weather_code": 2}
DAILY = {
    "time": [f"2026-03-0{day}" for day in range(1, 8)],
    "weather_code": [0, 63, 3, 3, 3, 3, 42],
    "temperature_2m_min": [18.0, 17.5, 18.0, 18.0, 18.0, 18.0, 16.0],
    "temperature_2m_max": [30.0, 24.5, 28.0, 28.0, 28.0, 28.0, 26.0],
}


class OpenMeteo(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.server.queries.append(query := dict(parse_qsl(url.query)))
        reply = {"generationtime_ms": 0.5}
        if url.path == "/v1/search" and (place := PLACES.get(query["name"].partition(",")[0])):
            reply["results"] = [{"id": 1, "longitude": 77.59, **place}]
        if url.path == "/v1/forecast":
            for part, values in ("current", CURRENT), ("daily", DAILY):
                if part in query:
                    reply[part] = {key: values[key] for key in ("time", *query[part].split(","))}
        status, body = self.server.fault or (200, json.dumps(reply))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def urls(port):
    return dict.fromkeys(("geocoding_url", "forecast_url"), f"http://127.0.0.1:{port}")


@pytest.fixture
def meteo():
    with HTTPServer(("127.0.0.1", 0), OpenMeteo) as server:
        server.queries, server.fault = [], None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(params=["yaml", "python"])
def flow(request, example, monkeypatch):
    folder = example("weather")
    if request.param == "yaml":
        yield Workflow.load(folder)
    else:
        monkeypatch.syspath_prepend(folder)
        sys.modules.pop("actions", None)  # other examples have a module of this name
        yield runpy.run_path(str(folder / "weather.py"))["flow"]
        sys.modules.pop("actions")


@pytest.fixture
def ask(flow, meteo):
    def ask(question=BANGALORE, topic="weather", place="Bangalore", period="now", **variables):
        script = {"controller": {"topic": topic}, "planner": {"place": place, "period": period}}
        with ScriptedModel(steps=script) as model:
            result = flow.run_sync(question, variables=urls(meteo.server_port) | variables)
        ask.steps = [request.step for request in model.requests]
        return result

    return ask


@pytest.mark.parametrize("place", ["Bangalore", " BANGALORE ", "Bangalore, India"])
def test_bangalore_is_the_city_in_india_and_the_state_keeps_plan_and_result(ask, meteo, place):
    result = ask(place=place)
    assert result.output == REPORT
    assert meteo.queries[1]["latitude"] == "12.97"
    state = result.to_json()["state"]
    assert state["plan"] == {"place": place, "period": "now"}
    assert state["weather"] == {
        "place": "Bengaluru, Karnataka, India",
        "source": "open-meteo",
        "report": REPORT,
    }


@pytest.mark.parametrize(
    ("period", "days", "last"),
    [
        ("today", 1, "2026-03-01: clear, 18.0 to 30.0 °C"),
        ("tomorrow", 1, "2026-03-02: rain, 17.5 to 24.5 °C"),
        ("week", 7, "2026-03-07: WMO code 42, 16.0 to 26.0 °C"),
    ],
)
def test_a_forecast_covers_the_planned_days(ask, period, days, last):
    place, *lines, _ = ask("Rain in Singapore?", place="Singapore", period=period).output.splitlines()
    assert (place, len(lines), lines[-1]) == ("Singapore", days, last)


def test_another_topic_reaches_the_fallback_and_no_planner(ask, meteo):
    assert ask("Write me a poem", topic="other").output.startswith("I only know about the weather.")
    assert (ask.steps, meteo.queries) == (["controller"], [])


@pytest.mark.parametrize("question", ["", " \n", "rain " * 101, {"city": "Oslo"}])
def test_a_bad_question_is_refused_before_any_call(ask, question):
    assert "ask a question of at most 500 characters" in ask(question).error
    assert ask.steps == []


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"question": "Rain in Xyzzy?", "place": "Xyzzy"}, "Open-Meteo knows no place called 'Xyzzy'"),
        ({"place": ""}, "found no place in the question"),
        ({"question": "Is it raining?", "place": "Singapore"}, "found no place in the question"),
        ({"source": "simulate"}, "it must be open-meteo or simulated"),
    ],
)
def test_what_cannot_be_looked_up_fails_with_its_cause_and_no_weather(ask, change, cause):
    result = ask(**change)
    assert (result.status, result.output) == ("failed", None)
    assert cause in result.error


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((400, '{"error": true, "reason": "Bad count"}'), "Open-Meteo answered 400: Bad count"),
        ((200, "<html>Sign in to this network</html>"), "answered 200, but not with Open-Meteo's JSON"),
    ],
)
def test_a_fault_of_the_service_is_named_and_a_resume_asks_no_model_again(ask, flow, meteo, fault, cause):
    meteo.fault = fault
    failed = ask()
    assert cause in failed.error
    meteo.fault = None
    with ScriptedModel():
        assert flow.resume_sync(failed.run_id).output == REPORT


def test_with_no_network_it_fails_and_points_to_the_simulation_which_says_what_it_is(ask):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and not listening
        nowhere = urls(closed.getsockname()[1])
        failed, simulated = ask(**nowhere), ask(**nowhere, source="simulated")
    assert "cannot reach Open-Meteo" in failed.error
    assert "--var source=simulated" in failed.error
    assert "This is simulated, not real weather." in simulated.output


def test_the_embedded_model_plans_for_bangalore_and_sends_a_poem_to_the_fallback(example, meteo):
    flow = Workflow.load(example("weather"), variables=urls(meteo.server_port))
    weather, poem = flow.run_sync(BANGALORE), flow.run_sync("Write me a poem")
    assert weather.output == REPORT
    assert [id for id, status in statuses(weather).items() if status != "completed"] == ["fallback"]
    assert [id for id, status in statuses(poem).items() if status != "completed"] == ["planner", "action"]


def test_the_python_program_prints_the_weather_or_the_cause_of_a_failure(example, meteo):
    program = [sys.executable, example("weather") / "weather.py"]
    program += [f"--var={name}={url}" for name, url in urls(meteo.server_port).items()]
    done, refused = (subprocess.run([*program, q], capture_output=True, text=True) for q in (BANGALORE, ""))
    assert (done.returncode, done.stdout) == (0, REPORT + "\n")
    assert refused.returncode == 1
    assert refused.stderr.startswith("error: ")
