"""What a model is sent for a file, from each source, and what is refused before anything is paid."""

import asyncio
import json
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.support import documents
from tests.support.documents import carried, data_url, opened, pdf, picture, saved, scan
from tests.support.flows import events, flow, query
from tests.support.provider import Answer, Provider
from tuppence import File, UsageError
from tuppence.agents.attachments import named_by
from tuppence.errors import StepError
from tuppence.files import decoder
from tuppence.workflow.templates import evaluate

READ = {"id": "read", "files": "input.file", "input": "Read this."}
CLAUDE = "anthropic:claude-sonnet-4-6"
HOSTED = [CLAUDE, "openai:gpt-4o", "google:gemini-2.5-flash"]


@pytest.fixture
def provider():
    with Provider("Done") as serving:
        yield serving


def run(provider, input, *steps, model="compatible:m", settings=None, **keys):
    models = {"default": provider.model(model, **settings or {})}
    return flow(*steps or [READ], models=models, **keys).run_sync(input)


def sent(provider, data, **options):
    result = run(provider, {"file": File(data)}, **options)
    assert result.status == "completed", result.error
    return carried(provider.requests[-1].body)


@pytest.mark.parametrize("model", [*HOSTED, "openrouter:openai/gpt-4o", "compatible:m", "ollama:m"])
def test_each_provider_gets_an_image_in_its_own_form(provider, model):
    assert sent(provider, picture(), model=model) == [picture()]
    assert provider.requests[-1].prompt == "Read this."


@pytest.mark.parametrize("model", HOSTED)
def test_a_model_that_reads_pdfs_gets_one_as_it_is(provider, model):
    assert sent(provider, pdf("Total 12"), model=model) == [pdf("Total 12")]


def test_another_model_gets_a_pdfs_text_or_else_its_pages(provider):
    assert sent(provider, pdf("Total 12", "Thanks")) == []
    assert '<page number="1">\nTotal 12\n</page>\n<page number="2">\nThanks' in provider.requests[0].prompt
    assert [max(opened(page).size) for page in sent(provider, scan(2))] == [1600, 1600]
    (page,) = sent(provider, pdf("Total 12"), settings={"vision": True, "max_image_size": 700})
    assert opened(page).height == 700 and opened(page).convert("L").getextrema()[0] < 128
    assert sent(provider, pdf("Total 12"), model=CLAUDE, settings={"pdf": "text"}) == []


def test_a_pdfs_text_has_what_was_filled_into_its_form(provider):
    field = "<< /Subtype /Widget /FT /Tx /T (total) /Rect [9 9 99 29] /V (99.90) >>"
    link = "<< /Subtype /Link /Rect [9 39 99 59] >>"
    sent(provider, pdf("Total:", page=f"/Annots [{link} {field}]", catalog="/AcroForm << /Fields [] >>"))
    assert "Total:\ntotal: 99.90\n</page>" in provider.requests[0].prompt


@pytest.mark.parametrize("model", [CLAUDE, "compatible:m"])
def test_a_pdf_can_be_asked_about_a_page_at_a_time(provider, model):
    step = {**READ, "for_each": "input.file | pages", "files": "item", "concurrency": 1}
    assert run(provider, {"file": File(pdf("First", "Second"))}, step, model=model).output == ["Done", "Done"]
    if model == CLAUDE:
        import pypdfium2

        (page,) = pypdfium2.PdfDocument(*carried(provider.requests[1].body))
        assert page.get_textpage().get_text_range() == "Second"
    else:
        assert "Second" in provider.requests[1].prompt and "First" not in provider.requests[1].prompt


def test_a_phone_photo_is_turned_upright_and_loses_its_metadata(provider):
    photo, exif = Image.new("RGB", (400, 200), "white"), Image.Exif()
    photo.paste("red", (0, 0, 100, 200))
    exif[0x0112], exif[0x010F] = 6, "Phone"
    (image,) = map(opened, sent(provider, saved(photo, "JPEG", exif=exif)))
    assert image.size == (200, 400) and not image.getexif()
    assert image.getpixel((100, 20))[1] < 50 < image.getpixel((100, 380))[1]


