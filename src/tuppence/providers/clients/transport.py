"""Carries a model's requests. The SDKs speak httpx, but aiohttp takes a fraction of its CPU for a call."""

import asyncio
import ssl
import urllib.request
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import cache, lru_cache

import aiohttp
import httpx2
from aiohttp.connector import Connection
from aiohttp.tracing import Trace
from yarl import URL

from tuppence.providers.endpoint import Endpoint

# Many servers close an idle connection after 5 s. A call that broke on one would count as billed.
IDLE_SECONDS = 3.0
CONNECT_SECONDS = 15
_BAD_PROXY = (
    "the proxy's address in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be read. "
    "Write any / ? # in its password as %2F %3F %23"
)


class _NotConnected(aiohttp.ClientError):
    pass


class _Connector(aiohttp.TCPConnector):
    """A proxy that fails to open a tunnel raises the same errors as a reply that breaks off."""

    async def connect(
        self, req: aiohttp.ClientRequest, traces: list[Trace], timeout: aiohttp.ClientTimeout
    ) -> Connection:
        try:
            return await super().connect(req, traces, timeout)
        except TimeoutError:
            raise _NotConnected(f"no connection in {CONNECT_SECONDS} seconds") from None
        except (aiohttp.ClientError, OSError) as error:
            raise _NotConnected(cause_of(error)) from None


BROKEN = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, TimeoutError)
NEVER_SENT = (_NotConnected, aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError)


@cache
def ssl_context() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def open_session(uses_tls: bool = True) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=_Connector(
            limit=0, keepalive_timeout=IDLE_SECONDS, ssl=ssl_context() if uses_tls else True
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        headers={"content-type": "application/json", "accept-encoding": "identity", "user-agent": "tuppence"},
    )


@lru_cache(maxsize=256)
def parsed(url: str | httpx2.URL) -> URL:
    return URL(str(httpx2.URL(url)), encoded=True)  # as it was signed


def proxy_for(endpoint: Endpoint) -> str | None:
    """aiohttp would read the environment, in a thread, for every request."""
    address, proxies = parsed(endpoint.url), urllib.request.getproxies()
    if endpoint.on_this_machine or urllib.request.proxy_bypass(f"{address.host}:{address.port}"):
        return None
    if not (proxy := proxies.get(address.scheme) or proxies.get("all")):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    with suppress(ValueError):  # its message would quote the password
        if (url := URL(proxy)).host and "@" not in url.path_qs + url.fragment:
            return proxy
    raise ValueError(_BAD_PROXY)


def cause_of(error: Exception) -> str:
    """aiohttp's own words may end in the whole address, and a query may hold a key."""
    if isinstance(error, aiohttp.ClientResponseError):
        return f"{error.status} {error.message}"
    return "the address is not valid" if isinstance(error, aiohttp.InvalidURL) else str(error)


class Transport:
    """The connections to one endpoint, kept open between calls. It raises httpx's errors."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._proxy = proxy_for(endpoint)
        self._uses_tls = bool(self._proxy) or parsed(endpoint.url).scheme != "http"
        if self._uses_tls:
            ssl_context()  # slow the first time, so it is done here and not in mid-call
        self._session: aiohttp.ClientSession | None = None
        self._httpx: httpx2.AsyncClient | None = None
        # aiohttp knows no SOCKS proxy, and refuses a password in the address beside a key.
        if not (self._proxy or "http").startswith("http") or httpx2.URL(endpoint.url).userinfo:
            limits = httpx2.Limits(max_connections=None, keepalive_expiry=IDLE_SECONDS)
            self._httpx = httpx2.AsyncClient(
                verify=ssl_context(), limits=limits, proxy=self._proxy, trust_env=False
            )

    async def send(self, request: httpx2.Request, stall_seconds: float) -> httpx2.Response:
        """The reply as soon as its headers have come. A redirect is not followed."""
        if self._httpx:
            request.extensions["timeout"] = httpx2.Timeout(stall_seconds, connect=CONNECT_SECONDS).as_dict()
            return await self._httpx.send(request, stream=True, follow_redirects=False)
        self._session = self._session or open_session(self._uses_tls)
        try:
            async with asyncio.timeout(CONNECT_SECONDS + stall_seconds):  # aiohttp does not time the writing
                reply = await self._session.request(
                    request.method,
                    parsed(request.url),
                    data=request.content,
                    headers=request.headers.multi_items(),
                    allow_redirects=False,
                    auto_decompress=False,
                    proxy=self._proxy,
                    timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=stall_seconds),
                )
        except BROKEN as error:
            raise _as_httpx(error) from None
        except ValueError as error:  # a header that cannot be written
            raise httpx2.ConnectError(str(error)) from None
        return httpx2.Response(reply.status, headers=reply.raw_headers, stream=_Body(reply), request=request)

    async def aclose(self) -> None:
        if session := self._session:
            self._session = None
            await session.close()
        if self._httpx:
            await self._httpx.aclose()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, reply: aiohttp.ClientResponse) -> None:
        self._reply = reply

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content = self._reply.content
        try:
            while chunk := await content.readany():
                yield chunk
        except BROKEN as error:
            if rest := unread(content):
                yield rest
            raise _as_httpx(error) from None

    async def aclose(self) -> None:
        self._reply.release()  # which drops the connection if the reply is unfinished


def unread(content: aiohttp.StreamReader) -> bytes:
    """After a break, aiohttp raises before it gives what had arrived, which may be a whole, paid reply."""
    content.set_exception(None)  # type: ignore[arg-type]
    return content.read_nowait()


def _as_httpx(error: Exception) -> httpx2.RequestError:
    if isinstance(error, NEVER_SENT):
        return httpx2.ConnectError(cause_of(error))
    return (httpx2.ReadTimeout if isinstance(error, TimeoutError) else httpx2.ReadError)(cause_of(error))
