"""Temporal's development server has no TLS, so a proxy in front of it asks for the certificates."""

import asyncio
import contextlib
import shutil
import ssl
import subprocess

import pytest

from tests.support import servers
from tests.support.needs import need
from untildone.core.errors import SetupError
from untildone.dispatch import temporal_client
from untildone.dispatch.temporal_client import Temporal, TemporalError

pytestmark = pytest.mark.xdist_group("cluster")
KEY = "temporal-key-0123456789"


def certificate(folder, name):
    need(shutil.which("openssl"), "openssl is not installed")
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    options = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    extensions = [f"subjectAltName=DNS:{name}.test", "basicConstraints=critical,CA:FALSE"]
    subprocess.run(
        ["openssl", *options.split(), "-subj", f"/CN={name}", "-keyout", key, "-out", cert]
        + [part for each in extensions for part in ("-addext", each)],
        check=True,
        capture_output=True,
    )
    return cert, key


async def pipe(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65_536):
            writer.write(data)


@pytest.mark.slow
async def test_temporal_is_reached_only_with_the_right_certificates(tmp_path, monkeypatch):
    server, client = certificate(tmp_path, "server"), certificate(tmp_path, "client")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=client[0])
    context.load_cert_chain(*server)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    port = servers.temporal().port

    async def forward(reader, writer):
        behind = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(pipe(reader, behind[1]), pipe(behind[0], writer))

    proxy = await asyncio.start_server(forward, "127.0.0.1", 0, ssl=context)
    address = f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}"

    async def key_in_use(**settings):
        for name, value in settings.items():
            monkeypatch.setenv(f"UNTILDONE_TEMPORAL_{name}", str(value))
        temporal = Temporal(address)
        await temporal.persist(lambda it: it.count_workflows())
        return (await temporal.client()).api_key

    monkeypatch.setattr(temporal_client, "_FIRST_PATIENCE_SECONDS", 0)
    with contextlib.closing(proxy):
        with pytest.raises(TemporalError, match="_TLS") as raised:
            await key_in_use(API_KEY=KEY, TLS_CA=client[0], TLS_SERVER_NAME="server.test")
        assert KEY not in str(raised.value)
        assert await key_in_use(TLS_CA=server[0], TLS_CERT=client[0], TLS_KEY=client[1]) == KEY


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("TLS", "maybe", "true or false"),
        ("TLS_KEY", f"-----BEGIN {KEY}", "no readable PEM file"),
        ("TLS_CERT", __file__, "both"),
    ],
)
def test_wrong_setting_is_named_and_a_key_is_not_repeated(monkeypatch, name, value, advice):
    monkeypatch.setenv(f"UNTILDONE_TEMPORAL_{name}", value)
    with pytest.raises(SetupError, match=advice) as raised:
        Temporal("127.0.0.1:9")
    assert KEY not in str(raised.value)
