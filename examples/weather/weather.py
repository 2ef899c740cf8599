"""The same workflow as workflow.yaml, in Python and with a typed state."""

import argparse
import sys
from typing import Literal

from actions import Plan, Weather, look_up, validate
from pydantic import BaseModel

from tuppence import Agent, Context, Workflow


class WeatherState(BaseModel):
    topic: str | None = None
    plan: Plan | None = None
    weather: Weather | None = None


class Decision(BaseModel):
    topic: Literal["weather", "other"]


CONTROLLER = Agent(
    instructions="Say whether the message is about the weather or about some other topic.",
    temperature=0,
    examples=[
        {"input": "Will it rain in Oslo tomorrow?", "output": {"topic": "weather"}},
        {"input": "Tell me a joke", "output": {"topic": "other"}},
        {"input": "What is the capital of Peru?", "output": {"topic": "other"}},
        {"input": "How hot is it in Cairo?", "output": {"topic": "weather"}},
    ],
    output_schema=Decision,
)
PLANNER = Agent(
    instructions="Copy the place as it is written, and name the period. With no place, leave it empty.",
    temperature=0,
    examples=[
        {"input": "Will it rain in Oslo tomorrow?", "output": Plan(place="Oslo", period="tomorrow")},
        {"input": "How is the weather in Cairo?", "output": Plan(place="Cairo", period="now")},
        {"input": "Do I need a coat today?", "output": Plan(place="", period="today")},
        {
            "input": "Forecast for Perth, Scotland this week",
            "output": Plan(place="Perth, Scotland", period="week"),
        },
        {"input": "What's it like in Lima?", "output": Plan(place="Lima", period="now")},
    ],
    output_schema=Plan,
)

flow = Workflow(
    "weather",
    state=WeatherState,
    variables={
        "source": "open-meteo",
        "geocoding_url": "https://geocoding-api.open-meteo.com",
        "forecast_url": "https://api.open-meteo.com",
    },
    output="{{ fallback or state.weather.report }}",
)


@flow.step(writes="topic")
async def controller(ctx: Context) -> None:
    decision = await ctx.ask(CONTROLLER, validate(ctx))
    ctx.state.topic = decision.topic


@flow.step(depends_on="controller", when="state.topic == 'other'")
def fallback(ctx: Context) -> str:
    return 'I only know about the weather. Try "Will it rain in Oslo tomorrow?"'


@flow.step(depends_on="controller", when="state.topic == 'weather'", writes="plan")
async def planner(ctx: Context) -> None:
    ctx.state.plan = await ctx.ask(PLANNER, ctx.run_input)


flow.add_step("action", call=look_up, depends_on="planner", writes="weather")

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Ask about the weather.")
    parser.add_argument("question")
    parser.add_argument("--var", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    result = flow.run_sync(args.question, variables=dict(pair.partition("=")[::2] for pair in args.var))
    if result.status != "completed":
        sys.exit(f"error: {result.error}")
    print(result.output)
