"""What a student needs of its machine, as far as can be told without loading anything."""

import os
from importlib.util import find_spec
from pathlib import Path

from tuppence.errors import needs_extra

WEIGHTS = (  # the quickest first
    *("onnx/model_quantized.onnx", "onnx/model_quint8_avx2.onnx", "onnx/model.onnx", "model.onnx"),
    "model.safetensors",
)
_MODULES = ("numpy", "scipy", "threadpoolctl", "onnxruntime", "tokenizers", "huggingface_hub", "filelock")


def lack(encoder: str | None) -> str | None:
    """Why every call would go to the teacher. A repository is not looked up."""
    if not all(map(find_spec, _MODULES)):
        return needs_extra("a student", "optimize")
    if encoder and os.path.isabs(encoder):
        try:
            weights_in(Path(encoder))
        except (ValueError, OSError) as error:
            return f"the encoder {encoder} cannot be loaded: {error}"
    return None


def weights_in(folder: Path) -> Path:
    """Raises ValueError if the folder lacks any of an encoder's files."""
    if not folder.is_dir():
        raise ValueError("there is no such folder")
    if not (weights := next((folder / file for file in WEIGHTS if (folder / file).is_file()), None)):
        raise ValueError("there is no ONNX file or model.safetensors in that folder")
    for file in ("tokenizer.json", *(() if weights.suffix == ".onnx" else ("config.json",))):
        if not (folder / file).is_file():
            raise ValueError(f"there is no {file} in that folder")
    return weights
