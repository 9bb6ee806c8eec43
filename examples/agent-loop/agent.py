"""An agent loop on capmesh: open a session, list its tools, call them, judge the answer.

Reads the visitor's messages from standard input, one a line. See README.md.
"""

import argparse
import os
import sys
from datetime import UTC, datetime
from typing import Any

import openai
from capmesh import CapmeshError, Client, OpenAIChatToolkit, ToolCall, Visitor

MAX_STEPS = 10


class Agent:
    def __init__(self, toolkit: OpenAIChatToolkit, models: openai.OpenAI, model: str) -> None:
        self.toolkit = toolkit
        self.models = models
        self.model = model
        self.history: list[Any] = []

    def turn(self, text: str) -> str:
        self.toolkit.new_turn()
        self.history.append({"role": "user", "content": text})
        for _ in range(MAX_STEPS):
            system = f"{self.toolkit.prompt}\n\nToday is {datetime.now(UTC):%A, %Y-%m-%d} (UTC)."
            completion = self.models.chat.completions.create(
                model=self.model,
                messages=[{"role": "system", "content": system}, *self.history],
                tools=self.toolkit.tools or openai.omit,
            )
            message = completion.choices[0].message
            self.history.append(message)

            if asked := [call for call in message.tool_calls or [] if call.type == "function"]:
                if shown := self.run(
                    [ToolCall(each.function.name, each.function.arguments, each.id) for each in asked]
                ):
                    return shown
            elif judgement := self.toolkit.judge(message.content or ""):
                return message.content or ""
            else:
                # The visitor never sees an unbacked claim. The model gets the correction, and tries again.
                print(f"[claim gate] {judgement.correction}", file=sys.stderr)
                correction = f"[From the system, not the visitor] {judgement.correction}"
                self.history.append({"role": "user", "content": correction})
        return "Sorry, I could not finish that."

    def run(self, calls: list[ToolCall]) -> str:
        """Gives the results that are for the visitor, and end the turn. Without those, `toolkit.answer` would do."""
        direct = {tool.name for tool in self.toolkit.listing if tool.meta.get("return_directly")}
        shown = []
        for call, reply in zip(calls, self.toolkit.run(calls), strict=True):
            print(f"[{call.name}] {reply.result.outcome if reply.result else reply.text}", file=sys.stderr)
            self.history.append({"role": "tool", "tool_call_id": call.id, "content": reply.text})
            if call.name in direct and reply.result and reply.result.ok:
                shown.append(reply.text)
        return "\n".join(shown)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenant", required=True)
    parser.add_argument("--subject", required=True, help="such as code:spring")
    parser.add_argument("--email", default="", help="the visitor's address")
    parser.add_argument("--model-url", help="the part before /chat/completions; OpenAI's by default")
    parser.add_argument("--model", required=True)
    args = parser.parse_args()

    # A local model needs no key, but the SDK wants one.
    models = openai.OpenAI(base_url=args.model_url, api_key=os.environ.get("OPENAI_API_KEY") or "none")
    visitor = Visitor(email=args.email)
    with (
        Client() as mesh,
        OpenAIChatToolkit.open(mesh, tenant=args.tenant, subject=args.subject, visitor=visitor) as kit,
    ):
        agent = Agent(kit, models, args.model)
        for line in filter(None, map(str.strip, sys.stdin)):
            print(agent.turn(line), flush=True)


if __name__ == "__main__":
    try:
        main()
    except CapmeshError as error:
        sys.exit(f"capmesh: {error}")
    except openai.OpenAIError as error:
        sys.exit(f"the model's endpoint: {error}")
