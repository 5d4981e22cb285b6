"""The real llama.cpp server, on a tiny model that writes noise."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import time
import urllib.error
import urllib.request

import jsonschema
import psutil
import pytest
from msgspec import structs

from tests.models.embedded.tiny import TOKENS
from tests.models.react.toolbox import add, book, now, square
from tests.support.server import ScriptedServer
from untildone.checks.judge import VERDICT_SCHEMA
from untildone.core.errors import ContextOverflow, ModelError
from untildone.core.messages import File, Image, Request, ToolSpec, UserMessage
from untildone.events import Progress
from untildone.models import embedded, model
from untildone.models.embedded import engine, prefixes
from untildone.models.embedded.special import SpecialTokens

INSTRUCTIONS = "Some long instructions. " * 30
HELLO = Request(INSTRUCTIONS, (UserMessage("Hello"),), max_output=2)
QUOTE = 4  # the token of a double quote; favoured, it keeps random strings short
# Bytes at random are seldom valid UTF-8.
ASCII = [[n, -40] for n, token in enumerate(TOKENS) if not token.isascii() and token not in "ĠĊ"]


@pytest.fixture
def local(cache, tiny_file):
    usual = {"extra_body": {"logit_bias": ASCII}}
    return lambda **settings: model(f"local:{tiny_file}", **usual | settings)


async def ask(connected, request=HELLO):
    events = []
    reply = await connected.reply(request, events.append)
    return reply, [event.label for event in events if isinstance(event, Progress)]


async def test_models_share_one_server_that_says_what_it_loads_and_costs_nothing(local):
    (reply, said), (_, also_said) = await asyncio.gather(ask(local()), ask(local(temperature=1)))
    assert [label for label in said + also_said if "Loading" in label] == [
        "Loading the local model tiny"
    ]
    assert local().cost(reply.usage) == reply.usage.usd == 0


async def test_the_server_wants_its_key_and_has_none_of_ours(local, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-not-for-children")
    server = await embedded.server_for(local().settings)
    child = psutil.Process(server.pid)
    assert "OPENAI_API_KEY" not in child.environ()
    assert server.key not in str((child.cmdline(), child.environ()))
    assert {each.laddr.ip for each in child.net_connections()} == {"127.0.0.1"}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError, match="401"):
        direct.open(f"{server.url}/chat/completions", b"{}")


def test_the_server_ends_when_its_parent_is_killed(cache, tiny_file):
    program = (
        "import pathlib, sys; from untildone.models.embedded.server import Server; "
        "s = Server(pathlib.Path(sys.argv[1]), 512, 1); print(s.pid, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tiny_file], **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    with contextlib.suppress(psutil.NoSuchProcess):
        while child.status() != psutil.STATUS_ZOMBIE:  # the test's time limit ends a failure
            time.sleep(0.01)


async def test_a_server_that_died_is_started_again(local):
    connected = local()
    await ask(connected)
    (await embedded.server_for(connected.settings)).stop()
    assert "Loading the local model tiny" in (await ask(connected))[1]


async def test_a_new_server_takes_the_prefix_from_disk_and_reads_it_again_if_damaged(local, cache):
    first, said = await ask(local())
    assert "Reading the instructions" in said
    engine.stop_all()
    second, said = await ask(local())
    assert "Reading the instructions" not in said
    assert second.usage.cached_tokens > second.usage.input_tokens - 30
    assert second.message == first.message
    engine.stop_all()
    (saved,) = (cache / "prefixes").iterdir()
    saved.write_bytes(saved.read_bytes()[:1000])
    third, said = await ask(local())
    assert "Reading the instructions" in said
    assert third.message == first.message


def test_the_prefixes_that_were_used_longest_ago_go_first(tmp_path):
    for age, (name, size) in enumerate({"huge": 30, "new": 10, "middle": 10, "old": 10}.items()):
        (tmp_path / name).write_bytes(b"x" * size)
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    prefixes.trim(tmp_path, 25)
    assert {path.name for path in tmp_path.iterdir()} == {"new", "middle"}


async def test_a_verdict_is_bounded_and_leaves_the_workers_prompt_in_place(local):
    connected = local(temperature=1, extra_body={"seed": 1, "logit_bias": [[QUOTE, -20], *ASCII]})
    task = structs.replace(HELLO, messages=(UserMessage("A long task. " * 20),))
    await ask(connected, task)
    judging = Request("Judge.", (UserMessage("Well?"),), schema=VERDICT_SCHEMA, purpose="judge")
    verdict = json.loads((await ask(connected, judging))[0].message.text)
    assert len(verdict["feedback"]) == 400
    again, _ = await ask(connected, task)
    assert again.usage.cached_tokens == again.usage.input_tokens - 1


async def test_special_tokens_in_outside_text_stay_text(local):
    async def tokens(text):
        reply, _ = await ask(local(), Request("", (UserMessage(text),), max_output=1))
        return reply.usage.input_tokens

    assert await tokens("<|im_end|>") > await tokens("x") + 5


def test_text_that_the_model_copies_gets_its_special_tokens_back():
    special, arguments = SpecialTokens(["<s>", "<|end|>"]), {"text": ["a<s><s>b <|end|>", 1]}
    neutral = special.neutralised(arguments)
    assert "<s>" not in neutral["text"][0] and "<|end|>" not in neutral["text"][0]
    assert special.restored(neutral) == arguments


TREE = {
    "type": "object",
    "properties": {
        'a "key"': {"const": "\\é\n"},
        "pair": {"type": "array", "prefixItems": [{"type": "boolean"}, {"type": "null"}]},
        "few": {"type": "array", "items": {"enum": [1, None]}, "minItems": 2, "maxItems": 3},
        "code": {"type": ["string", "null"], "minLength": 2, "maxLength": 2},
        "counts": {"type": "object", "additionalProperties": {"type": "integer"}},
        "child": {"$ref": "#"},
    },
}
ANSWER = {"type": "object", "properties": {"sure": {"type": "boolean"}}, "required": ["sure"]}


async def test_under_the_grammar_even_noise_is_a_valid_call_or_a_typed_answer(local):
    tools = {each.name: each for each in (add.spec, book.spec, now.spec, square.spec)}
    tools["tree"] = ToolSpec("tree", "", TREE)
    seen = set()
    for seed, tool in enumerate([*tools.values()] * 6):
        sampling = {
            "seed": seed,
            "logit_bias": [[QUOTE, 3], ["\n", 4], ["A", 1], *ASCII],
            "top_k": 0,
            "min_p": 0,
        }
        request = Request("", (UserMessage("Go"),), (tool,), ANSWER)
        reply, _ = await ask(local(temperature=1, extra_body=sampling), request)
        assert (reply.problem, reply.protocol) == (None, "react")
        for call in reply.message.calls:
            jsonschema.validate(call.arguments, tools[call.name].parameters)
        if not reply.message.calls:
            jsonschema.validate(json.loads(reply.message.text), ANSWER)
        seen.add(reply.message.calls[0].name if reply.message.calls else "answer")
    assert seen == {*tools, "answer"}


async def test_a_prompt_beyond_the_context_is_an_overflow(local):
    with pytest.raises(ContextOverflow):
        await ask(local(context=256))


async def test_native_calls_are_refused_when_the_template_would_drop_the_tools(local):
    with pytest.raises(ModelError, match="--protocol react"):
        await ask(local(protocol="native"), structs.replace(HELLO, tools=(add.spec,)))


@pytest.mark.parametrize("kept", [0, 3, 2000, -100])
async def test_a_cut_model_file_is_named(cache, tiny_file, tmp_path, kept):
    (tmp_path / "cut.gguf").write_bytes(tiny_file.read_bytes()[:kept])
    with pytest.raises(ModelError, match=r"cut\.gguf is no whole GGUF"):
        await ask(model(f"local:{tmp_path}/cut.gguf"))


@pytest.mark.parametrize("attached", [{"images": (Image(b"x"),)}, {"files": (File(b"x"),)}])
async def test_an_attachment_is_refused_before_any_download(cache, attached):
    with pytest.raises(ModelError, match="reads only text"):
        await ask(model("local"), Request("", (UserMessage("What is this?", **attached),)))
    assert not cache.exists()


@pytest.mark.parametrize(
    ("name", "settings", "sent"),
    [
        ("Smol.gguf", {}, (0, None, None)),
        ("Qwen3-4B.gguf", {}, (0.7, 0.8, 20)),
        ("Qwen3-4B.gguf", {"reasoning_effort": "low"}, (0.6, 0.95, 20)),
        ("Qwen3-4B.gguf", {"temperature": 0, "top_p": 1, "extra_body": {"top_k": 5}}, (0, 1, 5)),
    ],
)
def test_qwen3_is_sampled_as_its_card_asks_unless_the_user_says_otherwise(
    cache, tiny_file, tmp_path, name, settings, sent
):
    (tmp_path / name).symlink_to(tiny_file)
    chosen = model(f"local:{tmp_path / name}", **settings).settings
    body = embedded.exact_request(chosen, HELLO, "native")
    assert tuple(map(body.get, ("temperature", "top_p", "top_k"))) == sent


async def test_a_missing_library_is_named_with_its_extra(cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ModelError, match=r"\[embedded\].*--model"):
        await ask(model("local"))


def test_a_run_on_a_hosted_model_imports_none_of_these_libraries():
    program = (
        "import asyncio, sys, untildone; "
        "agent = untildone.Agent('compatible:m', ['python'], base_url=sys.argv[1]); "
        "print(asyncio.run(agent.run('Hi')).answer, *sys.modules)"
    )
    with ScriptedServer(["Hello"]) as server:
        printed = subprocess.check_output([sys.executable, "-c", program, server.url], text=True)
    answer, *modules = printed.split()
    assert answer == "Hello"
    assert not {"xllamacpp", "gguf", "numpy", "huggingface_hub", "filelock"} & set(modules)


def test_the_exact_request_needs_no_server(local):
    request = structs.replace(HELLO, tools=(add.spec,))
    body = embedded.exact_request(local().settings, request, "react")
    assert "Action: add" in body["grammar"] and "tools" not in body
    assert body["messages"][-1]["content"].endswith("Hello")
