"""The process that opens files. It takes a request at a time, and exits when its input closes."""

import os
import pickle
import sys
import tempfile
import warnings
from contextlib import suppress
from typing import IO

from tuppence.files import decoding
from tuppence.files.facts import BadFile

MAX_MEMORY = 2**31
_KEPT = 8  # files, so that a PDF is not handed over again for each of its pages


def main() -> None:
    requests, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    with suppress(ImportError, ValueError, OSError):  # not every system has this limit
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))

    def reply(value: object) -> None:
        pickle.dump(value, replies)
        replies.flush()

    kept: dict[str, IO[bytes]] = {}
    while True:
        hash, function, arguments = pickle.load(requests)
        reply(hash in kept)
        if not (file := kept.pop(hash, None)):
            file = tempfile.TemporaryFile()  # noqa: SIM115
            while piece := pickle.load(requests):
                file.write(piece)
        kept[hash] = file
        if len(kept) > _KEPT:
            kept.pop(next(iter(kept))).close()
        file.seek(0)
        try:
            reply(getattr(decoding, function)(file, *arguments))
        except BadFile as refusal:
            reply(refusal)


if __name__ == "__main__":
    main()
