"""An MCP server over stdio that lists the tools in the tools.json beside it. They cannot be called."""

import json
import sys
from pathlib import Path
from typing import Any


def answer(request: dict[str, Any]) -> dict[str, Any]:
    match request["method"]:
        case "initialize":
            return {
                "result": {
                    "protocolVersion": "2025-06-18",
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "listing", "version": "1"},
                }
            }
        case "tools/list":
            return {"result": {"tools": json.loads(Path(__file__).with_name("tools.json").read_bytes())}}
        case "ping":
            return {"result": {}}
        case method:
            return {"error": {"code": -32601, "message": f"this server only lists tools, and has no {method}"}}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "id" in message and "method" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer(message)}), flush=True)
