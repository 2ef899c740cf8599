"""Connections to MCP servers. Runs that are executing together share one to each server."""

import asyncio
import contextlib
import os
import sys
import tempfile
from typing import IO, Any

from tuppence.agents.mcp_results import text_of, value_of, with_files
from tuppence.errors import SetupError, StepError, needs_extra
from tuppence.providers.protocol import ToolOffer
from tuppence.providers.surrogates import mended
from tuppence.workflow.definition import Tool
from tuppence.workflow.values import to_text

TIMEOUT_S = 120.0
START_TIMEOUT_S = 60.0
MAX_TOOLS = 2000


class ServerDown(StepError):
    """The server could not be reached. This fails the step, so that the model does not work around it."""


class McpServer:
    """The client lives in a task of its own, because it must be closed by the task that opened it."""

    def __init__(self, name: str, tool: Tool, folder: str | None) -> None:
        self.offers: dict[str, ToolOffer] = {}
        self._name, self._tool, self._folder = name, tool, folder
        self._key = os.environ.get(tool.api_key_env or "", "").strip()
        self._client: Any = None
        self._failure: str | None = None
        self._fault: type[StepError] = ServerDown
        self._started, self._closing = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._run())

    @property
    def ended(self) -> bool:
        return self._task.done() or self._closing.is_set()

    async def ready(self) -> None:
        await self._started.wait()
        if self._failure:
            raise self._fault(self._failure)

    async def call(self, name: str, arguments: dict[str, Any], idempotency_key: str, files: bool) -> Any:
        from mcp import MCPError
        from mcp.types import CONNECTION_CLOSED

        arguments = mended(arguments)
        try:
            result = await self._client.call_tool(name, arguments, meta={"idempotency_key": idempotency_key})
        except Exception as error:
            if isinstance(error, MCPError) and error.code != CONNECTION_CLOSED:
                raise StepError(self._redacted(str(error))) from None
            self._closing.set()
            raise ServerDown(self._explain("stopped answering", error)) from None
        if result.is_error:
            raise StepError(self._redacted(text_of(result) or to_text(value_of(result))))
        return await with_files(result) if files else value_of(result)

    async def close(self) -> None:
        self._closing.set()
        if not self._started.is_set():
            self._task.cancel()
        await asyncio.wait([self._task])

    async def _run(self) -> None:
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
            try:
                async with contextlib.AsyncExitStack() as stack:
                    async with asyncio.timeout(START_TIMEOUT_S):
                        self._client = await self._open(stack, log)
                        await self._list()
                    self._started.set()
                    await self._closing.wait()
            except Exception as error:
                self._fault = SetupError if isinstance(error, SetupError) else ServerDown
                log.seek(0)
                said = self._redacted(log.read())[-2000:]  # in that order, or a cut could spare half a key
                self._failure = self._explain("cannot be used", error, said.strip().splitlines()[-1:])
            finally:
                self._started.set()

    async def _open(self, stack: contextlib.AsyncExitStack, log: IO[str]) -> object:
        try:
            import httpx2
            import mcp
            from mcp.client.stdio import stdio_client
            from mcp.client.streamable_http import streamable_http_client
        except ImportError:
            raise SetupError(needs_extra("it", "mcp")) from None
        tool, timeout = self._tool, self._tool.timeout or TIMEOUT_S
        if unset := [name for name in (*tool.env, tool.api_key_env) if name and not os.environ.get(name)]:
            raise SetupError(f"set {', '.join(unset)} in the environment")
        if isinstance(tool.mcp, str):
            headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
            http = await stack.enter_async_context(httpx2.AsyncClient(headers=headers, timeout=timeout))
            transport = streamable_http_client(tool.mcp, http_client=http, max_sse_event_size=16_000_000)
        else:
            command, *args = tool.mcp or ()
            # `python` means the one with this project's packages, whether or not its environment is active.
            command = sys.executable if command == "python" else command
            env = {name: os.environ[name] for name in tool.env}
            parameters = mcp.StdioServerParameters(command=command, args=args, env=env, cwd=self._folder)
            transport = stdio_client(parameters, errlog=log)  # type: ignore[arg-type]
        return await stack.enter_async_context(mcp.Client(transport, read_timeout_seconds=timeout))

    async def _list(self) -> None:
        cursor = None
        while True:
            page = await self._client.list_tools(cursor=cursor)
            self.offers.update(
                {t.name: ToolOffer(t.name, t.description or "", t.input_schema) for t in page.tools}
            )
            if len(self.offers) > MAX_TOOLS:
                raise StepError(f"it lists more than {MAX_TOOLS:,} tools")
            if not (cursor := page.next_cursor):
                return

    def _explain(self, what: str, error: BaseException, stderr: list[str] | None = None) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = "; ".join([str(error) or type(error).__name__, *(stderr or [])])
        return self._redacted(f"the MCP server {self._name} {what}: {cause}")

    def _redacted(self, text: str) -> str:
        for secret in (self._key, *(os.environ.get(name, "") for name in self._tool.env)):
            if len(secret) >= 8:
                text = text.replace(secret, "[hidden]")
        return text


class McpServers:
    def __init__(self) -> None:
        self._current: dict[tuple[object, ...], McpServer] = {}

    async def connect(self, name: str, tool: Tool, folder: str | None) -> McpServer:
        key = (tool.mcp, tool.env, tool.api_key_env, tool.timeout, folder)
        server = self._current.get(key)
        if not server or server.ended:
            lost, server = server, McpServer(name, tool, folder)
            self._current[key] = server
            if lost:
                await lost.close()
        await server.ready()
        return server

    async def aclose(self) -> None:
        await asyncio.gather(*(server.close() for server in self._current.values()))
