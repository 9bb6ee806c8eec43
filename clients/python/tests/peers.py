"""What stands beside the mesh in a test, all on loopback: a model, an OAuth issuer, and a proxy that breaks."""

import json
import select
import socket
import socketserver
import threading
import urllib.error
import urllib.request
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


class Served:
    def __enter__(self):
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *raised):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.dumps(self.server.post(self.path, self.rfile.read(int(self.headers["content-length"])))).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.send_response(302)
        self.send_header("location", self.server.redirect(query(self.path)))
        self.end_headers()

    def log_message(self, *arguments):
        pass


def query(url):
    return dict(parse_qsl(urlsplit(url).query))


class Model(Served, ThreadingHTTPServer):
    """Speaks Chat Completions, Responses and Messages.

    A step of its script is a text, a (tool, arguments) pair, or a function from the request to either. Like some local
    models, it gives every call the same id, unless `same_ids` is off.
    """

    def __init__(self, *script, same_ids=True):
        super().__init__(("127.0.0.1", 0), Handler)
        self.script, self.requests, self.same_ids = list(script), [], same_ids

    @property
    def env(self):
        return {"OPENAI_BASE_URL": f"{self.url}/v1", "OPENAI_API_KEY": "none"}

    def post(self, path, body):
        self.requests.append(json.loads(body))
        step = self.script.pop(0)
        step = step(self.requests[-1]) if callable(step) else step
        text, (name, arguments) = (step, (None, None)) if isinstance(step, str) else (None, step)
        id = "call_0" if self.same_ids else f"call_{uuid.uuid4().hex}"
        function = {"name": name, "arguments": json.dumps(arguments)}
        common = {"id": f"answer_{len(self.requests)}", "model": "scripted"}
        if path == "/v1/chat/completions":
            calls = [{"id": id, "type": "function", "function": function}] if name else None
            message = {"role": "assistant", "content": text, "tool_calls": calls}
            return {**common, "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}
        if path == "/v1/responses":
            content = [{"type": "output_text", "text": text, "annotations": []}]
            said = {"type": "message", "role": "assistant", "content": content}
            item = {"type": "function_call", "call_id": id, **function} if name else said
            output = [{**item, "id": f"item_{len(self.requests)}", "status": "completed"}]
            return {**common, "object": "response", "status": "completed", "output": output}
        block = {"type": "tool_use", "id": id, "name": name, "input": arguments}
        content = [block if name else {"type": "text", "text": text}]
        usage = {"input_tokens": 1, "output_tokens": 1}
        return {**common, "type": "message", "role": "assistant", "content": content, "usage": usage}

    def offered(self):
        """The first request's tools, by name."""
        tools = [tool.get("function", tool) for tool in self.requests[0]["tools"]]
        return {tool["name"]: tool for tool in tools}

    def heard(self):
        """The tool results in the latest request."""
        found = []
        for item in self.requests[-1].get("messages") or self.requests[-1]["input"]:
            if item.get("role") == "tool" or item.get("type") == "function_call_output":
                found.append(item.get("content") or item["output"])
            elif item.get("role") == "user" and isinstance(item["content"], list):
                found += [block["content"] for block in item["content"] if block["type"] == "tool_result"]
        return [each[0]["text"] if isinstance(each, list) and len(each) == 1 else each for each in found]


class Issuer(Served, ThreadingHTTPServer):
    """Signs everybody in without asking."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)

    def redirect(self, asked):
        return f"{asked['redirect_uri']}?{urlencode({'code': 'granted', 'state': asked['state']})}"

    def post(self, path, body):
        return {"access_token": uuid.uuid4().hex, "token_type": "Bearer", "expires_in": 3600}

    def sign_in(self, link):
        """Follows a link by way of this issuer and the gateway, and gives the URL that the gateway leads to."""

        class Stop(urllib.request.HTTPRedirectHandler):
            def redirect_request(self, *arguments):
                return None

        assert link.startswith(self.url)
        for _ in range(2):
            try:
                raise AssertionError(urllib.request.build_opener(Stop).open(link, timeout=60).read())
            except urllib.error.HTTPError as redirect:
                link = redirect.headers["location"]
        return link


class Proxy(Served, socketserver.ThreadingTCPServer):
    """Passes bytes on. Once the mesh sends those in `cut_at`, it drops them and the connection, `cuts` times.

    With `silently`, such a connection stays open and passes nothing more.
    """

    daemon_threads = True

    def __init__(self, mesh_address):
        super().__init__(("127.0.0.1", 0), None)
        self.upstream = ("127.0.0.1", int(mesh_address.rpartition(":")[2]))
        self.cut_at, self.cuts, self.silently = b"", 0, False

    def finish_request(self, client, address):
        with socket.create_connection(self.upstream) as mesh, suppress(ConnectionError):
            while True:
                for source in select.select([client, mesh], [], [])[0]:
                    if not (chunk := source.recv(1 << 20)):
                        return
                    if source is mesh and self.cuts and self.cut_at in chunk:
                        self.cuts -= 1
                        while self.silently and client.recv(1 << 20):
                            pass
                        return
                    (client if source is mesh else mesh).sendall(chunk)
