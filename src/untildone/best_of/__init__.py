"""An agent's strategy as a run: one worker, or the best of several."""

from collections.abc import Sequence

from msgspec import structs

from untildone.agents.live import LiveAgent
from untildone.core.budget import Budget
from untildone.core.checks import Check
from untildone.core.messages import File, Image, sorted_parts
from untildone.core.run import Job


def job_for(
    agent: LiveAgent,
    task: str,
    checks: Sequence[Check] = (),
    budget: Budget | None = None,
    attachments: Sequence[Image | File] = (),
) -> Job:
    job, (images, files) = agent.job(task, checks, budget), sorted_parts(attachments)
    return Job(structs.replace(job.started, images=images, files=files), job.program)
