"""A worker and an evaluator as a graph built by hand. `Agent.run(until=...)` does this for you."""

from pydantic import BaseModel

from untildone import Agent, Budget
from untildone.workflow import END, START, Workflow


class Review(BaseModel):
    feedback: str
    good_enough: bool


class Piece(BaseModel):
    task: str
    criterion: str
    draft: str = ""
    review: Review | None = None


def brief(piece: Piece) -> str:
    if piece.review is None:
        return piece.task
    return f"{piece.task}\nYour draft: {piece.draft}\nImprove it: {piece.review.feedback}"


flow = Workflow(Piece, name="worker_evaluator")
flow.agent("worker", Agent(), task=brief, into="draft")
flow.agent(
    "evaluator",
    Agent(output=Review),
    task="Does this draft meet the criterion?\nCriterion: {criterion}\nDraft: {draft}",
    into="review",
)
flow.edge(START, "worker", "evaluator")
flow.branch(
    "evaluator",
    lambda piece: "accepted" if piece.review and piece.review.good_enough else "rejected",
    {"accepted": END, "rejected": "worker"},
)

if __name__ == "__main__":
    piece = Piece(task="Write a slogan for a bakery.", criterion="It mentions bread.")
    outcome = flow.run_sync(piece, budget=Budget(steps=8))
    print(outcome.output.draft if outcome.output else outcome.detail)
