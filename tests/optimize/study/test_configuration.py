import yaml

from tuppence.optimize.study.configuration import _Dumper
from tuppence.workflow.loading import load


def test_written_text_reads_back_as_the_same_text(tmp_path):
    texts = ["1e3", "0o7", "no", "null", "True", "a: b", "a #b", "", "two\nlines", "\u2028", "größe 🙂", "x "]
    values = {"texts": texts, "numbers": [1e-7, 12, True]}
    data = {"variables": values, "steps": [{"id": "a", "value": 1}]}
    (file := tmp_path / "workflow.yaml").write_text(
        yaml.dump(data, None, _Dumper, allow_unicode=True), "utf-8"
    )
    assert load(file).variables == values
