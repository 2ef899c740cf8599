"""The steps that need no model. Weather data by Open-Meteo.com, under CC BY 4.0."""

from typing import Any, Literal

import httpx2
from pydantic import BaseModel, Field

from tuppence import Context, StepError

MAX_QUERY = 500
# The geocoder finds "Bangalore" only in Pakistan. These cities are asked for by their present names.
RENAMED = {"bangalore": "Bengaluru", "bombay": "Mumbai", "calcutta": "Kolkata", "madras": "Chennai"}
DAYS = {"today": slice(0, 1), "tomorrow": slice(1, 2), "week": slice(0, 7)}
DAILY = ("weather_code", "temperature_2m_min", "temperature_2m_max")
WMO_CODES = {
    "clear": (0,),
    "mainly clear": (1,),
    "partly cloudy": (2,),
    "overcast": (3,),
    "fog": (45, 48),
    "drizzle": (51, 53, 55),
    "freezing drizzle": (56, 57),
    "rain": (61, 63, 65),
    "freezing rain": (66, 67),
    "snow": (71, 73, 75, 77),
    "showers": (80, 81, 82),
    "snow showers": (85, 86),
    "thunderstorm": (95,),
    "thunderstorm with hail": (96, 99),
}


class Plan(BaseModel):
    place: str = Field(max_length=80)
    period: Literal["now", "today", "tomorrow", "week"]


class Weather(BaseModel):
    place: str
    source: str
    report: str


def validate(ctx: Context) -> str:
    query = ctx.input.strip() if isinstance(ctx.input, str) else ""
    if not 0 < len(query) <= MAX_QUERY:
        raise StepError(f'ask a question of at most {MAX_QUERY} characters, such as "Is it raining in Oslo?"')
    return query


def look_up(ctx: Context) -> Weather:
    plan, source = Plan.model_validate(ctx.state.plan), ctx.variables["source"]
    city = plan.place.partition(",")[0].strip()
    if not city or city.casefold() not in ctx.run_input.casefold():  # a model may make one up
        raise StepError('found no place in the question. Name one, as in "Is it raining in Oslo?"')
    if source == "simulated":
        report = f"{plan.place}, {plan.period}: partly cloudy, 21 °C\nThis is simulated, not real weather."
        return Weather(place=plan.place, source=source, report=report)
    if source != "open-meteo":
        raise StepError(f"source is {source!r}; it must be open-meteo or simulated")

    found = locate(plan.place, ctx.variables["geocoding_url"])
    place = ", ".join(dict.fromkeys(found[key] for key in ("name", "admin1", "country") if key in found))
    lines = forecast(found, plan.period, ctx.variables["forecast_url"])
    report = "\n".join([place, *lines, "Weather data by Open-Meteo.com (CC BY 4.0)"])
    return Weather(place=place, source=source, report=report)


def locate(place: str, url: str) -> dict[str, Any]:
    city, comma, region = place.strip().partition(",")
    name = RENAMED.get(city.strip().lower(), city) + comma + region
    if not (results := get(f"{url}/v1/search", name=name, count=1, language="en").get("results")):
        raise StepError(
            f"Open-Meteo knows no place called {place!r}. Check the spelling, or try a city nearby"
        )
    return results[0]


def forecast(place: dict[str, Any], period: str, url: str) -> list[str]:
    at = {"latitude": place["latitude"], "longitude": place["longitude"], "timezone": "auto"}
    if period == "now":
        now = get(f"{url}/v1/forecast", **at, current="weather_code,temperature_2m")["current"]
        return [f"Now: {sky(now['weather_code'])}, {now['temperature_2m']} °C"]
    daily = get(f"{url}/v1/forecast", **at, daily=",".join(DAILY))["daily"]
    days = list(zip(*(daily[key] for key in ("time", *DAILY)), strict=True))
    return [f"{date}: {sky(code)}, {low} to {high} °C" for date, code, low, high in days[DAYS[period]]]


def sky(code: int) -> str:
    return next((words for words, codes in WMO_CODES.items() if code in codes), f"WMO code {code}")


def get(url: str, **query: Any) -> dict[str, Any]:
    try:
        reply = httpx2.get(url, params=query, timeout=10)
    except httpx2.TransportError as error:
        raise StepError(
            f"cannot reach Open-Meteo at {url} ({error}). Offline, run with --var source=simulated"
        ) from None
    try:
        body = reply.json()
    except ValueError:
        raise StepError(f"{url} answered {reply.status_code}, but not with Open-Meteo's JSON") from None
    if not reply.is_success:
        raise StepError(f"Open-Meteo answered {reply.status_code}: {body.get('reason', 'it gave no reason')}")
    return body
