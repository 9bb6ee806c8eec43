"""Listing, calling, retrying and judging."""

from datetime import UTC, datetime, timedelta

import pytest
from capmesh import errors
from peers import Proxy


def names(tools):
    return [tool.name for tool in tools]


def test_a_session_lists_its_tools_and_can_be_resumed(client):
    options = {"capabilities": ["lab"], "dialect": "openai", "ttl": timedelta(minutes=5)}
    with client.open_session(subject="user:1", roles=["writer"], conversation_id="chat-1", **options) as session:
        tools = {tool.name: tool for tool in session.tools}
        assert "note_add" not in tools and "Mind the lab." in session.prompt
        assert tools["echo"].strict and tools["echo"].input_schema["additionalProperties"] is False
        assert tools["refund"].approval_required and tools["card_only"].app_only and tools["job"].long_running
        assert session.expires_at <= datetime.now(UTC) + timedelta(minutes=5)
        resumed = client.resume_session(session.id)
        assert (resumed.tools, resumed.dialect, resumed.conversation_id) == (session.tools, "openai", "chat-1")
    with pytest.raises(errors.SessionExpired):
        resumed.call("count")
    resumed.close()


@pytest.mark.parametrize("options", [{"subjet": "user:1"}, {"roles": "writer"}, {"dialect": "klingon"}])
def test_a_wrong_option_is_named(admin, options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        admin.open_session(**options)


def test_refresh_says_whether_the_listing_has_changed(session):
    assert not session.refresh()
    session.call("ticket")
    assert session.refresh() and "ticket" not in names(session.tools)
    assert ("ticket", "QUOTA_EXHAUSTED") in [(each.name, each.reason) for each in session.hidden_tools]
    assert not session.refresh(force=True)


def test_search_finds_a_tool(session):
    assert names(session.search("pay a customer's money back", limit=1)) == ["refund"]


def test_results_keep_their_numbers_and_a_failure_is_an_outcome(session):
    sent = {"text": "añejo 茶", "self": 2**63 - 1}
    result = session.call("echo", sent)
    assert (result.ok, result.done, result.data) == (True, True, sent)
    failed = session.call("fail")
    assert (failed.ok, failed.outcome, failed.code) == (False, "failed", "out_of_paper")


def test_refusals_are_typed(admin, tenant, session):
    admin.apply({"tenant": tenant, "rules": [{"name": "never", "tool": "lab/picture", "then": "deny"}]})
    with pytest.raises(errors.UnknownTool):
        session.call("nothing")
    with pytest.raises(errors.InvalidInput) as invalid:
        session.call("echo", {"text": 1})
    assert "text" in invalid.value.violations[0][0]
    with pytest.raises(errors.RuleDenied) as denied:
        session.call("picture")
    assert denied.value.rule == f"never of {tenant}"
    with pytest.raises(errors.CapabilityCrashed) as crashed:
        session.call("crash")
    assert session.call("crash", idempotency_key=crashed.value.idempotency_key).outcome == "unknown"


def test_messages_can_be_as_large_as_the_mesh_allows(session):
    assert len(session.call("big", {"size": 15 << 20}, idempotency_key="").text) > 15 << 20
    with pytest.raises(errors.LimitExceeded):
        session.call("echo", {"text": "x" * (21 << 20)})


def test_a_result_over_the_limit_can_be_fetched_whole(client):
    session = client.open_session(max_result_bytes=2048)
    result = session.call("big", {"size": 3 << 20})
    assert len(result.text) < 4096
    assert session.stored_result(result.stored_result_id)["content"][0]["text"] == "x" * (3 << 20) + "the end"


def test_a_claim_needs_a_success_in_the_same_turn(session):
    session.call("note_add", {"text": "milk"})
    assert session.judge("I've saved it.")
    session.new_turn()
    judgement = session.judge("I've saved it.")
    assert not judgement and judgement.correction and judgement.violations[0].tools == ["note_add"]


def test_progress_comes_while_a_call_runs(admin, session):
    seen = []

    def on_progress(progress):
        seen.append((progress.progress, progress.total))
        admin.resume_session(session.id).call("release")

    assert session.call("job", on_progress=on_progress).data == {"finished": True}
    assert set(seen) == {(1, 2)}


def test_after_the_clients_deadline_the_same_key_gives_the_result(session):
    with pytest.raises(errors.Timeout) as raised:
        session.call("job", timeout=0.5)
    session.call("release")
    assert session.call("job", idempotency_key=raised.value.idempotency_key).data == {"finished": True}


def test_a_background_call_reports_progress_and_ends(admin, client, session):
    started = session.start("job")
    assert (started.outcome, session.wait(started.call_id, timeout=0.1).done) == ("running", False)
    elsewhere, releaser = client.resume_session(session.id), admin.resume_session(session.id)
    assert elsewhere.wait(started.call_id, on_progress=lambda _: releaser.call("release")).data == {"finished": True}


def test_a_background_call_is_cancelled_or_runs_out_of_time(session):
    cancelled, limited = session.start("job"), session.start("job", time_limit=2)
    while not session.wait(cancelled.call_id, timeout=0.1).progress:
        pass
    session.cancel(cancelled.call_id)
    ended = [session.wait(each.call_id) for each in (cancelled, limited)]
    assert [(each.outcome, each.reason) for each in ended] == [("unknown", "CANCELLED"), ("unknown", "TIMEOUT")]


@pytest.fixture
def proxy(mesh):
    with Proxy(mesh.address) as proxy:
        yield proxy


@pytest.mark.parametrize("on_progress", [None, print])
def test_a_call_whose_answer_is_lost_is_retried_and_runs_once(flavour, proxy, key, on_progress):
    with flavour("Client")(proxy.address, key) as client:
        session = client.open_session()
        proxy.cut_at, proxy.cuts = b"structuredContent", 2
        result = session.call("count", on_progress=on_progress)
        assert (proxy.cuts, result.replayed, result.data) == (0, True, {"runs": 1})
        assert session.call("count").data == {"runs": 2}


def test_what_is_not_safe_to_repeat_is_not_retried(flavour, proxy, mesh, tenant):
    with flavour("Client")(proxy.address, mesh.admin_key) as client:
        session = client.open_session(tenant=tenant)
        proxy.cut_at, proxy.cuts = b"structuredContent", 1
        with pytest.raises(errors.Unreachable):
            session.call("count", idempotency_key="")
        assert session.call("count").data == {"runs": 2}
        proxy.cut_at, proxy.cuts = b"only-once", 1
        with pytest.raises(errors.Unreachable):
            client.create_key("backend", tenant=tenant, label="only-once")


def test_retries_end_and_the_error_has_the_key(flavour, proxy, key, session):
    with flavour("Client")(proxy.address, key, retries=2) as client:
        proxy.cut_at, proxy.cuts = b"structuredContent", 10
        with pytest.raises(errors.Unreachable) as raised:
            client.resume_session(session.id).call("count")
    assert 7 <= proxy.cuts < 10
    again = session.call("count", idempotency_key=raised.value.idempotency_key)
    assert (again.replayed, again.data) == (True, {"runs": 1})


def test_secrets_may_be_none(client):
    assert client.open_session(secrets=None).call("count").data == {"runs": 1}


def test_a_call_without_any_time_is_refused_before_it_runs(session):
    for options in ({"timeout": 0}, {"timeout": 0, "on_progress": print}, {"timeout": -1}):
        with pytest.raises(ValueError, match="`timeout` must be more than 0"):
            session.call("count", **options)
    assert session.call("count").data == {"runs": 1}


def test_a_call_is_sent_again_when_its_connection_goes_silent(flavour, mesh, key, monkeypatch):
    monkeypatch.setattr("capmesh._endpoint.KEEPALIVE_MS", 1000)
    with Proxy(mesh.address) as proxy, flavour("Client")(proxy.address, key) as client:
        session = client.open_session()
        proxy.cut_at, proxy.cuts, proxy.silently = b'"runs": 1', 1, True
        result = session.call("count", timeout=45)
    assert (result.data, result.replayed, proxy.cuts) == ({"runs": 1}, True, 0)
