"""The code in the READMEs and the guide, run as it stands."""

import json
import os
import sys

import capmesh
import pytest
from harness import BINARY, REPOSITORY, Mesh, blocks, python, run, wait_for
from peers import Model


@pytest.fixture(scope="module")
def dev_up(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("dev")).up(command=REPOSITORY / "dev") as mesh:
        wait_for("the demo tenant is applied", lambda: "The mesh is up" in mesh.log.read_text())
        yield mesh


def notes(mesh, subject):
    with capmesh.Client(state_dir=mesh.state) as admin:
        listed = admin.open_session(tenant="demo", subject=subject).call("note_list")
    return [note["text"] for note in listed.data["notes"]]


def test_the_first_example_of_the_readme_runs_an_agent(dev_up, tmp_path):
    with Model(("note_add", {"text": "Buy milk"}), "I've saved it.", same_ids=False) as model:
        shown = python("-c", blocks("README.md", "python")[0], env=dev_up.env | model.env, cwd=tmp_path)
    assert shown == "I've saved it.\n"
    assert notes(dev_up, "code:spring") == ["Buy milk"]
    assert model.offered()["note_add"]["strict"] and "keep notes" in model.requests[0]["instructions"]


def test_the_readmes_example_holds_back_a_false_claim(dev_up, tmp_path):
    with Model("I've saved it.") as model:
        shown = python("-c", blocks("README.md", "python")[0], env=dev_up.env | model.env, cwd=tmp_path)
    assert shown.strip() and shown != "I've saved it.\n"


def test_the_clients_manual_runs_from_top_to_bottom(dev_up, tmp_path):
    (tmp_path / "quarter.pdf").write_bytes(b"%PDF")
    # The last block is a capability's server, which test_capability.py has in full.
    code = "\n".join(blocks("clients/python/README.md", "python")[:-1])
    with Model(*[("note_list", {}), "There is one."] * 3, same_ids=False) as model:
        shown = python("-c", code, env=dev_up.env | model.env, cwd=tmp_path)
    assert not model.script and shown.count("There is one.") == 3
    assert "Buy milk" in json.dumps(model.heard())
    assert (tmp_path / "copy.pdf").read_bytes() == b"%PDF"


def test_the_backend_guide_prints_what_it_says(tmp_path):
    guide = "docs/guides/integrate-a-backend.md"
    code = "\n".join(blocks(guide, "python"))
    (tmp_path / "backend.py").write_text(code)
    script = f"trap 'kill $MESH; wait' EXIT\n{blocks(guide, 'sh')[0]}\n{sys.executable} backend.py"
    shown = run("bash", "-euc", script, env={"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}, cwd=tmp_path)
    said = [line.partition("  # ")[2] for line in code.splitlines() if "print(" in line]
    assert len(said) > 3 and shown.splitlines()[-len(said) :] == said
