"""Tools for testing a client: an MCP server on the standard library, with a thread for each call."""

import json
import os
import socket
import sys
import threading
from pathlib import Path

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg=="
TOOLS, HANDLERS, CANCELLED = [], {}, {}
writing = threading.Lock()


def send(**message):
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def host(request, op, **fields):
    token = request["_meta"]["capmesh/session"]["call_token"]
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["CAPMESH_HOST_SOCKET"])
        connection.sendall(json.dumps({"op": op, "call_token": token, **fields}).encode() + b"\n")
        return json.loads(connection.makefile("rb").readline())


def tool(required=(), meta=None, **types):
    def register(handler):
        schema = {"type": "object", "properties": {name: {"type": kind} for name, kind in types.items()}}
        listed = {"name": handler.__name__, "description": handler.__doc__, "_meta": meta or {}}
        TOOLS.append({**listed, "inputSchema": {**schema, "required": list(required)}})
        HANDLERS[handler.__name__] = handler
        return handler

    return register


def data(**value):
    return {"content": [{"type": "text", "text": json.dumps(value)}], "structuredContent": value}


@tool(["text"], text="string", config="string", self="integer")
def echo(request):
    """Repeat the arguments."""
    return data(**request["arguments"])


@tool()
def count(request):
    """Add one to a counter."""
    host(request, "capstore.insert", collection="runs", doc={})
    return data(runs=host(request, "capstore.count", collection="runs")["count"])


@tool()
def refund(request):
    """Pay money back to a customer."""
    return count(request)


@tool()
def ticket(request):
    """Take one of a few tickets."""
    return data(ticket=True)


@tool(meta={"ui": {"visibility": ["app"]}})
def card_only(request):
    """For a card to call."""
    return data(card=True)


# A name that the mesh lists in another form.
TOOLS.append({**TOOLS[-1], "name": "card.dotted"})
HANDLERS["card.dotted"] = card_only


@tool()
def fail(request):
    """Report a failure."""
    return {**data(error="out_of_paper"), "isError": True}


@tool()
def crash(request):
    """End the server."""
    os._exit(1)


@tool(["size"], size="integer")
def big(request):
    """Give a long text."""
    return {"content": [{"type": "text", "text": "x" * request["arguments"]["size"] + "the end"}]}


@tool()
def picture(request):
    """Draw a picture."""
    return {"content": [{"type": "image", "mimeType": "image/png", "data": PIXEL}]}


@tool(["name"], name="string")
def shout(request):
    """Write a file again in capitals."""
    Path("/files/loud.txt").write_text(Path("/files", request["arguments"]["name"]).read_text().upper())
    return data(done=True)


@tool(meta={"long_running": True})
def job(request):
    """Report progress, and end once `release` has been called."""
    while not host(request, "capstore.count", collection="released")["count"]:
        if (token := request["_meta"].get("progressToken")) is not None:
            send(method="notifications/progress", params={"progressToken": token, "progress": 1, "total": 2})
        if request["cancelled"].wait(0.1):
            break
    return data(finished=True)


@tool()
def release(request):
    """Let every job end."""
    return data(**host(request, "capstore.insert", collection="released", doc={}))


def call(id, request):
    send(id=id, result=HANDLERS[request["name"]]({"arguments": {}, **request, "cancelled": CANCELLED[id]}))
    del CANCELLED[id]


for line in sys.stdin:
    match json.loads(line):
        case {"id": id, "method": "initialize"}:
            about = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "lab", "version": "1"}}
            send(id=id, result={**about, "capabilities": {"tools": {}}, "instructions": "Mind the lab."})
        case {"id": id, "method": "tools/list"}:
            send(id=id, result={"tools": TOOLS})
        case {"id": id, "method": "tools/call", "params": request}:
            CANCELLED[id] = threading.Event()
            threading.Thread(target=call, args=(id, request), daemon=True).start()
        case {"method": "notifications/cancelled", "params": {"requestId": id}}:
            CANCELLED.get(id, threading.Event()).set()
        case {"id": id, "method": _}:
            send(id=id, error={"code": -32601, "message": "no such method"})
