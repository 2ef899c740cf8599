"""Images and PDFs that are made on the spot, and those that a request carried."""

import base64
import io
import json

from PIL import Image, ImageDraw, ImageFont


def picture(size=(400, 300), format="PNG", colour="white", lines=(), letters=28, **options):
    image = Image.new("RGB", size, colour)
    for number, line in enumerate(lines):
        place = letters, letters * (1 + 1.6 * number)
        ImageDraw.Draw(image).text(place, line, "black", ImageFont.load_default(letters))
    return saved(image, format, **options)


def saved(image, format="PNG", **options):
    image.save(written := io.BytesIO(), format, **options)
    return written.getvalue()


def scan(pages=1, size=(300, 420)):
    """A PDF of pictures, with no text."""
    first, *others = (Image.new("RGB", size, (255, 255 - number, 255)) for number in range(pages))
    return saved(first, "PDF", save_all=True, append_images=others)


def pdf(*pages, trailer="", page="", catalog=""):
    """A PDF with a text on each page."""
    kids = " ".join(f"{4 + 2 * number} 0 R" for number in range(len(pages)))
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R {catalog}>>",
        f"<< /Type /Pages /Kids [{kids}] /Count {len(pages)} >>",
        "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica >>",
    ]
    for text in pages:
        drawn = "BT /F 14 Tf 18 TL 50 800 Td " + " ".join(f"({line}) '" for line in text.splitlines()) + " ET"
        objects += [
            "<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Resources << /Font << /F 3 0 R >> >> "
            f"/Contents {len(objects) + 2} 0 R {page}>>",
            f"<< /Length {len(drawn)} >>\nstream\n{drawn}\nendstream",
        ]
    body, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    end = f"trailer\n<< /Size {len(objects) + 1} /Root 1 0 R {trailer} >>\nstartxref\n{len(body)}\n%%EOF"
    return (body + table + end).encode("latin-1")


def encrypted():
    keys = f"/O <{'ab' * 32}> /U <{'cd' * 32}>"
    return pdf("Secret", trailer=f"/Encrypt << /Filter /Standard /V 1 /R 2 /P -4 {keys} >> /ID [<00> <00>]")


def data_url(data, kind="image/png"):
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def carried(value):
    """The bytes of each file in a request's body, in the forms that the providers' references give."""
    match value:
        case (
            {"type": "image_url", "image_url": {"url": url}}
            | {"type": "input_image", "image_url": url}
            | {"type": "input_file", "file_data": url, "filename": _}
        ):
            return [base64.b64decode(url.partition(";base64,")[2])]
        case {"type": "image" | "document", "source": {"type": "base64", "media_type": _, "data": data}}:
            return [base64.b64decode(data)]
        case {"input": {"invokeModel": {"body": body}}}:  # as Bedrock counts a request
            return carried(json.loads(base64.b64decode(body)))
        case {"inlineData": {"data": data}}:
            return [base64.urlsafe_b64decode(data)]
        case {"role": "user", "images": images}:
            return [*map(base64.b64decode, images)]
        case dict() | list():
            members = value.values() if isinstance(value, dict) else value
            return [file for member in members for file in carried(member)]
    return []


def opened(data):
    return Image.open(io.BytesIO(data))
