import pytest

from tests.support.prompt_cache import prose
from tests.support.students import messages
from tuppence.gate.student.variable_text import shared_template, varying_part


def template_of(prompts, first=True):
    return shared_template([varying_part(prompt, []).phrases for prompt in prompts], first)


@pytest.mark.parametrize(
    "form", ["Classify this message: TEXT", '{"text": "TEXT"}', f"{prose(800)}\n\n<m>TEXT</m>\nSay which."]
)
def test_a_template_is_taken_out(form):
    found = template_of([form.replace("TEXT", f"{text} x{at}") for at, text in enumerate(messages(8))])
    assert varying_part(form.replace("TEXT", "Où est mon colis"), [found]).text == "Où est mon colis"


def test_prompts_that_share_no_template_are_left_whole():
    assert template_of(messages(12), first=False) is None
    other = template_of([f"{prose(300)} {text}" for text in messages(8)])
    assert varying_part("my lamp has not arrived", [other]).text == "my lamp has not arrived"


def test_an_input_may_repeat_an_example_of_its_template_and_a_date_may_change():
    form = (
        "Today is DAY of May. For example, 'I would like all my money back' is a refund. "
        + prose(200)
        + " M: "
    )
    found = template_of([form.replace("DAY", "3") + f"{text} x{at}" for at, text in enumerate(messages(8))])
    asked = form.replace("DAY", "4") + "I would like all my money back"
    assert varying_part(asked, [found]).text == "4 I would like all my money back"


def test_one_of_two_templates_is_found_and_leaves_its_mark():
    forms = [" ".join(f"{letter}{number}" for number in range(60)) for letter in "ab"]
    found = template_of([f"{forms[at % 2]} {text} x{at}" for at, text in enumerate(messages(12))])
    varying = varying_part(f"{forms[1]} a lamp", [found])
    assert varying.text == "a lamp" and len(varying.words) > len(varying_part("a lamp", []).words)


def test_a_script_without_spaces_has_words():
    assert set(varying_part("退款", []).words) < set(varying_part("我要退款", []).words)
