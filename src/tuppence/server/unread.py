"""Bounds the memory of replies that their clients have yet to read. The gateway counts its own."""

import logging
import traceback

from fastapi import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tuppence.server.http import cut_off_on_purpose
from tuppence.server.memory import MemoryPool, Transfer
from tuppence.server.replies import error_reply

MAX_UNREAD = 64 * 2**20
PATIENCE_S = 120.0  # with a client that reads nothing
PIECE = 2**16  # sent at a time, so that the connection keeps no second copy

log = logging.getLogger("tuppence.server")


class _CutOff(Exception):
    pass


class UnreadReplies:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._room = app, MemoryPool(MAX_UNREAD)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        head: Message | None = None
        started = False

        async def send_within_room(message: Message) -> None:
            nonlocal head, started
            if message["type"] == "http.response.start" and _length_in(message) > PIECE:
                head = message  # until it is known that there is room for the body
                return
            transfer, size = Transfer(self._room), len(message.get("body", b""))
            if size > PIECE and not transfer.hold(size):
                raise _CutOff
            try:
                if head and not started:
                    await send(head)
                started = True
                await (_in_pieces(message, transfer, send) if size > PIECE else send(message))
            finally:
                transfer.release()

        try:
            await self._app(scope, receive, send_within_room)
            return
        except* _CutOff as group:  # a stream sends from a task of its own
            for error in group.exceptions:  # its frames hold the reply, in a cycle that is collected late
                traceback.clear_frames(error.__traceback__)
        if started:
            cut_off_on_purpose.set(True)
            log.warning("a reply to %a was cut off, as it or others were not being read", scope["path"])
        else:
            reply = error_reply(Request(scope), 503, "too many large replies are unread. Try again shortly")
            await reply(scope, receive, send)


def _length_in(head: Message) -> int:
    return int(dict(head.get("headers", ())).get(b"content-length", 0))


async def _in_pieces(message: Message, transfer: Transfer, send: Send) -> None:
    body = message["body"]
    for start in range(0, len(body), PIECE):
        transfer.moved(PIECE, more=True)
        more = start + PIECE < len(body) or message.get("more_body", False)
        piece = {"type": message["type"], "body": bytes(body[start : start + PIECE]), "more_body": more}
        try:
            await transfer.wait(send(piece), PATIENCE_S)
        except TimeoutError:
            raise _CutOff from None
