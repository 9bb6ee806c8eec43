"""A remote MCP server with one tool, on port 8000."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer

INFO = {"name": "far", "version": "1"}
RESULTS = {
    "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": INFO},
    "tools/list": {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "pong"}]},
}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        result = RESULTS.get(message["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "no such method"}}
        self.send_response(200 if "id" in message else 202)
        self.send_header("content-type", "application/json")
        self.end_headers()
        if "id" in message:
            self.wfile.write(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | reply).encode())


HTTPServer(("", 8000), Handler).serve_forever()
