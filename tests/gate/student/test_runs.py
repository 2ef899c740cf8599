"""A student in runs and batches, with the real encoder."""

import json
import random
import subprocess
import sys
import time
from typing import Literal

import pytest
from PIL import Image
from pydantic import BaseModel
from typer.testing import CliRunner

from tests.support.batches import write_rows
from tests.support.commands import spawn, until
from tests.support.flows import events, flow, query, write
from tests.support.prompt_cache import prose
from tests.support.provider import Answer, Provider
from tests.support.students import (
    PRICE,
    SAYINGS,
    classify,
    intent_of,
    messages,
    step,
    students,
    teacher,
    unhurried_teacher,
)
from tests.support.studies import command
from tuppence import Agent, File
from tuppence.cli.app import app
from tuppence.cli.costs.students import _cells
from tuppence.gate.student.encoder import Encoder
from tuppence.gate.student.standing import LabelStanding
from tuppence.gate.student.stored import with_tally
from tuppence.store import students as stored
from tuppence.store.store import open_store
from tuppence.testing import ScriptedModel

pytestmark = pytest.mark.usefixtures("repeatable_students")

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def say(*words):
    return CliRunner().invoke(app, words, catch_exceptions=False).stdout


def by_student(result):
    return [part.model == "student" for part in result.steps["classify"].steps.values()]


def share_right(result, texts, right=lambda text: {"intent": intent_of(text)}):
    return sum(output == right(text) for output, text in zip(result.output, texts, strict=True)) / len(texts)


@pytest.mark.databases("sqlite", "postgres")
def test_it_takes_a_step_over_and_shows_its_work():
    texts = messages(200)
    with Provider(teacher) as provider:
        result = classify(provider, texts)
    answered = sum(by_student(result))
    assert answered == 200 - len(provider.requests) > 60 and not any(by_student(result)[:10])
    assert share_right(result, texts) >= 0.95

    (shown,) = json.loads(say("students", "--json"))["students"]
    assert (shown["calls"], shown["answered"], shown["waiting_for"]) == (200, answered, None)
    assert shown["audits"] > 0 and 0.8 <= shown["agreement_interval"][0] <= shown["agreement"] <= 1
    assert {label["label"] for label in shown["labels"]} == set(SAYINGS)
    ((count, saved),) = query("SELECT count(*), sum(saved) FROM unsent_calls WHERE answered_by = 'student'")
    assert (count, float(saved) / 1e9) == (answered, pytest.approx(shown["saved_usd"]))
    assert shown["saved_usd"] == pytest.approx(result.cost_usd * answered / (200 - answered), rel=0.1)
    assert f"Answered:    {answered} " in say("students")
    told = say("show", result.run_id)
    assert told.count("answered by the student") == answered and "a random audit of the student" in told

    say("prune", "--older-than", "0s")
    assert not students() and not query("SELECT 1 FROM student_examples")


def test_with_random_labels_it_answers_nothing_and_says_so():
    draw = random.Random(0)
    with Provider(lambda asked: json.dumps({"intent": draw.choice([*SAYINGS])})) as provider:
        classify(provider, messages(240))
    assert len(provider.requests) == 240
    assert "nothing to learn" in students()[0].waiting_for


def test_prose_is_left_to_the_teacher():
    with Provider(lambda asked: f"Thank you for writing that {asked.prompt}. " * 3) as provider:
        classify(provider, messages(30), output_schema=None)
    assert "do not come from a small set" in students()[0].waiting_for
    assert not query("SELECT 1 FROM student_examples")


def test_plain_text_in_a_long_template_is_learnt_and_a_change_starts_anew():
    texts, keys = messages(150), {"output_schema": None, "input": prose(1500) + "\n{{.item}}\nSay which."}
    with Provider(lambda asked: intent_of(asked.prompt)) as provider:
        result = classify(provider, texts, **keys)
        assert sum(by_student(result)) > 30 and share_right(result, texts, intent_of) >= 0.95
        other = {"teacher": provider.model("compatible:other", price=PRICE)}
        changes = [{"instructions": "Be brief."}, {"input": "{{.item}}"}, {"router": other}]
        shown = provider.model("compatible:strong", price=PRICE, examples=[{"input": "a", "output": "b"}])
        changes.append({"router": {"teacher": shown}})
        for change in [*changes, {"output_schema": {"enum": [*SAYINGS]}}]:
            assert not any(by_student(classify(provider, texts[:3], **keys | change)))
    assert sorted(each.tally.seen for each in students()) == [3, 3, 3, 3, 3, 150]
    assert not any(each.tally.recalled for each in students())


