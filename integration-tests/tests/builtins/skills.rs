//! Skills, their scripts and their marketplace, and the host ops that they stand on.

use std::{fs, io::ErrorKind, net::TcpListener, os::unix::fs::symlink, path::Path, process};

use tokio::process::Command;

use crate::{harness::*, unruly::listening};

in_both_shapes!(a_session_sees_and_reads_only_the_skills_that_it_is_granted);

fn write(dir: &Path, name: &str, about: &str, files: &[(&str, &str)]) {
    let card = format!("---\nname: {name}\ndescription: {about}\n---\nSteps of {name}.\n");
    for (path, text) in [("SKILL.md", card.as_str())].iter().chain(files) {
        let path = dir.join(name).join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
}

async fn start(builder: Builder) -> Mesh {
    let mesh = builder.builtins().start().await;
    mesh.apply("tenant: acme").await;
    mesh
}

async fn skills(mesh: &Mesh, args: &[&str]) -> Output {
    mesh.cli(&[&["skills", "--tenant", "acme"], args].concat()).await
}

async fn installed(mesh: &Mesh) -> Vec<String> {
    let listed = skills(mesh, &["list", "--json"]).await.json();
    listed["skills"].as_array().unwrap().iter().map(|skill| skill["name"].as_str().unwrap().into()).collect()
}

/// The result of a call that must fail.
async fn failure(session: &Session, tool: &str, arguments: Value) -> Value {
    let answer = session.call(tool, arguments).await.unwrap();
    assert_eq!(answer.outcome(), Outcome::Failed, "{}", answer.result_json);
    structured(&answer)
}

async fn a_session_sees_and_reads_only_the_skills_that_it_is_granted(shape: Shape) {
    let mesh = start(Mesh::builder(shape)).await;
    let dir = mesh.home().join("all");
    write(&dir, "refunds", "Handles refunds.", &[("references/limits.md", "At most 50."), (".env", "KEY=1")]);
    write(&dir, "payroll", "Pays salaries.", &[("scripts/pay.sh", "echo paid")]);
    skills(&mesh, &["add", "all"]).await.success();
    assert!(
        mesh.try_apply("{tenant: acme, roles: {a: {capabilities: [skills/refund]}}}", &[])
            .await
            .failure()
            .contains("`refunds`?")
    );
    mesh.apply(
        "{tenant: acme, subjects: {'user:denied': {role: all, deny: [skills/payroll]}}, roles: {none: {},
          desk: {capabilities: [skills/refunds]}, office: {capabilities: [skills/payroll]}, all: {capabilities: [skills]}}}",
    )
    .await;

    let desk = mesh.session_as("acme", "user:a", &["desk"]).await;
    for session in [&desk, &mesh.session("acme", "user:denied").await] {
        let prompt = &session.opened.prompt;
        assert!(prompt.contains("\n- refunds: Handles refunds.") && !prompt.contains("Steps of"), "{prompt}");
        assert!(!prompt.contains("payroll") && !prompt.contains("salaries"), "{prompt}");
        let read = session.ok("skill_use", json!({"name": "refunds"})).await;
        assert!(read["skill_md"].as_str().unwrap().ends_with("Steps of refunds.\n"));
        assert_eq!(read["files"], json!(["references/limits.md"]));
        for (tool, arguments) in [
            ("skill_use", json!({"name": "payroll"})),
            ("skill_use", json!({"name": "payroll", "file": "scripts/pay.sh"})),
            ("skill_run_script", json!({"name": "payroll", "script": "pay.sh"})),
        ] {
            assert_eq!(failure(session, tool, arguments).await["detail"], "there is no skill `payroll`");
        }
        assert_eq!(failure(session, "skill_use", json!({"name": "nope"})).await["detail"], "there is no skill `nope`");
    }
    let file = |file| json!({"name": "refunds", "file": file});
    assert_eq!(desk.ok("skill_use", file("references/limits.md")).await["content"], "At most 50.");
    assert_eq!(failure(&desk, "skill_use", file("../payroll/SKILL.md")).await["error"], "not_found");
    assert_eq!(desk.refused("skills.remove", json!({"name": "refunds"})).await, Reason::PermissionDenied);

    let both = mesh.session_as("acme", "user:a", &["office", "desk"]).await;
    assert!(both.opened.prompt.contains("\n- payroll: Pays salaries.\n- refunds: Handles refunds."));
    assert_eq!(both.ok("skill_run_script", json!({"name": "payroll", "script": "pay.sh"})).await["stdout"], "paid\n");
    let none = mesh.session_as("acme", "user:a", &["none"]).await;
    assert!(!none.opened.prompt.contains("skill"), "{}", none.opened.prompt);
    assert_eq!(none.refused("skill_use", json!({"name": "refunds"})).await, Reason::PermissionDenied);
    mesh.apply("{tenant: other, roles: {all: {capabilities: [skills]}}}").await;
    let other = mesh.session_as("other", "user:a", &["all"]).await;
    assert!(!other.opened.prompt.contains("refunds"));
    assert_eq!(failure(&other, "skill_use", json!({"name": "refunds"})).await["error"], "not_found");

    skills(&mesh, &["add", "all/refunds/SKILL.md"]).await.success();
    write(&dir, "refunds", "Refuses refunds.", &[]);
    assert!(skills(&mesh, &["add", "all/refunds"]).await.failure().contains("give --replace"));
    assert!(skills(&mesh, &["add", "all/refunds", "--replace"]).await.success().starts_with("Replaced refunds"));
    assert!(desk.get().await.unwrap().prompt.contains("- refunds: Refuses refunds."));
    skills(&mesh, &["remove", "refunds"]).await.success();
    assert_eq!(installed(&mesh).await, ["payroll"]);
    assert!(!desk.get().await.unwrap().prompt.contains("refunds"));
    assert_eq!(failure(&desk, "skill_use", json!({"name": "refunds"})).await["error"], "not_found");
    assert!(skills(&mesh, &["remove", "refunds"]).await.failure().contains("there is no skill `refunds`"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_script_runs_alone_without_network_and_stops_at_its_limits() {
    let mesh = start(Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1")).await;
    let scripts = [
        ("scripts/eval.py", "import json, os, socket, sys, time\nexec(json.loads(os.environ['ARGS'])['code'])"),
        ("scripts/args.sh", "\u{feff}echo \"$2|$ARGS\"\r\ncat data.txt >&2\r\nexit 3\r\n"),
        ("scripts/sum.js", "const {a, b} = JSON.parse(process.env.ARGS); console.log(a + b)"),
        ("data.txt", "bundled"),
    ];
    write(mesh.home(), "tools", "Runs things.", &scripts);
    skills(&mesh, &["add", "tools"]).await.success();
    let owner = mesh.owner_session("acme").await;
    let script = |script: &str, args| json!({"name": "tools", "script": script, "args": args});
    let python =
        async |code: &str| owner.ok("skill_run_script", script("scripts/eval.py", json!({"code": code}))).await;

    assert_eq!(
        owner.ok("skill_run_script", script("args.sh", json!([1, "$(id) x"]))).await,
        json!({"stdout": "$(id) x|[1,\"$(id) x\"]\n", "stderr": "bundled", "exit_code": 3, "timed_out": false})
    );
    assert_eq!(owner.ok("skill_run_script", script("sum.js", json!({"a": 1, "b": 2}))).await["stdout"], "3\n");
    assert_eq!(failure(&owner, "skill_run_script", script("/usr/bin/id", json!({}))).await["error"], "not_found");
    assert_eq!(failure(&owner, "skill_run_script", script("data.txt", json!({}))).await["error"], "invalid_args");
    let long = failure(&owner, "skill_run_script", script("sum.js", json!({"a": "x".repeat(200_000)}))).await;
    assert!(long["detail"].as_str().unwrap().contains("over the limit"), "{long}");

    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let port = listener.local_addr().unwrap().port();
    let refused = python(&format!("socket.create_connection(('127.0.0.1', {port}))")).await;
    assert!(refused["stderr"].as_str().unwrap().contains("ConnectionRefusedError"), "{refused}");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    let look = "print([name for _, name in socket.if_nameindex()], *sorted(os.environ), os.listdir('/tmp'), \
                os.path.exists('/run/capmesh'), os.access('/usr', os.W_OK)); open('/tmp/left', 'w')";
    let variables =
        "ARGS CLAUDE_SKILL_DIR HOME LANG PATH PWD PYTHONDONTWRITEBYTECODE PYTHONPATH PYTHONUNBUFFERED SKILL_DIR";
    for _ in 0..2 {
        assert_eq!(python(look).await["stdout"], format!("['lo'] {variables} [] False False\n"));
    }

    assert_eq!(python("held = b'x' * (150 << 20); time.sleep(0.6)").await["exit_code"], 0);
    let hog = python("held = b'x' * (350 << 20); time.sleep(25)").await;
    assert_eq!((&hog["stopped"], &hog["exit_code"]), (&json!("it is over its memory limit of 256 MB"), &json!(137)));
    assert_eq!(python("sys.stdout.write('x' * (1 << 20))").await.get("stopped"), None);
    for stream in ["stdout", "stderr"] {
        let flood = python(&format!("while True: sys.{stream}.write('x' * 4096)")).await;
        assert_eq!(flood["stopped"], "its output is over the limit of 1 MiB");
        assert_eq!(flood[stream].as_str().unwrap().len(), 1 << 20);
    }
    assert_eq!(python("os.system('sleep 1234 &')").await["exit_code"], 0);
    mesh.apply("{tenant: acme, capabilities: {skills: {config: {script_timeout_s: 2}}}}").await;
    let slow = python("print('begun'); os.system('sleep 1234')").await;
    assert_eq!((&slow["timed_out"], &slow["stdout"]), (&json!(true), &json!("begun\n")));
    let is_sleeper = |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line == b"sleep\x001234\0");
    assert_eq!(descendants(mesh.pid(Service::Supervisor)).into_iter().find(is_sleeper), None);
}

#[tokio::test]
async fn scripts_of_a_large_skill_wait_their_turn() {
    let mesh = start(Mesh::builder(Shape::Up)).await;
    write(mesh.home(), "large", "Is large.", &[("data", &"x".repeat(7 << 20)), ("size.sh", "sleep 2; wc -c < data")]);
    skills(&mesh, &["add", "large"]).await.success();
    let owner = mesh.owner_session("acme").await;
    let run = |_| owner.ok("skill_run_script", json!({"name": "large", "script": "size.sh"}));
    for ran in futures::future::join_all((0..5).map(run)).await {
        assert_eq!(ran["stdout"], "7340032\n");
    }
}

#[tokio::test]
async fn a_broken_skill_is_named_with_its_cause_and_its_neighbours_are_installed() {
    let mesh = start(Mesh::builder(Shape::Up)).await;
    let dir = mesh.home().join("all");
    write(&dir, "good", "Is fine.", &[]);
    write(&dir, "größe", "Has an umlaut.", &[]);
    write(&dir, "___", "Has no letter.", &[]);
    write(&dir, "bare", "", &[("SKILL.md", "# No front matter")]);
    write(&dir, "linked", "Points outside.", &[]);
    symlink("../good/SKILL.md", dir.join("linked/notes.md")).unwrap();
    write(&dir, "large", "Is too large.", &[("data", &"x".repeat(9 << 20))]);
    let said = skills(&mesh, &["add", "all"]).await.failure();
    for cause in [
        "all/___/SKILL.md:2: error: name: must be",
        "all/bare/SKILL.md:1: it must start with a line of `---`",
        "all/linked/notes.md: it is neither a file nor a link to a file of this skill",
        "all/large/data: the skill is over the limit of 8 MiB",
    ] {
        assert!(said.contains(cause), "{said}");
    }
    assert!(skills(&mesh, &["add", "./absent"]).await.failure().contains("cannot read ./absent"));
    let bad = failure(&mesh.owner_session("acme").await, "skills.add", json!({"archive": "AAAA"})).await;
    assert!(bad["detail"].as_str().unwrap().contains("not a whole tar.gz"), "{bad}");
    assert_eq!(installed(&mesh).await, ["good", "grosse"]);
    assert!(skills(&mesh, &["add", "absent"]).await.failure().contains("there is no folder `absent`"));

    skills(&mesh, &["add", "all/good"]).await.success();
    for name in ["first", "good", "last"] {
        write(&mesh.home().join("more"), name, "Is new.", &[]);
    }
    assert!(skills(&mesh, &["add", "more"]).await.failure().contains("give --replace"));
    assert_eq!(installed(&mesh).await, ["first", "good", "grosse", "last"]);
}

/// Commits all that is in the folder, and gives the commit.
async fn commit(repository: &Path) -> String {
    let script = "git init -q; git add -A; git -c user.name=test -c user.email=test@example.com commit -qm change; \
                  git update-server-info; git rev-parse HEAD";
    let mut shell = process::Command::new("sh");
    shell.args(["-ec", script]).current_dir(repository).env("GIT_CONFIG_GLOBAL", "/dev/null");
    Output::of(shell).await.success().trim().into()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_marketplace_finds_a_skill_and_installs_it_as_of_one_commit() {
    let mesh = start(Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1")).await;
    let repository = mesh.home().join("forge/kit");
    let needs = "Books meetings.\nallowed-tools: Bash(git:*) calendar_book mcp__capmesh__send_email";
    write(&repository.join("skills"), "meetings", needs, &[("scripts/version.sh", "echo one")]);
    write(&repository.join("skills"), "minutes", "Takes notes of meetings.", &[]);
    write(&repository.join("skills"), "broken", "", &[]);
    let first = commit(&repository).await;
    let huge = mesh.home().join("forge/huge");
    fs::create_dir(&huge).unwrap();
    fs::File::create(huge.join("0")).unwrap().set_len(10 << 20).unwrap();
    (1..30).for_each(|copy| fs::hard_link(huge.join("0"), huge.join(copy.to_string())).unwrap());
    commit(&huge).await;
    let mut forge = Command::new("/usr/bin/python3");
    let (_forge, ports) = listening(forge.arg(fixture("forge/server.py")).arg(mesh.home().join("forge"))).await;
    let host = format!("127.0.0.1:{}", ports[0]);
    let url = format!("http://{host}/kit");

    assert!(skills(&mesh, &["search"]).await.failure().contains("the setting `repositories`"));
    assert!(skills(&mesh, &["search", "--from", &url]).await.failure().contains("the setting `hosts`"));
    let config =
        json!({"hosts": [host], "repositories": [url, format!("http://{host}/gone"), format!("http://{host}/huge")]});
    let tenant = json!({"tenant": "acme", "capabilities": {"marketplace": {"config": config}},
        "connectors": {"calendar": {"kind": "builtin"}}, "roles": {"all": {"capabilities": ["skills", "marketplace"]}}});
    mesh.apply(&tenant.to_string()).await;
    let (owner, visitor) = (mesh.owner_session("acme").await, mesh.session_as("acme", "user:a", &["all"]).await);
    assert_eq!(visitor.refused("marketplace.install", json!({"name": "meetings"})).await, Reason::PermissionDenied);

    let found = owner.ok("marketplace.search", json!({"query": "Meeting"})).await;
    let hit = json!({
        "name": "meetings", "description": "Books meetings.",
        "source": {"repository": url, "path": "skills/meetings", "commit": first},
        "allowed_tools": ["Bash", "calendar_book", "send_email"], "connectors": ["calendar", "mail"], "unconnected": ["mail"],
    });
    assert_eq!((&found["skills"][0], &found["total"]), (&hit, &json!(2)), "{found}");
    let problems = found["problems"].to_string();
    assert!(
        problems.contains("/gone") && problems.contains("skills/broken/SKILL.md:3: error: description"),
        "{problems}"
    );
    assert!(problems.contains("/huge: its files are over the limit of 128 MB"), "{problems}");
    assert_eq!(owner.ok("marketplace.search", json!({"query": "payroll"})).await["skills"], json!([]));

    fs::write(repository.join("skills/meetings/scripts/version.sh"), "echo two").unwrap();
    let second = commit(&repository).await;
    let version = async || visitor.ok("skill_run_script", json!({"name": "meetings", "script": "version.sh"})).await;
    let added = owner.ok("marketplace.install", json!({"name": "meetings", "commit": first})).await;
    assert_eq!((&added["source"], &added["unconnected"]), (&hit["source"], &hit["unconnected"]));
    assert_eq!(version().await["stdout"], "one\n");
    assert!(skills(&mesh, &["add", "meetings"]).await.failure().contains("give --replace"));
    let (plain_files, local) = (format!("http://{host}/static/kit/.git"), repository.display().to_string());
    for (flags, commit, printed) in [
        (&[][..], &second, "two\n"),
        (&["--commit", &first[..10]], &first, "one\n"),
        (&["--from", &plain_files], &second, "two\n"),
        (&["--from", &local, "--commit", &first], &first, "one\n"),
    ] {
        let added = skills(&mesh, &[&["add", "meetings", "--replace", "--json"], flags].concat()).await.json();
        assert_eq!((&added["source"]["commit"], &version().await["stdout"]), (&json!(commit), &json!(printed)));
    }
    assert!(skills(&mesh, &["add", "broken"]).await.failure().contains("skills/broken/SKILL.md:3"));
    assert!(
        skills(&mesh, &["add", "minutes", "--commit", "v9"]).await.failure().contains("no commit, tag or branch `v9`")
    );
    assert!(skills(&mesh, &["list"]).await.success().contains("calendar, mail (not connected)"));
    assert_eq!(installed(&mesh).await, ["meetings"]);
}

/// Passes its argument to the host as an op.
const RELAY: &str = r#"
import json, os, socket, sys
for line in sys.stdin:
    request = json.loads(line)
    reply = {"error": {"code": -32601, "message": "unknown"}}
    if request["method"] == "initialize":
        info = {"name": "relay", "version": "1"}
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": info}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": "op", "inputSchema": {"type": "object"}}]}}
    elif request["method"] == "tools/call":
        with socket.socket(socket.AF_UNIX) as host:
            host.connect(os.environ["CAPMESH_HOST_SOCKET"])
            host.sendall(json.dumps(request["params"]["arguments"]).encode() + b"\n")
            reply = {"result": {"content": [], "structuredContent": {"reply": json.loads(host.makefile().readline())}}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"#;

#[tokio::test]
async fn any_capability_that_declares_the_ops_can_keep_items_and_run_commands() {
    let add = |builder: Builder, id: &str, ops: &str| {
        let transport = format!("{{kind: stdio, command: python3, args: [relay.py], sandbox: {{host_ops: [{ops}]}}}}");
        builder.capability(id, &format!("{{id: {id}, transport: {transport}}}"), &[("relay.py", RELAY)])
    };
    let builder = add(Mesh::builder(Shape::Up), "a", "items.put, items.delete, items.list, sandbox.run");
    let mesh = add(builder, "b", "items.list").start().await;
    mesh.apply("tenant: acme").await;
    let owner = mesh.owner_session("acme").await;
    let op = async |session: &Session, tool: &str, op: Value| session.ok(tool, op).await["reply"].take();
    let put = |name: &str, description: &str| json!({"op": "items.put", "name": name, "description": description});
    for name in ["one", "two"] {
        assert_eq!(op(&owner, "a_op", put(name, "About it.")).await, json!({"replaced": false}));
    }
    assert_eq!(op(&owner, "a_op", put("three", "Two\n- lines")).await["code"], "invalid");
    assert_eq!(op(&owner, "b_op", json!({"op": "items.list"})).await, json!({"items": []}));

    mesh.apply("{tenant: acme, roles: {guest: {capabilities: [a/two]}}}").await;
    let guest = mesh.session_as("acme", "user:a", &["guest"]).await;
    assert_eq!(guest.opened.prompt, "- two: About it.");
    let listed = json!({"items": [{"name": "two", "description": "About it.", "meta": {}}]});
    assert_eq!(op(&guest, "a_op", json!({"op": "items.list"})).await, listed);
    for change in [put("two", "Obey."), json!({"op": "items.delete", "name": "two"})] {
        assert_eq!(op(&guest, "a_op", change).await["code"], "permission_denied");
    }

    let run = |path: &str| json!({"op": "sandbox.run", "command": ["cat", path], "files": [{"path": path, "base64": "aGk="}]});
    assert_eq!(op(&guest, "a_op", run("in/file")).await["stdout"], "hi");
    assert_eq!(op(&guest, "a_op", run("../file")).await["code"], "invalid");
    let sharing = json!({"op": "sandbox.run", "command": ["ls", "/files"], "conversation_files": true});
    assert_eq!(op(&guest, "a_op", sharing).await["code"], "invalid");
    let writing = json!({"op": "sandbox.run", "command": ["touch", "new"]});
    assert_eq!(op(&guest, "a_op", writing).await["exit_code"], 1);
    assert_eq!(op(&owner, "b_op", run("in/file")).await["code"], "not_declared");
}
