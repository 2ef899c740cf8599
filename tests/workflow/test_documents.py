import json
import subprocess
import sys

import pytest

from tuppence.errors import WorkflowError
from tuppence.workflow import reading
from tuppence.workflow.loading import load

CHINESE = "steps:\n  - id: 问\n    input: |\n      你好 🎉\n      again\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_encodings_and_line_ends_give_the_same_text(write, encoding, newline):
    (step,) = load(write(CHINESE.replace("\n", newline).encode(encoding))).steps
    assert (step.id, step.input) == ("问", "你好 🎉\nagain\n")


def test_the_locale_does_not_matter(write):

    program = "import sys, tuppence.workflow.loading as m; print(ascii(m.load(sys.argv[1]).steps[0].input))"
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output(
        [sys.executable, "-c", program, write(CHINESE)], env=ascii_only, text=True
    )
    assert printed.strip() == ascii("你好 🎉\nagain\n")


def test_json_with_tabs_and_escaped_emoji_loads(write):
    file = write(json.dumps({"steps": [{"id": "a", "input": "🎉\t"}]}, indent="\t"), "flow.json")
    assert (load(file).id, load(file).steps[0].input) == ("flow", "🎉\t")


def test_a_tab_may_stand_in_text_and_before_a_comment(write):
    assert load(write("steps:\n- id: a\t# first\n  input: one\ttwo")).steps[0].input == "one\ttwo"


def test_half_an_escaped_emoji_is_replaced_and_an_escaped_backslash_is_kept(write):
    file = write(json.dumps({"steps": [{"id": "a", "input": "\ud83c, \\ud83c"}]}))
    assert load(file).steps[0].input == "\ufffd, \\ud83c"


def test_scalars_are_kept_as_written(write):
    flow = load(
        write("""
        id: 123
        version: 1.10
        metadata: {day: 2026-03-21, release: 1.10, count: 3, on: off}
        variables: {zip: 01234, share: 0.50, at: 12:30}
        routers: {r: {by: input, choices: {yes: "local:tiny", no: "local:small", 1.10: "local:large"}}}
        steps:
          - {id: 007, output_schema: {enum: [yes, no, on]}}
          - {id: 1e3, depends_on: 007, when: false}
        """)
    )
    assert (flow.id, flow.version) == ("123", "1.10")
    assert flow.metadata == {"day": "2026-03-21", "release": "1.10", "count": 3, "on": "off"}
    assert flow.variables == {"zip": "01234", "share": 0.5, "at": "12:30"}
    assert list(flow.routers["r"].choices) == ["yes", "no", "1.10"]
    assert flow.steps[0].output_schema.json == {"enum": ["yes", "no", "on"]}
    assert (flow.steps[1].id, flow.steps[1].depends_on, flow.steps[1].when) == ("1e3", ("007",), "false")


def test_anchors_and_merge_keys_work(write):
    flow = load(write("steps:\n- &a {id: a, timeout: 5s, max_tokens: 9}\n- {id: b, <<: *a, timeout: 1s}"))
    assert (flow.steps[1].id, flow.steps[1].timeout, flow.steps[1].max_tokens) == ("b", 1, 9)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("steps:\n- id: a\n  input: {{.input}}", 3, "in quotes"),
        ("steps:\n- id: a\n  input: {{.input}} and more", 3, "in quotes"),
        ("steps:\n- id: a\n  input: {input}", 3, '"{{.input}}"'),
        ("steps:\n- id: a\n  input: Fix issue #{{.input}}", 3, "in quotes"),
        ("steps:\n- id: a\n  input: Rule #1: answer {{.input}}", 3, "in quotes"),
        ("steps:\n- id: a\n  input: x\n  input: y", 4, "also on line 3"),
        ("steps:\n- id: a\n\tinput: x", 3, "spaces, not tabs"),
        ("steps:\n- id: a\n  input: Note: this", 3, "must be in quotes"),
        ("steps:\n- id: a\n  input: 'open\n\n- id: b", 3, "quotes"),
        ("steps:\n- id: !!python/name:os.system a", 2, "tags are not supported"),
        ("steps: &s [*s]", 1, "no anchor"),
        ("steps: [{id: a}]\n---\nsteps: []", 3, "second document"),
        ("```yaml\nsteps: []\n```", 1, "Markdown fence"),
        ("id:\xa0a\nsteps: []", 2, "line 1 has a no-break space"),
        ('// ours\n{\n  "id": "a"\n}', 3, "remove the comment"),
        ("- id: a", 1, "keys and values"),
        ("", None, "the file is empty"),
        ("id: a", None, "`steps` is missing"),
        ("steps: [{id: a}]\nvariables:\n  tone:\xa0dry", 2, "no-break space"),
        ("id: a\nname: é\n".encode("cp1252"), 2, "save it as UTF-8"),
        ("id: a\nname: \x07", 2, "control character"),
        ("a: " + "[" * 500, 1, "nested more than 100"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            12,
            "aliases add",
        ),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_bad_file_gets_its_line_and_a_hint(faults, monkeypatch, text, line, words):
    monkeypatch.setattr(reading, "MAX_ALIASED", 10_000)
    (fault,) = faults(text)
    assert fault.file.endswith("workflow.yaml")
    assert fault.line == line
    assert words in str(fault)


def test_a_file_past_the_size_limit_is_refused(faults):
    assert "larger than 16 MB" in faults(b"#" * (reading.MAX_BYTES + 1))[0].message


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(WorkflowError, match=r"workflow\.yaml: cannot read the file"):
        load(tmp_path)


def test_a_comment_may_speak_of_a_template(write):
    (step,) = load(write("steps:\n- id: a #1\n  input: Hello  # was {{.input}}")).steps
    assert (step.id, step.input) == ("a", "Hello")


@pytest.mark.parametrize(
    ("step", "hint"),
    [
        ("value: {text: Hello, world}", "comma"),
        ("output_schema: {type: string, description: The name, in full}", "comma"),
        ("output_schema: {properties: {n: {type:string}}}", "colon"),
    ],
)
def test_text_that_braces_turn_into_a_key_is_not_lost_in_silence(faults, step, hint):
    (fault,) = faults(f"steps:\n  - id: a\n    {step}\n")
    assert (fault.message, fault.line) == ("YAML reads some text between { and } as a key with no value", 3)
    assert hint in fault.hint


def test_a_key_with_its_colon_may_be_empty(write):
    file = write("steps:\n- id: a\n  value: {a: , b : '', 'c': [''], '': 1}\n  name: # none\n")
    assert load(file).steps[0].value == {"a": None, "b": "", "c": [""], "": 1}


@pytest.mark.parametrize("separator", ["\u2028", "\u2029", "\x85"])
def test_a_pasted_line_separator_is_named(faults, separator):
    (fault,) = faults(f"steps:\n  - id: a\n    input: |\n      One{separator}two\n      three\n")
    assert (fault.line, f"U+{ord(separator):04X}" in fault.hint) == (4, True)
