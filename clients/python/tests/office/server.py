"""On the official SDK and the capability helper: the helper's methods, and a question."""

from typing import Annotated, Any

from capmesh_capability import Call, HostError
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel

server = MCPServer("office")


class Colour(BaseModel):
    colour: str


def ask_colour() -> Elicit[Colour]:
    return Elicit("Which colour?", Colour)


@server.tool()
def paint(chosen: Annotated[Colour, Resolve(ask_colour)]) -> dict[str, Any]:
    return {"painted": chosen.colour}


@server.tool()
async def who(ctx: Context) -> dict[str, Any]:
    session = Call(ctx).session
    return {name: value for name, value in vars(session).items() if name != "raw"}


@server.tool()
async def documents(ctx: Context) -> dict[str, Any]:
    rows = Call(ctx).collection("rows")
    ids = [await rows.insert({"n": n, "odd": n % 2 == 1}) for n in range(105)]
    return {
        "found": [record.doc["n"] async for record in rows.find()],
        "replaced": await rows.replace(ids[0], {"n": 2**70}),
        "exact": [str(record.doc["n"]) async for record in rows.find({"n": 2**70})],
        "deleted": [await rows.delete(ids[0]), await rows.delete(ids[0]), await rows.delete_where({"odd": True})],
        "left": await rows.count(),
    }


@server.tool()
async def locks(ctx: Context) -> dict[str, Any]:
    call = Call(ctx)
    rows = call.collection("rows")
    async with rows.lock("a"):
        pass
    await call.op("capstore.claim", collection="rows", key="kept")
    return {"sql": await call.sql("INSERT INTO items (title) VALUES ($1) RETURNING title", "anvil")}


@server.tool()
async def try_lock(key: str, ctx: Context) -> str:
    try:
        async with Call(ctx).collection("rows").lock(key):
            return "locked"
    except HostError as error:
        return error.code


@server.tool()
async def undeclared(ctx: Context) -> dict[str, Any]:
    return await Call(ctx).op("owner.meta", field="email")


server.run()
