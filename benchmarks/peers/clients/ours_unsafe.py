"""untildone with a tool that is not safe to repeat, so each call waits for a disk sync."""

from functools import partial

from clients import ours

agent = partial(ours.agent, safe=False)
