"""The prompts of the last few minutes, kept to find the start that a new one shares with them.

They form a tree, with a node after every `STEP` characters, so a prompt is compared with all the others in
time proportional to its own length. A prefix, once found, is used for as long as prompts begin with it: one
that moved from call to call would be written to the provider's cache again each time.
"""

import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tuppence.providers.prefixes.prompt import FlatPrompt

if TYPE_CHECKING:
    import asyncio

LIFETIME_S = 300.0  # of a cached prefix, from its last use
BYTES_PER_TOKEN = 3  # on the low side, since a mark on too short a prefix is ignored and costs nothing
LOWEST_MINIMUM = 512  # tokens. No model caches less

STEP = 1024
MAX_NODES = 16_384  # each keeps up to `STEP` characters
MAX_COMPARED = 4096 * STEP
SHORTEST = LOWEST_MINIMUM * BYTES_PER_TOKEN  # bytes
WORTH_ANOTHER = 1024  # characters that a second prefix must add to the first
_PREFIXES_PER_NODE = 8


@dataclass(slots=True, eq=False)
class SharedStart:
    place: int
    used_at: float
    digest: str
    cached_until: float = 0.0  # at the provider, as far as we know
    writing: "asyncio.Event | None" = None  # set when the call that puts it there has done so, or failed


@dataclass(slots=True)
class _Node:
    used_at: float
    following: str  # what came after it in the last prompt
    visits: int = 1
    starts: dict[str, SharedStart] = field(default_factory=dict)  # by their text after this node


class Prefix(NamedTuple):
    """The start that a request shares with others, for the ledger. Its sizes are shares of the input."""

    hash: str | None = None
    share: float = 0
    continued: float = 0  # a recent request, which this one repeats and adds to


class PrefixMatch(NamedTuple):
    prefix: Prefix
    shared: list[SharedStart]  # none, one, or a short one and a longer one
    nodes: list[int]
    whole: int | None = None  # its key, if no other prompt was the same


class RecentPrompts:
    def __init__(self, max_nodes: int = MAX_NODES) -> None:
        self._max_nodes = max_nodes
        self._nodes: OrderedDict[int, _Node] = OrderedDict()
        self._wholes: OrderedDict[int, float] = OrderedDict()  # when each was last sent

    def see(self, scope: Hashable, prompt: FlatPrompt, fixed: int = 0, expected: bool = False) -> PrefixMatch:
        """Prompts share only within a `scope`. If `expected`, more will come that begin as far as `fixed`."""
        text, now = prompt.text, time.monotonic()
        if prompt.has_marks or (len(text) < SHORTEST and prompt.size(len(text)) < SHORTEST):
            return PrefixMatch(prefix_of(prompt, fixed), [], [])
        stale = now - LIFETIME_S
        keys, found, common = self._walk(hash(scope), text, fixed, now)

        def key_of(place: int) -> int:
            return hash((keys[min(place // STEP, len(keys) - 1)], text[place - place % STEP : place]))

        def add(place: int) -> None:
            near = any(0 <= place - start.place < WORTH_ANOTHER for start in found)
            if not near and prompt.size(place) >= SHORTEST and place < len(keys) * STEP:
                starts = self._nodes[keys[place // STEP]].starts
                start = SharedStart(place, now, prompt.digest(place))
                if len(starts) >= _PREFIXES_PER_NODE:
                    del starts[min(starts, key=lambda text: starts[text].used_at)]
                starts[text[place - place % STEP : place]] = start
                found.append(start)
                found.sort(key=lambda start: start.place)

        whole, turn = key_of(len(text)), prompt.last_turn
        repeated = self._wholes.pop(whole, stale) > stale
        continued = turn if turn and not repeated and self._wholes.get(key_of(turn), stale) > stale else 0
        self._wholes[whole] = now
        if fixed and (expected or (common >= fixed and not continued)):
            add(fixed)
        if repeated:  # it tells little about what the next prompt will share
            for place in (prompt.blocks[-1].start - 1, len(text)) if prompt.blocks else ():
                if not found:
                    add(prompt.snap(place))
        elif not continued and common >= (found[-1].place + WORTH_ANOTHER if found else 1):
            add(prompt.snap(common))
        self._drop_old(stale)
        shared = found[:1] + [
            start for start in found[1:][-1:] if start.place - found[0].place >= WORTH_ANOTHER
        ]
        prefix = prefix_of(prompt, shared[-1] if shared else fixed, continued)
        return PrefixMatch(prefix, shared, keys, None if repeated else whole)

    def forget(self, seen: PrefixMatch) -> None:
        """No model read this prompt after all, so another try at it is no repetition."""
        for key in seen.nodes:
            if node := self._nodes.get(key):
                node.visits -= 1
                if not node.visits:
                    del self._nodes[key]
        if seen.whole is not None:
            self._wholes.pop(seen.whole, None)

    def _walk(self, key: int, text: str, fixed: int, now: float) -> tuple[list[int], list[SharedStart], int]:
        """A text's nodes, the known prefixes that it begins with, and how far an earlier one agrees."""
        nodes, stale = self._nodes, now - LIFETIME_S
        keys, found, last_known = [], [], (0, "", "")
        for at in range(0, min(len(text), MAX_COMPARED, self._max_nodes * STEP // 2) + 1, STEP):
            piece = text[at : at + STEP]
            if (node := nodes.get(key)) and node.used_at > stale:
                last_known = at, node.following, piece
                node.used_at, node.following, node.visits = now, piece, node.visits + 1
                for rest, start in node.starts.items():
                    if start.used_at > stale and piece.startswith(rest):
                        start.used_at = now
                        found.append(start)
            else:
                nodes[key] = _Node(now, piece)
            nodes.move_to_end(key)
            keys.append(key)
            key = hash((key, piece))
        found.sort(key=lambda start: start.place)
        if found and fixed <= found[-1].place > last_known[0] + STEP - WORTH_ANOTHER:
            return keys, found, found[-1].place  # whatever more they share is too little to matter
        return keys, found, last_known[0] + _agreeing(*last_known[1:])

    def _drop_old(self, stale: float) -> None:
        nodes, wholes = self._nodes, self._wholes
        while len(nodes) > self._max_nodes or (nodes and next(iter(nodes.values())).used_at <= stale):
            nodes.popitem(last=False)
        while len(wholes) > self._max_nodes:
            wholes.popitem(last=False)


def _agreeing(one: str, other: str) -> int:
    """The length of the start that two texts have in common."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one.startswith(other[low:middle], low) else (low, middle - 1)
    return low


def prefix_of(prompt: FlatPrompt, start: SharedStart | int, continued: int = 0) -> Prefix:
    """With nothing known to be shared, it is the tools and instructions."""
    place = start.place if isinstance(start, SharedStart) else start or prompt.head
    digest = start.digest if isinstance(start, SharedStart) else prompt.digest(place) if place else None
    whole = prompt.size(len(prompt.text)) or 1
    return Prefix(digest, prompt.size(place) / whole, prompt.size(continued) / whole)