@pytest.mark.parametrize(
    ("image", "format", "grey"),
    [
        (Image.new("RGBA", (40, 40), (0, 0, 0, 0)), "PNG", 255),
        (Image.new("I;16", (40, 40), 32768), "PNG", 128),
        (Image.new("CMYK", (40, 40), (0, 0, 0, 255)), "JPEG", 0),
        (Image.new("1", (40, 40), 1), "PNG", 255),
        (Image.new("RGB", (40, 40), "white"), "WEBP", 255),
        (Image.new("RGB", (40, 40), "white"), "GIF", 255),
    ],
)
def test_an_image_looks_the_same_whatever_its_mode(provider, image, format, grey):
    (small,) = map(opened, sent(provider, saved(image, format), settings={"max_image_size": 32}))
    assert small.size == (32, 32) and abs(small.convert("L").getpixel((9, 9)) - grey) < 3


def test_max_image_size_scales_down_and_a_steps_wins(provider):
    large = File(picture((3000, 1500)))
    for step, settings, size in [
        (READ, {}, (2000, 1000)),
        (READ, {"max_image_size": 800}, (800, 400)),
        ({**READ, "max_image_size": 4000}, {"max_image_size": 800}, (3000, 1500)),
    ]:
        run(provider, {"file": large}, step, settings=settings)
        assert opened(*carried(provider.requests[-1].body)).size == size


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"<svg onload=alert(1)>", "is not a PNG, JPEG, WebP, GIF or PDF"),
        (picture(lines=["Total"])[:-300], "is a damaged image"),
        (picture(format="JPEG", lines=["Total"] * 5)[:-900], "is a damaged image"),
        (pdf("Total")[:60], "is a damaged PDF"),
        (documents.encrypted(), "is encrypted"),
        (pdf(*[""] * 1001), "has 1,001 pages; the limit is 1,000"),
        (saved(Image.new("1", (9000, 8000))), "has 9,000 by 8,000 pixels"),
        (b"\0\0\0\x18ftypheic", "is a HEIC"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(data, cause):
    with pytest.raises(UsageError, match=f"^a.png {cause}"):
        File(data, "a.png")


def test_a_file_that_is_too_large_is_not_read(tmp_path):
    with (tmp_path / "large.pdf").open("wb") as file:
        file.truncate(250_000_001)
    with pytest.raises(UsageError, match="has 250,000,001 bytes; the limit is 250,000,000"):
        File(tmp_path / "large.pdf")


def test_a_file_that_takes_too_long_to_open_fails_alone(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(decoder, "PATIENCE_S", 0)
        with pytest.raises(UsageError, match="takes more than 0 seconds"):
            File(pdf(*["word"] * 1000))
    assert File(picture()).name == "file.png"


@pytest.mark.parametrize("model", ["openai:gpt-3.5-turbo", "openai:o3-mini", "local:tiny"])
@pytest.mark.parametrize("data", [picture(), scan()], ids=["image", "scan"])
def test_a_model_that_cannot_see_is_refused_before_an_earlier_step_is_paid_for(provider, model, data):
    steps = {"id": "first", "input": "Hello"}, {**READ, "depends_on": "first", "model": model}
    with pytest.raises(UsageError, match=f"the step read cannot read .*: {model} cannot see images"):
        run(provider, {"file": File(data)}, *steps)
    assert not provider.requests


def test_a_fallback_that_sees_takes_the_file(provider):
    settings = {"vision": False, "fallbacks": [provider.model(CLAUDE)]}
    assert sent(provider, picture(), settings=settings) == [picture()]
    assert [asked.model for asked in provider.requests] == ["claude-sonnet-4-6"]


def test_ollama_is_asked_whether_its_model_sees():
    with Provider(Answer(body={"capabilities": ["completion"]})) as provider:
        result = run(provider, {"file": File(picture())}, model="ollama:m")
    assert "cannot see images" in result.error
    assert [asked.path for asked in provider.requests] == ["/api/show"]


def test_too_many_pages_for_one_request_are_refused(provider):
    result = run(provider, {"file": File(scan(101, (8, 8)))})
    assert "101 images or pages; the limit is 100" in result.error and "| pages" in result.error
    assert not provider.requests


def test_a_run_that_lacks_its_file_says_how_to_give_one(provider):
    assert run(provider, "").error.endswith("Give the run a file, as with --file")


@pytest.mark.parametrize("written", ["input.file", "[input.file]"])
def test_the_advice_for_a_field_of_text_depends_on_what_it_is_for(written):
    with pytest.raises(StepError, match=r"no field 'file' in text; for an object, start the run"):
        evaluate(written, {"input": ""})
    with pytest.raises(StepError, match=r"no field 'file' in text\. Give the run a file, as with --file$"):
        named_by([written], {"input": ""})


def test_a_student_leaves_a_question_with_a_file_to_its_teacher(provider):
    provider.script = '"yes"'
    step = {**READ, "model": {"teacher": "default"}, "output_schema": {"enum": ["yes", "no"]}}
    result = run(provider, {"file": File(picture())}, step)
    assert "a student reads only text" in events(result.run_id, "routed")[0]["reason"]


def test_text_is_never_read_as_a_path(provider, tmp_path):
    (path := tmp_path / "private.png").write_bytes(picture())
    for text in (str(path), f"{provider.url}/private.png"):
        assert "Text is never read as a path" in run(provider, {"file": text}).error
    assert not provider.requests


def test_a_model_cannot_reach_another_runs_file_by_its_hash(provider):
    reference = run(provider, File(picture()), {"id": "keep", "value": "{{input}}"}).output
    provider.script = json.dumps(reference)
    steps = (
        {"id": "name", "input": "Name one", "output_schema": {"type": "object"}},
        {**READ, "depends_on": "name", "files": "name"},
    )
    assert "is not among this run's files" in run(provider, "", *steps).error
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("step", "prompt"),
    [({}, "What is it?"), ({"input": "Look at {{input.file}} closely"}, "Look at [a.png] closely")],
)
def test_a_file_in_a_prompt_is_shown_without_files(provider, step, prompt):
    run(provider, {"text": "What is it?", "file": File(picture(), "a.png")}, {"id": "ask", **step})
    assert (carried(provider.requests[0].body), provider.requests[0].prompt) == ([picture()], prompt)


@pytest.mark.parametrize(
    "part",
    [
        lambda: File(picture()),
        lambda: {"type": "image_url", "image_url": {"url": data_url(picture())}},
        lambda: {"type": "image", "source": {"type": "base64", "data": data_url(picture()).split(",")[1]}},
    ],
)
def test_a_function_asks_about_a_file(provider, part):
    async def look(ctx):
        return await ctx.ask(None, [{"type": "text", "text": "What is it?"}, part()])

    assert run(provider, "", {"id": "look", "call": look}).output == "Done"
    (asked,) = provider.requests
    assert (carried(asked.body), asked.prompt) == ([picture()], "What is it?\n[file.png]")


def test_a_function_cannot_have_an_address_fetched(provider):
    def look(ctx):
        return ctx.ask_sync(None, [{"type": "image_url", "image_url": {"url": f"{provider.url}/a.png"}}])

    assert "never fetched" in run(provider, "", {"id": "look", "call": look}).error
    assert not provider.requests


def test_a_function_reads_a_file_and_makes_another(provider):
    def crop(ctx):
        return File(saved(opened(ctx.read_sync(ctx.run_input["file"])).crop((0, 0, 50, 60))))

    steps = {"id": "crop", "call": crop}, {**READ, "depends_on": "crop", "files": "crop"}
    run(provider, {"file": File(picture())}, *steps)
    assert opened(*carried(provider.requests[0].body)).size == (50, 60)


def screenshot():
    return {"page": "home", "image": File(picture(), "home.png")}


@pytest.mark.parametrize("model", [*HOSTED, "compatible:m"])
def test_a_tools_file_is_shown_to_the_model(model):
    with Provider([Answer(tool_calls=[("screenshot", {})]), "Seen"]) as provider:
        result = run(provider, "Look", {"id": "ask", "tools": [screenshot]}, model=model)
    assert result.output == "Seen" and carried(provider.requests[1].body) == [picture()]
    assert "tuppence_file" not in json.dumps(provider.requests[1].body)


def test_a_model_that_cannot_see_goes_on_with_a_tools_text():
    with Provider([Answer(tool_calls=[("screenshot", {})]), "Seen"]) as provider:
        result = run(provider, "Look", {"id": "ask", "tools": [screenshot]}, settings={"vision": False})
    assert result.output == "Seen" and not carried(provider.requests[1].body)
    assert "a tool's file was not shown" in result.steps["ask"].warnings[0]


SERVER = {"mcp": [sys.executable, str(Path(documents.__file__).with_name("mcp_server.py"))]}
SHOT = [
    {"type": "text", "text": "Found"},
    {"type": "image", "data": data_url(picture()).split(",")[1], "mimeType": "image/png"},
]


def test_an_mcp_result_keeps_its_shape_in_templates_and_a_model_gets_its_image_if_it_can():
    def script(asked):
        if asked.messages[-1]["content"] == "Look":
            return Answer(tool_calls=[("give", {"result": {"content": SHOT}})])
        if carried(asked.body) and asked.model in refusals:
            status, message = refusals[asked.model]
            return Answer(status=status, body={"error": {"message": message}})
        return f"{len(carried(asked.body))} {asked.messages[2]['content']}"

    refusals = {"vllm": (400, "not a multimodal model"), "cpp": (500, "image input is not supported")}
    with Provider(script) as provider:
        models = {name: provider.model(f"compatible:{name}") for name in ("llava", "gpt-oss", *refusals)}
        steps = [
            {"id": f"ask{n}", "input": "Look", "tools": ["s.give"], "model": model}
            for n, model in enumerate(models.values())
        ]
        for id, more in (("text", {}), ("data", {"structuredContent": {"n": 1}})):
            steps.append({"id": id, "tool": "s.give", "args": {"result": {"content": SHOT, **more}}})
        result = flow(*steps, tools={"s": SERVER}).run_sync("")
    text = "Found\n[image]"
    assert [step.output for step in result.steps.values()] == [
        f"1 {text}",
        *[f"0 {text}"] * 3,
        text,
        {"n": 1},
    ]
    assert [len(result.steps[f"ask{n}"].warnings) for n in range(4)] == [0, 1, 1, 1]


def test_parts_in_a_steps_input_are_files_and_an_address_stays_text(provider):
    def parts(url):
        return [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": url}}]

    for input in (parts(data_url(picture())), {"messages": [{"content": parts(data_url(picture()))}]}):
        run(provider, input, {"id": "ask"})
        asked = provider.requests[-1]
        assert carried(asked.body) == [picture()] and "What is it?" in asked.prompt
        assert "base64" not in asked.prompt
    run(provider, input := parts(f"{provider.url}/a.png"), {"id": "ask"})
    assert provider.requests[-1].prompt == json.dumps(input)
    assert "is a damaged image" in run(provider, parts(data_url(picture()[:99])), {"id": "ask"}).error
    assert len(provider.requests) == 3


def test_an_mcp_tools_image_and_pdf_are_files(provider):
    image, document = (data_url(data).split(",")[1] for data in (picture(), pdf("Total")))
    content = [
        {"type": "text", "text": "Found"},
        {"type": "image", "data": image, "mimeType": "image/png"},
        {
            "type": "resource",
            "resource": {"uri": "file:///a", "mimeType": "application/pdf", "blob": document},
        },
    ]
    steps = (
        {"id": "get", "tool": "s.give", "args": {"result": {"content": content}}},
        {"id": "ask", "depends_on": "get"},
    )
    result = run(provider, "", *steps, model=CLAUDE, tools={"s": SERVER | {"files": True}})
    assert result.status == "completed", result.error
    assert (carried(provider.requests[0].body), provider.requests[0].prompt) == (
        [picture(), pdf("Total")],
        "Found\n[image]",
    )


def test_the_cache_goes_by_a_files_content_and_the_size_that_is_sent(provider):
    def calls(file, **keys):
        run(provider, {"file": file}, {**READ, "cache": "1d", **keys})
        return len(provider.requests)

    assert calls(File(picture(), "a.png")) == calls(File(picture(), "b.png")) == 1
    assert calls(File(picture(colour="red"), "a.png")) == 2
    assert calls(File(picture(), "a.png"), max_image_size=100) == 3


def test_a_rerun_pays_only_if_the_image_would_be_sent_differently(provider):
    models = {"default": provider.model()}
    first = flow(READ, models=models).run_sync({"file": File(picture())})
    for step, calls in ((READ, 1), ({**READ, "max_image_size": 100}, 2)):
        assert asyncio.run(flow(step, models=models).rerun(first.run_id)).status == "completed"
        assert len(provider.requests) == calls
    (started,) = events(first.run_id, "call_started")
    assert started["request"]["messages"][0]["files"] == [*query("SELECT hash FROM files")[0]]


def test_an_agent_with_memory_still_sees_an_earlier_turns_image(provider):
    chat = flow({"id": "ask", "memory": True}, models={"default": provider.model()})
    chat.run_sync({"text": "Look", "file": File(picture())}, conversation="c")
    second = chat.run_sync("What colour was it?", conversation="c")
    assert carried(provider.requests[1].body["messages"][0]) == [picture()]
    assert asyncio.run(chat.rerun(second.run_id)).status == "completed" and len(provider.requests) == 2


def test_a_cache_mark_stands_before_a_file_that_changes(provider):
    step = {**READ, "instructions": "Follow the rules. " * 900, "for_each": "input.file", "files": "item"}
    run(provider, {"file": [File(picture()), File(picture(colour="red"))]}, step, model=CLAUDE)
    for asked in provider.requests:
        assert "cache_control" in asked.body["system"][-1]
        assert "cache_control" not in json.dumps(asked.body["messages"])
