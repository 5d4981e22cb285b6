"""From SmolLM's published weights to a GGUF file, a tensor at a time and without torch."""

import json
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
from numpy.typing import NDArray

from untildone.core.messages import Json

DESCRIPTIONS = ("config.json", "tokenizer.json", "tokenizer_config.json")
TEMPLATE = "chat_template.jinja"  # where it is not in tokenizer_config.json
WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_ROWS_AT_ONCE = 512  # small enough for the processor's cache, which is several times faster
# With today's date in it, the prompt's saved start would be of no use after midnight.
_DATE_LINE = re.compile(r'^.*"Today Date: ".*\n', re.MULTILINE)


class Family(NamedTuple):
    architecture: gguf.MODEL_ARCH
    splitters: list[str]  # the steps of its pre-tokenizer
    pre_tokenizer: str  # llama.cpp's name for those
    quant: str


_FAMILIES = {
    "llama": Family(gguf.MODEL_ARCH.LLAMA, ["Digits", "ByteLevel"], "smollm", "Q8_0"),
    "smollm3": Family(gguf.MODEL_ARCH.SMOLLM3, ["Split", "ByteLevel"], "smaug-bpe", "Q4_0"),
}


class _Tensor(NamedTuple):
    name: str
    shape: tuple[int, ...]
    kind: gguf.GGMLQuantizationType
    file: Path
    offset: int


def family_of(folder: Path) -> Family | None:
    """None unless the `DESCRIPTIONS` there are those of a SmolLM2 or SmolLM3 model."""
    config, tokenizer = _read(folder / "config.json"), _read(folder / "tokenizer.json")
    family = _FAMILIES.get(config.get("model_type", ""))
    splitters = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    if config.get("torch_dtype", config.get("dtype")) != "bfloat16" or config.get("rope_scaling"):
        return None
    return family if family and [each["type"] for each in splitters] == family.splitters else None


def converted_size(family: Family, weights: int) -> int:
    """About how many bytes that many bytes of weights become. Embeddings add up to a tenth."""
    block, block_bytes = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[family.quant]]
    return int(weights / 2 / block * block_bytes * 1.1)


def convert(folder: Path, family: Family, target: Path, report: Callable[[int, int], None]) -> None:
    """Write the model in `folder`. `report` is given the weights done, and their total."""
    config = _read(folder / "config.json")
    shards = sorted(path for path in folder.iterdir() if WEIGHTS.fullmatch(path.name))
    tensors = [tensor for shard in shards for tensor in _tensors(shard, family)]
    names = gguf.get_tensor_name_map(family.architecture, config["num_hidden_layers"])
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[family.architecture])
    try:
        writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{family.quant}"])
        _describe_model(writer, config)
        _describe_tokenizer(writer, folder, family, config)
        for tensor in tensors:
            name = names.get_name(tensor.name, try_suffixes=(".weight",)) or tensor.name
            block, block_bytes = gguf.GGML_QUANT_SIZES[tensor.kind]
            size = math.prod(tensor.shape) // block * block_bytes
            writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, tensor.kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        done, total = 0, sum(math.prod(tensor.shape) for tensor in tensors)
        for tensor in tensors:
            writer.write_tensor_data(_quantised(tensor, config))
            done += math.prod(tensor.shape)
            report(done, total)
    finally:
        writer.close()


def _read(path: Path) -> Json:
    return dict(json.loads(path.read_bytes()))


def _tensors(shard: Path, family: Family) -> Iterator[_Tensor]:
    with shard.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    for name, entry in header.items():
        shape, offset = tuple(entry["shape"]), 8 + length + entry["data_offsets"][0]
        # The embeddings also choose each next token, which suffers most from rounding.
        kind = "F32" if len(shape) == 1 else "Q8_0" if "embed_tokens" in name else family.quant
        yield _Tensor(name, shape, gguf.GGMLQuantizationType[kind], shard, offset)


def _quantised(tensor: _Tensor, config: Json) -> NDArray[Any]:
    rows = np.fromfile(tensor.file, "<u2", math.prod(tensor.shape), offset=tensor.offset)
    rows = rows.reshape(-1, tensor.shape[-1])
    heads = {"q_proj": "num_attention_heads", "k_proj": "num_key_value_heads"}
    if key := heads.get(tensor.name.split(".")[-2]):
        # llama.cpp rotates neighbouring rows of a head, and transformers its two halves.
        rows = rows.reshape(config[key], 2, -1, rows.shape[-1]).swapaxes(1, 2).reshape(rows.shape)
    parts = (rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE))
    # A bfloat16 is the upper half of a float32.
    floats = ((part.astype(np.uint32) << 16).view(np.float32) for part in parts)
    return np.concatenate([gguf.quants.quantize(part, tensor.kind) for part in floats])


def _describe_model(writer: gguf.GGUFWriter, config: Json) -> None:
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


def _describe_tokenizer(
    writer: gguf.GGUFWriter, folder: Path, family: Family, config: Json
) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * config["vocab_size"]
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        # The server hides control tokens from a reply, and `<think>` must be seen.
        kinds[added["id"]] = gguf.TokenType["CONTROL" if added["special"] else "USER_DEFINED"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(family.pre_tokenizer)
    writer.add_token_list([tokens.get(number, f"[PAD{number}]") for number in range(len(kinds))])
    writer.add_token_types(kinds)
    vocabulary = gguf.SpecialVocab(folder, load_merges=True)  # also the chat template
    vocabulary.add_special_token["bos"] = False
    if isinstance(vocabulary.chat_template, str):
        vocabulary.chat_template = _DATE_LINE.sub("", vocabulary.chat_template)
    vocabulary.add_to_gguf(writer, quiet=True)
