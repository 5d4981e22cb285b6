"""Outside agents as the worker."""

from contextlib import AbstractAsyncContextManager

from untildone.core.errors import SetupError
from untildone.core.run import Worker
from untildone.core.tool import ToolSetContext
from untildone.spec import AgentSpec


def open_worker(spec: AgentSpec, context: ToolSetContext) -> AbstractAsyncContextManager[Worker]:
    raise SetupError(f"There is no worker {spec.worker!r}.")
