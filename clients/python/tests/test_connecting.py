"""Finding the mesh, TLS, and the generated stubs."""

import capmesh
import grpc
import pytest
from capmesh import errors
from capmesh.common.v1.errors_pb2 import ErrorReason
from capmesh.registry.v1.access_pb2 import GetOwnKeyRequest, ListTenantsRequest
from capmesh.registry.v1.access_pb2_grpc import AccessServiceStub
from harness import REPOSITORY, Mesh, OnLoop, free_port, python, run


def tenant_of(client):
    with client:
        return client.stub(AccessServiceStub).GetOwnKey(GetOwnKeyRequest()).key.tenant


def test_the_mesh_and_the_key_are_found_as_on_the_command_line(monkeypatch, tmp_path, mesh, tenant, key):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    with pytest.raises(errors.NotConfigured, match="no mesh is running"):
        capmesh.Client()
    monkeypatch.setenv("CAPMESH_STATE_DIR", str(mesh.state))
    assert tenant_of(capmesh.Client()) == ""
    with pytest.raises(errors.NotConfigured, match="empty"):
        capmesh.Client(key="")

    monkeypatch.setenv("CAPMESH_SERVER", mesh.address)
    with pytest.raises(errors.NotConfigured, match="CAPMESH_KEY"):
        capmesh.Client()
    assert tenant_of(capmesh.Client(state_dir=mesh.state)) == ""
    monkeypatch.setenv("CAPMESH_KEY", f"{key}\n")
    assert tenant_of(capmesh.Client()) == tenant
    assert tenant_of(capmesh.Client(f"http://{mesh.address}")) == tenant


def test_the_address_that_a_killed_mesh_has_left_is_not_used(tmp_path, mesh):
    for name, text in {"lock": "", "address": mesh.address, "admin.key": mesh.admin_key}.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(errors.NotConfigured, match="no mesh is running"):
        capmesh.Client(state_dir=tmp_path)


def test_tls_and_the_unix_socket(tmp_path, monkeypatch):
    for name in ("own", "other"):
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=capmesh"
        names = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        run(*command.split(), *names, "-keyout", f"{name}.key", "-out", f"{name}.pem", cwd=tmp_path)
    own, address = tmp_path / "own.pem", f"127.0.0.1:{free_port()}"
    with Mesh(tmp_path).up(
        "--no-builtins", "--tls-cert", own, "--tls-key", tmp_path / "own.key", listen=address
    ) as mesh:
        assert mesh.address.startswith("unix:")
        for kind in (capmesh.Client, OnLoop(capmesh.AsyncClient)):
            with kind(state_dir=mesh.state) as local, kind(address, mesh.admin_key, ca_file=own) as secure:
                assert local.usage(group_by=["day"]) == secure.usage(group_by=["day"]) == []
            with kind(address, mesh.admin_key, ca_file=tmp_path / "other.pem", retries=0) as wary:
                with pytest.raises(errors.Unreachable):
                    wary.usage()
        monkeypatch.setenv("SSL_CERT_FILE", str(own))
        assert tenant_of(capmesh.Client(f"https://{address}", mesh.admin_key)) == ""


def test_a_wrong_key_is_refused(flavour, mesh):
    with flavour("Client")(mesh.address, "wrong") as client, pytest.raises(errors.Unauthenticated):
        client.open_session()


def test_each_reason_has_a_class_and_a_newer_one_is_a_plain_refusal():
    reasons = {name.removeprefix("ERROR_REASON_") for name in ErrorReason.keys()} - {"UNSPECIFIED"}
    assert {reason: type(errors.refusal(reason, "")).__name__ for reason in reasons} == {
        reason: reason.title().replace("_", "") for reason in reasons
    }
    newer = errors.refusal("NEWER", "no")
    assert (type(newer), str(newer)) == (errors.Refusal, "NEWER: no")


def test_the_error_of_a_raw_stub_can_be_typed(mesh, key):
    with capmesh.Client(mesh.address, key) as client, pytest.raises(grpc.RpcError) as raised:
        client.stub(AccessServiceStub).ListTenants(ListTenantsRequest(), metadata=[("x-request-id", "1")])
    assert isinstance(errors.from_rpc_error(raised.value), errors.PermissionDenied)


def test_code_with_stubs_of_its_own_goes_on_working(tmp_path, mesh, key):
    protos = ["capmesh/common/v1/common.proto", "capmesh/registry/v1/session.proto"]
    protoc = ["-m", "grpc_tools.protoc", "--python_out=.", "--grpc_python_out=.", f"-I{REPOSITORY / 'proto'}"]
    python(*protoc, *protos, cwd=tmp_path)
    (tmp_path / "old.py").write_text(f"""
import grpc
from capmesh.registry.v1 import session_pb2, session_pb2_grpc
stub = session_pb2_grpc.SessionServiceStub(grpc.insecure_channel("{mesh.address}"))
opened = stub.OpenSession(session_pb2.OpenSessionRequest(), metadata=[("authorization", "Bearer {key}")])
from capmesh import Client
print("echo" in [tool.name for tool in Client("{mesh.address}", "{key}").resume_session(opened.session_id).tools])
""")
    assert python(tmp_path / "old.py") == "True\n"


def test_the_client_imports_no_framework():
    code = "import capmesh, sys; print({'openai', 'agents', 'anthropic', 'langchain_core', 'mcp'} & set(sys.modules))"
    assert python("-c", code) == "set()\n"
