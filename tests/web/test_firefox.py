"""The main path in Firefox, over WebDriver BiDi. Playwright drives only its own build of it."""

import asyncio
import contextlib
import itertools
import json
import shutil
import subprocess

import aiohttp
import pytest

from tests.support.cli import wait_until
from tests.support.needs import need
from untildone.core.permissions import Permissions
from untildone.testing import call, verdict

pytestmark = pytest.mark.slow
OFFLINE = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.update.enabled": False,
    "app.normandy.enabled": False,
    "toolkit.telemetry.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
}


class Tab:
    def __init__(self, socket):
        self.socket, self.numbers, self.context = socket, itertools.count(), None

    async def send(self, method, **params):
        await self.socket.send_json({"id": next(self.numbers), "method": method, "params": params})
        return await self.socket.receive_json()

    async def do(self, method, **params):
        answer = await self.send(method, **params)
        assert answer["type"] == "success", answer
        return answer["result"]

    async def find(self, selector, text=""):
        """Waits for a visible element that has the text, and scrolls to it."""
        script = f"""{{
            const found = [...document.querySelectorAll({json.dumps(selector)})]
                .find(it => it.checkVisibility() && it.textContent.includes({json.dumps(text)}));
            found?.scrollIntoView({{block: "nearest"}});
            document.readyState === "complete" && found }}"""
        asked = {"expression": script, "target": {"context": self.context}, "awaitPromise": False}
        async with asyncio.timeout(60):
            while True:
                answer = await self.send("script.evaluate", **asked)  # it fails between pages
                if found := answer.get("result", {}).get("result", {}).get("sharedId"):
                    return {"sharedId": found}
                await asyncio.sleep(0.1)

    async def click(self, selector, text="", then_type=""):
        origin = {"type": "element", "element": await self.find(selector, text)}
        clicks = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp")]
        mouse = [{"type": "pointerMove", "x": 0, "y": 0, "origin": origin}, *clicks]
        keys = [{"type": way, "value": key} for key in then_type for way in ("keyDown", "keyUp")]
        for kind, actions in (("pointer", mouse), ("key", keys)):
            source = {"type": kind, "id": kind, "actions": actions}
            await self.do("input.performActions", context=self.context, actions=[source])


@contextlib.asynccontextmanager
async def firefox(profile):
    program = need(shutil.which("firefox-esr") or shutil.which("firefox"), "Firefox is not on PATH")
    settings = (f"user_pref({json.dumps(pair)[1:-1]});\n" for pair in OFFLINE.items())
    (profile / "user.js").write_text("".join(settings))
    command = [program, "--headless", "--profile", profile, "--remote-debugging-port", "0"]
    with subprocess.Popen([*command, "about:blank"], stderr=subprocess.DEVNULL) as process:
        try:
            address = profile / "WebDriverBiDiServer.json"
            port = json.loads(wait_until(lambda: address.exists() and address.read_text()))[
                "ws_port"
            ]
            async with (
                aiohttp.ClientSession() as session,
                session.ws_connect(f"ws://127.0.0.1:{port}/session") as socket,
            ):
                tab = Tab(socket)
                await tab.do("session.new", capabilities={})
                tab.context = (await tab.do("browsingContext.create", type="tab"))["context"]
                yield tab
        finally:
            process.terminate()


async def test_a_task_is_given_approved_checked_applied_and_undone(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("workspace")
    script = [call("write_file", path="a.txt", content="new\n"), "Done.", verdict(True, "Done.")]
    permissions = Permissions(str(folder), ask=("write_file",), isolate=True)
    api = serve(script, ["files"], permissions=permissions)
    async with firefox(tmp_path_factory.mktemp("profile")) as tab:
        await tab.do("browsingContext.navigate", context=tab.context, url=api.link)
        await tab.click("#task", then_type="Write it")
        await tab.click("#until", then_type="It is written")
        await tab.click("button", "Go")
        await tab.find(".asking .plus", "+new")
        await tab.click("button", "Approve")
        await tab.find("#standing", "passed")
        await tab.click("a", "See the diff")
        await tab.find("#changes")
        await tab.click("button", "Apply")
        await tab.find("#take", "Applied.")
        assert (folder / "a.txt").read_text() == "new\n"
        await tab.click("button", "Undo all")
        await tab.click("dialog button", "Undo")
        await tab.find("button", "Apply")
    assert not (folder / "a.txt").exists()
