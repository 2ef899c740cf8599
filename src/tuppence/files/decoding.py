"""All that Pillow and PDFium do with a file. It runs in the process that `decoder` starts."""

import io
import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import IO

import pypdfium2 as pdfium
from PIL import ExifTags, Image, ImageOps

from tuppence.files.facts import MAX_PAGES, MAX_PIXELS, PDF, BadFile, FileFacts

MAX_IMAGE_BYTES = 3_700_000  # in base64 that is the 5 MB which Anthropic takes
MAX_TEXT_BYTES = 16_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"GIF8")
_FEWEST_CHARACTERS = 40  # beside a picture, less than this is a scanner's stamp and not the page's text

Image.MAX_IMAGE_PIXELS = None  # the size is checked here, before anything is decoded


def facts(file: IO[bytes], hash: str) -> FileFacts:
    head, size = file.read(1024), file.seek(0, io.SEEK_END)
    if head.startswith(_SIGNATURES) or head[8:12] == b"WEBP":
        with _image(file) as image:
            width, height = image.size
            image.draft(None, (64, 64))
            image.load()
            if _orientation(image) > 4:
                width, height = height, width
            return FileFacts(hash, _media_type(image), size, width, height)
    if b"%PDF-" in head:
        return _pdf_facts(file, FileFacts(hash, PDF, size))
    if head[4:8] == b"ftyp" and head[8:12] in (b"heic", b"heix", b"mif1", b"avif"):
        raise BadFile("is a HEIC or AVIF image. Export it as a JPEG")
    if head.startswith((b"II*\0", b"MM\0*")):
        raise BadFile("is a TIFF image. Save it as a PDF or a PNG")
    raise BadFile("is not a PNG, JPEG, WebP, GIF or PDF" if size else "is empty")


def picture(file: IO[bytes], width: int, height: int) -> tuple[str, bytes]:
    """An image upright and at this size, with its media type. One that is so already is left as it is."""
    with _image(file) as image:
        plain = image.mode in ("RGB", "L", "P", "1") and not image.has_transparency_data
        plain &= image.format in ("PNG", "JPEG")  # Gemini takes no GIF, and llama.cpp no WebP
        plain &= getattr(image, "n_frames", 1) == 1 and not image.getexif()
        if plain and image.size == (width, height) and file.seek(0, io.SEEK_END) <= MAX_IMAGE_BYTES:
            file.seek(0)
            return _media_type(image), file.read()
        lossless = image.format in ("PNG", "GIF")
        image.draft(None, (height, width) if _orientation(image) > 4 else (width, height))
        ImageOps.exif_transpose(image, in_place=True)
        return _encoded(_opaque(image).resize((width, height), Image.Resampling.LANCZOS), lossless)


def page_picture(file: IO[bytes], number: int, side: int) -> tuple[str, bytes]:
    with _pdf(file) as document:
        document.init_forms()  # or a form would show none of what was filled in
        with closing(document[number - 1]) as page:
            bitmap = page.render(scale=(side - 0.01) / max(page.get_size()))
            return _encoded(bitmap.to_pil().convert("RGB"), lossless=False)


def page_alone(file: IO[bytes], number: int) -> bytes:
    with _pdf(file) as document, closing(pdfium.PdfDocument.new()) as single:
        single.import_pages(document, [number - 1])
        single.save(written := io.BytesIO())
        return written.getvalue()


def page_texts(file: IO[bytes], numbers: range) -> list[str]:
    return [text for text, _ in _read_pages(file, numbers)]


def _pdf_facts(file: IO[bytes], known: FileFacts) -> FileFacts:
    with _pdf(file) as document:
        count = len(document)
    if count > MAX_PAGES:
        raise BadFile(f"has {count:,} pages; the limit is {MAX_PAGES:,}. Split it")
    total = fullest = scanned = 0
    for text, is_scan in _read_pages(file, range(1, count + 1)):
        size = len(text.encode())
        total, fullest, scanned = total + size, max(fullest, size), scanned + is_scan
        if total > MAX_TEXT_BYTES:
            raise BadFile(f"has more than {MAX_TEXT_BYTES:,} bytes of text. Split it")
    return known._replace(pages=count, scanned_pages=scanned, text_size=total, page_text_size=fullest)


