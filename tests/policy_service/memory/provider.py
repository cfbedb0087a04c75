"""An episode provider, `provider.py FOLDER`. Files there steer it, and show its state."""

import json
import os
import sys
import time
from pathlib import Path

folder = Path(sys.argv[1])
(folder / "pid").write_text(str(os.getpid()))
kept = json.loads((folder / "kept").read_text()) if (folder / "kept").exists() else {}


def call(name, arguments):
    while (folder / "hang").exists():
        time.sleep(0.02)
    kept.update({each["id"]: each["text"] for each in arguments.get("episodes", [])})
    for forgotten in arguments.get("ids", []):
        del kept[forgotten]
    (folder / "kept").write_text(json.dumps(kept))
    if (folder / "answer").exists():
        return (folder / "answer").read_text()
    # It pays no heed to `repos`.
    return json.dumps({"episodes": [{"id": key, "text": text} for key, text in kept.items()]})


for request in map(json.loads, sys.stdin):
    method, given = request["method"], request.get("params", {})
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "provider", "version": "1"}}
        reply = {"result": {"protocolVersion": given["protocolVersion"], **about}}
    elif method == "tools/list":
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("record", "recall", "forget")]
        reply = {"result": {"tools": tools}}
    elif method == "tools/call":
        reply = {"result": {"content": [{"type": "text", "text": call(given["name"], given["arguments"])}]}}
    else:
        reply = {"error": {"code": -32601, "message": "no such method"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
