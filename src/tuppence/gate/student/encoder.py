"""The model that turns a text into an embedding."""

import json
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from tuppence.gate.student.bert import Bert
from tuppence.gate.student.needs import WEIGHTS, weights_in
from tuppence.gate.student.numerics import Floats, unit
from tuppence.providers.local.catalog import HubFile
from tuppence.providers.local.weights import download

DEFAULT = "Xenova/all-MiniLM-L6-v2"
WINDOW = 126  # tokens, which any such model can read at once
MAX_WINDOWS = 64
_REVISIONS = {DEFAULT: "751bff37182d3f1213fa05d7196b954e230abad9"}


class Encoder:
    """`name` is a repository on Hugging Face, or the absolute path of a folder."""

    def __init__(self, name: str | None) -> None:
        weights, beside = _files(name or DEFAULT)
        settings = json.loads(beside("tokenizer.json").read_bytes()) | {"truncation": None, "padding": None}
        self._tokenizer = Tokenizer.from_str(json.dumps(settings)).compile()
        self._marks = self._tokenizer.encode("").ids  # the tokens that open and close a text
        self._run = _onnx(weights) if weights.suffix == ".onnx" else Bert(weights, beside("config.json"))
        self.size = len(self._window([]))

    def embed(self, text: str) -> Floats | None:
        """The mean over windows that cover all of it. None if it would take too many."""
        ids = self._tokenizer.encode(text, add_special_tokens=False).ids
        if (count := max(1, -(-len(ids) // WINDOW))) > MAX_WINDOWS:
            return None
        windows = (ids[len(ids) * at // count : len(ids) * (at + 1) // count] for at in range(count))
        return unit(np.mean([*map(self._window, windows)], axis=0))

    def _window(self, ids: list[int]) -> Floats:
        states = self._run(np.array([*self._marks[:1], *ids, *self._marks[1:]], np.int64))
        return unit(np.atleast_2d(states).mean(0, dtype=np.float32))


def _files(name: str) -> tuple[Path, Callable[[str], Path]]:
    """The weights, and a way to the other files. What has been downloaded is used with no network."""
    if os.path.isabs(name):
        return weights_in(Path(name)), Path(name).joinpath

    from huggingface_hub import list_repo_files, try_to_load_from_cache

    revision = _REVISIONS.get(name, "main")

    def fetch(file: str) -> Path:
        return download(HubFile(name, revision, file), name, lambda *_: None)

    there = [f for f in WEIGHTS if isinstance(try_to_load_from_cache(name, f, revision=revision), str)]
    if not there:
        fetch("tokenizer.json")  # its error says best what is wrong with a name or the network
        offered = list_repo_files(name, revision=revision)
        if not (there := [file for file in WEIGHTS if file in offered]):
            raise ValueError("it has no ONNX file or model.safetensors")
    return fetch(there[0]), fetch


def _onnx(file: Path) -> Callable[[NDArray[np.int64]], Floats]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    wanted = [each.name for each in session.get_inputs()]

    def run(ids: NDArray[np.int64]) -> Floats:
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states: Floats = session.run(None, {name: given[name][None] for name in wanted})[0][0]
        return states

    return run
