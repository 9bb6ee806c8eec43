"""The helper for capabilities and its template, in real sandboxes that have only the official SDK."""

import shutil

import pytest
from harness import REPOSITORY, TESTS, cached, run

TEMPLATE = REPOSITORY / "cli/templates/python-sdk"


def install(folder):
    run("/usr/bin/python3", "-m", "venv", folder / "venv")
    run(folder / "venv/bin/pip", "install", "-qr", TEMPLATE / "requirements.txt")


@pytest.fixture(scope="module", autouse=True)
def capabilities(mesh):
    packages = cached("sdk", (TEMPLATE / "requirements.txt").read_text(), install)
    assert not list(packages.glob("venv/lib/*/site-packages/grpc"))
    for id, source in {"greeter": None, "office": TESTS / "office"}.items():
        mesh.cli("new", mesh.capabilities / id, "--with-sdk")
        folder = shutil.copytree(packages, mesh.capabilities / id, symlinks=True, dirs_exist_ok=True)
        for name in ("manifest.yaml", "server.py") if source else ():
            (folder / name).write_text((source / name).read_text().replace("@ID@", id))
        mesh.cli("check", "--strict", folder)
    mesh.cli("reload")
    yield
    for id in ("greeter", "office"):
        shutil.rmtree(mesh.capabilities / id)
    mesh.cli("reload")


def test_the_template_reads_a_setting_and_stores_for_each_subject(admin, tenant):
    roles, settings = {"member": {"capabilities": ["greeter"]}}, {"greeter": {"config": {"greeting": "Hi"}}}
    admin.apply({"tenant": tenant, "roles": roles, "capabilities": settings})

    def greet(subject):
        return admin.open_session(tenant=tenant, subject=subject, roles=["member"]).call(
            "greeter_greet", {"name": "you"}
        )

    greeted = [greet(subject).data for subject in ("user:1", "user:1", "user:2")]
    assert greeted == [{"greeting": "Hi, you!", "visits": visits} for visits in (1, 2, 1)]


def test_the_helper_gives_the_session_storage_locks_and_sql(admin, tenant):
    session = admin.open_session(tenant=tenant, subject="user:1", conversation_id="chat")
    who = session.call("office_who", idempotency_key="once")
    known = {"tenant": tenant, "subject": "user:1", "conversation_id": "chat", "role_settings": {"floor": 3}}
    assert who.data == {**known, "call_id": who.call_id, "idempotency_key": "once"}

    expected = {"found": list(range(105)), "replaced": True, "exact": [str(2**70)], "deleted": [True, False, 52]}
    assert session.call("office_documents").data == {**expected, "left": 52}
    assert session.call("office_locks").data == {"sql": [{"title": "anvil"}]}
    assert [session.call("office_try_lock", {"key": key}).text for key in ("a", "kept")] == ["locked", "conflict"]
    refused = session.call("office_undeclared")
    assert refused.outcome == "failed" and "not_declared" in refused.text


def test_a_tools_question_is_answered_in_a_call_and_in_the_background(session):
    def answers(asked):
        assert asked.outcome == "input_required"
        return {name: {"action": "accept", "content": {"colour": "red"}} for name in asked.raw["inputRequests"]}

    asked = session.call("office_paint")
    again = session.call("office_paint", input_responses=answers(asked), request_state=asked.raw.get("requestState"))
    assert again.data == {"painted": "red"}

    call_id = session.start("office_paint").call_id
    session.resume(call_id, answers(session.wait(call_id)))
    assert session.wait(call_id).data == {"painted": "red"}
