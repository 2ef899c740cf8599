import json
import math
import os
import subprocess
import sys
import threading

import pytest

from tests.support.flows import flow
from tests.support.provider import Provider
from tuppence.batch.columns import columns_read
from tuppence.engine.model_warnings import review
from tuppence.errors import TuppenceError
from tuppence.gate import learned
from tuppence.gate.learned import FittedRouter, shape_of, terms_of

SHAPE = 22


def saved(**changes):
    """By hand: `cheap` leads by 1, unless the prompt says "prove" or has several lines."""
    [term] = terms_of("prove")
    return {
        "format": "tuppence-router",
        "version": 1,
        "models": ["cheap", "strong"],
        "best": "strong",
        "quality": 0.95,
        "thin_steps": ["rare"],
        "longest_prompt": 5000,
        "shape_limits": [[0, 100]] * SHAPE,
        "steps": {"reply": {"traits": [], "weights": [[1] + [0] * (SHAPE + 1), [0] * (SHAPE + 2)]}},
        "terms": {str(term): [1, [0, 2]]},
        "trees": [{"splits": [[1, 1.0, -1, -2]], "leaves": [[0, 0], [0, 2]]}],
    } | changes


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "router.json"
    path.write_text(json.dumps(saved()))
    return path


@pytest.mark.parametrize(
    ("prompt", "model"),
    [
        ("Say hello", "cheap"),
        ("PROVE it", "strong"),
        ("one\ntwo", "strong"),
        ("", "cheap"),
        ("你好 \ud800 \x00", "cheap"),
        ("word " * 1500 + "prove", "strong"),
    ],
    ids=["plain", "word", "shape", "empty", "odd characters", "word at the end of a long prompt"],
)
def test_the_words_and_the_shape_decide(path, prompt, model):
    assert FittedRouter.load(path).pick("reply", prompt).model == model


@pytest.mark.parametrize(
    ("task", "prompt", "reason"),
    [
        ("other", "hello", "'other' is unseen"),
        ("rare", "hello", "too little evidence about step 'rare'"),
        ("reply", "a" * 10_001, "too little evidence about prompts this long"),
    ],
    ids=["unseen step", "thin step", "long prompt"],
)
def test_doubt_gives_the_best_model_and_says_why(path, task, prompt, reason):
    pick = FittedRouter.load(path).pick(task, prompt)
    assert pick.model == "strong"
    assert reason in pick.reason


def test_what_version_1_reads_from_a_prompt_never_changes():
    assert terms_of("Add 12") == {136352, 138649, 160743}
    assert terms_of("Add 12") == terms_of("ADD 97")
    counts = [17, 2, 13, 3, 13, 13, 17 / 5, 2, 2, 3, 1, 4, 1, 0, 1, 1, 1, 0]
    assert shape_of("Add (1.5+12)?\nA b") == pytest.approx(
        [*map(math.log1p, counts), 4 / 18, 2 / 18, 5 / 18, 4 / 5]
    )


def test_a_file_is_read_once_until_it_changes(path):
    first = FittedRouter.load(path)
    assert FittedRouter.load(str(path)) is first
    path.write_text(json.dumps(saved(quality=0.85)))
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))
    assert FittedRouter.load(path).quality == 0.85


def test_saving_and_loading_gives_the_same_router(path, tmp_path):
    router = FittedRouter.load(path)
    router.save(tmp_path / "new" / "copy.json")
    assert FittedRouter.load(tmp_path / "new" / "copy.json") == router


def test_a_failed_save_says_why_and_leaves_nothing(path, tmp_path):
    (tmp_path / "folder").mkdir()
    with pytest.raises(TuppenceError, match="cannot write the router"):
        FittedRouter.load(path).save(tmp_path / "folder")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["folder", "router.json"]


def test_deciding_needs_no_numeric_library(path):
    code = (
        "import sys; sys.modules.update(numpy=None, scipy=None, sklearn=None)\n"
        "from tuppence.gate.learned import FittedRouter\n"
        "print(FittedRouter.load(sys.argv[1]).pick('reply', 'Prove it').model)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, path], text=True).strip() == "strong"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2, "models": "of another kind"}, "version 2, newer.*Upgrade"),
        ({"version": None}, "no valid version"),
        ({"format": "other"}, "not a router file"),
        ({"best": "absent"}, "damaged.*`best`"),
        ({"models": ["strong"]}, "damaged"),
        ({"shape_limits": []}, "damaged"),
        ({"steps": {"reply": {"traits": [], "weights": [[1], [0]]}}}, "damaged"),
        ({"terms": {"1": [0, [0, 0]]}}, "damaged.*terms"),
        ({"terms": {"1": [1, [math.nan, 0]]}}, "damaged.*terms"),
        ({"trees": [{"splits": [[0, 1, 0, 0]], "leaves": [[0, 0]]}]}, "damaged"),
        ({"trees": [{"splits": [[99, 1, -1, -1]], "leaves": [[0, 0]]}]}, "damaged"),
        ({"trees": [{"splits": [[0, 1, -1, -2]], "leaves": [[0, 0]]}]}, "damaged"),
    ],
)
def test_a_newer_or_damaged_router_is_refused(path, changes, message):
    path.write_text(json.dumps(saved(**changes)))
    with pytest.raises(TuppenceError, match=f"router.json: .*{message}"):
        FittedRouter.load(path)


@pytest.mark.parametrize("content", [b"", b'{"format": "tupp', b"\x80\x04\x95", b"[]", b"[" * 5000], ids=len)
def test_another_kind_of_file_is_refused(path, content):
    path.write_bytes(content)
    with pytest.raises(TuppenceError, match="not a router file"):
        FittedRouter.load(path)


def test_a_missing_file_says_how_to_make_one(tmp_path):
    with pytest.raises(TuppenceError, match="router fit"):
        FittedRouter.load(tmp_path / "absent.json")


def test_a_run_asks_the_model_that_was_picked_and_reads_the_file_off_the_event_loop(path, monkeypatch):
    threads, read = set(), learned._read
    monkeypatch.setattr(learned, "_read", lambda *key: threads.add(threading.get_ident()) or read(*key))
    loops = set()

    async def where(ctx):
        loops.add(threading.get_ident())

    steps = {"id": "where", "call": where}, {"id": "reply", "model": "thrifty"}
    with Provider("ok") as provider:
        models = {name: provider.model(f"ollama:{name}") for name in ("cheap", "strong")}
        routed = flow(*steps, models=models, routers={"thrifty": {"learned": str(path)}})
        used = [routed.run_sync(text).steps["reply"].model for text in ("Say hello", "Prove it")]
    assert used == ["ollama:cheap", "ollama:strong"]
    assert threads and loops and not threads & loops


@pytest.mark.parametrize(
    ("router", "said"), [("thrifty", "it picks 'cheap', which is neither"), ("cheap", "leads back")]
)
def test_a_name_in_the_file_that_the_workflow_cannot_use_is_refused(path, router, said):
    with Provider("ok") as provider:
        models, routers = {"strong": provider.model("ollama:strong")}, {router: {"learned": str(path)}}
        routed = flow({"id": "reply", "model": router}, models=models, routers=routers)
        with pytest.raises(TuppenceError, match=said):
            review(routed._definition())
        with pytest.raises(TuppenceError, match=said):
            columns_read(routed._definition())
        assert said in routed.run_sync("Say hello").error
    assert not provider.requests
