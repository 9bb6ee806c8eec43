"""Uploads a document, has an agent write a report on it, and downloads the report. See README.md."""

import argparse
import sys
from pathlib import Path
from urllib.parse import quote

from agents import Agent, AgentsException, Runner
from capmesh import CapmeshError, Client
from capmesh.openai_agents import AgentsToolkit
from openai import OpenAIError

REPORT = "report.md"
TASK = "Convert {uri} to Markdown, and read it. Then write a short report on it to /files/{report}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("document", type=Path, help="a PDF, or anything else that markitdown reads")
    parser.add_argument("--out", type=Path, default=Path(REPORT))
    parser.add_argument("--model", help="the SDK's own choice by default")
    args = parser.parse_args()

    # A long document does not flood the model: it gets the start, and a tool to page or search the rest.
    with (
        Client() as mesh,
        AgentsToolkit.open(mesh, tenant="reports", subject="user:1", roles=["analyst"], max_result_bytes=50_000) as kit,
    ):
        uploaded = kit.session.files.upload(args.document)
        agent = Agent(name="Analyst", model=args.model, instructions=kit.prompt, tools=kit.tools)
        print(Runner.run_sync(agent, TASK.format(uri=f"file://{quote(uploaded.path)}", report=REPORT)).final_output)
        kit.session.files.download(REPORT, args.out)


if __name__ == "__main__":
    try:
        main()
    except (CapmeshError, AgentsException, OpenAIError, OSError) as error:
        sys.exit(f"error: {error}")
