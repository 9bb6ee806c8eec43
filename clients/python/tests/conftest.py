import json
import shutil
import uuid

import capmesh
import pytest
from harness import REPOSITORY, TESTS, Mesh, OnLoop
from peers import Issuer


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker gets the tests on the shared mesh, and the other those that start their own."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("shared" if "mesh" in item.fixturenames else "own"))


@pytest.fixture(scope="session")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="session")
def mesh(tmp_path_factory, issuer):
    """It has the built-ins, `notes.keep`, `lab`, and `inbox`, which needs a grant and an account."""
    mesh = Mesh(tmp_path_factory.mktemp("mesh"))
    shutil.copytree(REPOSITORY / "capabilities/examples/notes", mesh.capabilities / "notes")
    shutil.copytree(TESTS / "lab", mesh.capabilities / "lab")
    inbox = shutil.copytree(REPOSITORY / "cli/templates/python", mesh.capabilities / "inbox")
    auth = {"kind": "oauth", "authorization_url": f"{issuer.url}/authorize", "token_url": f"{issuer.url}/token"}
    transport = {"kind": "sandbox_stdio", "command": "python3", "args": ["/plugin/server.py"]}
    transport |= {"auth": auth, "env": {"TOKEN": "{access_token}"}}
    (inbox / "manifest.yaml").write_text(json.dumps({"id": "inbox", "transport": transport}))
    with mesh.up():
        yield mesh


@pytest.fixture(scope="session")
def admin(mesh):
    with capmesh.Client(state_dir=mesh.state) as admin:
        yield admin


@pytest.fixture
def tenant(admin):
    """A new one for each test."""
    name = f"t{uuid.uuid4().hex[:12]}"
    roles = {"writer": {"capabilities": ["notes.keep"]}, "reader": {"capabilities": ["inbox"]}}
    admin.apply({"tenant": name, "roles": roles, "capabilities": {"inbox": {"config": {"oauth_client_id": "ours"}}}})
    return name


@pytest.fixture
def key(admin, tenant):
    return admin.create_key("backend", tenant=tenant).secret


@pytest.fixture(params=["sync", "async"])
def flavour(request):
    """Gives a class by its blocking name: that class, or its async twin on a loop."""

    def find(name, module=capmesh):
        return getattr(module, name) if request.param == "sync" else OnLoop(getattr(module, f"Async{name}"))

    find.is_async = request.param == "async"
    return find


@pytest.fixture
def client(flavour, mesh, key):
    with flavour("Client")(mesh.address, key) as client:
        yield client


@pytest.fixture
def session(client):
    with client.open_session(subject="user:1", roles=["writer"]) as session:
        yield session
