"""Extract an invoice from each text or PDF file in a folder, under one cap.

    UNTILDONE_MODEL=openai:NAME python examples/extract_records.py FOLDER > invoices.jsonl

Kill it and start it again: no finished request is made twice, and the cap covers both starts.
"""

import asyncio
import sys
from datetime import date
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from untildone import Agent, Budget

TASK = "Extract the invoice from this document."


class Invoice(BaseModel):
    number: str
    issued: date
    total: Decimal


async def extract(agent: Agent[Invoice], folder: Path, cap: float) -> int:
    files = sorted(file for file in folder.iterdir() if file.suffix in (".txt", ".pdf"))
    outcomes = await agent.map(
        [
            (TASK, file) if file.suffix == ".pdf" else f"{TASK}\n\n{file.read_text()}"
            for file in files
        ],
        concurrency=8,
        budget=Budget(usd=cap),
        progress=lambda done, total: print(f"{done} of {total}", file=sys.stderr),
    )
    for file, outcome in zip(files, outcomes, strict=True):
        if outcome.output:
            print(outcome.output.model_dump_json())
        else:
            print(f"{file.name}: {outcome.status}. {outcome.cause}", file=sys.stderr)
    return 0 if all(outcome.output for outcome in outcomes) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(extract(Agent(output=Invoice), Path(sys.argv[1]), cap=2.00)))
