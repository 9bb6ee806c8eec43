"""Two tools on the shop provider: an MCP server on the standard library alone."""

import json
import os
import socket
import sys
from typing import Any

Json = dict[str, Any]

TOOLS = [
    {
        "name": "orders",
        "description": "List the customer's orders.",
        "inputSchema": {"type": "object", "properties": {"status": {"enum": ["open", "shipped"]}}},
    },
    {
        "name": "stock",
        "description": "Say how many of an item are in stock.",
        "inputSchema": {"type": "object", "properties": {"item": {"type": "string"}}, "required": ["item"]},
    },
]


def host(request: Json) -> Json:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["CAPMESH_HOST_SOCKET"])
        connection.sendall(json.dumps(request).encode() + b"\n")
        with connection.makefile("rb") as replies:
            reply: Json = json.loads(replies.readline())
    return {"error": reply["code"], "detail": reply["error"]} if "error" in reply else reply


def call(name: str, arguments: Json) -> Json:
    if name == "orders":
        reply = host({"op": "orders.list", "status": arguments.get("status")})
    else:
        reply = host({"op": "connector.invoke", "category": "warehouse", "verb": "stock", "args": arguments})
    return {"content": [{"type": "text", "text": json.dumps(reply)}], "structuredContent": reply}


def answer(method: str, params: Json) -> Json:
    if method == "initialize":
        server = {"name": "shop", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": server}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method == "tools/call":
        return {"result": call(params["name"], params.get("arguments") or {})}
    return {"error": {"code": -32601, "message": "no such method"}}


for line in sys.stdin:
    message = json.loads(line)
    if "id" in message:
        response = answer(message["method"], message.get("params") or {})
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **response}), flush=True)
