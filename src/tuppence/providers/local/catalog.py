"""What a `local:` name stands for."""

import re
from typing import NamedTuple

SLOTS = 3  # calls decoded together, in one pass over the weights
CONTEXT = 8192  # tokens in each slot


class Preset(NamedTuple):
    repo: str
    revision: str
    context: int = CONTEXT
    sees: bool = False


PRESETS = {
    "tiny": Preset("HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"),
    "small": Preset("HuggingFaceTB/SmolLM2-360M-Instruct", "a10cc1512eabd3dde888204e902eca88bddb4951"),
    # Its context takes five times the memory a token: 2.4 GB for three slots of this size.
    "large": Preset("HuggingFaceTB/SmolLM2-1.7B-Instruct", "31b70e2e869a7173562077fd711b654946d38674", 4096),
    "vision": Preset(
        "HuggingFaceTB/SmolVLM-256M-Instruct", "d039ab0d4b9311b617e8ffec1d06c8464364aeb3", sees=True
    ),
}

_ON_HUB = re.compile(
    r"(?:hf:|(?:https://)?(?:hf|huggingface)\.co/)?(\w[\w.-]*/[\w.-]+)/(?:(?:blob|resolve)/([^/]+)/)?"
    r"([^?]+\.gguf)(?:\?.*)?",
    re.IGNORECASE,
)


class HubFile(NamedTuple):
    repo: str
    revision: str | None
    file: str


def on_hub(name: str) -> HubFile | None:
    found = _ON_HUB.fullmatch(name)
    return HubFile(*found.groups()) if found else None
