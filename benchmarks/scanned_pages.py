"""The peak memory of reading scanned pages: a folder of them, and one PDF a page at a time.

    python -m benchmarks.scanned_pages [--pages N] [--model NAME]

The pages are A4 at 200 dots an inch, and each is different. The real command sends them to a provider on
loopback. Its memory is the sum of the peaks of its own process and of the one that opens files.
"""

import argparse
import io
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pypdfium2 as pdfium
from PIL import ImageDraw

from tests.support.commands import COMMAND
from tests.support.documents import carried, opened, picture
from tests.support.flows import write
from tests.support.provider import Answer, Provider

LINES = [f"Line {number}: flour, yeast and salt, delivered on Monday, 12.50" for number in range(24)]


def draw(folder, count):
    (folder / "pages").mkdir()
    blank, whole = (
        opened(picture((1654, 2339), lines=LINES, letters=40)).convert("L"),
        pdfium.PdfDocument.new(),
    )
    for number in range(count):
        ImageDraw.Draw(page := blank.copy()).text((80, 2200), f"Page {number}", font_size=40)
        page.save(path := folder / "pages" / f"{number:04}.jpg", quality=50)
        image, sheet = pdfium.PdfImage.new(whole), whole.new_page(595, 842)
        image.load_jpeg(io.BytesIO(path.read_bytes()), inline=True)
        image.set_matrix(pdfium.PdfMatrix().scale(595, 842))
        sheet.insert_obj(image)
        sheet.gen_content()
    whole.save(folder / "pages.pdf")


def peak_of(process):
    with suppress(FileNotFoundError):  # Linux keeps the peak itself, so none is missed between looks
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int((status.partition("VmHWM:")[2].split() or [0])[0]) * 1024
    return process.memory_info().rss


def measure(folder, model, label, step, *words):
    pages = []

    def answer(asked):
        pages.extend(map(hash, carried(asked.body)))
        asked.body = {**asked.body, "messages": [], "input": [], "contents": []}
        return Answer("Read", delay=1)

    with Provider(answer) as provider:
        write(folder, step, models={"default": provider.model(model, price="free")})
        peaks = {}
        with psutil.Popen([*COMMAND, *words, "-q"], cwd=folder, stdout=subprocess.DEVNULL) as command:
            while command.poll() is None:
                with suppress(psutil.Error, OSError):
                    for process in (command, *command.children()):
                        peaks[process.pid] = max(peaks.get(process.pid, 0), peak_of(process))
                time.sleep(0.2)
    each = " + ".join(f"{peak / 1e6:.0f}" for peak in peaks.values())
    print(
        f"{label}: {len(set(pages))} different pages sent, {each} = {sum(peaks.values()) / 1e6:.0f} MB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=500)
    parser.add_argument("--model", default="anthropic:claude-sonnet-4-6")
    args = parser.parse_args()
    step = {"id": "read", "files": "input.file", "input": "Read this page."}
    with tempfile.TemporaryDirectory() as name:
        draw(folder := Path(name), args.pages)
        paged = step | {"for_each": "input.file | pages", "files": "item"}
        label = f"One PDF of {(folder / 'pages.pdf').stat().st_size / 1e6:.0f} MB"
        measure(folder, args.model, label, paged, "run", ".", "--file", "pages.pdf", "--db", "a.db")
        measure(
            folder, args.model, "A folder", step, "batch", ".", "pages", "--out", "out.csv", "--db", "b.db"
        )


if __name__ == "__main__":
    main()
