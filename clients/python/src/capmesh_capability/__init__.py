"""For a capability on the official MCP SDK: who a call is for, the settings, and storage.

This file needs only that SDK, so a capability can keep a copy of it as `capmesh_capability.py`.

    @server.tool()
    async def add(text: str, ctx: Context) -> str:
        call = Call(ctx)
        return await call.collection("notes").insert({"text": text, "author": call.session.subject})

Each method names its host op. The manifest must list that in `transport.sandbox.host_ops`.
"""

import asyncio
import json
import os
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass, field
from typing import Any

from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError

Json = dict[str, Any]

MAX_LINE_BYTES = 16 << 20
PAGE_ROWS = 100


class HostError(ToolError):
    """The host has refused an op. Unless the tool catches this, the call fails, and the model reads the message."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        #: Such as "not_declared", "invalid", "quota_exhausted", "conflict" or "unavailable".
        self.code = code


@dataclass(frozen=True)
class Session:
    """Who a call is for. The host attaches this to each op by itself, so a server cannot act for anyone else."""

    tenant: str
    #: Such as "user:42". Empty in an anonymous or owner session.
    subject: str
    conversation_id: str
    call_id: str
    idempotency_key: str
    #: The keys of the manifest's `role_config`.
    role_settings: Json
    #: The whole session object, with `caller`, `visitor_name`, `visitor_email` and the rest.
    raw: Json = field(repr=False)

    @property
    def roles(self) -> list[str]:
        return list(self.raw["caller"]["roles"])


@dataclass(frozen=True)
class Record:
    id: str
    doc: Json


class Call:
    """One tool call's way to the host. It works until the tool returns; the call's time limit bounds every op."""

    def __init__(self, context: Context[Any, Any]) -> None:
        meta: Mapping[str, Any] = context.request_context.meta or {}
        if not (raw := meta.get("capmesh/session")):
            raise HostError("no_call", "no session object: run this in capmesh, with a host op in the manifest")
        self.session = Session(
            tenant=raw["owner_id"],
            subject=f"{raw['subject_kind']}:{raw['subject_id']}" if raw["subject_kind"] else "",
            conversation_id=raw["conversation_id"],
            call_id=raw["call_id"],
            idempotency_key=raw["idempotency_key"],
            role_settings=raw["capability_config"],
            raw=raw,
        )

    async def op(self, op: str, /, **fields: object) -> Json:
        """Any host op."""
        if not (path := os.environ.get("CAPMESH_HOST_SOCKET")):
            raise HostError("not_declared", "only a sandboxed server whose manifest has `host_ops` reaches the host")
        request = {**fields, "op": op, "call_token": self.session.raw["call_token"]}
        line = json.dumps(request, ensure_ascii=False, allow_nan=False).encode() + b"\n"
        if len(line) > MAX_LINE_BYTES:
            raise HostError("invalid", f"`{op}` is over {MAX_LINE_BYTES >> 20} MiB")
        try:
            reader, writer = await asyncio.open_unix_connection(path, limit=MAX_LINE_BYTES)
            with closing(writer):
                writer.write(line)
                reply: Json = json.loads(await reader.readuntil())
        except (OSError, EOFError) as error:
            raise HostError("unavailable", f"the host did not answer `{op}`: {error}") from error
        if "error" in reply and "code" in reply:
            raise HostError(reply["code"], reply["error"])
        return reply

    async def settings(self) -> Json:
        """`capconfig.get`: the keys of the manifest's `config`, as they hold for this call, without secrets."""
        return await self.op("capconfig.get")

    async def sql(self, statement: str, *params: object) -> list[Json]:
        """`data.query`: the rows of one statement on the manifest's tables. Write $1, $2 and so on for `params`."""
        return list((await self.op("data.query", sql=statement, params=params))["rows"])

    def collection(self, name: str) -> "Collection":
        return Collection(self, name)


@dataclass(frozen=True)
class Collection:
    """The tenant's JSON documents, whichever subject has stored them. A filter matches those that contain it."""

    call: Call
    name: str

    async def insert(self, doc: Json) -> str:
        """`capstore.insert`: gives the record's id."""
        return str((await self._op("insert", doc=doc))["id"])

    async def find(self, filter: Json | None = None) -> AsyncIterator[Record]:
        """`capstore.query_records`: the oldest first, fetched a page at a time."""
        position: Json = {}
        while True:
            page = await self._op("query_records", filter=filter or {}, limit=PAGE_ROWS, **position)
            for record in page["records"]:
                yield Record(record["id"], record["doc"])
            if not page.get("next"):
                return
            position = {"after": page["next"]}

    async def count(self, filter: Json | None = None) -> int:
        """`capstore.count`"""
        return int((await self._op("count", filter=filter or {}))["count"])

    async def replace(self, record_id: str, doc: Json) -> bool:
        """`capstore.update`: false if there is no such record."""
        return bool((await self._op("update", record_id=record_id, doc=doc))["updated"])

    async def delete(self, record_id: str) -> bool:
        """`capstore.delete_by_id`: false if there is no such record."""
        return bool((await self._op("delete_by_id", record_id=record_id))["deleted"])

    async def delete_where(self, filter: Json) -> int:
        """`capstore.delete`: gives the number of records. The filter {} deletes all."""
        return int((await self._op("delete", filter=filter))["deleted"])

    @asynccontextmanager
    async def lock(self, *keys: str, seconds: int = 60) -> AsyncIterator[None]:
        """`capstore.claim` and `capstore.release`. It does not wait: a key that is held gives the code "conflict"."""
        if not (await self._op("claim", keys=keys, ttl_seconds=seconds))["claimed"]:
            raise HostError("conflict", f"another call holds {', '.join(keys)}")
        try:
            yield
        finally:
            await self._op("release", keys=keys)

    async def _op(self, verb: str, **fields: object) -> Json:
        return await self.call.op(f"capstore.{verb}", collection=self.name, **fields)