def test_it_starts_from_history():
    with Provider(teacher) as provider:
        classify(provider, messages(100), model=provider.model("compatible:strong", price=PRICE))
        classify(provider, messages(5, 1), model=provider.model("compatible:weak", price=PRICE))
        classify(provider, messages(1, 2))
    (student,) = students()
    assert student.tally.recalled == 100 and student.tally.skilled


def test_history_counts_only_if_the_teacher_had_the_same_examples():
    def with_history(count, *inputs):
        model = provider.model("compatible:strong", price=PRICE, examples=[*map(example, inputs)])
        classify(provider, messages(count, count), model=model)
        return lambda: classify(provider, messages(1), {"teacher": model})

    def example(text):
        return {"input": text, "output": {"intent": "refund"}}

    with Provider(teacher) as provider:
        for start in [with_history(2), with_history(3, "a"), with_history(4, "b"), with_history(5, "a", "b")]:
            start()
    assert sorted(each.tally.recalled for each in students()) == [2, 3, 4, 5]


def test_what_the_cache_answers_for_nothing_lowers_the_saving():
    with Provider(teacher) as provider:
        cached = {"teacher": provider.model("compatible:strong", price=PRICE, cache="1h")}
        result = classify(provider, messages(1) * 4, cached)
    assert len(provider.requests) == 1
    estimate = students()[0].tally.price.of(len(messages(1)[0]))
    assert estimate / 1e9 == pytest.approx(result.cost_usd / 4, rel=0.02)


def test_it_gives_the_step_back_when_the_teacher_changes_its_mind_and_learns_again():
    swapped, texts = dict(zip(SAYINGS, [*SAYINGS][1:] + [*SAYINGS][:1], strict=True)), messages(500, 1)
    with Provider(teacher) as provider:
        classify(provider, messages(120))
    with Provider(lambda asked: json.dumps({"intent": swapped[intent_of(asked.prompt)]})) as provider:
        result = classify(provider, texts)
    wrong = [
        out["intent"] != swapped[intent_of(text)] for out, text in zip(result.output, texts, strict=True)
    ]
    assert students()[0].tally.epoch and sum(wrong) <= 0.2 * 620
    assert sum(wrong[-100:]) <= 10 and sum(by_student(result)[-100:]) > 30


def test_always_ask_keeps_a_label_for_the_teacher():
    texts = messages(200)
    with Provider(teacher) as provider:
        result = classify(provider, texts, {"always_ask": "refund"})
    taken = {intent_of(text) for text, answered in zip(texts, by_student(result), strict=True) if answered}
    assert taken == {"delivery", "login"}


class Verdict(BaseModel):
    intent: Literal["refund", "delivery", "login"]
    money: bool


def verdict(asked):
    return json.dumps({"intent": (intent := intent_of(asked.prompt)), "money": intent == "refund"})


def test_a_function_gets_several_fields_and_a_resumed_run_keeps_its_answers():
    seen = []

    async def sort(ctx):
        seen.append([await ctx.ask(Agent(output_schema=Verdict), text) for text in messages(130)])
        if len(seen) == 1:
            raise ValueError("not yet")

    with Provider(verdict) as provider:
        once = {"max_attempts": 1}
        workflow = flow({"id": "sort", "call": sort, "model": step(provider)["model"], "retry_policy": once})
        failed = workflow.run_sync("")
        asked, counted = len(provider.requests), students()[0].tally.seen
        assert workflow.resume_sync(failed.run_id).status == "completed"
    assert asked < 110 and counted == 130 and all(isinstance(each, Verdict) for each in seen[0])
    assert seen[1][:-1] == seen[0][:-1]  # the last is asked again, as the failure may have been its fault
    assert len(provider.requests) <= asked + 1 and students()[0].tally.seen <= 131


