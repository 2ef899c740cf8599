"""The socket, and the HTTP server on it."""

import asyncio
import ipaddress
import os
import signal
import socket
from types import FrameType

import uvicorn

from tuppence.errors import UsageError
from tuppence.server.app import create_app
from tuppence.server.gateway.gateway import Gateway
from tuppence.server.http import BACKLOG, server_config
from tuppence.server.monitoring.request_log import RequestLog
from tuppence.server.service import Service

GRACE_S = 8.0  # a container is killed ten seconds after it is asked to stop


def bind(host: str, port: int, api_key: str | None, named_keys: bool = False) -> socket.socket:
    """A listening socket. Only a key opens the server to other machines."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UsageError(f"cannot listen on {host!r}: {error}") from None
    family, _, protocol, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    if not (api_key or named_keys) and not ipaddress.ip_address(address[0]).is_loopback:
        raise UsageError(
            f"other machines can reach {host}, and could spend your money. Create a key with `tuppence keys "
            "create NAME`, set TUPPENCE_API_KEY to a long random text, or leave out --host"
        )
    try:
        listening = socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UsageError(f"cannot listen on {host}:{port}: {cause}. Try another --port") from None
    # asyncio sends small writes at once only on a socket that names its protocol.
    return socket.socket(family, socket.SOCK_STREAM, protocol, listening.detach())


def is_public(listening: socket.socket) -> bool:
    return not ipaddress.ip_address(listening.getsockname()[0]).is_loopback


def url_of(listening: socket.socket) -> str:
    host, port = listening.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


class HttpServer(uvicorn.Server):
    def __init__(
        self,
        service: Service,
        api_key: str | None,
        grace: float = GRACE_S,
        gateway: Gateway | None = None,
        public: bool = False,
        request_log: RequestLog | None = None,
    ) -> None:
        self._service, self._grace, self._gateway, self._request_log = service, grace, gateway, request_log
        super().__init__(
            server_config(create_app(service, api_key, gateway, public, request_log), lifespan="on")
        )

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """Stopping waits for as long as the store cannot take a paid reply. Another signal ends that wait."""
        writer = self._service.store.writer
        if self.should_exit and (writer.trouble or (self._service.stopped and writer.unsaved_calls)):
            signal.signal(sig, signal.SIG_DFL)
            signal.raise_signal(sig)
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """The runs stop first, since open requests wait for them. A second Ctrl-C ends their grace."""
        parts: list[Service | Gateway] = [self._service, *filter(None, [self._gateway])]
        stopping = asyncio.gather(*(part.stop(self._grace) for part in parts))
        while not (stopping.done() or self.force_exit):
            await asyncio.wait([stopping], timeout=0.1)
        await asyncio.gather(*(part.stop() for part in parts))
        self.force_exit = False  # it would skip closing the models' connections and the tools' processes
        await super().shutdown(sockets)
        if self._request_log:  # uvicorn raises SIGTERM again as it leaves, so no later code runs
            self._request_log.close()