def _read_pages(file: IO[bytes], numbers: range) -> Iterator[tuple[str, bool]]:
    """Each page's text, and whether it is a scan."""
    for first in range(0, len(numbers), 20):  # PDFium keeps all that it has read until it is closed
        with _pdf(file) as document:
            document.init_forms()
            for number in numbers[first : first + 20]:
                with closing(document[number - 1]) as page, closing(page.get_textpage()) as words:
                    text = words.get_text_range().replace("\r\n", "\n").strip()
                    kinds = [pdfium.raw.FPDF_PAGEOBJ_IMAGE] if text else None
                    is_scan = len(text) < _FEWEST_CHARACTERS and any(page.get_objects(kinds))
                    yield "\n".join([text, *_filled_in(document, page)]).strip(), is_scan


def _filled_in(document: pdfium.PdfDocument, page: pdfium.PdfPage) -> Iterator[str]:
    """A form's values, which are no part of a page's text."""
    raw, form = pdfium.raw, document.formenv

    def read(function: Callable[..., int], field: object) -> str:
        buffer = (raw.FPDF_WCHAR * (function(form, field, None, 0) // 2))()
        function(form, field, buffer, 2 * len(buffer))
        return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")

    for index in range(raw.FPDFPage_GetAnnotCount(page) if form else 0):
        field = raw.FPDFPage_GetAnnot(page, index)
        if value := read(raw.FPDFAnnot_GetFormFieldValue, field):
            yield f"{read(raw.FPDFAnnot_GetFormFieldName, field)}: {value}"
        raw.FPDFPage_CloseAnnot(field)


@contextmanager
def _pdf(file: IO[bytes]) -> Iterator[pdfium.PdfDocument]:
    try:
        with closing(pdfium.PdfDocument(file)) as document:
            yield document
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise BadFile("is encrypted. Save a copy that needs no password") from None
        raise BadFile("is a damaged PDF") from None


@contextmanager
def _image(file: IO[bytes]) -> Iterator[Image.Image]:
    try:
        image = Image.open(file, formats=_FORMATS)
        if math.prod(image.size) > MAX_PIXELS:
            size = f"{image.width:,} by {image.height:,} pixels"
            raise BadFile(f"has {size}; the limit is {MAX_PIXELS:,} in all. Scale it down")
        yield image
    except (OSError, ValueError, SyntaxError, EOFError):
        raise BadFile("is a damaged image") from None


def _media_type(image: Image.Image) -> str:
    return "image/jpeg" if image.format == "MPO" else f"image/{str(image.format).lower()}"


def _orientation(image: Image.Image) -> int:
    found = image.getexif().get(ExifTags.Base.Orientation)
    return found if isinstance(found, int) and found <= 8 else 1


def _opaque(image: Image.Image) -> Image.Image:
    """On white, since dark text on nothing would be dark on black."""
    if image.mode.startswith("I"):  # sixteen bits, which a plain conversion would clip to white
        return image.point(lambda level: level / 256).convert("L")
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        paper.alpha_composite(image.convert("RGBA"))
        return paper.convert("RGB")
    return image if image.mode in ("RGB", "L") else image.convert("L" if image.mode == "1" else "RGB")


def _encoded(image: Image.Image, lossless: bool) -> tuple[str, bytes]:
    for quality in (*([None] if lossless else []), 85, 60, 30):
        kind, written = "jpeg" if quality else "png", io.BytesIO()
        image.save(written, kind, quality=quality, compress_level=3, icc_profile=None)
        if written.tell() <= MAX_IMAGE_BYTES:
            break
    return f"image/{kind}", written.getvalue()
