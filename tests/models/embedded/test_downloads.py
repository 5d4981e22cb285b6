import os
import subprocess
import sys

import gguf
import numpy as np
import pytest

from tests.models.embedded.tiny import (
    TEMPLATE,
    TOKENS,
    Hub,
    published,
    published_as_smollm3,
    weights,
)
from untildone.core.errors import SetupError
from untildone.models.embedded.sources import DEFAULTS, HubModel, news, on_disk, source_of

FETCH = """
import sys
from untildone.core.errors import ModelError
from untildone.models.embedded.downloads import fetch
from untildone.models.embedded.sources import source_of
for spec in sys.argv[1:]:
    try:
        print(fetch(source_of(spec), lambda progress: print(progress.label)))
    except ModelError as error:
        print(error)
"""


@pytest.fixture
def hub(cache):
    with Hub() as hub:
        yield hub
        hub.shutdown()


def fetching(hub, *specs):
    """In a process of its own, since the hub's client reads its address when it is imported."""
    ours = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment = ours | {"HF_ENDPOINT": hub.url, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
    command = [sys.executable, "-c", FETCH, *specs]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def test_two_processes_fall_back_to_the_served_default_and_download_it_once(hub, tiny_file):
    hub.repos[DEFAULTS[2].repo] = published()
    outputs = [each.communicate()[0] for each in [fetching(hub, "local") for _ in range(2)]]
    model = on_disk(DEFAULTS)
    assert all(f"does not serve {DEFAULTS[0].repo}" in output for output in outputs)
    assert all(output.splitlines()[-1] == str(model) for output in outputs)
    assert sum("Converting SmolLM2" in output for output in outputs) == 1
    assert hub.downloads.count("model.safetensors") == 1
    assert model.read_bytes() == tiny_file.read_bytes()
    assert not (model.parent / "incomplete").exists()


def test_the_default_is_announced_with_its_size_and_converted_from_its_shards(hub):
    hub.repos[DEFAULTS[0].repo] = published_as_smollm3()
    hub.sizes["model-00001-of-00002.safetensors"] = 40_000_000
    said = fetching(hub, "local").communicate()[0].splitlines()
    assert said[0].endswith("a download of 40 MB, of which 12 MB stays after conversion.")
    assert said[-1].endswith("SmolLM3-3B-Q4_0.gguf")
    stored = gguf.GGUFReader(on_disk(DEFAULTS))
    kinds = {tensor.name: tensor.tensor_type.name for tensor in stored.tensors}
    assert len(kinds) == len(weights(len(TOKENS)))
    assert (kinds["token_embd.weight"], kinds["blk.0.ffn_up.weight"]) == ("Q8_0", "Q4_0")
    assert stored.fields["general.architecture"].contents() == "smollm3"
    assert stored.fields["tokenizer.chat_template"].contents() == TEMPLATE  # without the date
    tokens = stored.fields["tokenizer.ggml.token_type"].contents()[:2]
    assert tokens == [gguf.TokenType.USER_DEFINED, gguf.TokenType.CONTROL]


def test_a_model_too_large_for_the_disk_is_refused_before_its_download(hub):
    hub.repos |= {"a/gguf": {"m-Q8_0.gguf": b"x"}, "a/weights": published()}
    hub.sizes |= {"m-Q8_0.gguf": 10**15, "model.safetensors": 10**15}
    ready, to_convert = (
        fetching(hub, "local:a/gguf", "local:a/weights").communicate()[0].splitlines()
    )
    assert "needs 1000000.0 GB" in ready and "Make room" in ready
    assert "needs 1584375.0 GB" in to_convert
    assert all(name.endswith(".json") for name in hub.downloads)


def test_a_gguf_repository_gives_only_the_named_file_with_its_parts(hub):
    names = ["m-Q4_K_M.gguf", "big/m-Q6_K-00001-of-00002.gguf", "big/m-Q6_K-00002-of-00002.gguf"]
    hub.repos["a/b"] = {name: name.encode() for name in [*names, "mmproj-Q6_K.gguf"]}
    fetching(hub, "local:a/b:q6_k").communicate()
    assert hub.downloads == names[1:]
    assert on_disk(source_of("local:a/b:Q6_K")).read_text() == names[1]
    assert on_disk(source_of("local:a/b:Q4_K_M")) is None


def test_what_cannot_be_used_is_explained_before_any_weights_are_downloaded(hub):
    hub.repos |= {"a/gguf": {"m-Q8_0.gguf": b"x"}, "a/other": published(model_type="gpt2")}
    output = fetching(hub, "local:a/none", "local:a/gguf:Q2_K", "local:a/other").communicate()[0]
    missing, quant, other = output.splitlines()
    assert "does not serve a/none" in missing
    assert "has no Q2_K file" in quant and "m-Q8_0.gguf" in quant
    assert "only SmolLM2 and SmolLM3 models can be converted" in other
    assert all(name.endswith(".json") for name in hub.downloads)


def test_a_cut_download_leaves_no_model_behind(hub):
    files = published()
    hub.repos["a/b"] = files | {"model.safetensors": files["model.safetensors"][:-100]}
    assert "Could not get a/b" in fetching(hub, "local:a/b").communicate()[0]
    assert on_disk(source_of("local:a/b")) is None


def test_an_earlier_default_on_disk_is_kept_and_the_new_one_is_named_once(cache):
    names = ["two-Q8_0.gguf", "qwen-Q4_K_M.gguf", "three-Q4_0.gguf"]
    for model, name in zip(reversed(DEFAULTS), names, strict=True):
        model.folder.mkdir(parents=True)
        (file := model.folder / name).touch()
        assert on_disk(DEFAULTS) == file
        assert news((model,), file) is None  # it was asked for by name
        assert ("local:HuggingFaceTB/SmolLM3-3B" in str(news(DEFAULTS, file))) == (
            "three" not in name
        )
        assert news(DEFAULTS, file) is None


def test_a_quantisation_is_matched_whole():
    files = ["m-BF16.gguf", "m-F16.gguf", "m-IQ4_K.gguf", "m-Q4_K_S.gguf"]
    assert HubModel("a/b", "F16").choose(files) == ["m-F16.gguf"]
    assert HubModel("a/b", "Q4_K").choose(files) == []
    assert HubModel("a/b").choose(["only.gguf"]) == ["only.gguf"]


@pytest.mark.parametrize(
    "spec", ["local:missing.gguf", "local:name", "local:../../etc", "local:a/b/c"]
)
def test_a_wrong_spec_is_refused_at_once(spec):
    with pytest.raises(SetupError, match="local:"):
        source_of(spec)


def test_conversion_keeps_the_weights_and_interleaves_each_head(tiny_file):
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(tiny_file).tensors}
    source = weights(len(TOKENS))
    for name, rows in {"v": [0, 1, 2, 3], "q": [0, 16, 1, 17], "k": [0, 16, 1, 17]}.items():
        tensor = stored[f"blk.0.attn_{name}.weight"]
        read = gguf.quants.dequantize(tensor.data, tensor.tensor_type)
        expected = source[f"model.layers.0.self_attn.{name}_proj.weight"][rows]
        np.testing.assert_allclose(read[:4], expected, atol=0.01)
