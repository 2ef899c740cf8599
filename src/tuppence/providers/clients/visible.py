"""The visible part of a streamed answer: what follows the reasoning that some models write before it."""

import re

from tuppence.providers.protocol import OnText

OPEN, CLOSE = "<think>", "</think>"
_MAY_BE_A_LABEL = "[/THINK]"  # a prompt may ask for lines that start with [THINK], and nothing closes those
_BLOCKS = {OPEN: CLOSE, "[THINK]": _MAY_BE_A_LABEL, "◁think▷": "◁/think▷"}
_FENCE = re.compile(r"^[ \t]*(?:```|~~~)", re.MULTILINE)
_MID_SENTENCE = re.compile(r"(?:[\w,:][ \t]+|[(\[“‘«「/=—]|<(?:code|kbd|tt|b)>|(?<![\w.!?])['*_]+)\Z")
_MARKUP = re.compile(r"[ \t]*(?:(?:[-*+>]|#+|\d+[.)])[ \t]+|\|(?:.*\|)?[ \t]*)| {4,}|\t+")  # starts a line
_GOES_ON = re.compile(r" (?:is|tag|token|marks|ends|closes|means|and|or) |[.,;:!?)]\s|[\u3002\uff0c\u3001]")
_ABOUT_TAGS = re.compile(r"\b(?:tags?|tokens?|markers?|delimiters?)\b", re.IGNORECASE)
_LOOK_AHEAD = 8  # characters, enough for `_GOES_ON`
_MAX_MENTIONS = 50  # each is judged by all the text before it


class VisibleText:
    """Leaves out reasoning blocks at the start, and reasoning that only a closing tag marks.

    A chat template may write the opening tag itself. Until the closing one comes, such reasoning looks
    like an answer, and text that was passed on cannot be taken back. So with `wait`, nothing is passed on
    before that tag, or `pass_on`. Without it, nothing more is passed on after the tag, and only `end` has the
    true answer.
    """

    def __init__(self, on_text: OnText, wait: bool = False) -> None:
        self.closed_only = False  # there was reasoning with no opening tag
        self.waiting = wait
        self.unclosed = False  # the answer is a block that never ended, so it is reasoning if it was cut off
        self.reasoned_apart = False  # the server sent reasoning in a field of its own
        self._opening: list[str] = []  # all that came before the answer began
        self._on_text = on_text
        self._answer: list[str] = []
        self._passed = 0  # how many of its pieces were passed on
        self._misled = False  # reasoning was passed on
        self._held = ""
        self._closing = ""  # the tag that ends the block which is open
        self._thought = False
        self._mentions = 0

    @property
    def begun(self) -> bool:
        return any(self._opening)

    def feed(self, text: str) -> None:
        if self._answer and not self._held and "<" not in text:
            self._add(text)
            return
        if not self._answer:
            self._opening.append(text)
        self._held += text
        self._sift(_LOOK_AHEAD)

    def end(self) -> str:
        self._sift(0)
        if self._closing == _MAY_BE_A_LABEL:
            self._answer, self.unclosed = self._opening, True
        elif not self._closing:
            self._add(self._held.lstrip() if self._thought and not self._answer else self._held)
        self._held = ""
        return "".join(self._answer)

    def pass_on(self) -> None:
        if not self._misled and self._passed < len(self._answer):
            text, self._passed = "".join(self._answer[self._passed :]), len(self._answer)
            self._on_text(text)

    def _sift(self, look_ahead: int) -> None:
        while (self._answer or self._skip_blocks()) and self._skip_unopened(look_ahead):
            pass

    def _skip_blocks(self) -> bool:
        """Whether the answer has begun."""
        while True:
            if self._closing:
                _, closed, rest = self._held.partition(self._closing)
                if not closed:
                    self._held = self._held[-len(self._closing) :]
                    return False
                self._held, self._closing = rest, ""
            start = self._held.lstrip()
            if not (tag := next(filter(start.startswith, _BLOCKS), None)):
                break
            self._held, self._closing = start[len(tag) :], _BLOCKS[tag]
            self._thought, self.waiting = True, False
        if any(tag.startswith(start) for tag in _BLOCKS):
            return False
        if self._thought:
            self._held = start
        return True

    def _skip_unopened(self, look_ahead: int) -> bool:
        """Moves what is held to the answer, and says whether a closing tag showed it to be reasoning."""
        held, start = self._held, 0
        while self._mentions < _MAX_MENTIONS and (at := held.find(CLOSE, start)) >= 0:
            before, start = "".join(self._answer) + held[:at], at + len(CLOSE)
            after = held[start : start + _LOOK_AHEAD]
            if len(after) < look_ahead and "\n" not in after:
                return False
            reasoned = (self._thought and before) or (self.reasoned_apart and before.strip())
            if not (reasoned or _GOES_ON.match(after)) and _ends_reasoning(before):
                self._misled = self._misled or self._passed > 0
                self.closed_only = self.closed_only or bool(before.strip())
                self._answer, self._held, self._thought, self.waiting = [], held[start:], True, False
                return True
            self._mentions += 1
        cut = held.rfind("<", start)
        if cut < 0 or not CLOSE.startswith(held[cut:]):
            cut = len(held)
        elif not (self._answer or held[:cut].strip()):  # blank lines before the tag are no part of the answer
            return False
        self._held = held[cut:]
        self._add(held[:cut])
        return False

    def _add(self, text: str) -> None:
        if text:
            self._answer.append(text)
            if not self.waiting:
                self.pass_on()


def _ends_reasoning(before: str) -> bool:
    """Whether a closing tag after this text is meant, and not quoted, in code or part of a sentence."""
    line = before.rpartition("\n")[2]
    ticks = len(re.findall("`+", line)) % 2 and line.strip() != "```"
    quoted = ticks or line.replace('\\"', "").count('"') % 2
    in_code = len(_FENCE.findall(before)) % 2
    opened = OPEN in before.replace(f"`{OPEN}`", "")
    shown = _MARKUP.fullmatch(line) or _MID_SENTENCE.search(line[-20:])
    last_words = before.rstrip()[-80:].rpartition("\n")[2]
    introduced = last_words.endswith(":") and _ABOUT_TAGS.search(last_words)
    return not (quoted or in_code or opened or shown or introduced)
