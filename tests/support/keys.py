"""Named keys, made in the store without starting a command."""

import time

from tuppence.store.clients import keys
from tuppence.store.store import open_store


def new_key(name, role="call", expires_at=None, db=None):
    secret = keys.new_secret()
    key = keys.NamedKey(name, keys.KeyRole(role), keys.hash_of(secret.encode()), time.time(), expires_at)
    with open_store(db) as store:
        store.write_sync(lambda tx: keys.create(tx, key))
    return secret


def revoke(name, db=None):
    with open_store(db) as store:
        store.write_sync(lambda tx: keys.revoke(tx, name))


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}
