"""From SmolLM2's published weights to a GGUF file, a tensor at a time and without torch."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from untildone.core.messages import Json

DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json")
WEIGHTS = "model.safetensors"
_ROWS_AT_ONCE = 512  # small enough for the processor's cache, which is several times faster


class _Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    offset: int


def convertible(folder: Path) -> bool:
    """Whether the `DESCRIPTIONS` there are those of a model of SmolLM2's make."""
    config, tokenizer = _read(folder / "config.json"), _read(folder / "tokenizer.json")
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    return (
        config.get("model_type") == "llama"
        and config.get("torch_dtype", config.get("dtype")) == "bfloat16"
        and not config.get("rope_scaling")
        and [each["type"] for each in splitters] == ["Digits", "ByteLevel"]
    )


def convert(folder: Path, target: Path, report: Callable[[int, int], None]) -> None:
    """Write the model in `folder` as Q8_0. `report` is given the weights done, and their total."""
    config = _read(folder / "config.json")
    tensors = _tensors(folder / WEIGHTS)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, "llama")
    try:
        _describe_model(writer, config)
        _describe_tokenizer(writer, folder, config)
        for tensor in tensors:
            name = names.get_name(tensor.name, try_suffixes=(".weight",)) or tensor.name
            block, block_bytes = gguf.GGML_QUANT_SIZES[_kind(tensor)]
            size = math.prod(tensor.shape) // block * block_bytes
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, _kind(tensor))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, sum(math.prod(tensor.shape) for tensor in tensors)
        for tensor in tensors:
            writer.write_tensor_data(_quantised(folder / WEIGHTS, tensor, config))
            done += math.prod(tensor.shape)
            report(done, total)
    finally:
        writer.close()


def _read(path: Path) -> Json:
    return dict(json.loads(path.read_bytes()))


def _tensors(weights: Path) -> list[_Tensor]:
    with weights.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    return [
        _Tensor(name, tuple(entry["shape"]), 8 + length + entry["data_offsets"][0])
        for name, entry in header.items()
    ]


def _kind(tensor: _Tensor) -> gguf.GGMLQuantizationType:
    kinds = gguf.GGMLQuantizationType
    return kinds.Q8_0 if len(tensor.shape) == 2 else kinds.F32


def _quantised(weights: Path, tensor: _Tensor, config: Json) -> NDArray[Any]:
    count = math.prod(tensor.shape)
    rows = np.fromfile(weights, "<u2", count, offset=tensor.offset).reshape(-1, tensor.shape[-1])
    heads = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}
    if key := heads.get(tensor.name.split(".")[-2]):
        # llama.cpp rotates neighbouring rows of a head, and transformers its two halves.
        rows = rows.reshape(config[key], 2, -1, rows.shape[-1]).swapaxes(1, 2).reshape(rows.shape)
    parts = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
    # A bfloat16 is the upper half of a float32.
    floats = ((part.astype(np.uint32) << 16).view(np.float32) for part in parts)
    return np.concatenate([gguf.quants.quantize(part, _kind(tensor)) for part in floats])


def _describe_model(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: Json) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    special = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()} | special
    numbers = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens.get(number, f"[PAD{number}]") for number in numbers])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in numbers]
    )
    vocabulary = gguf.SpecialVocab(folder, load_merges=True)  # also the chat template
    vocabulary.add_special_token["bos"] = False
    vocabulary.add_to_gguf(writer, quiet=True)
