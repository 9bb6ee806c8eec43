"""An agent loop on capmesh: open a session, list its tools, call them, judge the answer.

Reads the visitor's messages from standard input, one a line. See README.md.
"""

import argparse
import json
import os
import sys
import urllib.request
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import grpc
from capmesh.common.v1.common_pb2 import Visitor
from capmesh.registry.v1 import session_pb2 as pb
from capmesh.registry.v1.session_pb2_grpc import SessionServiceStub

Json = dict[str, Any]
MAX_STEPS = 10
TIMEOUT_S = 150


@dataclass
class Model:
    """Any OpenAI-compatible endpoint."""

    url: str
    name: str

    def reply(self, messages: list[Json], tools: list[pb.Tool]) -> Json:
        body: Json = {"model": self.name, "messages": messages}
        if tools:
            body["tools"] = [{"type": "function", "function": function(tool)} for tool in tools]
        request = urllib.request.Request(f"{self.url.rstrip('/')}/chat/completions", json.dumps(body).encode())
        request.add_header("Content-Type", "application/json")
        if key := os.environ.get("OPENAI_API_KEY"):
            request.add_unredirected_header("Authorization", f"Bearer {key}")
        with urllib.request.urlopen(request, timeout=TIMEOUT_S) as response:
            message: Json = json.load(response)["choices"][0]["message"]
        return message


def function(tool: pb.Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": json.loads(tool.input_schema_json)}


class Agent:
    def __init__(self, channel: grpc.Channel, key: str, model: Model, who: pb.OpenSessionRequest) -> None:
        self.mesh = SessionServiceStub(channel)
        self.auth = (("authorization", f"Bearer {key}"),)
        self.model = model
        self.history: list[Json] = []
        self.session = self.mesh.OpenSession(who, metadata=self.auth, timeout=TIMEOUT_S).session_id

    def turn(self, text: str) -> str:
        turn = str(uuid.uuid4())
        self.history.append({"role": "user", "content": text})
        for _ in range(MAX_STEPS):
            # Listed at each step, since a tool vanishes when its allowance is spent.
            view = self.mesh.GetSession(
                pb.GetSessionRequest(session_id=self.session), metadata=self.auth, timeout=TIMEOUT_S
            )
            tools = [tool for tool in view.tools if not tool.app_only]
            system = f"{view.prompt}\n\nToday is {datetime.now(UTC):%A, %Y-%m-%d} (UTC)."
            message = self.model.reply([{"role": "system", "content": system}, *self.history], tools)
            self.history.append(message)

            if calls := message.get("tool_calls"):
                direct = {tool.name for tool in tools if json.loads(tool.meta_json or "{}").get("return_directly")}
                shown = []
                for call in calls:
                    succeeded, result = self.call(call["function"], turn)
                    self.history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
                    if succeeded and call["function"]["name"] in direct:
                        shown.append(result)
                if shown:
                    return "\n".join(shown)
                continue

            answer: str = message.get("content") or ""
            request = pb.JudgeTurnRequest(session_id=self.session, turn_id=turn, answer=answer)
            judged = self.mesh.JudgeTurn(request, metadata=self.auth, timeout=TIMEOUT_S)
            if judged.verdict == pb.VERDICT_OK:
                return answer
            # The visitor never sees an unbacked claim. The model gets the correction, and tries again.
            correction = " ".join(violation.correction for violation in judged.violations)
            print(f"[claim gate] {correction}", file=sys.stderr)
            self.history.append({"role": "user", "content": f"[From the system, not the visitor] {correction}"})
        return "Sorry, I could not finish that."

    def call(self, called: Json, turn: str) -> tuple[bool, str]:
        request = pb.CallToolRequest(
            session_id=self.session, tool=called["name"], arguments_json=called["arguments"], turn_id=turn
        )
        try:
            response = self.mesh.CallTool(request, metadata=self.auth, timeout=TIMEOUT_S)
        except grpc.RpcError as refusal:
            # Bad arguments, a spent allowance, a tool that is gone: the model can act on each of them.
            print(f"[{request.tool}] {refusal.code().name}", file=sys.stderr)
            return False, json.dumps({"ok": False, "error": refusal.details()})
        print(f"[{request.tool}] {pb.Outcome.Name(response.outcome)}", file=sys.stderr)
        parts = json.loads(response.result_json or "{}").get("content", [])
        return response.outcome == pb.OUTCOME_SUCCEEDED, "\n".join(part.get("text", "") for part in parts)

    def close(self) -> None:
        self.mesh.CloseSession(pb.CloseSessionRequest(session_id=self.session), metadata=self.auth, timeout=TIMEOUT_S)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:7400", help="capmesh's gRPC address")
    parser.add_argument("--tenant", required=True)
    parser.add_argument("--subject", required=True, help="such as code:spring")
    parser.add_argument("--email", default="", help="the visitor's address")
    parser.add_argument("--model-url", required=True, help="the part before /chat/completions")
    parser.add_argument("--model", required=True)
    args = parser.parse_args()
    key = os.environ.get("CAPMESH_KEY", "").strip() or sys.exit("set CAPMESH_KEY to a backend or subject key")

    who = pb.OpenSessionRequest(tenant=args.tenant, subject=args.subject, visitor=Visitor(email=args.email))
    with grpc.insecure_channel(args.server) as channel:
        agent = Agent(channel, key, Model(args.model_url, args.model), who)
        try:
            for line in filter(None, map(str.strip, sys.stdin)):
                print(agent.turn(line), flush=True)
        finally:
            agent.close()


if __name__ == "__main__":
    try:
        main()
    except grpc.RpcError as error:
        sys.exit(f"capmesh: {error.code().name}: {error.details()}")
    except OSError as error:
        sys.exit(f"the model's endpoint: {error}")
