import asyncio
import os
import shutil
import ssl
import subprocess
import sys

import pytest
from msgspec import structs

from tests.models.kit import REQUEST, ask, on_every_protocol, short_pauses  # noqa: F401
from tests.support.needs import need
from tests.support.server import Raw, ScriptedServer
from untildone.core.errors import ModelError
from untildone.core.messages import UserMessage
from untildone.models import model, transport


@pytest.fixture(autouse=True)
def no_network_settings(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith(("_proxy", "_ca_bundle")) or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)


def gathering(count):
    """A script that answers once so many requests are in flight together."""
    barrier = asyncio.Barrier(count)

    async def script(_):
        await barrier.wait()
        return "Here."

    return script


@pytest.mark.parametrize("count", [200, pytest.param(1000, marks=pytest.mark.slow)])
async def test_many_requests_to_a_compatible_server_are_in_flight_together(count):
    resource = pytest.importorskip("resource")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, count * 3), hard))
    with ScriptedServer(gathering(count)) as server:
        await asyncio.gather(*(ask(server) for _ in range(count)))
    assert server.most_in_flight == count


async def test_the_limit_holds_across_the_models_of_a_server_and_connections_are_reused():
    with ScriptedServer(gathering(3)) as server:
        await asyncio.gather(*(ask(server, f"compatible:{n}", concurrency=3) for n in range(12)))
    assert server.most_in_flight == len(server.connections) == 3


async def test_a_cancelled_request_gives_up_its_turn():
    with ScriptedServer([Raw([": wait\n\n"], then="hang"), "Five."]) as server:
        first = asyncio.create_task(ask(server, concurrency=1))
        while not server.count:
            await asyncio.sleep(0.01)
        first.cancel()
        assert (await ask(server, concurrency=1)).message.text == "Five."


@on_every_protocol
async def test_a_redirect_is_not_followed(spec):
    with ScriptedServer(["Thanks for the key."]) as other:
        moved = Raw(status=307, headers={"Location": f"{other.url}/messages"})
        with ScriptedServer([moved]) as server, pytest.raises(ModelError, match="redirects to"):
            await ask(server, spec)
    assert other.count == 0


async def test_a_proxy_is_used_for_other_hosts_and_never_for_this_one(monkeypatch):
    with ScriptedServer(["By proxy."]) as proxy, ScriptedServer(["Direct."]) as server:
        monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@127.0.0.1:{proxy.port}")
        far = model("compatible:test", base_url="http://model.invalid/v1")
        assert (await far.reply(REQUEST, lambda _: None)).message.text == "By proxy."
        assert (await ask(server)).message.text == "Direct."
    assert proxy.requests[0].headers["Host"] == "model.invalid"
    assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic bWU6c2VjcmV0"
    monkeypatch.setenv("NO_PROXY", ".invalid")
    assert transport._proxy_for("http://model.invalid/v1") is None


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_a_private_ca_is_trusted_only_when_it_is_named(monkeypatch, tmp_path, variable):
    openssl = need(shutil.which("openssl"), "openssl is not installed")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test "
    making += "-addext subjectAltName=IP:127.0.0.1 -addext keyUsage=keyCertSign,digitalSignature"
    subprocess.run([openssl, *making.split(), "-keyout", key, "-out", cert], check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    with ScriptedServer(["Five."], ssl=context) as server:
        with pytest.raises(ModelError, match="SSL_CERT_FILE"):
            await ask(server)
        monkeypatch.setenv(variable, str(tmp_path / "missing.pem"))
        with pytest.raises(ModelError, match=r"missing\.pem cannot be read"):
            await ask(server)
        monkeypatch.setenv(variable, str(cert))
        assert (await ask(server)).message.text == "Five."


@pytest.mark.filterwarnings("error:Sending a large body")
async def test_a_large_request_is_sent_whole():
    request = structs.replace(REQUEST, messages=(UserMessage("x" * 3_000_000),))
    with ScriptedServer(["Long."]) as server:
        await ask(server, request=request)
    assert len(server.requests[0]["messages"][1]["content"]) == 3_000_000


LOOPS = """
import asyncio, sys
from untildone import Agent
agent = Agent("compatible:test", base_url=sys.argv[1])
assert "aiohttp" not in sys.modules
print(agent.run_sync("Go.").answer, asyncio.run(agent.run("Go.")).answer)
early, late, never = (asyncio.new_event_loop() for _ in range(3))
for loop in early, late, never:
    print(loop.run_until_complete(agent.run("Go.")).answer)
    early.close()
late.close()
assert "genai_prices" not in sys.modules
"""


def test_a_model_serves_any_event_loop_loads_little_and_leaves_quietly():
    with ScriptedServer(list("abcde")) as server:
        done = subprocess.run(
            [sys.executable, "-c", LOOPS, server.url], capture_output=True, text=True
        )
    assert (done.stdout.split(), done.stderr) == (list("abcde"), "")
