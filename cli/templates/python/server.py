"""An MCP server on the standard library. Standard output carries the protocol, so log to standard error."""

import json
import sys
from typing import Any

Json = dict[str, Any]

TOOLS = [
    {
        "name": "greet",
        "description": "Greet someone by name.",
        # capmesh checks a call's arguments against this before the server sees them.
        "inputSchema": {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]},
    },
]


def greet(arguments: Json) -> Json:
    return {"greeting": f"Hello, {arguments['name']}!"}


HANDLERS = {"greet": greet}


def answer(method: str, params: Json) -> Json:
    if method == "initialize":
        about = {"name": "@ID@", "version": "0.1.0"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}}
    if method == "ping":
        return {"result": {}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": f"unknown method {method}"}}
    if params["name"] not in HANDLERS:
        return {"error": {"code": -32602, "message": "unknown tool"}}
    result = HANDLERS[params["name"]](params.get("arguments") or {})
    return {"result": {"content": [{"type": "text", "text": json.dumps(result)}], "structuredContent": result}}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "id" in message and "method" in message:
            reply = answer(message["method"], message.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
