"""An MCP server that fails on request. It uses no library, so that it starts fast.

With TOOLS, a JSON list, in its environment it lists those, and a call of one does what its
arguments say: `result` is the result, and `tools` is the list from then on.
"""

import json
import os
import sys

NAMES = ["echo", "environment", "die", "hang", "refuse", "picture", "read_file", "odd.name/here"]
TOOLS = json.loads(os.environ.get("TOOLS", "[]"))


def call(name, arguments):
    if TOOLS:
        if "tools" in arguments:
            TOOLS[:] = arguments["tools"]
            changed = {"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}
            print(json.dumps(changed), flush=True)
        text = json.dumps({"tool": name, "pid": os.getpid(), **arguments})
        return arguments.get("result") or {"content": [{"type": "text", "text": text}]}
    if name == "die":
        sys.exit("out of memory")
    if name == "hang":
        return None
    if name == "picture":
        return {"content": [{"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}]}
    text = json.dumps(dict(os.environ) if name == "environment" else arguments)
    return {"content": [{"type": "text", "text": text}], "isError": name == "refuse"}


def answer(method, params):
    if method == "initialize":
        about = {"name": "faulty", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list" and TOOLS:
        return {"tools": TOOLS}
    if method == "tools/list":
        names, more = (NAMES[3:], {}) if params.get("cursor") else (NAMES[:3], {"nextCursor": "2"})
        about = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        return {"tools": [{"name": name, **about} for name in names], **more}
    return call(params["name"], params.get("arguments") or {})


print("A banner that is no JSON", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if "id" not in request:
        continue
    reply = {"error": {"code": -32601, "message": "Method not found"}}
    if request["method"] in ("initialize", "tools/list", "tools/call"):
        reply = {"result": answer(request["method"], request.get("params") or {})}
    if None not in reply.values():
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
