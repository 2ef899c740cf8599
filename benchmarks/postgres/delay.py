"""A loopback proxy that makes a server seem far away.

    python -m benchmarks.postgres.delay PORT SERVERS_PORT SECONDS

What a client sends arrives that many seconds late, so each round trip takes that much longer.
"""

import asyncio
import sys
from collections import deque

import uvloop


class Side(asyncio.Protocol):
    """What one connection receives goes out of the other after a delay, and so does its end."""

    def __init__(self, delay):
        self.delay, self.other, self.travelling = delay, None, deque()

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.travelling.append(data)
        if self.delay:
            asyncio.get_running_loop().call_later(self.delay, self.arrive)
        else:
            self.arrive()

    def connection_lost(self, error):
        if self.other:
            self.data_received(None)

    def arrive(self):
        if (data := self.travelling.popleft()) is None:
            self.other.transport.close()
        elif not self.other.transport.is_closing():
            self.other.transport.write(data)


async def serve(port, servers_port, seconds):
    loop, joining = asyncio.get_running_loop(), set()

    class Client(Side):
        def connection_made(self, transport):
            super().connection_made(transport)
            transport.pause_reading()
            joining.add(task := loop.create_task(self.join()))
            task.add_done_callback(joining.discard)

        async def join(self):
            self.other = Side(0)
            self.other.other = self
            await loop.create_connection(lambda: self.other, "127.0.0.1", servers_port)
            self.transport.resume_reading()

    await (await loop.create_server(lambda: Client(seconds), "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])))
