"""Browsers that have signed in. A cookie holds a random token that stands for the key, and never the key."""

import hmac
import secrets
import time

from starlette.requests import cookie_parser

from tuppence.store.clients import keys, sessions
from tuppence.store.clients.keys import ADMIN, NamedKey
from tuppence.store.clients.sessions import SessionRow
from tuppence.store.database.backend import Connection
from tuppence.store.store import Store

COOKIE = "tuppence_session"  # the port follows it, since servers on one host share their cookies
LIFETIME_S = 14 * 86_400
_MAX_COOKIES = 16


def cookies_in(header: bytes) -> dict[str, str]:
    found = [pair for pair in cookie_parser(header.decode("latin-1")).items() if pair[0].startswith(COOKIE)]
    return dict(found[:_MAX_COOKIES])


class Sessions:
    """They are in the store, so they outlast a restart and hold on every server that shares it."""

    def __init__(self, store: Store, admin_key: bytes | None) -> None:
        self._store, self._admin_key = store, admin_key

    async def begin(self, key: NamedKey) -> str:
        token = secrets.token_hex(24)
        row = SessionRow(_hash(token), key.name, self._proof(token, key), time.time() + LIFETIME_S)
        await self._store.write(lambda db: sessions.create(db, row))
        return token

    async def key_of(self, tokens: list[str]) -> NamedKey | None:
        """The key as it is now, which may be revoked or expired."""

        def find(db: Connection) -> NamedKey | None:
            for token in tokens:
                if row := sessions.find(db, _hash(token)):
                    key = ADMIN if row.key_name == ADMIN.name else keys.find(db, row.key_name)
                    if key and hmac.compare_digest(row.proof, self._proof(token, key)):
                        return key
            return None

        return await self._store.read(find) if tokens else None

    async def end(self, tokens: list[str]) -> None:
        def stored(db: Connection) -> list[str]:
            return [hash for hash in map(_hash, tokens) if sessions.find(db, hash)]

        if hashes := await self._store.read(stored):  # so that a stranger cannot cause a write
            await self._store.write(lambda db: sessions.delete(db, hashes))

    def _proof(self, token: str, key: NamedKey) -> str:
        secret = (self._admin_key or b"") if key is ADMIN else key.hash.encode()
        return hmac.new(token.encode(), secret, "sha256").hexdigest()


def _hash(token: str) -> str:
    return keys.hash_of(token.encode())
