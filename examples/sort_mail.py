"""Sorts mail by a condition: a model names its kind, and plain code does the rest.

Draw it with: untildone graph examples/sort_mail.py
"""

from typing import Annotated, Literal

from pydantic import BaseModel

from untildone import Agent
from untildone.workflow import END, START, Workflow, append


class Label(BaseModel):
    kind: Literal["bill", "question", "spam"]


class Mail(BaseModel):
    text: str
    label: Label | None = None
    reply: str = ""
    log: Annotated[list[str], append] = []


flow = Workflow(Mail, name="sort_mail")
flow.agent(
    "classify",
    Agent(output=Label),
    task="Is this mail a bill, a question or spam?\n\n{text}",
    into="label",
)
flow.agent("answer", Agent(), task="Reply to this mail in one sentence:\n\n{text}", into="reply")


@flow.node
def file_bill(mail: Mail) -> dict[str, str]:
    return {"log": "filed under bills"}


flow.edge(START, "classify")
flow.branch(
    "classify",
    lambda mail: mail.label and mail.label.kind,
    {"bill": file_bill, "question": "answer", "spam": END},
)
flow.edge([file_bill, "answer"], END)

if __name__ == "__main__":
    outcome = flow.run_sync(Mail(text="Invoice 1042: please pay 80 EUR by Friday."))
    print(outcome.output or outcome.detail)
