"""Sends the user a message through Apprise. The user, never the model, says where it goes."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from untildone.core import threads
from untildone.core.errors import SetupError, ToolError
from untildone.core.tool import Tool, ToolSetContext, tool
from untildone.tools.credentials import hide
from untildone.tools.extras import require_extra

require_extra("notify", "The notify tool", "apprise")

NEEDS_WORKSPACE = False
_SETTING = "UNTILDONE_NOTIFY"
_BETWEEN_URLS = re.compile(r"[\s,]+(?=\w+://)")
_SECONDS = 60


@contextlib.asynccontextmanager
async def open_tools(context: ToolSetContext) -> AsyncIterator[Sequence[Tool]]:
    services = await threads.in_thread(_services)

    def notify(
        message: Annotated[str, Field(min_length=1, max_length=10_000)],
        title: Annotated[str, Field(max_length=200)] = "",
    ) -> str:
        """Send the user a notification."""
        return _deliver(services, message, " ".join(title.split()))

    yield [
        replace(
            tool(notify, ask=True, timeout=_SECONDS),
            preview=lambda arguments: f"Through {_names(services)}:\n{arguments['message']}",
        )
    ]


def _services() -> list[Any]:
    import apprise

    setting = os.environ.get(_SETTING, "").strip(", \t\r\n")
    if not setting:
        raise SetupError(
            f"The notify tool has nowhere to send to. Set {_SETTING} to an Apprise URL, "
            "such as ntfys://HOST/TOPIC or pover://USER@TOKEN, or leave the tool out."
        )
    services = []
    for number, url in enumerate(_BETWEEN_URLS.split(setting), 1):
        hide(url)
        service = apprise.Apprise.instantiate(url)
        if service is None:
            raise SetupError(
                f"Apprise cannot use URL {number} in {_SETTING}. Check its scheme and its tokens."
            )
        services.append(service)
    return services


def _deliver(services: Sequence[Any], message: str, title: str) -> str:
    import apprise

    # As text, a message is escaped for the services that read HTML or Markdown.
    failed = [
        service
        for service in services
        if not apprise.Apprise(service).notify(message, title, body_format="text")
    ]
    sent = [service for service in services if service not in failed]
    if failed:
        partly = f" It did go out through {_names(sent)}." if sent else ""
        raise ToolError(f"The notification was not delivered through {_names(failed)}.{partly}")
    return f"The notification was delivered through {_names(sent)}."


def _names(services: Sequence[Any]) -> str:
    return ", ".join(str(service.service_name) for service in services)
