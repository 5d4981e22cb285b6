"""A model of SmolLM2's make with random weights, and a hub that serves it. It writes noise."""

import hashlib
import json
import string
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np

WIDTH = 64
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m['role'] }}\n{{ m['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def byte_tokens():
    """GPT-2 gives each byte a printable character."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [*map(chr, printable), *(chr(256 + n) for n in range(256 - len(printable)))]


def weights(vocabulary):
    layer = {f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"}
    layer |= {f"mlp.{name}_proj": (WIDTH, WIDTH) for name in ("gate", "up", "down")}
    layer |= {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    shapes = {"embed_tokens": (vocabulary, WIDTH), "norm": (WIDTH,)}
    shapes |= {f"layers.0.{name}": shape for name, shape in layer.items()}
    random = np.random.default_rng(0)
    return {
        f"model.{name}.weight": random.normal(0, 0.2, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def safetensors(tensors):
    header, data = {"__metadata__": {}}, b""
    for name, values in tensors.items():
        half = (values.view(np.uint32) >> 16).astype("<u2").tobytes()
        span = [len(data), len(data) + len(half)]
        header[name] = {"dtype": "BF16", "shape": values.shape, "data_offsets": span}
        data += half
    encoded = json.dumps(header).encode()
    return len(encoded).to_bytes(8, "little") + encoded + data


PAIRS = [(a, b) for a in string.ascii_lowercase for b in "aeiou"]
TOKENS = [*SPECIAL, *byte_tokens(), *map("".join, PAIRS)]


def published(**changes):
    """The files of its repository, by name."""
    config = {"model_type": "llama", "torch_dtype": "bfloat16", "vocab_size": len(TOKENS)}
    config |= {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 2, "num_key_value_heads": 2, "rope_theta": 10_000}
    config |= {"max_position_embeddings": 8192, "rms_norm_eps": 1e-5, **changes}
    tokenizer = {
        "added_tokens": [
            {"id": n, "content": token, "special": True} for n, token in enumerate(SPECIAL)
        ],
        "pre_tokenizer": {"pretokenizers": [{"type": "Digits"}, {"type": "ByteLevel"}]},
        "model": {
            "vocab": {t: n for n, t in enumerate(TOKENS)},
            "merges": list(map(" ".join, PAIRS)),
        },
    }
    chat = {"chat_template": TEMPLATE, "bos_token": SPECIAL[1], "eos_token": SPECIAL[2]}
    described = {"config.json": config, "tokenizer.json": tokenizer, "tokenizer_config.json": chat}
    files = {name: json.dumps(content).encode() for name, content in described.items()}
    return files | {"model.safetensors": safetensors(weights(len(TOKENS)))}


def published_as_smollm3():
    """In two shards, with a token that is not special, and a template in a file of its own."""
    files = published(model_type="smollm3")
    tokenizer = json.loads(files["tokenizer.json"])
    tokenizer["pre_tokenizer"]["pretokenizers"][0]["type"] = "Split"
    tokenizer["added_tokens"][0]["special"] = False
    dated = '{{- "Today Date: " ~ strftime_now("%d %B %Y") -}}\n' + TEMPLATE
    tensors = list(weights(len(TOKENS)).items())
    del files["model.safetensors"]
    return files | {
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": json.dumps({"eos_token": SPECIAL[2]}).encode(),
        "chat_template.jinja": dated.encode(),
        "model-00001-of-00002.safetensors": safetensors(dict(tensors[:5])),
        "model-00002-of-00002.safetensors": safetensors(dict(tensors[5:])),
    }


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.repos, self.downloads, self.sizes = {}, [], {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        path = urlsplit(self.path).path.removeprefix("/api/models")
        _, owner, name, action, _, *file = path.split("/")
        files = self.server.repos.get(f"{owner}/{name}")
        if files is None:
            body = b"{}"
        elif action == "tree":
            entries = [
                {
                    "type": "file",
                    "path": each,
                    "size": self.server.sizes.get(each, len(files[each])),
                    "oid": "0",
                }
                for each in files
            ]
            body = json.dumps(entries).encode()
        else:
            body = files["/".join(file)]
            self.server.downloads += ["/".join(file)] * (self.command == "GET")
        self.send_response(404 if files is None else 200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.end_headers()
        return body

    def log_message(self, *_):
        pass
