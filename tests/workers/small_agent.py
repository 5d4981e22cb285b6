"""A small agent that speaks the Agent Client Protocol, and follows a script.

    small_agent.py FOLDER

FOLDER/script.json holds its turns, each a list of actions. What it is sent goes to heard.jsonl.
"""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

FOLDER = Path(sys.argv[1])
SCRIPT = json.loads((FOLDER / "script.json").read_text())


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    line = sys.stdin.readline() or sys.exit()
    with open(FOLDER / "heard.jsonl", "a") as heard:
        heard.write(line)
    return json.loads(line)


def update(kind, /, **fields):
    params = {"sessionId": "any", "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def say(text):
    update("agent_message_chunk", content={"type": "text", "text": text})


def run(command, ask=False):
    call = {"toolCallId": uuid.uuid4().hex, "kind": "execute", "rawInput": {"command": command}}
    update("tool_call", **call, title=command, status="pending")
    if ask:
        options = [
            {"optionId": k, "kind": k} for k in ("allow_always", "allow_once", "reject_once")
        ]
        params = {"toolCall": {"toolCallId": call["toolCallId"]}, "options": options}
        send(id="ask", method="session/request_permission", params=params)
        while "result" not in (reply := receive()):
            pass
        outcome = reply["result"]["outcome"]
        if outcome["outcome"] == "cancelled":
            return "cancelled"
        if outcome["optionId"] != "allow_once":
            return update("tool_call_update", toolCallId=call["toolCallId"], status="failed")
    ran = subprocess.run(
        command, shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    )
    status = "failed" if ran.returncode else "completed"
    update("tool_call_update", toolCallId=call["toolCallId"], status=status, rawOutput=ran.stdout)


def until_cancelled():
    while receive().get("method") != "session/cancel":
        pass
    return "cancelled"


ACTIONS = {
    "say": say,
    "run": run,
    "ask": lambda command: run(command, ask=True),
    "update": lambda kind, fields: update(kind, **fields),
    "print": lambda text: print(text, flush=True),
    "listen": until_cancelled,
    "hang": lambda: time.sleep(600),
    "exit": os._exit,
    "stop": lambda reason: reason,
}


def prompt():
    number = (FOLDER / "heard.jsonl").read_text().count('"session/prompt"')
    for name, *arguments in SCRIPT["turns"][number - 1]:
        if reason := ACTIONS[name](*arguments):
            return {"stopReason": reason}
    return {"stopReason": "end_turn", "usage": SCRIPT.get("usage")}


def load():
    say("This replays an old turn.")
    return {}


METHODS = {
    "initialize": lambda: {
        "protocolVersion": SCRIPT.get("version", 1),
        "agentCapabilities": {"loadSession": SCRIPT.get("loads", True)},
    },
    "session/new": lambda: {"sessionId": uuid.uuid4().hex},
    "session/load": load,
    "session/prompt": prompt,
}

while request := receive():
    method = request.get("method")
    if error := SCRIPT.get("errors", {}).get(method):
        send(id=request["id"], error=error)
    elif method in METHODS:
        send(id=request["id"], result=METHODS[method]())
