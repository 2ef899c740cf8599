"""SmolLM2's and SmolVLM's published BF16 weights as 8-bit GGUF files, with numpy alone."""

import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

FILES = ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors")
# Pixels. An image is read in tiles of 512, each of which takes seconds, and the published 2048 makes 17.
_LONGEST_SIDE = 1024
_Q8 = gguf.GGMLQuantizationType.Q8_0


def convert(folder: Path, target: Path, on_progress: Callable[[int, int], None]) -> None:
    config, tokenizer, chat = (json.loads((folder / name).read_bytes()) for name in FILES[:3])
    if "text_config" in config:  # SmolVLM, which ends its turn with a token of its own
        ids = {added["content"]: added["id"] for added in tokenizer["added_tokens"]}
        config = config["text_config"] | {"eos_token_id": ids[chat["eos_token"]]}
    writer = gguf.GGUFWriter(target, "llama")
    _describe_model(writer, config)
    _describe_tokenizer(writer, config, tokenizer)
    writer.add_chat_template(chat["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, values in _tensors(folder, on_progress, seeing=False):
        if count := heads.get(name.split(".")[-2]):
            values = _interleave(values, count)
        _add(writer, names.get_name(name.replace("text_model.", ""), (".weight",)) or name, values)
    _finish(writer, target)


def convert_projector(folder: Path, target: Path) -> None:
    whole = json.loads((folder / FILES[0]).read_bytes())
    config, writer = whole["vision_config"], gguf.GGUFWriter(target, "clip")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(gguf.VisionProjectorType.IDEFICS3)
    writer.add_vision_projection_dim(whole["text_config"]["hidden_size"])
    writer.add_vision_projector_scale_factor(whole["scale_factor"])
    writer.add_vision_image_size(config["image_size"])
    writer.add_vision_preproc_image_size(_LONGEST_SIDE)
    writer.add_vision_patch_size(config["patch_size"])
    writer.add_vision_embedding_length(config["hidden_size"])
    writer.add_vision_feed_forward_length(config["intermediate_size"])
    writer.add_vision_block_count(config["num_hidden_layers"])
    writer.add_vision_head_count(config["num_attention_heads"])
    writer.add_vision_attention_layernorm_eps(config["layer_norm_eps"])
    writer.add_vision_use_gelu(True)
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, config["num_hidden_layers"])
    for name, values in _tensors(folder, lambda *_: None, seeing=True):
        _add(writer, names.get_name(name, (".weight", ".bias")) or name, values)
    _finish(writer, target)


def _tensors(
    folder: Path, on_progress: Callable[[int, int], None], seeing: bool
) -> Iterator[tuple[str, NDArray[np.float32]]]:
    stored = np.memmap(folder / FILES[3], np.uint8, "r")
    header_end = 8 + int.from_bytes(stored[:8].tobytes(), "little")
    tensors = json.loads(stored[8:header_end].tobytes())
    tensors.pop("__metadata__", None)
    done = 0
    for name, entry in tensors.items():
        start, end = (header_end + offset for offset in entry["data_offsets"])
        if name.startswith(("model.vision_model.", "model.connector.")) == seeing:
            # A BF16 number is the upper half of a 32-bit float.
            values = (stored[start:end].view("<u2").astype(np.uint32) << 16).view(np.float32)
            yield name, np.asarray(values).reshape(entry["shape"])
        done += end - start
        on_progress(done, len(stored) - header_end)


def _add(writer: gguf.GGUFWriter, name: str, values: NDArray[np.float32]) -> None:
    if values.ndim != 2 or "position" in name:
        writer.add_tensor(name, values)
    else:
        writer.add_tensor(name, gguf.quantize(values, _Q8), raw_dtype=_Q8)


def _finish(writer: gguf.GGUFWriter, target: Path) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    with target.open("r+b") as file:
        os.fsync(file.fileno())


def _interleave(rows: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Rotary pairs are a head's two halves in the published layout, and neighbours in llama.cpp's."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def _describe_model(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_name("SmolLM2")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _describe_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    added = {each["content"]: each["id"] for each in tokenizer["added_tokens"]}
    vocabulary = tokenizer["model"]["vocab"] | added
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if t in added else gguf.TokenType.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_pad_token_id(config["pad_token_id"])
    writer.add_add_bos_token(False)
