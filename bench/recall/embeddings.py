"""An OpenAI-compatible /v1/embeddings on loopback, which runs all-MiniLM-L6-v2 on the CPU."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

# The type check runs without the model's packages.
import numpy  # type: ignore[import-not-found, unused-ignore]
import onnxruntime  # type: ignore[import-not-found, import-untyped, unused-ignore]
from huggingface_hub import hf_hub_download  # type: ignore[import-not-found, unused-ignore]
from tokenizers import Tokenizer, Truncation  # type: ignore[import-not-found, unused-ignore]

MODEL = "Xenova/all-MiniLM-L6-v2"
# Where sentence-transformers cuts this model's input.
MAX_TOKENS = 256


class Model:
    def __init__(self) -> None:
        onnxruntime.disable_telemetry_events()
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        tokenizer.padding = None
        tokenizer.truncation = Truncation(MAX_TOKENS)
        self.tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        # The mesh shares the machine.
        options.intra_op_num_threads = 1
        path = hf_hub_download(MODEL, "onnx/model.onnx")
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

    def embed(self, text: str) -> tuple[list[float], int]:
        """Gives the normalised mean of the tokens' vectors, and the number of tokens."""
        ids = numpy.array([self.tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        mean = self.session.run(None, inputs)[0][0].mean(axis=0)
        return (mean / numpy.linalg.norm(mean)).tolist(), ids.size

    def answer(self, request: dict[str, Any]) -> dict[str, Any]:
        texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
        results = [self.embed(text) for text in texts]
        tokens = sum(count for _, count in results)
        return {
            "object": "list",
            "model": MODEL,
            "data": [{"object": "embedding", "index": i, "embedding": vector} for i, (vector, _) in enumerate(results)],
            "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
        }


@contextmanager
def serve(model: Model) -> Iterator[str]:
    """Gives the API's base URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            if self.path != "/v1/embeddings":
                self.send_error(404)
                return
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            body = json.dumps(model.answer(request)).encode()
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
            """Only errors are logged."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
