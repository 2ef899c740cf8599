"""What is known of a file without opening it, and the limits on one."""

from typing import NamedTuple

from tuppence.errors import UsageError

PDF = "application/pdf"
MAX_FILE_BYTES = 250_000_000
MAX_PIXELS = 64_000_000
MAX_PAGES = 1000
PIECE = 2**16  # bytes that are read or stored at a time


class BadFile(UsageError):
    """A file cannot be used."""


class FileFacts(NamedTuple):
    hash: str  # SHA-256
    media_type: str
    size: int
    width: int = 0  # of an image, once it is upright
    height: int = 0
    pages: int = 0
    scanned_pages: int = 0  # those that show something, and have no text
    text_size: int = 0  # bytes of a PDF's text
    page_text_size: int = 0  # on its fullest page
