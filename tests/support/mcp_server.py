"""An MCP server that fails on request. It uses no library, so that it starts fast."""

import json
import os
import sys

NAMES = ["echo", "environment", "die", "hang", "refuse", "picture", "read_file", "odd.name/here"]


def call(name, arguments):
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
    if method == "tools/list":
        names, more = (NAMES[3:], {}) if params.get("cursor") else (NAMES[:3], {"nextCursor": "2"})
        about = {"inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": True}}
        return {"tools": [{"name": name, **about} for name in names], **more}
    return call(params["name"], params.get("arguments"))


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
