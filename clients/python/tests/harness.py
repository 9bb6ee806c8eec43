"""A real mesh, and ways to run a test against it."""

import asyncio
import hashlib
import inspect
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path

TESTS = Path(__file__).parent
REPOSITORY = TESTS.parents[2]
BINARY = Path(os.environ["CAPMESH_BIN"])
CACHE = Path(os.environ["CAPMESH_TOOLS"], "python-client")
PATIENCE_S = 180

for name in os.environ.keys() - {"CAPMESH_BIN", "CAPMESH_TOOLS"}:
    if name.startswith(("CAPMESH_", "OPENAI_", "ANTHROPIC_", "LANGSMITH_", "LANGCHAIN_")):
        del os.environ[name]
os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", no_proxy="127.0.0.1,localhost")


def wait_for(what, condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.05)
    return value


def run(*command, env=None, timeout=PATIENCE_S, **options):
    done = subprocess.run(
        command, env={**os.environ, **(env or {})}, capture_output=True, text=True, timeout=timeout, **options
    )
    assert done.returncode == 0, f"{command}:\n{done.stdout}\n{done.stderr}"
    return done.stdout


def python(*arguments, **options):
    return run(sys.executable, *arguments, **options)


@contextmanager
def running(*command, log, env=None, **options):
    """A process that ends with the block, or with the tests."""
    with open(log, "a") as file:
        process = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *command],
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            **options,
        )
    try:
        yield process
    finally:
        process.terminate()
        process.wait(PATIENCE_S)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", (REPOSITORY / page).read_text(), re.M | re.S)


def cached(name, recipe, install):
    """A folder that `install` fills, kept between runs until `recipe` changes."""
    folder = CACHE / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"
    if not folder.with_suffix(".done").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        install(folder)
        folder.with_suffix(".done").touch()
    return folder


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Mesh:
    def __init__(self, home):
        self.home = home
        self.state = home / "state"
        self.log = home / "mesh.log"
        self.env = {"CAPMESH_STATE_DIR": str(self.state)}
        self.capabilities = self.state / "capabilities"
        self.capabilities.mkdir(parents=True)

    @contextmanager
    def up(self, *flags, command=BINARY, listen="127.0.0.1:0"):
        flags = ["--listen", listen, "--http", "127.0.0.1:0", *flags]
        env = {**self.env, "CAPMESH_SPARES": "0"}
        with running(command, "up", *flags, log=self.log, env=env) as process:

            def ready():
                assert process.poll() is None, self.log.read_text()
                asked = [BINARY, "capabilities", "--json", "--state-dir", self.state]
                listed = subprocess.run(asked, capture_output=True, text=True)
                return listed.returncode == 0 and "STATUS_LOADING" not in listed.stdout

            wait_for("the mesh has loaded its capabilities", ready)
            self.address = (self.state / "address").read_text().strip()
            self.admin_key = (self.state / "admin.key").read_text().strip()
            yield self

    def cli(self, *arguments, **options):
        return run(BINARY, *arguments, env=self.env, **options)


class OnLoop:
    """Drives an object of the async client from a blocking test, so that one test serves both clients."""

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def __init__(self, inner):
        self.inner = inner

    @classmethod
    def wrap(cls, value):
        is_async = type(value).__module__.startswith("capmesh.") and type(value).__name__.startswith("Async")
        return cls(value) if is_async or inspect.ismethod(value) else value

    def __getattr__(self, name):
        return self.wrap(getattr(self.inner, name))

    def __call__(self, *arguments, **options):
        async def call():
            value = self.inner(*(each.inner if isinstance(each, OnLoop) else each for each in arguments), **options)
            if inspect.isasyncgen(value):
                return [each async for each in value]
            return await value if inspect.isawaitable(value) else value

        return self.wrap(asyncio.run_coroutine_threadsafe(call(), self.loop).result(PATIENCE_S))

    def __enter__(self):
        return self.__aenter__()

    def __exit__(self, *raised):
        return self.__aexit__(*raised)
