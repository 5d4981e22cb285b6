"""Real toolchains, offline, on a dependency that each test puts in a user's cache of its own."""

import hashlib
import io
import json
import os
import shutil
import subprocess
import tarfile
import zipfile

import pytest

from tests.checks.projects import SEARCH_PATH
from tests.support.folder_server import serving
from tests.support.needs import need
from tests.support.workspaces import contents, lay_out

pytestmark = pytest.mark.slow
OFFLINE_AND_NOT = [{}, {"domains": ("localhost:9",)}]


def as_user(command, folder, **variables):
    need(shutil.which(command.split()[0]), f"{command.split()[0]} is not installed")
    subprocess.run(command, shell=True, cwd=folder, env=os.environ | variables, check=True)


def packed(files):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        for name, text in files.items():
            (member := tarfile.TarInfo(name)).size = len(text)
            tar.addfile(member, io.BytesIO(text.encode()))
    return archive.getvalue()


@pytest.fixture
def registry(tmp_path):
    """A folder, and the address that serves it to the user. No sandbox can reach that."""
    with serving(folder := lay_out(tmp_path / "registry", {})) as port:
        yield folder, f"http://127.0.0.1:{port}"


async def test_cargo_finds_the_users_crates_and_cannot_change_them(
    check, root, sandbox, tmp_path, monkeypatch, registry
):
    folder, address = registry
    package = '[package]\nname = "{}"\nversion = "1.0.0"\nedition = "2021"\n'
    crate = {"Cargo.toml": package.format("word"), "src/lib.rs": "pub const N: u8 = 7;"}
    archive = packed({f"word-1.0.0/{name}": text for name, text in crate.items()})
    entry = {"name": "word", "vers": "1.0.0", "deps": [], "features": {}}
    entry["cksum"] = hashlib.sha256(archive).hexdigest()
    index = {"config.json": json.dumps({"dl": address}), "wo/rd/word": json.dumps(entry)}
    lay_out(folder, {**index, "word/1.0.0/download": archive})
    mirror = f'[source.crates-io]\nreplace-with = "m"\n[source.m]\nregistry = "sparse+{address}/"'
    users = lay_out(tmp_path / "cargo", {"config.toml": mirror, "credentials.toml": "#feathers"})
    monkeypatch.setenv("CARGO_HOME", str(users))
    main = 'fn main() { println!("got {}", word::N) }'
    manifest = package.format("app") + '[dependencies]\nword = "1"'
    as_user("cargo fetch", lay_out(root, {"Cargo.toml": manifest, "src/main.rs": main}))
    before = contents(users)
    for allowed in OFFLINE_AND_NOT:
        spoil = f"sed -i s/7/8/ {{~/.cargo,{users}}}/registry/src/*/word*/src/lib.rs"
        ran = await check(f"cargo run; {spoil}; cat {users}/cred*", **allowed)
        assert "got 7" in ran.output and "feathers" not in ran.output, ran.output
    assert contents(users) == before


@pytest.mark.timeout(600)
async def test_go_finds_the_users_modules_and_a_built_library_that_it_cannot_spoil(
    check, root, sandbox, tmp_path, monkeypatch
):
    versions = lay_out(
        tmp_path / "proxy/a.example/word/@v", {"v1.0.0.mod": "module a.example/word"}
    )
    with zipfile.ZipFile(versions / "v1.0.0.zip", "w") as archive:
        archive.writestr("a.example/word@v1.0.0/word.go", "package word\nconst N = 7")
    test = 'package app\nimport ("testing"; "a.example/word")\n'
    test += "func TestIt(t *testing.T) { if word.N != 7 { t.Fail() } }"
    module = "module app\ngo 1.20\nrequire a.example/word v1.0.0"
    lay_out(root, {"go.mod": module, "a_test.go": test})
    monkeypatch.setenv("PATH", SEARCH_PATH)
    monkeypatch.setenv("GOMODCACHE", str(tmp_path / "modules"))
    source = {"GOPROXY": f"file://{tmp_path}/proxy", "GOSUMDB": "off", "GOFLAGS": "-modcacherw"}
    as_user("go mod tidy", root, **source)
    spoil = "for f in $GOCACHE/0*/* $GOMODCACHE/a.example/*/*; do echo x > $f; done 2>/dev/null"
    for allowed in OFFLINE_AND_NOT:
        ran = await check(f"go test -x 2>&1 | grep -E '^(ok|go:)|/compile '; {spoil}", **allowed)
        assert "\nok" in ran.output and " -p app " in ran.output, ran.output
        assert " -std " not in ran.output


async def test_npm_installs_from_the_users_cache(
    check, root, sandbox, tmp_path, monkeypatch, registry
):
    folder, address = registry
    package = {"package.json": '{"name": "word", "version": "1.0.0"}', "index.js": "console.log(7)"}
    lay_out(folder, {"word.tgz": packed({f"package/{n}": text for n, text in package.items()})})
    lay_out(root, {"package.json": json.dumps({"dependencies": {"word": f"{address}/word.tgz"}})})
    monkeypatch.setenv("npm_config_cache", str(tmp_path / "npm"))
    as_user("npm install --no-audit --no-update-notifier && rm -r node_modules", root)
    ran = await check("npm ci && node node_modules/word")
    assert ran.output.endswith("\n7\n"), ran.output
