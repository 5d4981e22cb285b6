"""`--allow-domain`, against servers on loopback that each test starts."""

import shutil

import pytest

from tests.support.folder_server import serving
from tests.support.needs import need
from tests.support.workspaces import Worked, in_both, lay_out
from untildone.core.errors import SetupError
from untildone.sandbox.proxy import read_domain


@pytest.fixture
def sites(tmp_path):
    """The ports of two servers."""
    need(shutil.which("curl"), "curl is not installed")
    folder = lay_out(tmp_path / "site", {"page": "feathers\n"})
    with serving(folder) as first, serving(folder) as second:
        yield first, second


@in_both
async def test_only_the_named_host_is_reached_and_only_by_the_proxy(run, sandbox, sites):
    named, other = (f"localhost:{port}" for port in sites)
    ways = [
        f"{named}/page",
        f"--proxytunnel {named}/page",
        f"{other}/page",
        f"--proxytunnel {other}/page",
        f"--noproxy '' 127.0.0.1:{sites[0]}/page",
        f"--noproxy '*' {named}/page",
    ]
    ran = await run("; ".join(f"curl -sf {way} || echo no" for way in ways), domains=(named,))
    assert ran.output.startswith("feathers\nfeathers\nno\nno\nno\nno\n")
    assert f"with --allow-domain {other}" in ran.output


@pytest.mark.parametrize(
    ("given", "read"),
    [
        (" Files.Example.com. ", ("files.example.com", None)),
        ("https://mirror.lan:8443/simple/", ("mirror.lan", 8443)),
        ("bücher.example", ("xn--bcher-kva.example", None)),
    ],
)
def test_host_is_read_as_users_type_it(given, read):
    assert read_domain(given) == read


@pytest.mark.parametrize("given", ["*.example.com", "a.example,b.example", "a:port"])
async def test_what_is_no_host_fails_before_any_request(root, given):
    with pytest.raises(SetupError, match="no host for --allow-domain"):
        read_domain(given)
    worked = await Worked(root, allow_domains=[given])
    assert worked.outcome.status == "failed" and not worked.model.requests
