"""Onboarding, approvals, accounts and billing."""

import base64
import json
from datetime import UTC, date, datetime, timedelta

import pytest
from capmesh import errors
from peers import query

EVERY_KEY = {
    "owner": {"full_name": "Acme", "email": "sales@acme.example", "timezone": "Europe/Berlin"},
    "capabilities": {"notes.keep": {"enabled": True, "config": {"max_length": 2**7}}},
    "connectors": {"calendar": {"kind": "builtin"}},
    "roles": {
        "guest": {
            "capabilities": ["notes.keep"],
            "permissions": [],
            "issued_by": [],
            "corpus_scope": {"granted": ["wiki://**"], "published_only": True},
        }
    },
    "subjects": {
        "code:a": {"role": "guest", "deny": ["note_delete"], "config": {"notes.keep": {"max_notes": 3}}},
        "user:b": {"roles": ["guest"], "oauth_sub": "b"},
    },
    "rules": [
        {"tool": "lab/echo", "roles": ["guest"], "set": {"self": 7, "config": "subject"}},
        {"tool": "lab", "redact": ["email", {"pattern": "sk-[a-z]+"}]},
        {"name": "short", "tool": "lab/big", "when": "args.size > 5", "then": "deny", "message": "Too long."},
    ],
    "costs": {"lab": 2},
    "budgets": [{"name": "monthly", "credits": 100, "window": "month", "scope": "subject"}],
    "record": {"arguments": True, "ttl": "2d"},
    "webhooks": [],
}


@pytest.fixture
def operator(flavour, mesh):
    with flavour("Client")(state_dir=mesh.state) as operator:
        yield operator


def test_a_mapping_means_what_the_same_tenant_file_means(operator, mesh, tenant):
    file = {"tenant": tenant, **EVERY_KEY}

    def by_cli():
        return json.loads(mesh.cli("apply", "-f", "-", "--dry-run", "--prune", "--json", input=json.dumps(file)))

    expected = by_cli()["changes"]
    assert "set connector calendar" in expected
    assert operator.apply(file, dry_run=True, prune=True) == expected
    assert operator.apply(file, prune=True) == expected
    assert by_cli()["changes"] == []
    assert operator.apply(file | {"record": {"arguments": True, "ttl": timedelta(days=2)}}) == []


def test_plans_and_webhooks_are_read_too(admin, mesh):
    secret = "whsec_" + base64.b64encode(bytes(24)).decode()
    plans = {"free": {key: EVERY_KEY[key] for key in ("capabilities", "roles", "rules", "costs", "budgets", "record")}}
    file = {"tenant": "*", "plans": plans, "webhooks": [{"url": "https://hooks.example/in", "secret": secret}]}
    expected = json.loads(mesh.cli("apply", "-f", "-", "--dry-run", "--json", input=json.dumps(file)))["changes"]
    assert expected and admin.apply(file, dry_run=True) == expected


@pytest.mark.parametrize(
    ("contents", "problem"),
    [
        ({"subjects": {"user:1": {"denny": []}}}, "/subjects/user:1/denny: unknown key"),
        ({"subjects": {"user:1": {"deny": None}}}, "/subjects/user:1/deny: has no value"),
        ({"subjects": {"user:1": {"deny": "lab"}}}, "/subjects/user:1/deny: must be a list"),
        ({"subjects": {"user:1": {"role": "a", "roles": []}}}, "not both"),
        ({"rules": [{"tool": "lab", "roles": []}]}, "/rules/0/roles: names no role"),
        ({"budgets": [{"name": "all"}]}, "/budgets/0/credits: is required"),
        ({"record": {"ttl": "soon"}}, "/record/ttl: must be"),
        ({"costs": {"lab": -1}}, "costs"),
        ({"prune": True}, "/prune: unknown key"),
    ],
)
def test_a_mapping_of_the_wrong_shape_is_refused_with_its_place(admin, contents, problem):
    with pytest.raises(ValueError, match=problem):
        admin.apply({"tenant": "acme", **contents})


def test_the_mesh_names_the_fields_that_it_refuses(operator, tenant):
    with pytest.raises(errors.InvalidInput) as raised:
        operator.apply({"tenant": tenant, "capabilities": {"notes.keep": {"config": {"max_length": 0}}}})
    assert [field for field, _ in raised.value.violations] == ["/capabilities/notes.keep/config/max_length"]


def test_a_key_works_until_it_is_revoked(flavour, operator, mesh, tenant):
    made = operator.create_key("backend", tenant=tenant, label="web")
    with flavour("Client")(mesh.address, made.secret) as client:
        session = client.open_session(subject="user:1")
        assert client.close_sessions(tenant=tenant, subject="user:1") == 1
        with pytest.raises(errors.SessionExpired):
            session.call("count")
        operator.revoke_key(made.key.id)
        with pytest.raises(errors.Unauthenticated):
            client.open_session()


