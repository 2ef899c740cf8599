import json
import re

import pytest
from openpyxl import load_workbook

from tests.support.commands import tuppence, tuppence_json
from tests.support.documents import carried
from tests.support.provider import Provider


def table():
    header, *rows = load_workbook("invoices.xlsx").active.values
    return {row[0]: dict(zip(header, row, strict=True)) for row in rows}


def test_a_folder_becomes_a_corrected_workbook(example):
    stained = (example("invoices") / "inbox" / "stained.png").read_bytes()

    def read(asked):
        (image,) = carried(asked.body)
        return json.dumps({"supplier": "Dairy", "total": 70 if image == stained else 12.5})

    with Provider(read) as provider:
        with open("models.yaml", "w", encoding="utf-8") as file:
            json.dump({"models": {"default": provider.model()}}, file)
        batch = "batch", "invoices", "invoices/inbox", "--out", "invoices.xlsx", "--config", "models.yaml"
        tuppence(*batch, code=3)
        assert table()["stained.png"]["total"] == 70
        for name, row in table().items():
            corrections = ["--set", "total=99.90"] if name == "stained.png" else []
            tuppence(*re.search(r"approve \S+ \S+", row["error"])[0].split(), *corrections)
        tuppence(*batch)
    totals = {name: row["total"] for name, row in table().items()}
    assert totals == {"baker.png": 12.5, "harbour.jpg": 12.5, "maple.pdf": 12.5, "stained.png": 99.9}
    assert len(provider.requests) == 4


@pytest.mark.timeout(1200)
def test_the_embedded_model_reads_a_photo_that_lies_on_its_side(example):
    example("invoices")
    run = tuppence_json("run", "invoices", "--file", "invoices/inbox/harbour.jpg", code=3)
    assert run["approvals"][0]["value"] == {"supplier": "Harbour Coffee", "total": 132.75}
