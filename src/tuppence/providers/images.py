"""The most input tokens that an image is billed for, by each maker's published formula."""

import base64
import io
import math
import re
import warnings

ANY_MODEL = 16_384  # for a model with no known formula; the highest default among open vision models
_HEAD = 2**19  # characters of base64 in which a size is looked for, since a photo's metadata comes first
_TILED = re.compile(r"gpt-4(o|\.[15]|-turbo|-vision)|gpt-5(\.1)?(?![.\d])|\bo[13]\b|computer-use")
_SMALL = re.compile(r"-(mini|nano)\b")

Size = tuple[int, int]


def size_of(encoded: str) -> Size | None:
    """The width and height of an image in base64, if they can be read from its start."""
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):  # of a size that would be too large to decode
            head = io.BytesIO(base64.b64decode(encoded[:_HEAD]))
            return Image.open(head, formats=("PNG", "JPEG", "WEBP", "GIF")).size
    except Exception:
        return None


def tokens(model: str, size: Size | None, detail: object = None) -> int:
    """`detail` is OpenAI's. Without a size, this is the most for any image."""
    model = model.lower()

    def patches(side: int, most: int) -> int:
        return min(most, math.ceil(size[0] / side) * math.ceil(size[1] / side)) if size else most

    if "claude" in model:
        return patches(28, 4784)
    if "gemini" in model:
        # Up to 2.5, a large image is cut into tiles of 256 to 768 pixels.
        return max(2240, 258 * patches(256, 192)) if re.search(r"gemini-[12]\.", model) else 2240
    if "gpt-4o-mini" in model:
        return 2833 + (0 if detail == "low" else 8 * 5667)
    if _TILED.search(model) and not _SMALL.search(model):
        return 85 + (0 if detail == "low" else 8 * 170)
    if re.search(r"gpt-\d|\bo\d\b", model):
        # The published factors are 1.2, and up to 2.46 for small models. The newest have none yet.
        factor = 2.5 if _SMALL.search(model) else 1.5
        return math.ceil(factor * patches(32, 2500 if detail in ("low", "high") else 30_000)) + 1
    return ANY_MODEL


def usual_tokens(model: str, size: Size) -> int:
    """With no margin, for a forecast. A model with no known formula is taken to count as Claude does."""
    model, (width, height) = model.lower(), size

    def patches(side: float) -> int:
        return math.ceil(width / side) * math.ceil(height / side)

    if "gemini" in model:
        return 258 * patches(768) if re.search(r"gemini-[12]\.", model) else 1120
    if "gpt-4o-mini" in model or (_TILED.search(model) and not _SMALL.search(model)):
        tiles = patches(512 / min(1, 2048 / max(size), 768 / min(size)))
        return 2833 + 5667 * tiles if "mini" in model else 85 + 170 * tiles
    if re.search(r"gpt-\d|\bo\d\b", model):
        return math.ceil(1.2 * patches(32))
    return min(patches(28), 1600 if re.search(r"claude-(3|\w+-4(-[0-6]\b|-\d{8}|$))", model) else 4784)
