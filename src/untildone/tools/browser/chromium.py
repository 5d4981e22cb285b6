"""Finding and starting Chromium, so that its only way out is the gate."""

import contextlib
import functools
import os
import shutil
from collections.abc import AsyncIterator, Callable

from playwright._impl import _driver, transport
from playwright.async_api import BrowserContext, Error, async_playwright

from untildone.core import secrets
from untildone.core.errors import ToolError
from untildone.tools.browser.gate import Gate

_PROGRAMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--autofill-server-url=data:,",  # or it describes every form that it sees to Google
    # Pages leave all look-ups to the gate, so this stops only Chromium's own traffic.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # UDP would go round the gate.
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
)
_INHERITED = ("PATH", "HOME", "TMPDIR", "TZ", "LANG", "LC_", "XDG_")
_FOR_A_WINDOW = ("DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY")


def find_chromium() -> str | None:
    chosen = os.environ.get("UNTILDONE_CHROMIUM")
    programs = [os.path.expanduser(chosen)] if chosen else _PROGRAMS
    return next(filter(None, map(shutil.which, programs)), None)


def _driver_environment() -> dict[str, str]:
    return {
        name: value
        for name, value in _driver.get_driver_env().items()
        if not name.endswith("_API_KEY") and not secrets.found_in(value)
    }


# Playwright hands its Node driver our whole environment, and has no setting for that.
transport.get_driver_env = _driver_environment  # type: ignore[attr-defined]


@contextlib.asynccontextmanager
async def started(gate: Gate, notice: Callable[[str], None]) -> AsyncIterator[BrowserContext]:
    program = find_chromium()
    if program is None:
        raise ToolError(
            "Chromium was not found. The user must install it, or name it in UNTILDONE_CHROMIUM."
        )
    visible = os.environ.get("UNTILDONE_BROWSER_VISIBLE", "").lower() in ("1", "true", "yes", "on")
    async with gate.listening() as proxy, async_playwright() as playwright:
        launch = functools.partial(
            playwright.chromium.launch,
            executable_path=program,
            headless=not visible,
            args=_FLAGS,
            env={k: v for k, v in os.environ.items() if k.startswith(_INHERITED + _FOR_A_WINDOW)},
            handle_sigint=False,  # Ctrl-C is the run's to handle
        )
        try:
            browser = await launch(chromium_sandbox=os.geteuid() != 0)
        except Error as error:
            if "sandboxing failed" not in error.message:
                hint = " A visible one needs a display." if visible else ""
                cause = error.message.splitlines()[0]
                raise ToolError(f"{program} did not start: {cause}.{hint}") from None
            notice("This system does not allow Chromium's own sandbox, so it runs without one.")
            browser = await launch(chromium_sandbox=False)
        async with browser:
            yield await browser.new_context(
                # Chromium would otherwise reach loopback and link-local addresses directly.
                proxy={"server": proxy, "bypass": "<-loopback>"},
                accept_downloads=False,
            )
