"""Other engines, each at its best documented settings. They live in an environment of their own."""

import asyncio
import contextlib
import uuid
from typing import Annotated, TypedDict

from benchmarks.measures import line


def _config():
    return {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 100_000}


def _state_graph(parents, node, checkpointer):
    from langgraph.channels.delta import DeltaChannel
    from langgraph.graph import START, StateGraph

    class State(TypedDict):
        # Every output stays readable, as in Tuppence. This channel stores each only once.
        outputs: Annotated[
            list, DeltaChannel(lambda kept, writes: kept + [item for w in writes for item in w])
        ]

    graph = StateGraph(State)
    for n in range(len(parents)):
        graph.add_node(f"s{n}", node(n))
    for n, before in enumerate(parents):
        names = [f"s{parent}" for parent in before]
        graph.add_edge(names if len(names) > 1 else names[0] if names else START, f"s{n}")
    return graph.compile(checkpointer=checkpointer)


def _update(output):
    return {"outputs": [output]} if output else {}


@contextlib.asynccontextmanager
async def langgraph(db):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    def build(parents, work):
        def node(n):
            async def step(state):
                return _update(await work(n))

            return step

        graph = _state_graph(parents, node, saver)
        return lambda: graph.ainvoke({"outputs": []}, _config(), durability="sync")

    async with AsyncSqliteSaver.from_conn_string(db) as saver:
        yield build


@contextlib.asynccontextmanager
async def langgraph_sync(db):
    """For steps that never wait, the synchronous saver spares LangGraph its hops between threads."""
    from langgraph.checkpoint.sqlite import SqliteSaver

    def build(parents, work):
        def node(n):
            def step(state):
                try:
                    work(n).send(None)
                except StopIteration as done:
                    return _update(done.value)
                raise AssertionError("this contender takes only steps that never wait")

            return step

        graph = _state_graph(parents, node, saver)
        return lambda: asyncio.to_thread(graph.invoke, {"outputs": []}, _config(), durability="sync")

    with SqliteSaver.from_conn_string(db) as saver:
        yield build


@contextlib.asynccontextmanager
async def langgraph_functional(db):
    """The functional API, which does not run in waves."""
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.func import entrypoint, task

    def build(parents, work):
        @task
        async def step(n):
            return await work(n)

        async def after(n, before):
            await asyncio.gather(*before)
            await step(n)

        @entrypoint(checkpointer=saver)
        async def flow(_):
            tasks = []
            for n, before in enumerate(parents):
                tasks.append(asyncio.create_task(after(n, [tasks[parent] for parent in before])))
            await asyncio.gather(*tasks)

        return lambda: flow.ainvoke(0, _config(), durability="sync")

    async with AsyncSqliteSaver.from_conn_string(db) as saver:
        yield build


@contextlib.asynccontextmanager
async def dbos(db):
    """Chains only."""
    from dbos import DBOS

    current = {}

    @DBOS.step()
    async def step(n):
        return await current["work"](n)

    @DBOS.workflow()
    async def flow(steps):
        for n in range(steps):
            await step(n)

    def build(parents, work):
        assert parents == line(len(parents))
        current["work"] = work
        return lambda: flow(len(parents))

    DBOS(
        config={
            "name": "bench",
            "system_database_url": f"sqlite:///{db}",
            "log_level": "ERROR",
            "enable_otlp": False,
        }
    )
    DBOS.launch()
    yield build
    await asyncio.to_thread(DBOS.destroy)


@contextlib.asynccontextmanager
async def pydantic_graph(db):
    """Chains only, and in memory: it keeps nothing."""
    from pydantic_graph import GraphBuilder

    def build(parents, work):
        assert parents == line(len(parents))
        builder = GraphBuilder()
        last = builder.start_node
        for n in range(len(parents)):

            async def step(ctx, n=n):
                return await work(n)

            builder.add_edge(last, last := builder.step(step, node_id=f"s{n}"))
        builder.add_edge(last, builder.end_node)
        return builder.build().run

    yield build


@contextlib.asynccontextmanager
async def litellm_calls(db, url):
    """The bare call: no journal, budget or callback."""
    import litellm

    async def call(prompt):
        messages = [{"role": "user", "content": prompt}]
        reply = await litellm.acompletion("openai/m", messages, api_base=url, api_key="none", max_retries=0)
        return reply.choices[0].message.content

    yield call


@contextlib.asynccontextmanager
async def litellm_streams(db, url):
    """The same call streamed with its usage, as Tuppence's are."""
    import litellm

    options = {
        "api_base": url,
        "api_key": "none",
        "max_retries": 0,
        "stream_options": {"include_usage": True},
    }

    async def call(prompt):
        messages = [{"role": "user", "content": prompt}]
        stream = await litellm.acompletion("openai/m", messages, stream=True, **options)
        return "".join([choice.delta.content or "" async for chunk in stream for choice in chunk.choices])

    yield call
