"""An MCP server on the official SDK. Standard output carries the protocol, so log to standard error."""

from typing import Any

from capmesh_capability import Call
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("@ID@")


@server.tool()
async def greet(name: str, ctx: Context) -> dict[str, Any]:
    """Greet someone by name."""
    call = Call(ctx)
    settings = await call.settings()
    # A collection holds the whole tenant's records, so each says whose it is.
    visits, own = call.collection("visits"), {"subject": call.session.subject}
    await visits.insert({**own, "name": name})
    return {"greeting": f"{settings['greeting']}, {name}!", "visits": await visits.count(own)}


if __name__ == "__main__":
    server.run()
