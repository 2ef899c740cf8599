import os

import pytest

from tuppence.cli.options import load_env, run_input
from tuppence.errors import UsageError


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    monkeypatch.setenv("HOUSE_KEY", "")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_read_the_same_however_they_were_saved(tmp_path, encoding, newline):
    def saved(name, text):
        (tmp_path / name).write_bytes(text.replace("\n", newline).encode(encoding))
        return tmp_path / name

    assert run_input(None, None, str(saved("in.txt", "Dear Zoë,\n\n你好\n"))) == "Dear Zoë,\n\n你好\n"
    assert run_input(None, None, str(saved("in.JSON", '{\n"a": "é"}\n'))) == {"a": "é"}
    load_env(saved(".env", "# keys\n\nexport HOUSE_KEY = 'sk-1'  # mine\n"))
    assert os.environ["HOUSE_KEY"] == "sk-1"


@pytest.mark.parametrize("line", ['HOUSE_KEY="sk-secret', "HOUSE_KEY: sk-secret", "HOUSE_KEY=sk-secret\0"])
def test_a_bad_line_of_keys_is_named_and_not_shown(tmp_path, line):
    (file := tmp_path / ".env").write_text(f"# keys\n\n{line}\n")
    with pytest.raises(UsageError, match=r"\.env:3: write NAME=VALUE") as caught:
        load_env(file)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("word", ["NaN", "Infinity"])
def test_a_number_that_json_lacks_does_not_become_null(word):
    with pytest.raises(UsageError, match=f"it has {word}"):
        run_input(None, f'{{"n": {word}}}', None)