def test_a_failed_audit_goes_to_the_teacher_again_and_a_rerun_asks_nobody(tmp_path):
    def flaky(asked):
        first = asked.prompt not in failed
        failed.add(asked.prompt)
        return Answer(status=500) if first else teacher(asked)

    failed, retry = set(), {"max_attempts": 2, "initial_delay": 0}
    with Provider(flaky) as provider:
        file = write(tmp_path, step(provider, for_each="input", concurrency=1, retry_policy=retry))
        first = json.loads(say("run", str(file), "--input-json", json.dumps(messages(250)), "--json"))
        tally, asked = students()[0].tally, len(provider.requests)
        assert tally.audited and asked == 2 * (250 - tally.answered)
        again = json.loads(say("rerun", first["run_id"], "--json"))
    assert again["output"] == first["output"] and len(provider.requests) == asked
    assert students()[0].tally == tally


def test_two_processes_share_one_student_through_a_crash(tmp_path):
    with Provider(lambda asked: Answer(unhurried_teacher(asked), delay=0.02)) as provider:
        file = write(tmp_path, step(provider, input="{{.input.text}}"))
        commands = [
            (
                "batch",
                file,
                write_rows(tmp_path, messages(150, n), f"{n}.csv"),
                "--out",
                tmp_path / f"out{n}.csv",
            )
            for n in range(2)
        ]
        killed, other = (spawn(*command) for command in commands)
        until(lambda: len(provider.requests) >= 40)
        killed.kill()
        for process in (killed, other, again := spawn(*commands[0])):
            process.communicate()
    (student,) = students()
    assert (other.returncode, again.returncode) == (0, 0)
    assert 300 <= student.tally.seen <= 310 and student.tally.answered > 30


def test_a_study_waits_for_another_process_only_while_that_lives(db):
    code = "from tuppence.store.database.owners import Owner; print(Owner().id, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with Provider(teacher) as provider, subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        classify(provider, messages(1))
        ((row, tally),) = students()
        tally.studier = other.stdout.readline().decode().strip()
        busy = with_tally(row, tally)._replace(busy_until=time.time() + 3600)
        with open_store(db) as store:
            store.write_sync(lambda tx: stored.save(tx, busy))
        classify(provider, messages(10, 1))
        assert students()[0].row.version == row.version
        other.kill()
        other.wait()
        classify(provider, messages(1, 2))
    assert students()[0].row.version > row.version


@pytest.mark.databases("sqlite", "postgres")
def test_examples_do_not_pile_up_while_studies_fail(monkeypatch, caplog):
    monkeypatch.setattr("tuppence.gate.student.student.MAX_STORED", 110)
    monkeypatch.setattr("tuppence.gate.student.student.TURN_S", 3600)
    monkeypatch.setattr("tuppence.gate.student.learner.Learner.study", lambda *args: 1 / 0)
    with Provider(teacher) as provider:
        classify(provider, messages(103))
    assert query("SELECT min(number), count(*) FROM student_examples") == [(91, 13)]
    assert caplog.text.count("could not study") == 1


def test_a_few_inputs_that_repeat_are_answered_and_are_one_check_each():
    texts = messages(40) * 5
    with Provider(teacher) as provider:
        result = classify(provider, texts)
    tally = students()[0].tally
    assert sum(by_student(result)) > 60 and share_right(result, texts) == 1 and tally.repeats.checked
    assert sum(each.checked for each in tally.labels[".intent"].values()) < 40


def test_a_call_with_a_file_is_neither_answered_nor_learnt_from(tmp_path):
    Image.new("RGB", (8, 8)).save(picture := tmp_path / "a.png")

    def ask(texts, file=None, **keys):
        keys |= {"for_each": "input.texts", "files": "input.file"}
        return by_student(classify(provider, {"texts": texts, "file": file}, **keys))

    with Provider(teacher) as provider:
        ask(messages(5), File(picture), model=provider.model("compatible:strong", price=PRICE))
        ask(messages(2, 3), model=provider.model("compatible:strong", price=PRICE))
        assert any(ask(messages(120, 1)))
        (before,) = students()
        assert not any(ask(messages(20, 2), File(picture)))
    assert students() == [before] and before.tally.recalled == 2


