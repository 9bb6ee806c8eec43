"""Measures tool search and schema conversion on a real mesh.

Each step of a task is searched for, and the five best tools are kept. Recall is the share of all tasks' needed tools
that are among their task's results.
"""

import argparse
import json
import math
from pathlib import Path

import embeddings
from mesh import Json, Mesh, start, wait_for

LIMIT = 5
DIALECTS = ["openai", "anthropic", "gemini"]


def recall(mesh: Mesh, tasks: list[Json], with_embeddings: bool) -> str:
    found = needed = 0
    for task in tasks:
        results: set[str] = set()
        for step in task["steps"]:
            answer = mesh.tools(query=step, limit=LIMIT)
            if answer["used_embeddings"] != with_embeddings:
                raise SystemExit(f"used_embeddings is {answer['used_embeddings']} for {step!r}")
            # A task names a tool without its server, so any server's tool of that name counts.
            results.update(tool["declared_name"] for tool in answer["tools"])
        found += len(results.intersection(task["tools"]))
        needed += len(set(task["tools"]))
    share = found / needed
    return f"{share:.3f} ({found} of {needed}, standard error {math.sqrt(share * (1 - share) / needed):.2f})"


def strict_share(mesh: Mesh, dialect: str, expected: int) -> str:
    tools = mesh.tools(dialect=dialect)["tools"]
    if len(tools) != expected:
        raise SystemExit(f"the mesh lists {len(tools)} of {expected} tools for {dialect}")
    strict = sum(tool.get("strict") is True for tool in tools)
    return f"{strict / len(tools):.3f} ({strict} of {len(tools)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data",
        type=Path,
        help='a folder with servers.json, {SERVER: [MCP tool]}, and tasks.json, [{"steps": [TEXT], "tools": [NAME]}]',
    )
    parser.add_argument("capmesh", type=Path, help="the capmesh binary")
    arguments = parser.parse_args()
    if not arguments.capmesh.is_file():
        parser.error(f"{arguments.capmesh} is not a file")
    try:
        servers = json.loads((arguments.data / "servers.json").read_bytes())
        tasks = json.loads((arguments.data / "tasks.json").read_bytes())
    except (OSError, ValueError) as error:
        parser.error(f"cannot read the data: {error}")
    count = sum(len(tools) for tools in servers.values())
    print(f"{count} tools of {len(servers)} servers, {len(tasks)} tasks", flush=True)

    with start(arguments.capmesh.resolve(), servers) as mesh:
        wait_for(f"all {count} tools to be known", lambda: sum(map(len, mesh.listing())) == count)
        listed, hidden = mesh.listing()
        for tool in hidden:
            print(f"hidden, so never found: {json.dumps(tool)}")
        for dialect in DIALECTS:
            print(f"strict for {dialect}: {strict_share(mesh, dialect, len(listed))}", flush=True)
        print(f"recall without a model: {recall(mesh, tasks, with_embeddings=False)}", flush=True)

        with embeddings.serve(embeddings.Model()) as url:
            mesh.apply({"connectors": {"embeddings": {"kind": "openai", "url": url, "model": embeddings.MODEL}}})
            # The first search starts the embedding of the tools, in the background.
            wait_for("the tools to be embedded", lambda: mesh.tools(query="tool", limit=1)["used_embeddings"])
            print(f"recall with {embeddings.MODEL}: {recall(mesh, tasks, with_embeddings=True)}")


if __name__ == "__main__":
    main()
