"""The real command refuses input far past a limit, in little memory and CPU. Large input below one works."""

import json
import resource
from functools import reduce
from pathlib import Path

import pytest

from tests.support.commands import tuppence
from tests.support.provider import Answer, Provider
from tuppence.workflow.loading import load

MEMORY = 700 * 2**20
CPU_SECONDS = 60
HUGE = 10**10


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def capped(*args, code):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))

    done = tuppence(*args, code=code, preexec_fn=cap)
    assert "MemoryError" not in done.stderr
    return done


def refusal(*args, code=2):
    return capped("run", ".", *args, "-q", code=code).stderr


def write(*steps, name="workflow.yaml", **keys):
    Path(name).write_text(json.dumps({"steps": steps or [{"id": "a", "value": "{{.input}}"}], **keys}))


def sparse(name):
    with open(name, "wb") as file:
        file.truncate(HUGE)


def nested(times, wrap, inner):
    return reduce(lambda value, _: wrap(value), range(times), inner)


@pytest.mark.parametrize(
    ("name", "flag", "words"),
    [
        ("workflow.yaml", None, "the file is larger than 16 MB"),
        ("tuppence.yaml", None, "the file is larger than 16 MB"),
        ("server.yaml", None, "the file is larger than 16 MB"),
        ("other.yaml", "--config", "the file is larger than 16 MB"),
        ("input.txt", "--input-file", "an input is at most 32,000,000 bytes"),
        ("keys.env", "--env-file", "a file of keys is at most 1,000,000 bytes"),
    ],
)
def test_a_huge_file(name, flag, words):
    write()
    sparse(name)
    assert f"{name}: {words}" in refusal(*([flag, name] if flag else []))


def test_a_huge_file_of_rows():
    write()
    sparse("rows.jsonl")
    assert "rows.jsonl" in capped("batch", ".", "rows.jsonl", "--out", "out.csv", code=2).stderr


ALIASES = "a0: &a0 {}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(60))
DEEP_ALIASES = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [[[[*a{n}]]]]\n" for n in range(500))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param(ALIASES, "aliases add more than 1,000,000", id="aliases of aliases"),
        pytest.param(f"a: &a {'x' * 10**5}\nb: [{'*a, ' * 10**5}]", "aliases add more", id="aliases of text"),
        pytest.param(DEEP_ALIASES, "yaml:27: values are nested more than 100", id="deep aliases"),
        pytest.param("a: " + "[" * 10**6, "nested more than 100", id="lists"),
        pytest.param('{"a":' * 10**6, "nested more than 100", id="JSON"),
        pytest.param("a: [" + "1," * 7 * 10**6, "more than 2,000,000 keys and values", id="values"),
        pytest.param("- " * 10**6, "nested more than 100", id="dashes"),
        pytest.param("steps: [{id: a, " * 10**5, "nested more than 100", id="steps"),
        pytest.param("steps: [{id: a, output_schema: " + "{not: " * 10**5, "more than 100", id="schema"),
    ],
)
def test_a_file_that_nests_or_multiplies(text, words):
    Path("workflow.yaml").write_text(text)
    assert words in refusal()


@pytest.mark.parametrize("depth", [600, 50_000])
@pytest.mark.parametrize("flag", ["--input-json", "--input-file"])
def test_deep_input(flag, depth):
    write()
    Path("input.json").write_text(text := "[" * depth + "]" * depth)
    assert "nested more than 200 deep" in refusal(flag, text if flag == "--input-json" else "input.json")


def test_groups_within_groups():
    write(nested(40, lambda step: {"id": "g", "steps": [step]}, {"id": "a"}))
    assert "more than 20 levels" in refusal()


@pytest.mark.parametrize(
    ("files", "copies", "words"), [(500, 1, "more than 20 levels"), (15, 10, "more than 100,000 steps")]
)
def test_files_that_include_others(files, copies, words):
    for n in range(files):
        write(*({"id": f"s{i}", "workflow": f"{n + 1}.yaml"} for i in range(copies)), name=f"{n}.yaml")
    write(name=f"{files}.yaml")
    write({"id": "a", "workflow": "0.yaml"})
    assert words in refusal()


