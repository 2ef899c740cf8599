"""The steps that need no model."""

import hashlib
import re
from pathlib import Path

from tuppence import Context, StepError


def gather(ctx: Context) -> str:
    answers = ctx.steps["research"]
    notes = [answer for answer in answers if answer is not None]
    if (failed := len(answers) - len(notes)) > 1:
        raise StepError(f"{failed} of {len(answers)} topics failed. Try them again with `tuppence rerun`")
    return "\n".join(notes)


def save(folder: str, title: str, text: str) -> str:
    """Write a brief into the folder, and return its path."""
    page = f"# {title}\n\n{text.strip()}\n".encode()
    # Only letters and digits of the title reach the name, so it cannot point outside the folder.
    words = "-".join(re.findall(r"\w+", title.lower()))[:50] or "brief"
    # A tool that was in flight at a crash runs again. Named by its content, the same brief is
    # the same file, and another brief never replaces it.
    path = Path(folder).expanduser().absolute() / f"{words}-{hashlib.sha256(page).hexdigest()[:8]}.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists():  # a person may have edited it since
        partial = path.with_suffix(".partial")
        partial.write_bytes(page)
        partial.replace(path)
    return str(path)
