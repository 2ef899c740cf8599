"""Seeded changes to good input. `FUZZ=20 pytest tests/test_fuzzing.py` tries twenty times as many."""

import copy
import os
import random

ODD = [
    *(
        None,
        True,
        False,
        0,
        -1,
        1.5,
        10**30,
        1e308,
        -1e308,
        2**63,
        "",
        " ",
        "x",
        "-1",
        "\0",
        "é" * 300,
        "\u2028",
    ),
    *([], {}, [None], [[]], [{}], ["x"], [1], {"type": None}, {"type": []}, {"x": {}}, [{"type": {}}]),
]


def rounds(count):
    """A source of chance for each try. A failure is repeated by its number."""
    return (random.Random(number) for number in range(count * int(os.environ.get("FUZZ", 1))))


def changed_json(chance, value, spare=()):
    """A copy with one or two members dropped, doubled or replaced. The top-level keys in `spare` stay."""
    value = copy.deepcopy(value)
    for _ in range(chance.choice((1, 1, 2))):
        places, holders = [], [value]
        for holder in holders:
            for key in holder if isinstance(holder, dict) else range(len(holder)):
                places += [] if holder is value and key in spare else [(holder, key)]
                holders += [holder[key]] if isinstance(holder[key], dict | list) else []
        if not places:
            break
        (holder, key), (other, name), how = chance.choice(places), chance.choice(places), chance.random()
        if how < 0.15:
            del holder[key]
        elif how < 0.2 and isinstance(holder, list):
            holder.append(copy.deepcopy(holder[key]))
        else:
            holder[key] = copy.deepcopy(other[name] if how < 0.3 else chance.choice(ODD))
    return value


def changed_text(chance, text, pieces):
    """Text or bytes with a few stretches dropped, doubled or replaced by `pieces`."""
    for _ in range(chance.randint(1, 3)):
        start = chance.randint(0, len(text))
        end = start + chance.choice((0, 0, 1, 2, 8, 40))
        middle = chance.choice((text[:0], text[start:end] * 2, *chance.choices(pieces, k=4)))
        text = text[:start] + middle + text[end:]
    return text


def in_chunks(chance, data):
    cuts = sorted(chance.randint(0, len(data)) for _ in range(chance.randint(1, 12)))
    return [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