def test_files_that_include_each_other():
    write({"id": "a", "workflow": "b.yaml"})
    write({"id": "a", "workflow": "."}, name="b.yaml")
    assert "includes itself" in refusal()


def test_a_large_file_included_many_times():
    write({"id": "a", "value": "x" * 10**6}, name="large.yaml")
    write(*({"id": f"s{n}", "workflow": "large.yaml"} for n in range(2000)))
    assert "including files more than once adds more than 1,000,000" in refusal()


@pytest.mark.parametrize(("routers", "copies", "words"), [(2000, 1, "20 aliases"), (18, 9, "10,000 ways")])
def test_routers_that_lead_to_routers(routers, copies, words):
    chain = {f"r{n + 1}": {"cascade": [f"r{n}"] * copies} for n in range(routers)}
    write({"id": "a", "model": f"r{routers}", "when": "false"}, models={"r0": "local:tiny"}, routers=chain)
    assert f"more than {words}" in refusal()


def test_a_schema_whose_references_multiply():
    parts = {f"d{n + 1}": {"allOf": [{"$ref": f"#/$defs/d{n}"}] * 2} for n in range(60)}
    state = {"type": "object", "$defs": {"d0": {}, **parts}, "properties": {"x": {"$ref": "#/$defs/d60"}}}
    write({"id": "a", "value": "x", "writes": "x"}, state=state)
    assert "simplify the schema" in refusal(code=1)


def test_a_pattern_of_endless_repeats():
    write(state={"type": "object", "properties": {"x": {"pattern": "((a{1000}){1000}){1000}"}}})
    assert "over 50,000 characters" in refusal()


def test_a_pattern_of_endless_brackets():
    write(state={"type": "object", "properties": {"x": {"pattern": "(" * 10**4}}})
    assert "nested too deeply" in refusal()


@pytest.mark.parametrize(
    ("template", "words"),
    [
        pytest.param("{{ input | upper }}" * 10**5, "more than 200,000 characters", id="many tags"),
        pytest.param("{{ [" + "1," * 10**6 + "] }}", "more than 200,000 characters", id="a long tag"),
        pytest.param("{{ " + "(" * 10**4 + "1" + ")" * 10**4 + " }}", "too deeply", id="brackets"),
        pytest.param("{{ input" + " | trim" * 200 + " }}", "more than 50 deep", id="filters"),
    ],
)
def test_a_template_too_large_to_read(template, words):
    write({"id": "a", "value": template})
    assert words in refusal()


TOO_MUCH = "more than 32,000,000 characters"
WORDS = "('ab ' * 10**7)"
GREEDY = {
    "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}": "more than 200,000 times",
    "{% for a in range(9999) %}{{ 'x' * 10**7 }}{% endfor %}": TOO_MUCH,
    "{% set a = 'xx' %}" + "{% set a = a ~ a %}" * 60: TOO_MUCH,
    "{{ range(10**10) }}": "at most 200,000",
    "{{ 9 ** (9 ** 9) }}": "more than 4,096 bits",
    "{{ 'x' * 10**10 }}": TOO_MUCH,
    "{{ [[1] * 99999] * 99999 }}": TOO_MUCH,
    "{{ 'a' | center(10**10) }}": TOO_MUCH,
    "{{ 'a\nb' | indent(10**10) }}": TOO_MUCH,
    "{{ range(99999) | join('b' * 99999) }}": TOO_MUCH,
    "{{ ('a' * 99999) | replace('a', 'b' * 99999) }}": TOO_MUCH,
    "{{ '%9999999999d' | format(1) }}": TOO_MUCH,
    "{{ '%9999999999d' is odd }}": "tests a number",
    "{{ ('😀' * 3 * 10**7) | urlencode }}": TOO_MUCH,
    "{{ " + "[" * 30 + "range(199999)" + "]" * 30 + " | tojson(8) }}": TOO_MUCH,
    "{{ ('ab\n' * 10**7).splitlines() }}": TOO_MUCH,
    **{f"{{{{ {WORDS}{use} }}}}": TOO_MUCH for use in (".split()", "|title", "|sort", "|batch(1)", "|join")},
}


