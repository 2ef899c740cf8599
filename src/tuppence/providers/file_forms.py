"""The form in which a model gets a stored file, and the tokens that it takes. No file is opened here."""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from tuppence.files.facts import PDF
from tuppence.providers import images, prices
from tuppence.providers.protocol import FilePart, ModelConfig, ModelError, PdfForm
from tuppence.providers.registry import provider_of

IMAGE_SIDE = 2000  # pixels, unless `max_image_size` is set. Anthropic takes no more in a long request
PAGE_SIDE = 1600
# A provider reads a PDF's text in its own way, and may find words in a scan or a form where we find none.
UNSEEN_TEXT = 4000  # tokens on a page
_AROUND = 32  # tokens that introduce an image or a page
_A4 = 0.71

_BLIND = re.compile(
    r"gpt-3\.5|gpt-35|gpt-4(-0\d+|-32k.*)?$|gpt-oss|\bo[13]-mini|o1-preview|deepseek-(chat|reasoner|r1|v3)"
)
_SIGHTED = re.compile(r"claude|gemini|gpt-\d|\bo\d\b|vision|vl\b|vlm|llava|pixtral")


def sees(spec: ModelConfig) -> bool | None:
    """None if only the model's server can tell."""
    if spec.vision is not None:
        return spec.vision
    if (known := provider_of(spec).sees(spec.name)) is not None:
        return known
    name = spec.name.lower()
    return False if _BLIND.search(name) else True if _SIGHTED.search(name) else None


def form_of(part: FilePart, spec: ModelConfig) -> Literal["image"] | PdfForm:
    """Raises if the model cannot take the file in any form."""
    facts, sight = part.facts, sees(spec)
    advice = "Use a model that can, or set `vision: true` if this one does"
    if facts.media_type != PDF:
        if sight is False:
            raise ModelError(f"{spec.model} cannot see images. {advice}", "setup")
        return "image"
    takes_pdfs = provider_of(spec).reads_pdfs(spec.name)
    if spec.pdf == "native" and not takes_pdfs:
        raise ModelError(f"{spec.model} takes no PDF as it is. Set its `pdf` to text or images", "setup")
    if not (form := spec.pdf):
        needs_sight = sight or facts.scanned_pages or not facts.text_size
        form = "native" if takes_pdfs and sight is not False else "images" if needs_sight else "text"
    if form == "text" and not facts.text_size:
        raise ModelError(f"{spec.model} has `pdf: text`, and the PDF is a scan with no text", "setup")
    if form != "text" and sight is False:
        cause = ", and the PDF has pages that are scans" if facts.scanned_pages else ""
        raise ModelError(f"{spec.model} cannot see images{cause}. {advice}", "setup")
    return form


def why_not(part: FilePart, spec: ModelConfig) -> str | None:
    try:
        form_of(part, spec)
    except ModelError as refusal:
        return str(refusal)
    return None


def pages_of(part: FilePart) -> range:
    return range(part.page, part.page + 1) if part.page else range(1, part.facts.pages + 1)


def sent_size(part: FilePart, side: int | None) -> images.Size:
    """Of an image. It is never enlarged."""
    width, height = part.facts.width, part.facts.height
    scale = min(1, (side or IMAGE_SIDE) / max(width, height, 1))
    return max(1, round(width * scale)), max(1, round(height * scale))


def must_be_counted(part: FilePart, spec: ModelConfig) -> bool:
    """Whether no formula bounds it. Gemini bills for a PDF's pages alone."""
    return form_of(part, spec) == "native" and "gemini" not in spec.name


def ceiling_tokens(parts: Sequence[FilePart], spec: ModelConfig, side: int | None) -> int:
    """With no provider to ask, a PDF that must be counted may fill the context window."""
    window = prices.context_window(spec) if any(must_be_counted(part, spec) for part in parts) else None
    return (window or 0) + most_tokens(
        (part for part in parts if not (window and must_be_counted(part, spec))), spec, side
    )


def most_tokens(parts: Iterable[FilePart], spec: ModelConfig, side: int | None) -> int:
    """`side` is the `max_image_size`. For a PDF that `must_be_counted`, this is only a generous guess."""

    def image(size: images.Size | None) -> int:
        return _AROUND + (spec.image_tokens or images.tokens(spec.name, size))

    total = 0
    for part in parts:
        form, count = form_of(part, spec), len(pages_of(part))
        text = part.facts.page_text_size if part.page else part.facts.text_size
        if form == "image":
            total += image(sent_size(part, side))
        elif form == "images":
            total += count * image((side or PAGE_SIDE, side or PAGE_SIDE))
        elif form == "text":
            total += text + _AROUND * (count + 1)
        else:  # Gemini bills a page as one small image, whatever its size
            whole = text + count * (UNSEEN_TEXT + image((1, 1) if "gemini" in spec.name else None))
            total += min(whole, prices.context_window(spec) or whole)
    return total


def usual_tokens(parts: Iterable[FilePart], spec: ModelConfig, side: int | None) -> float:
    def image(size: images.Size) -> int:
        return spec.image_tokens or images.usual_tokens(spec.name, size)

    def page(side: int) -> int:
        return image((round(side * _A4), side))

    total = 0.0
    for part in parts:
        form, count = form_of(part, spec), len(pages_of(part))
        text = part.facts.text_size / 4 * count / max(1, part.facts.pages)
        if form == "image":
            total += image(sent_size(part, side))
        elif form == "images":
            total += count * page(side or PAGE_SIDE)
        elif form == "text":
            total += text
        else:
            total += count * 560 if "gemini" in spec.name else text + count * page(1300)
    return total