def test_without_its_encoder_calls_go_to_the_teacher_with_a_warning(tmp_path):
    with Provider(teacher) as provider:
        result = classify(provider, messages(3), {"encoder": str(tmp_path)})
    (warning,) = events(result.run_id, "warning")
    assert "every call goes to the teacher" in warning["message"] and "no ONNX file" in warning["message"]
    assert len(provider.requests) == 3 and "its encoder" in students()[0].waiting_for


def test_a_batch_warns_when_the_encoder_cannot_be_loaded(tmp_path):
    def warnings(router, seed):
        file = write(tmp_path, step(provider, router, input="{{.input.text}}"))
        rows = write_rows(tmp_path, messages(3, seed), f"{seed}.csv")
        done = command("batch", file, rows, "--out", tmp_path / f"out{seed}.csv")
        return [line for line in done.stderr.splitlines() if line.startswith("warning")]

    with Provider(teacher) as provider:
        (warning,) = warnings({"encoder": str(tmp_path)}, 0)
        assert "classify: every call went to the teacher" in warning and "no ONNX file" in warning
        assert not warnings({}, 1)


def test_a_label_that_is_sometimes_missed_is_not_rounded_up_to_all():
    assert _cells(LabelStanding("intent", "fraud", 500, 500, 100, 1, 0.996))[-1] == "99%"


def test_a_damaged_classifier_costs_no_call(db):
    with Provider(teacher) as provider:
        classify(provider, messages(60))
        with open_store(db) as store:
            store.write_sync(lambda tx: tx.execute("UPDATE student_classifiers SET data = ?", (b"junk",)))
            store.write_sync(lambda tx: tx.execute("UPDATE students SET version = version + 1"))
        assert any(by_student(classify(provider, messages(100, 1))))


def test_a_scripted_model_teaches_no_student():
    with ScriptedModel({"intent": "refund"}):
        flow({"id": "a", "model": {"teacher": "local:tiny"}}).run_sync("hello")
    assert not students()


def test_only_so_many_students_are_kept(monkeypatch):
    monkeypatch.setattr(stored, "MAX_STUDENTS", 2)
    with Provider(teacher) as provider:
        for count in (3, 1, 2):
            classify(provider, messages(count), instructions=f"Version {count}")
    assert sorted(each.tally.seen for each in students()) == [2, 3]


def test_all_of_a_long_text_is_read_or_else_none():
    encoder, start = Encoder(None), prose(600)
    assert encoder.embed(f"{start} I want a refund.") @ encoder.embed(f"{start} Where is my parcel?") < 0.9999
    with Provider(teacher) as provider:
        classify(provider, ["very " * 9000 + messages(1)[0]])
    assert "too long" in students()[0].waiting_for


def test_a_multilingual_encoder_reads_other_languages():
    encoder = Encoder(MULTILINGUAL)
    english = [encoder.embed(text) for text in ("I want my money back", "Where is my parcel?")]
    for texts in (("Ich will mein Geld zurück", "Wo ist mein Paket?"), ("我想退款", "我的包裹在哪里？")):
        for right, text in enumerate(texts):
            near = [encoder.embed(text) @ each for each in english]
            assert near[right] > 0.6 > near[1 - right]


def test_savings_tries_a_student_on_stored_calls():
    with Provider(teacher) as provider:
        model = provider.model("compatible:strong", price=PRICE)
        classify(provider, messages(30), model=model)
        assert "A student could take classify in test, but it takes 200" in say("savings")
        classify(provider, messages(370, 1), model=model)
    report = json.loads(say("savings", "--json"))
    (lever,) = [each for each in report["possible"] if each["lever"] == "student"]
    assert 0.1 < lever["usd"] / report["total_usd"] < 0.9 and len(provider.requests) == 400
    assert lever["steps"][0]["setting"] == "model: {teacher: compatible:strong}" and not students()
