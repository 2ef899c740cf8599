"""Draws the invented invoices in inbox/: two scans, a phone photo that lies on its side, and a PDF."""

from pathlib import Path

from PIL import ExifTags, Image, ImageDraw, ImageFont

INVOICES = {
    "baker.png": ("Baker Street Flour", "1041", [("Flour", 60.00), ("Yeast", 24.50)]),
    "harbour.jpg": ("Harbour Coffee", "2207", [("Beans", 120.00), ("Filters", 12.75)]),
    "maple.pdf": ("Maple Print", "3310", [("Menus", 210.00), ("Posters", 45.00)]),
    # The ink has run on this one, so a person has to add its lines up.
    "stained.png": ("Northern Dairy", "4583", [("Milk", 70.00), ("Butter", 29.90)]),
}


def drawn(supplier, number, lines):
    page = Image.new("L", (512, 400), "white")
    pen, large, small = ImageDraw.Draw(page), ImageFont.load_default(36), ImageFont.load_default(26)
    pen.text((40, 30), supplier, "black", large)
    pen.text((40, 90), f"Invoice {number}", "black", small)
    for row, (item, price) in enumerate(lines):
        pen.text((40, 170 + 40 * row), item, "black", small)
        pen.text((470, 170 + 40 * row), f"{price:.2f}", "black", small, "ra")
    pen.line((40, 280, 470, 280), "black", 2)
    pen.text((40, 305), "Total", "black", large)
    pen.text((470, 305), f"{sum(price for _, price in lines):.2f}", "black", large, "ra")
    return page


def main():
    (inbox := Path(__file__).with_name("inbox")).mkdir(exist_ok=True)
    for name, invoice in INVOICES.items():
        page, exif = drawn(*invoice), Image.Exif()
        if name == "stained.png":
            ImageDraw.Draw(page).ellipse((385, 295, 490, 360), "dimgrey")
        if name.endswith(".jpg"):
            page, exif[ExifTags.Base.Orientation] = page.rotate(90, expand=True), 6
        page.save(inbox / name, exif=exif)


if __name__ == "__main__":
    main()
