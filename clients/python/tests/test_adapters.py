"""Each adapter under its real framework or SDK, with a scripted model."""

import asyncio
import json

import agents
import anthropic
import capmesh
import capmesh.langchain
import capmesh.openai_agents
import openai
import pytest
from harness import OnLoop
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from peers import Model

ASK = {"role": "user", "content": "Go."}


def chat(flavour, toolkit, url):
    messages, models = [ASK], openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    while True:
        message = models.chat.completions.create(model="m", messages=messages, tools=toolkit.tools).choices[0].message
        if not (answers := toolkit.answer(message)):
            return message.content
        messages += [message, *answers]


def responses(flavour, toolkit, url):
    items, models = [ASK], openai.OpenAI(base_url=f"{url}/v1", api_key="none")
    while True:
        response = models.responses.create(model="m", input=items, tools=toolkit.tools)
        if not (answers := toolkit.answer(response.output)):
            return response.output_text
        items += [*response.output, *answers]


def messages(flavour, toolkit, url):
    history, models = [ASK], anthropic.Anthropic(base_url=url, api_key="none")
    while True:
        message = models.messages.create(model="m", max_tokens=100, messages=history, tools=toolkit.tools)
        if not (answers := toolkit.answer(message.content)):
            return message.content[0].text
        history += [{"role": "assistant", "content": message.content}, *answers]


def agents_sdk(flavour, toolkit, url):
    model = agents.OpenAIResponsesModel("m", openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none"))
    agent = agents.Agent(name="Tester", model=model, tools=toolkit.tools)
    return OnLoop(agents.Runner.run)(agent, "Go.", max_turns=20).final_output


def langchain(flavour, toolkit, url):
    agent = create_agent(ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="none"), toolkit.tools)
    return (OnLoop(agent.ainvoke) if flavour.is_async else agent.invoke)({"messages": [ASK]})["messages"][-1].content


ADAPTERS = {
    chat: ("OpenAIChatToolkit", capmesh),
    responses: ("OpenAIResponsesToolkit", capmesh),
    messages: ("AnthropicToolkit", capmesh),
    agents_sdk: ("AgentsToolkit", capmesh.openai_agents),
    langchain: ("LangChainToolkit", capmesh.langchain),
}


@pytest.mark.parametrize("loop", ADAPTERS)
def test_an_agent_calls_tools_and_hears_of_refusals(flavour, client, issuer, loop):
    # In OpenAI's strict mode, a model gives null for what it leaves out.
    is_openai = loop in (chat, responses, agents_sdk)
    script = [
        ("echo", {"text": "hi", "self": 1, "config": None if is_openai else "x"}),
        *[("count", {}), ("count", {}), ("ticket", {}), ("ticket", {}), ("big", {"size": "large"}), ("refund", {})],
        ("capmesh_connect", {"capability": "inbox"}),
        ("note_add", {"text": "milk"}),
        ("picture", {}),
        "I've saved it.",
    ]
    with (
        flavour(*ADAPTERS[loop]).open(client, subject="user:1", roles=["writer", "reader"]) as toolkit,
        # The Agents SDK itself refuses an id that comes twice in a run.
        Model(*script, same_ids=loop is not agents_sdk) as model,
    ):
        assert toolkit.judge(loop(flavour, toolkit, model.url)) and not model.script
        listed = {tool.name: tool for tool in toolkit.session.tools}

    offered = model.offered()
    assert "card_only" in listed and "card_only" not in offered
    assert offered["echo"].get("strict", False) == is_openai
    schema = offered["echo"].get("parameters") or offered["echo"]["input_schema"]
    assert schema == listed["echo"].input_schema and len(schema["required"]) == (3 if is_openai else 1)

    echo, first, second, _, spent, invalid, pending, link, _, picture = model.heard()
    assert json.loads(echo) == {"text": "hi", "self": 1} | ({} if is_openai else {"config": "x"})
    assert [json.loads(each)["runs"] for each in (first, second)] == [1, 2]
    assert spent.startswith("QUOTA_EXHAUSTED") and invalid.startswith("INVALID_INPUT")
    assert "approv" in pending and issuer.url in link
    if loop in (chat, langchain):
        assert picture == "[Attachment: image/png]"
    else:
        assert "iVBORw0KGgo" in json.dumps(picture[1])


def test_langchain_passes_the_calls_id_on_and_marks_errors(mesh, key):
    with capmesh.Client(mesh.address, key) as client:
        tools = {tool.name: tool for tool in capmesh.langchain.LangChainToolkit.open(client).tools}
        call = {"type": "tool_call", "id": "toolu_01Qm8xT2v0Lr5Yc1Hs7Nd3Wf", "name": "count", "args": {}}
        twice = [tools["count"].invoke(call), asyncio.run(tools["count"].ainvoke(call))]
        assert [(json.loads(each.content), each.status) for each in twice] == [({"runs": 1}, "success")] * 2
        assert tools["fail"].invoke(call).status == "error"


def test_only_the_named_tools_are_strict_for_anthropic(admin, tenant):
    toolkit = capmesh.AnthropicToolkit.open(admin, tenant=tenant)
    toolkit.session.tools = [capmesh.Tool(name, "", {"type": "object"}, strict=name != "c") for name in "abc"]
    toolkit.strict_tools = {"b", "c"}
    assert [tool.get("strict", False) for tool in toolkit.tools] == [False, True, False]
