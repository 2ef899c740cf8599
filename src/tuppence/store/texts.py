"""Large JSON is cut into chunks, and each distinct chunk is stored once.

The cuts depend on the content and not on offsets, so a document that is quoted in a hundred different
prompts falls into the same chunks each time.
"""

import hashlib
import json
import re
import time
import zlib
from collections.abc import Iterator
from typing import Any

from tuppence.errors import StoreError
from tuppence.store.database.backend import Connection
from tuppence.store.database.bulk import select_in
from tuppence.store.database.overlap import holding, insert_if_absent, write_alone

INLINE_BYTES = 4096
_SMALLEST, _LARGEST = 1024, 65536
# Multiplying the text, as one number, by this makes each byte a hash of the 16 before it: a rolling hash at
# the speed of C. A cut falls where twelve of its bits are zero, which is every 4 KB or so.
_MIXER = 0x9E3779B97F4A7C15F39CC0605CEDC835
_MARK = re.compile(rb"\x00[\x00-\x0f]")
_PACKED = "@"

# `json.dumps` builds this encoder anew for each value, which takes longer than encoding an event does.
_encode = json.encoder.c_make_encoder(  # type: ignore[attr-defined]
    None, json.JSONEncoder().default, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, True
)


def dumps(value: object) -> str:
    """Compact JSON. It is ASCII only, so that NUL and lone surrogates survive any database."""
    return "".join(_encode(value, 0))


def iso_time(at: float) -> str:
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(at))}.{int(at % 1 * 1000):03}+00:00"


def digest(text: str) -> str:
    return _hash(text.encode(errors="surrogatepass"))


def storable(text: str, limit: int) -> str:
    """The start of a text, fit for a column that is not JSON."""
    return text[:limit].encode(errors="replace").decode().replace("\0", "\ufffd")


def pack(db: Connection, run_id: str, document: str) -> str:
    """What to keep in a row for JSON that `dumps` wrote: itself, or the list of its chunks."""
    if len(document) <= INLINE_BYTES:
        return document
    chunks = [(_hash(chunk), chunk) for chunk in _cut(document.encode())]
    distinct = dict(chunks)
    known = {hash for (hash,) in select_in(holding(db), "SELECT hash FROM chunks WHERE hash IN", [*distinct])}
    new = [(hash, zlib.compress(chunk, 1)) for hash, chunk in distinct.items() if hash not in known]
    insert_if_absent(db, "INSERT INTO chunks (hash, data) VALUES (?, ?) ON CONFLICT DO NOTHING", new)
    insert_if_absent(
        db,
        "INSERT INTO chunk_uses (run_id, hash) VALUES (?, ?) ON CONFLICT DO NOTHING",
        [(run_id, hash) for hash in distinct],
        key_size=2,
    )
    return _PACKED + " ".join(hash for hash, _ in chunks)


def unpack(db: Connection, stored: str) -> Any:
    try:
        if not stored.startswith(_PACKED):
            return json.loads(stored)
        hashes = stored[1:].split()
        chunks = dict(select_in(holding(db), "SELECT hash, data FROM chunks WHERE hash IN", [*set(hashes)]))
        return json.loads(b"".join(zlib.decompress(chunks[hash]) for hash in hashes))
    except (ValueError, TypeError, KeyError, zlib.error) as error:
        write_alone(db)  # this very transaction may have packed it
        raise StoreError("the database is damaged: a stored text is missing or unreadable") from error


def drop_unused(db: Connection) -> None:
    db.execute("DELETE FROM chunks WHERE NOT EXISTS (SELECT 1 FROM chunk_uses u WHERE u.hash = chunks.hash)")


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _cut(data: bytes) -> Iterator[bytes]:
    hashes = (int.from_bytes(data, "little") * _MIXER).to_bytes(len(data) + 16, "little")
    start = 0
    while start < len(data):
        mark = _MARK.search(hashes, start + _SMALLEST, start + _LARGEST)
        end = mark.start() if mark else start + _LARGEST
        yield data[start:end]
        start = end
