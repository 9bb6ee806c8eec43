"""Notes for each subject: an MCP server on the standard library alone."""

import json
import os
import socket
import sys
from collections.abc import Callable, Iterator
from typing import Any

Json = dict[str, Any]

INSTRUCTIONS = "You can keep notes for the user. Say that a note is saved only after note_add has succeeded."


class ToolError(Exception):
    """Its arguments are a code and a message for the model."""


def host(op: str, **fields: object) -> Json:
    """Asks the host for one op. The host knows whose call this is; the request does not say."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["CAPMESH_HOST_SOCKET"])
        connection.sendall(json.dumps({"op": op, **fields}).encode() + b"\n")
        with connection.makefile("rb") as replies:
            reply: Json = json.loads(replies.readline())
    if "error" in reply:
        raise ToolError(reply["code"], reply["error"])
    return reply


def author(session: Json) -> Json:
    """The store holds a whole tenant's notes, so each says whose it is. Without a subject, that is the chat."""
    if session.get("subject_id"):
        return {"author": f"{session['subject_kind']}:{session['subject_id']}"}
    return {"author": f"conversation:{session['conversation_id']}"}


def own_notes(session: Json) -> Iterator[Json]:
    position: Json = {}
    while True:
        page = host("capstore.query_records", collection="notes", filter=author(session), limit=100, **position)
        yield from ({"id": record["id"], "text": record["doc"]["text"]} for record in page["records"])
        if not page.get("next"):
            return
        position = {"after": page["next"]}


def note_add(arguments: Json, session: Json) -> Json:
    longest = host("capconfig.get")["max_length"]
    if len(arguments["text"]) > longest:
        raise ToolError("invalid_args", f"a note has at most {longest} characters")
    saved = host("capstore.insert", collection="notes", doc={"text": arguments["text"], **author(session)})
    return {"ok": True, "id": saved["id"]}


def note_list(arguments: Json, session: Json) -> Json:
    return {"notes": list(own_notes(session))}


def note_delete(arguments: Json, session: Json) -> Json:
    if not any(note["id"] == arguments["id"] for note in own_notes(session)):
        raise ToolError("not_found", "you have no note with this id")
    host("capstore.delete_by_id", collection="notes", record_id=arguments["id"])
    return {"ok": True}


def describe(name: str, description: str, *fields: str, read_only: bool = False) -> Json:
    """The host checks arguments against this schema before the tool sees them."""
    properties = {field: {"type": "string", "minLength": 1} for field in fields}
    return {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": properties, "required": fields, "additionalProperties": False},
        "annotations": {"readOnlyHint": read_only},
    }


TOOLS = [
    describe("note_add", "Save a note.", "text"),
    describe("note_list", "List your notes, oldest first.", read_only=True),
    describe("note_delete", "Delete one of your notes, by the id that note_list gives.", "id"),
]
HANDLERS: dict[str, Callable[[Json, Json], Json]] = {
    "note_add": note_add,
    "note_list": note_list,
    "note_delete": note_delete,
}


def call(params: Json) -> Json:
    try:
        result = HANDLERS[params["name"]](params.get("arguments") or {}, params["_meta"]["capmesh/session"])
    except ToolError as error:
        result = {"ok": False, "error": error.args[0], "detail": error.args[1]}
    return {
        "content": [{"type": "text", "text": json.dumps(result, ensure_ascii=False)}],
        "structuredContent": result,
        "isError": "error" in result,
    }


def answer(method: str, params: Json) -> Json:
    if method == "initialize":
        about = {"serverInfo": {"name": "notes.keep", "version": "1"}, "instructions": INSTRUCTIONS}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, **about}}
    if method == "ping":
        return {"result": {}}
    if method == "tools/list":
        return {"result": {"tools": TOOLS}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": f"unknown method {method}"}}
    if params.get("name") not in HANDLERS:
        return {"error": {"code": -32602, "message": "unknown tool"}}
    return {"result": call(params)}


def main() -> None:
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "id" in message and "method" in message:
            reply = answer(message["method"], message.get("params") or {})
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
