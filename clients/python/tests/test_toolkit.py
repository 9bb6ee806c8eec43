"""What every adapter shares: idempotency keys, approvals and accounts."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from capmesh import ToolCall, errors
from harness import wait_for
from peers import Proxy, query

RANDOM_ID = "call_Qm8xT2v0Lr5Yc1Hs7Nd3Wf9K"


def runs(toolkit, *ids):
    return [json.loads(reply.text)["runs"] for reply in toolkit.run([ToolCall("count", {}, id) for id in ids])]


def test_a_random_id_is_the_same_call_in_its_conversation_only(flavour, client):
    kind = flavour("Toolkit")
    first, other = kind.open(client, subject="user:1"), kind.open(client, subject="user:2")
    assert runs(first, RANDOM_ID) == runs(kind(client.resume_session(first.session.id)), RANDOM_ID) == [1]
    assert runs(other, RANDOM_ID) == [2]


def test_an_id_that_a_model_uses_again_is_a_new_call_unless_the_turn_is_run_again(flavour, client):
    toolkit = flavour("Toolkit").open(client)
    toolkit.new_turn("first")
    assert runs(toolkit, "call_0", "call_0") + runs(toolkit, "call_0", "", "") == [1, 2, 3, 4, 5]
    toolkit.new_turn()
    assert runs(toolkit, "call_0") == [6]
    toolkit.new_turn("first")
    assert runs(toolkit, "call_0", "call_0") + runs(toolkit, "call_0") == [1, 2, 3]


def test_a_message_that_has_failed_halfway_can_be_run_again(flavour, mesh, key):
    with Proxy(mesh.address) as proxy, flavour("Client")(proxy.address, key, retries=2) as client:
        toolkit = flavour("Toolkit").open(client)
        proxy.cut_at, proxy.cuts = b'"runs": 2', 3
        with pytest.raises(errors.Unreachable):
            runs(toolkit, "call_0", "call_1")
        proxy.cuts = 0
        assert runs(toolkit, "call_0", "call_1") == [1, 2]


def test_a_model_hears_of_refusals_but_not_of_the_applications_faults(flavour, client):
    toolkit = flavour("Toolkit").open(client)
    invalid = [ToolCall("echo", each) for each in ("{not json", {"text": "\ud83d"}, {"self": float("nan")})]
    replies = toolkit.run([ToolCall("card_only"), *invalid, ToolCall("capmesh_connect", "[]"), ToolCall("crash")])
    reasons = ["UNKNOWN_TOOL", *["INVALID_INPUT"] * 4, "CAPABILITY_CRASHED"]
    assert [(reply.is_error, reply.text.partition(":")[0]) for reply in replies] == [(True, each) for each in reasons]
    assert "may have had its effect" in replies[-1].text
    toolkit.session.close()
    with pytest.raises(errors.SessionExpired):
        toolkit.run([ToolCall("count")])


def test_a_spent_tool_stays_listed(flavour, client):
    toolkit = flavour("Toolkit").open(client, subject="user:1")
    toolkit.run([ToolCall("ticket")])
    toolkit.new_turn()
    assert [tool.name for tool in toolkit.listing if tool.spent] == ["ticket"]


def test_a_long_tool_runs_in_the_background_and_written_files_are_named(flavour, client):
    toolkit = flavour("Toolkit").open(client)
    toolkit.session.files.put("quiet.txt", b"hello")
    _, job, shout = toolkit.run([ToolCall("release"), ToolCall("job"), ToolCall("shout", {"name": "quiet.txt"})])
    assert job.result.data == {"finished": True} and "/files/loud.txt" in shout.text


def test_a_pending_approval_is_told_or_reworded_or_waited_for(flavour, client, admin, tenant):
    def refund(on_approval):
        return flavour("Toolkit").open(client, on_approval=on_approval).run([ToolCall("refund")])[0]

    told = refund(None)
    assert (told.result.outcome, told.is_error, "approv" in told.text) == ("pending", False, True)
    reworded = refund(lambda session, pending: f"Ticket {pending.call_id}")
    assert reworded.text == f"Ticket {reworded.result.call_id}"

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(refund, lambda session, pending: session.wait(pending.call_id))
        wait_for("the third call waits", lambda: len(admin.approvals.list(tenant=tenant)) == 3)
        admin.approvals.approve(admin.approvals.list(tenant=tenant)[0].call_id)
        assert json.loads(waiting.result().text) == {"runs": 1}


def test_a_model_gets_the_link_for_an_account_and_then_its_tools(flavour, client, issuer):
    hooked = []

    def on_connect(session, capability_id, url):
        hooked.append((capability_id, url))
        return "A button is shown." if len(hooked) > 2 else None

    toolkit = flavour("Toolkit").open(client, subject="user:1", roles=["reader"], on_connect=on_connect)
    assert toolkit.listing[-1].input_schema["properties"]["capability"]["enum"] == ["inbox"]
    greet = ToolCall("inbox_greet", {"name": "you"})
    asked, refused, reworded = toolkit.run([ToolCall("capmesh_connect", {"capability": "inbox"}), greet, greet])
    assert hooked[0][0] == "inbox" and hooked[0][1].startswith(issuer.url)
    assert asked.text.endswith(hooked[0][1]) and refused.text.endswith(hooked[1][1])
    assert (asked.is_error, refused.is_error, reworded.text) == (False, True, "A button is shown.")

    link = client.connections.start("inbox", subject="user:1", return_url=f"{issuer.url}/back")
    client.connections.confirm(query(issuer.sign_in(link))["confirmation"], subject="user:1")
    assert toolkit.new_turn()
    listed = [tool.name for tool in toolkit.listing]
    assert "inbox_greet" in listed and "capmesh_connect" not in listed
    assert toolkit.run([greet])[0].result.ok


def test_search_mode_needs_nothing_of_an_adapter(flavour, client):
    toolkit = flavour("Toolkit").open(client, search=True)
    assert {tool.name for tool in toolkit.listing} == {"capmesh_search_tools", "capmesh_call_tool"}
    calls = [("capmesh_search_tools", {"query": "counter"}), ("capmesh_call_tool", {"name": "count", "arguments": {}})]
    found, called = toolkit.run([ToolCall(*call) for call in calls])
    assert "Add one to a counter." in found.text and json.loads(called.text) == {"runs": 1}


def test_a_session_in_another_dialect_is_refused(flavour, client):
    with pytest.raises(ValueError, match="dialect"):
        flavour("AnthropicToolkit")(client.open_session(dialect="openai"))


def test_a_model_is_warned_that_a_tool_whose_result_is_too_large_has_run(flavour, client):
    [reply] = flavour("Toolkit").open(client).run([ToolCall("big", {"size": 17 << 20})])
    assert reply.is_error and reply.text.startswith("LIMIT_EXCEEDED:")
    assert reply.text.endswith("The tool may have had its effect. Check that before you call it again.")


@pytest.mark.parametrize("kind", [errors.PermissionDenied, errors.AuthRequired])
@pytest.mark.parametrize(
    "call",
    [ToolCall("refund"), ToolCall("inbox_greet", {"name": "a"}), ToolCall("capmesh_connect", {"capability": "inbox"})],
    ids=lambda call: call.name,
)
def test_a_refusal_in_a_hook_reaches_the_application(flavour, client, call, kind):
    refusal = kind("from the hook")

    def hook(*arguments):
        raise refusal

    toolkit = flavour("Toolkit").open(client, subject="user:1", roles=["reader"], on_approval=hook, on_connect=hook)
    with pytest.raises(kind) as raised:
        toolkit.run([call])
    assert raised.value is refusal


def test_in_search_mode_a_model_cannot_call_a_cards_tool(flavour, client):
    toolkit = flavour("Toolkit").open(client, search=True, pinned_tools=["count"])
    through_mesh = ToolCall("capmesh_call_tool", {"name": "card_only", "arguments": {}})
    direct, indirect, pinned = toolkit.run([ToolCall("card_only"), through_mesh, ToolCall("count")])
    assert direct.text == "UNKNOWN_TOOL: card_only is not listed: call it through capmesh_call_tool"
    assert direct.is_error and indirect.is_error and pinned.result.data == {"runs": 1}
    assert toolkit.session.call("card_only").data == {"card": True}


def test_a_model_cannot_call_a_cards_tool_by_its_declared_name(flavour, client):
    toolkit = flavour("Toolkit").open(client, dialect="openai")
    assert "card.dotted" not in [tool.name for tool in toolkit.session.tools]
    assert toolkit.run([ToolCall("card.dotted")])[0].text == "UNKNOWN_TOOL: there is no tool card.dotted"
    assert toolkit.session.call("card.dotted").data == {"card": True}
