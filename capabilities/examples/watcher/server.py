"""A resident capability: it polls a page, and publishes an event when that has changed."""

import hashlib
import json
import os
import socket
import sys
import threading
import time
import urllib.request
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]

KEPT = 20
MAX_PAGE_BYTES = 4 << 20
TOOL = {"name": "changes", "description": "List the page's last changes.", "inputSchema": {"type": "object"}}


def host(op: str, **fields: object) -> Json:
    """With a `call_token` an op is that call's. Without one it is the resident's own, and acts as a machine."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["CAPMESH_HOST_SOCKET"])
        connection.sendall(json.dumps({"op": op, **fields}).encode() + b"\n")
        with connection.makefile("rb") as replies:
            reply: Json = json.loads(replies.readline())
    if "error" in reply:
        raise OSError(f"{op}: {reply['error']}")
    return reply


def look(url: str) -> None:
    with urllib.request.urlopen(url, timeout=30) as page:
        digest = hashlib.sha256(page.read(MAX_PAGE_BYTES)).hexdigest()
    # The process can be restarted at any time, so what it knows is in the store.
    seen = host("capstore.query_records", collection="changes")["records"]
    if seen and seen[-1]["doc"]["digest"] == digest:
        return
    change = {"url": url, "digest": digest, "time": datetime.now(UTC).isoformat()}
    # In this order a crash repeats the event, and cannot lose it.
    host("events.publish", type="page.changed", payload=change)
    host("capstore.insert", collection="changes", doc=change)
    for record in seen[: 1 - KEPT]:
        host("capstore.delete_by_id", collection="changes", record_id=record["id"])


def poll() -> None:
    pause = 5
    while True:
        try:
            settings = host("capconfig.get")
            pause = settings["every_s"]
            if settings["url"]:
                look(settings["url"])
        except Exception as error:
            print(f"cannot look at the page: {error}", file=sys.stderr, flush=True)
        time.sleep(pause)


def answer(method: str, params: Json) -> Json:
    if method == "initialize":
        info = {"name": "watcher", "version": "1"}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "no such method"}}
    try:
        token = params["_meta"]["capmesh/session"]["call_token"]
        records = host("capstore.query_records", collection="changes", call_token=token)["records"]
    except OSError as error:
        return {"error": {"code": -32603, "message": str(error)}}
    return {"result": {"content": [{"type": "text", "text": json.dumps({"changes": [it["doc"] for it in records]})}]}}


# The host also starts the server just to list its tools. That process lacks the variable.
if os.environ.get("CAPMESH_RESIDENT"):
    threading.Thread(target=poll, daemon=True).start()
for message in map(json.loads, sys.stdin):
    if "id" in message and "method" in message:
        reply = answer(message["method"], message.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
