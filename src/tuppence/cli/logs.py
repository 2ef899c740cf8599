"""The log of a long-lived command, on standard error."""

import json
import logging
import re

from tuppence.cli.terminal import clean

_LINE_BREAK = re.compile("[\n\u2028\u2029]")


class _Plain(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """An error may quote a model, which must neither steer the terminal nor start an entry."""
        return _LINE_BREAK.sub("\n    ", clean(super().format(record)))


class _AsJson(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        from tuppence.store.texts import iso_time

        entry = {"time": iso_time(record.created), "level": record.levelname.lower(), "logger": record.name}
        return json.dumps({**entry, "message": super().format(record)}, separators=(",", ":"))


def log_to_stderr(as_json: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_AsJson() if as_json else _Plain("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])
    logging.getLogger("tuppence.retention").setLevel(logging.INFO)
