"""A real mesh in a temporary folder, with one capability for each server and one subject who may use them all."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

Json = dict[str, Any]

TENANT = "recall"
SUBJECT = "user:1"
# In seconds. A small machine needs minutes to start every server, or to embed every tool.
PATIENCE = 600


def wait_for(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"waited {PATIENCE} s in vain for {what}")
        time.sleep(0.5)


def environment() -> dict[str, str]:
    """Leaves out the variables that could point capmesh at somebody's own mesh or database."""
    return {name: value for name, value in os.environ.items() if not name.startswith("CAPMESH_")}


class Mesh:
    def __init__(self, binary: Path, state: Path, capabilities: list[str]) -> None:
        self.binary, self.state = binary, state
        self.url = (state / "url").read_text().strip().rstrip("/")
        self.tenant = {
            "tenant": TENANT,
            "roles": {"member": {"capabilities": capabilities}},
            "subjects": {SUBJECT: {"role": "member"}},
        }
        self.apply({})
        self.key = self.run("keys", "create", "--tenant", TENANT, "--subject", SUBJECT).strip()

    def run(self, *arguments: str, stdin: str = "") -> str:
        command = [str(self.binary), *arguments, "--state-dir", str(self.state)]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment(), timeout=PATIENCE)
        if done.returncode != 0:
            raise SystemExit(f"capmesh {' '.join(arguments)} failed: {done.stderr}")
        return done.stdout

    def apply(self, keys: Json) -> None:
        """Applies the tenant file, with these keys added."""
        self.run("apply", "-f", "-", stdin=json.dumps(self.tenant | keys))

    def listing(self) -> tuple[list[Json], list[Json]]:
        """Gives the subject's exposed tools, and the hidden ones."""
        answer = json.loads(self.run("tools", "--tenant", TENANT, "--subject", SUBJECT, "--json"))
        return answer["tools"], answer["hidden_tools"]

    def tools(self, **parameters: str | int) -> Json:
        url = f"{self.url}/api/tools?{urllib.parse.urlencode(parameters)}"
        request = urllib.request.Request(url, headers={"authorization": f"Bearer {self.key}"})
        # The mesh is on loopback, whatever proxy the environment names.
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(request, timeout=PATIENCE) as response:
                answer: Json = json.load(response)
        except urllib.error.HTTPError as error:
            raise SystemExit(f"GET {url} gave {error.code}: {error.read().decode()}") from error
        return answer


def write_capability(parent: Path, server: str, tools: list[Json]) -> str:
    """Gives the capability's id."""
    capability = re.sub(r"[^A-Za-z0-9._-]", "-", server)
    folder = parent / capability
    folder.mkdir(parents=True)
    transport = {"kind": "sandbox_stdio", "command": "/usr/bin/python3", "args": ["/plugin/server.py"]}
    (folder / "manifest.yaml").write_text(json.dumps({"id": capability, "transport": transport}))
    (folder / "tools.json").write_text(json.dumps(tools))
    shutil.copy(Path(__file__).with_name("server.py"), folder)
    return capability


@contextmanager
def start(binary: Path, servers: dict[str, list[Json]]) -> Iterator[Mesh]:
    with tempfile.TemporaryDirectory(prefix="capmesh-recall-") as temporary:
        # Under root, PostgreSQL and the sandboxes run as other users.
        os.chmod(temporary, 0o755)
        state, log = Path(temporary, "state"), Path(temporary, "mesh.log")
        capabilities = [write_capability(state / "capabilities", name, tools) for name, tools in servers.items()]
        command = [str(binary), "up", "--state-dir", str(state), "--no-builtins", "--allow-private", "127.0.0.1"]
        command += ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        with log.open("w") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, env=environment())

        def ready() -> bool:
            if process.poll() is not None:
                raise SystemExit(f"the mesh exited with {process.returncode}:\n{log.read_text()}")
            return (state / "url").exists() and (state / "address").exists()

        try:
            wait_for("the mesh to start", ready)
            yield Mesh(binary, state, capabilities)
        finally:
            process.terminate()
            try:
                process.wait(60)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
