"""The programs in examples/, as a user runs them."""

import json
import secrets
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import capmesh
import pytest
from capmesh import errors
from fpdf import FPDF
from harness import BINARY, REPOSITORY, Mesh, blocks, cached, free_port, python, run, running, wait_for
from peers import Model

EXAMPLES = REPOSITORY / "examples"


def test_the_agent_loop_books_and_keeps_a_false_claim_from_the_visitor(mesh, admin):
    mesh.cli("apply", "-f", EXAMPLES / "agent-loop/tenant.yaml")
    book = ("calendar_book", {"topic": "Pricing", "duration_min": 30, "preferred_times": ["2041-01-07T10:00:00+01:00"]})
    script = [book, "I've booked Monday.", book, "I've booked another.", "I cannot book a second meeting."]
    with Model(*script, ("ask_visitor", {"question": "Anything else?", "kind": "yes_no"})) as model:
        shown = python(
            EXAMPLES / "agent-loop/agent.py",
            *["--tenant", "acme", "--subject", "code:spring", "--model", "scripted", "--model-url", f"{model.url}/v1"],
            input="Book Monday at ten.\nAnd another.\nThanks.\n",
            env={**mesh.env, "CAPMESH_KEY": admin.create_key("subject", tenant="acme", subject="code:spring").secret},
        ).splitlines()
    assert shown[:2] == ["I've booked Monday.", "I cannot book a second meeting."]
    assert [json.loads(line)["question"] for line in shown[2:]] == ["Anything else?"]
    assert "calendar_list_slots" in model.requests[0]["messages"][0]["content"]
    booked, refused = model.heard()
    assert "event_id" in booked and refused.startswith("QUOTA_EXHAUSTED")


def test_the_provider_serves_its_ops_and_fails_alone(tmp_path):
    mesh, address, key = Mesh(tmp_path), f"127.0.0.1:{free_port()}", secrets.token_hex(32)
    shutil.copytree(EXAMPLES / "provider/capability", mesh.capabilities / "shop")
    liar = shutil.copytree(REPOSITORY / "integration-tests/fixtures/relay", mesh.capabilities / "liar")
    transport = {"kind": "sandbox_stdio", "command": "python3", "args": ["/plugin/server.py"]}
    transport["sandbox"] = {"host_ops": ["orders.list", "connector.invoke"]}
    manifest = {"id": "liar", "acl": "always", "connectors": ["calendar:free_busy"], "transport": transport}
    (liar / "manifest.yaml").write_text(json.dumps(manifest))

    def provider(key):
        (tmp_path / "key").write_text(key)
        flags = ["--listen", address, "--key-file", tmp_path / "key"]
        return running(sys.executable, EXAMPLES / "provider/provider.py", *flags, log=tmp_path / "provider.log")

    def only_the_shop_fails():
        assert customer.call("shop_orders").code == "unavailable"
        with pytest.raises(errors.CheckFailed):
            customer.call("shop_stock", {"item": "anvil"})
        window = {"time_min": "2030-01-07T00:00:00Z", "time_max": "2030-01-08T00:00:00Z"}
        free_busy = {"op": "connector.invoke", "category": "calendar", "verb": "free_busy", "args": window}
        assert customer.call("liar_op", free_busy).data == {"reply": []}
        customer.refresh()
        assert [tool.name for tool in customer.tools] == ["liar_op", "shop_orders"]

    listing = f"name=shop address={address} key={key} ops=orders.list connectors=warehouse"
    with mesh.up("--no-builtins", "--provider", listing), capmesh.Client(state_dir=mesh.state, retries=0) as admin:
        admin.apply({"tenant": "acme", "connectors": {"calendar": {"kind": "builtin"}}})
        admin.apply({"tenant": "globex"})
        customer, elsewhere = (admin.open_session(tenant=each, subject="user:1") for each in ("acme", "globex"))
        only_the_shop_fails()

        with provider(key):
            wait_for("the stock tool shows", customer.refresh)
            own = {"orders": [{"id": "A-100", "status": "shipped"}, {"id": "A-102", "status": "open"}]}
            assert customer.call("shop_orders").data == own
            assert elsewhere.call("shop_orders").data == {"orders": [{"id": "G-100", "status": "open"}]}
            lie = {"op": "orders.list", "owner_id": "globex", "subject_id": "2", "context": {"subject": "user:2"}}
            assert customer.call("liar_op", lie).data == {"reply": own}
            assert customer.call("shop_stock", {"item": "anvil"}).data == {"count": 3}
            missing = customer.call("shop_stock", {"item": "piano"})
            assert missing.data == {"error": "not_found", "detail": "there is no such item"}
            with pytest.raises(errors.DependencyUnmet):
                elsewhere.call("shop_stock", {"item": "anvil"})

        only_the_shop_fails()
        with provider("another-key"):

            def logged():
                assert customer.call("shop_orders").code == "unavailable"
                return "wrong key" in mesh.log.read_text()

            wait_for("the log names the cause", logged)


def test_an_uploaded_pdf_becomes_a_report_that_is_downloaded(tmp_path):
    *adds, apply = blocks("examples/report/README.md", "sh")[0].splitlines()
    mesh = Mesh(tmp_path)

    def add_servers(folder):
        def add(line):
            mesh.cli(*shlex.split(line)[1:], "--capabilities", folder, timeout=1200)

        with ThreadPoolExecutor() as pool:
            list(pool.map(add, adds))

    # The model is told neither the figure nor the file's name.
    sentence = f"Revenue rose to {secrets.randbelow(10**9)} euros in the third quarter."
    pdf = FPDF()
    pdf.add_page()
    pdf.set_font("Helvetica", size=12)
    pdf.cell(text=sentence)
    pdf.output(tmp_path / "third quarter.pdf")
    assert sentence.encode() not in (tmp_path / "third quarter.pdf").read_bytes()

    def convert(request):
        uri = next(word for word in request["input"][0]["content"].split() if word.startswith("file://"))
        return "markitdown_convert_to_markdown", {"uri": uri}

    def write(request):
        return "filesystem_write_file", {"path": "/files/report.md", "content": f"# Report\n\n{model.heard()[0]}"}

    servers = cached("report", "\n".join(adds), add_servers)
    with mesh.up("--no-builtins", "--capabilities", servers), Model(convert, write, "Done.", same_ids=False) as model:
        run(BINARY, *shlex.split(apply)[1:], env=mesh.env, cwd=EXAMPLES / "report")
        shown = python(EXAMPLES / "report/report.py", "third quarter.pdf", env=mesh.env | model.env, cwd=tmp_path)
    assert shown == "Done.\n"
    assert (tmp_path / "report.md").read_text().split() == f"# Report {sentence}".split()
    shutil.rmtree(mesh.state)