def test_templates_that_do_too_much():
    write(*({"id": f"s{n}", "value": template} for n, template in enumerate(GREEDY)), concurrency=1)
    steps = json.loads(capped("run", ".", "--json", code=1).stdout)["steps"]
    for step, words in zip(steps, GREEDY.values(), strict=True):
        assert words in step["error"]


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("x{{.previous}}{{.previous}}", TOO_MUCH),
        (["x" * 100, "{{.previous}}", "{{.previous}}"], TOO_MUCH),
        (["{{.previous}}"], "nested more than 200 deep"),
        ("{{ [previous] }}", "nested more than 200 deep"),
    ],
    ids=["text", "lists", "depth", "depth in Jinja"],
)
def test_growth_from_round_to_round(value, words):
    write({"id": "a", "value": value, "repeat": {"max": 5000}})
    assert words in refusal(code=1)


def test_growth_through_a_group():
    both = [{"id": id, "value": ["x" * 100, "{{.previous}}"]} for id in "ab"]
    write({"id": "g", "steps": both, "repeat": {"max": 60}})
    assert TOO_MUCH in refusal(code=1)


@pytest.mark.parametrize("step", [{"call": "big:make"}, {"tool": "make"}], ids=["function", "tool"])
def test_a_huge_result(step):
    Path("big.py").write_text("def make(ctx: str = ''):\n    return 'x' * 2 * 10**8")
    write({"id": "a", **step}, tools={"make": "big:make"})
    assert TOO_MUCH in refusal(code=1)


def test_too_long_a_list_for_for_each():
    write({"id": "a", "for_each": "input", "value": "{{.item}}"})
    Path("input.json").write_text(json.dumps([0] * 10**6))
    assert "1,000,000 items; the limit is 100,000" in refusal("--input-file", "input.json", code=1)


def test_items_whose_outputs_are_too_much_together():
    write({"id": "a", "for_each": "input", "value": "{{ 'x' * 1000000 }}"})
    assert "more than 100,000,000 characters together" in refusal("--input-json", [0] * 10_000, code=1)


def test_a_huge_router_file():
    sparse("router.json")
    Path("rows.jsonl").write_text('{"task": "a", "prompt": "Hello"}')
    assert "larger than 200 MB" in capped("router", "pick", "router.json", "rows.jsonl", code=2).stderr


def ask(answer, code):
    with Provider(answer) as provider:
        write({"id": "a", "model": provider.model(price="free")})
        return capped("run", ".", "Hello", "-q", code=code), provider


@pytest.mark.parametrize("whole", [False, True], ids=["a stream that never ends", "one document"])
def test_a_huge_reply(whole):
    pieces = ["x" * 2**16] * 1600
    done, provider = ask(Answer(pieces, plain=True) if whole else Answer(pieces, stall_after=1600), 1)
    assert "the reply is larger than 64 M" in done.stderr
    assert len(provider.requests) == 1


def test_a_huge_error_page():
    done, _ = ask(Answer(status=400, body=b"x" * 10**8), 1)
    assert "HTTP 400" in done.stderr
    assert len(done.stderr) < 5000


def test_a_long_reply_arrives_whole():
    done, _ = ask(Answer(["word "] * 128_000), 0)
    assert done.stdout.split() == ["word"] * 128_000


def test_a_long_input_passes_through_filters():
    write({"id": "a", "value": {"words": "{{ input | wordcount }}", "lines": "{{ input.splitlines() }}"}})
    Path("book.txt").write_text("All work and no play makes a dull day.\n" * 250_000)
    output = json.loads(capped("run", ".", "--input-file", "book.txt", "-q", code=0).stdout)
    assert (output["words"], len(output["lines"])) == (9 * 250_000, 250_000)


def test_a_large_workflow_runs():
    chain = ({"id": f"s{n + 1}", "depends_on": f"s{n}", "value": f"{{{{.s{n}}}}}"} for n in range(2000))
    write({"id": "s0", "for_each": "range(2000)", "value": "{{.item}}"}, *chain, output="{{ s2000 | sum }}")
    assert capped("run", ".", "-q", code=0).stdout == f"{sum(range(2000))}\n"


def test_a_file_may_be_included_a_thousand_times():
    write({"id": "a", "value": "Some words. " * 300}, name="inner.yaml")
    write(*({"id": f"s{n}", "workflow": "inner.yaml"} for n in range(1000)))
    assert len(list(load(".").walk())) == 2000