def test_a_call_waits_for_a_decision(client, session, operator, tenant):
    first, second = session.call("refund"), session.call("refund")
    assert (first.outcome, first.done, session.wait(first.call_id, timeout=0).outcome) == ("pending", False, "pending")
    assert [each.call_id for each in operator.approvals.list(tenant=tenant)] == [second.call_id, first.call_id]
    with pytest.raises(errors.PermissionDenied):
        client.approvals.approve(first.call_id, user_id="7")

    assert operator.approvals.approve(first.call_id, user_id="7").data == {"runs": 1}
    assert operator.approvals.get(first.call_id).decider.user_id == "7"
    assert session.wait(first.call_id).data == {"runs": 1}
    operator.approvals.deny(second.call_id, note="Too late.")
    denied = session.wait(second.call_id)
    assert (denied.outcome, denied.code, "Too late." in denied.message) == ("conflict", "approval_denied", True)
    assert (operator.approvals.list(tenant=tenant), len(operator.approvals.list(tenant=tenant, decided=True))) == (
        [],
        2,
    )


def test_an_account_is_connected_by_way_of_the_application(client, issuer):
    session = client.open_session(subject="user:1", roles=["reader"])
    with pytest.raises(errors.AuthRequired) as raised:
        session.call("inbox_greet", {"name": "you"})
    assert raised.value.capability_id == "inbox"
    assert session.connect_link("inbox").startswith(issuer.url)

    link = client.connections.start("inbox", subject="user:1", return_url=f"{issuer.url}/back")
    assert client.connections.confirm(query(issuer.sign_in(link))["confirmation"], subject="user:1").usable
    assert session.call("inbox_greet", {"name": "you"}).ok
    assert [each.subject for each in client.connections.list()] == ["user:1"]
    client.connections.delete("inbox", subject="user:1")
    assert client.connections.list() == []


def test_calls_and_charges_spend_a_budget_and_show_in_usage(admin, client, session, tenant):
    admin.apply({"tenant": tenant, "costs": {"lab": 2}, "budgets": [{"name": "all", "credits": 10}]})
    session.call("count")
    for _ in range(2):
        assert [each.remaining for each in session.charge(7, idempotency_key="turn-1")] == [1]
    with pytest.raises(errors.QuotaExhausted) as raised:
        session.call("count")
    assert raised.value.budget == "all"
    assert [each.used for each in session.budgets() + client.budgets(subject="user:1")] == [9, 9]

    rows = client.usage(first_day=datetime.now(UTC).date() - timedelta(days=1), group_by=["tool"])
    assert {row.tool: row.credits for row in rows} == {"count": 2, "model": 7}
    assert client.usage(last_day=date(2020, 1, 1), group_by=["day"]) == []


def test_a_key_is_for_the_default_tenant_unless_it_names_another(flavour, mesh, tenant, monkeypatch):
    monkeypatch.setenv("CAPMESH_TENANT", tenant)
    with flavour("Client")(state_dir=mesh.state) as client:
        made = [client.create_key("backend"), client.create_key("backend", tenant=""), client.create_key("admin")]
        assert [each.key.tenant for each in made] == [tenant, "", ""]
    monkeypatch.setenv("CAPMESH_TENANT", "another")
    with flavour("Client")(state_dir=mesh.state, tenant=tenant) as client:
        assert client.create_key("backend").key.tenant == tenant


def test_every_request_takes_the_default_tenant(flavour, admin, mesh, tenant, issuer):
    admin.apply({"tenant": tenant, "budgets": [{"name": "all", "credits": 10}]})
    admin.apply({"tenant": f"{tenant}-other"})
    other = admin.open_session(tenant=f"{tenant}-other", subject="user:1")
    other.call("count"), other.call("refund")
    with flavour("Client")(state_dir=mesh.state, tenant=tenant) as client:
        session = client.open_session(subject="user:1")
        session.call("count")
        pending = session.call("refund")
        assert [each.call_id for each in client.approvals.list()] == [pending.call_id]
        assert [row.tenant for row in client.usage(group_by=["tenant"])] == [tenant]
        assert [each.name for each in client.budgets(subject="user:1")] == ["all"]

        link = client.connections.start("inbox", subject="user:1", return_url=f"{issuer.url}/back")
        client.connections.confirm(query(issuer.sign_in(link))["confirmation"], subject="user:1")
        assert [each.subject for each in client.connections.list()] == ["user:1"]
        client.connections.delete("inbox", subject="user:1")
        assert admin.connections.list(tenant=tenant) == []
        assert client.close_sessions(subject="user:1") == 1
