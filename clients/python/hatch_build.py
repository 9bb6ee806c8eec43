"""Adds two generated parts to the wheel: the gRPC stubs, and the blocking twin of `capmesh/_async`."""

import os
import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# `_io.py` has both forms of whatever differs by more than these words.
TO_BLOCKING = [
    (r"\b(async|await) ", ""),
    (r"\bAsync(?=[A-Z])", ""),
    (r"\basync_", ""),
    (r"\b__a(enter|exit)__", r"__\1__"),
    (r"\baclosing\b", "closing"),
]


def write_stubs(protos: Path, out: Path) -> None:
    files = sorted(str(path.relative_to(protos)) for path in protos.glob("capmesh/**/*.proto"))
    if not files:
        raise FileNotFoundError(f"{protos} has no protos: build from a checkout of capmesh, or from the sdist")
    outputs = [f"--python_out={out}", f"--grpc_python_out={out}"]
    outputs += [f"--mypy_out=quiet:{out}", f"--mypy_grpc_out=quiet:{out}"]
    # protoc finds mypy-protobuf's plugins on PATH.
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *files]
    subprocess.run(command, cwd=protos, env={**os.environ, "PATH": path}, check=True)
    for folder in list(out.glob("capmesh/*/**/")):
        (folder / "__init__.py").touch()


def write_blocking(source: Path, out: Path) -> None:
    out.mkdir(parents=True)
    for file in source.glob("*.py"):
        text = file.read_text(encoding="utf-8")
        for pattern, replacement in TO_BLOCKING:
            text = re.sub(pattern, replacement, text)
        (out / file.name).write_text(f"{text}\n# Generated from _async/{file.name}.\n", encoding="utf-8")


class Generate(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            raise RuntimeError("capmesh has generated parts, so it cannot be installed as editable: leave out -e")
        self.scratch = TemporaryDirectory()
        root, out = Path(self.root), Path(self.scratch.name)
        in_sdist = root / "proto"
        write_stubs(in_sdist if in_sdist.is_dir() else root.parent.parent / "proto", out)
        write_blocking(root / "src/capmesh/_async", out / "capmesh/_sync")
        build_data["force_include"][str(out / "capmesh")] = "capmesh"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
