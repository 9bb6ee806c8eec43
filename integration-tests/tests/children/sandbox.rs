//! What a child can and cannot do. Each attempt has its control, and its own bound in case a limit fails.

use std::{fs, net::TcpListener};

use capmesh_proto::registry::v1::OpenSessionRequest;

use crate::{harness::*, unruly::*};

/// Makes two tests of each `async fn name(builder: Builder)`. They are the same unless the tests run as root.
macro_rules! as_both_users {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::harness::*;

            #[tokio::test]
            async fn as_this_user() {
                super::$test(Mesh::builder(Shape::Up)).await;
            }

            #[tokio::test]
            async fn as_an_ordinary_user() {
                super::$test(Mesh::builder(Shape::Up).ordinary_user()).await;
            }
        }
    )+};
}

as_both_users!(
    a_child_reads_nothing_of_the_host,
    a_child_writes_only_to_its_own_folders,
    a_child_has_no_network,
    a_child_has_no_privilege,
    forking_stops_at_the_limit,
    allocating_stops_at_the_limit,
    filling_the_disk_stops_at_the_limit,
    a_child_that_has_been_idle_still_has_its_limits,
    state_is_kept_apart_and_outlives_the_child,
    a_workspace_belongs_to_one_conversation_and_is_swept,
);

async fn conversation(mesh: &Mesh, tenant: &str, id: &str) -> Session {
    let request = OpenSessionRequest { tenant: tenant.into(), conversation_id: id.into(), ..Default::default() };
    mesh.open(&mesh.admin_key(), request).await.unwrap()
}

async fn read(session: &Session, id: &str, path: &str) -> Value {
    run(session, id, &format!("value = open({path:?}).read()")).await
}

async fn write(session: &Session, id: &str, path: &str, text: &str) -> Value {
    run(session, id, &format!("with open({path:?}, 'w') as file: file.write({text:?})")).await["failed"].take()
}

/// The files of that name below the state directory.
fn found(mesh: &Mesh, name: &str) -> Vec<String> {
    let find = std::process::Command::new("find").arg(mesh.state_dir()).args(["-name", name]).output().unwrap();
    String::from_utf8(find.stdout).unwrap().lines().map(Into::into).collect()
}

/// The message of a call during which the child must be ended.
async fn ended(session: &Session, code: &str) -> String {
    let outcome = session.call("u_run", json!({"code": format!("{code}\ntime.sleep(60)")})).await;
    let message = outcome.as_ref().err().map(|status| status.message().to_owned());
    assert_eq!(reason(outcome), Reason::CapabilityCrashed);
    message.unwrap()
}

async fn a_child_reads_nothing_of_the_host(builder: Builder) {
    let shown = builder.capabilities_dir().with_file_name("shown");
    fs::create_dir(&shown).unwrap();
    fs::write(shown.join("file"), "mounted").unwrap();
    let builder = builder.env("HOST_ONLY", "host-value").state_dir(&"long".repeat(40));
    let sandbox = json!({"workspace": true, "mounts": [shown], "host_ops": ["capconfig.get"]});
    let mesh = start(add(builder, "u", json!({"env": {"GIVEN": "given-value"}, "sandbox": sandbox}))).await;
    let (own, other) = (conversation(&mesh, "acme", "one").await, conversation(&mesh, "bolt", "one").await);
    assert_eq!(write(&other, "u", "/workspace/private", "theirs").await, Value::Null);

    let key = mesh.state_dir().join("admin.key").display().to_string();
    for path in [&key, &found(&mesh, "private")[0], "/workspace/private", "/workspace/../private", "/etc/shadow"] {
        assert_eq!(read(&own, "u", path).await["failed"], "ENOENT", "{path}");
    }
    assert_eq!(read(&own, "u", &format!("{}/file", shown.display())).await["value"], "mounted");
    assert_eq!(read(&other, "u", "/workspace/private").await["value"], "theirs");
    assert_eq!(own.ok("u_op", json!({"text": "{\"op\": \"capconfig.get\"}\n"})).await["reply"], json!({}));

    let processes = run(&own, "u", "value = [name for name in os.listdir('/proc') if name.isdigit()]").await;
    assert_eq!(processes["value"], json!(["1", "2"]));
    let environments =
        run(&own, "u", "value = [open(f'/proc/{pid}/environ').read() for pid in (1, 2)]").await.to_string();
    assert!(environments.contains("given-value") && !environments.contains("host-value"), "{environments}");
    let kinds = "value = sorted(os.readlink(e.path)[:4] for e in os.scandir('/proc/self/fd') if e.is_symlink())";
    assert_eq!(run(&own, "u", kinds).await["value"], json!(["/pro", "pipe", "pipe", "pipe", "sock"]));
}

async fn a_child_writes_only_to_its_own_folders(builder: Builder) {
    let mesh = start(add(builder, "u", json!({"sandbox": {"workspace": true, "state": true}}))).await;
    let session = mesh.session("acme", "user:a").await;
    for path in ["/new", "/plugin/new", "/usr/new", "/etc/new", "/dev/new", "/workspace/../new"] {
        assert_eq!(write(&session, "u", path, "x").await, "EROFS", "{path}");
    }
    for path in ["/tmp/new", "/dev/shm/new", "/workspace/new", "/state/new"] {
        assert_eq!(write(&session, "u", path, "x").await, Value::Null, "{path}");
    }
}

async fn a_child_has_no_network(builder: Builder) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mesh = start(add(add(builder, "closed", json!({})), "open", json!({"sandbox": {"allow_net": true}}))).await;
    let session = mesh.session("acme", "user:a").await;
    let connect = format!("socket.create_connection(('127.0.0.1', {}))", listener.local_addr().unwrap().port());
    assert_eq!(run(&session, "closed", &connect).await["failed"], "ECONNREFUSED");
    assert_eq!(run(&session, "open", &connect).await["failed"], Value::Null);
    assert_eq!(run(&session, "closed", "value = socket.if_nameindex()").await["value"], json!([[1, "lo"]]));
}

async fn a_child_has_no_privilege(builder: Builder) {
    let mesh = start(add(builder, "u", json!({}))).await;
    let session = mesh.session("acme", "user:a").await;
    let status = read(&session, "u", "/proc/self/status").await["value"].take();
    for line in ["CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert!(status.as_str().unwrap().contains(line), "{line} in {status}");
    }
    let users = sandboxed(&mesh).into_iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok());
    let users: Vec<_> =
        users.filter_map(|status| status.lines().find(|line| line.starts_with("Uid:")).map(str::to_owned)).collect();
    assert!(users.len() >= 3 && users.iter().all(|ids| !ids.contains("\t0")), "{users:?}");

    // Outside the filter the first two succeed, and `unshare` of a user namespace gives ENOSPC.
    for (call, errno) in [
        ("unshare(0)", 1),
        ("ptrace(0, 0, 0, 0)", 1),
        ("unshare(0x10000000)", 1),
        ("socket(40, 1, 0)", 1),
        ("getpid()", 0),
    ] {
        let code =
            format!("import ctypes\nvalue = ctypes.get_errno() if ctypes.CDLL(None, use_errno=True).{call} < 0 else 0");
        assert_eq!(run(&session, "u", &code).await["value"], errno, "{call}");
    }
}

async fn forking_stops_at_the_limit(builder: Builder) {
    let builder = add(builder.env("CAPMESH_MAX_PROCESSES", 40), "u", json!({"sandbox": {"limits": {"processes": 20}}}));
    let mesh = start(add(builder, "greedy", json!({"sandbox": {"limits": {"processes": 1000}}}))).await;
    let fork = "for value in range(100):\n  if os.fork() == 0:\n    time.sleep(120)\n    os._exit(0)";
    // Another sandbox has its own count, though it runs as the same user.
    for (tenant, id, limit) in [("acme", "u", 20), ("bolt", "u", 20), ("acme", "greedy", 40)] {
        let forked = run(&mesh.session(tenant, "user:a").await, id, fork).await;
        assert_eq!(forked["failed"], "EAGAIN");
        assert!((limit - 6..limit).contains(&forked["value"].as_u64().unwrap()), "{forked}");
    }
}

async fn allocating_stops_at_the_limit(builder: Builder) {
    let mesh = start(add(builder, "u", json!({"sandbox": {"limits": {"memory_mb": 96}}}))).await;
    let (session, other) = (mesh.session("acme", "user:a").await, mesh.session("bolt", "user:a").await);
    let neighbour = instance(&other, "u").await;
    assert_eq!(run(&session, "u", "kept = b'x' * (32 << 20); time.sleep(1)").await["failed"], Value::Null);
    assert_eq!(run(&session, "u", "bytes(1 << 30)").await["failed"], "MemoryError");
    let ways = [
        "kept = b'x' * (200 << 20)",
        "import mmap\nkept = mmap.mmap(-1, 200 << 20)\nfor _ in range(200): kept.write(b'x' * (1 << 20))",
        "for _ in range(200): os.write(os.memfd_create('m'), b'x' * (1 << 20))",
        "for _ in range(5):\n  if os.fork() == 0:\n    kept = b'x' * (40 << 20)\n    break",
    ];
    for way in ways {
        let message = ended(&session, way).await;
        assert!(message.contains("memory limit of 96 MB"), "{way}: {message}");
    }
    assert_eq!(instance(&other, "u").await, neighbour);
}

async fn filling_the_disk_stops_at_the_limit(builder: Builder) {
    let sandbox = json!({"workspace": true, "state": true, "limits": {"workspace_mb": 4}});
    let mesh = start(add(builder, "u", json!({"sandbox": sandbox}))).await;
    let (session, other) = (mesh.session("acme", "user:a").await, mesh.session("bolt", "user:a").await);
    let neighbour = instance(&other, "u").await;
    let files = |dir: &str, count: u32, mb: u32| {
        format!(
            "for value in range({count}):\n  with open(f'{dir}/{{value}}', 'wb') as file: file.write(b'x' * ({mb} << 20))"
        )
    };
    assert_eq!(run(&session, "u", &files("/tmp", 1, 5)).await["failed"], "EFBIG");
    assert_eq!(run(&session, "u", &files("/tmp", 100, 1)).await["failed"], "ENOSPC");
    let unnamed = "for _ in range(20): os.write(os.open('/workspace', os.O_TMPFILE | os.O_WRONLY), b'x' * (1 << 20))";
    assert!(ended(&session, unnamed).await.contains("is over its limit of 4 MB"));
    for dir in ["/workspace", "/state"] {
        assert_eq!(run(&session, "u", &files(dir, 3, 1)).await["failed"], Value::Null);
        assert!(ended(&session, &files(dir, 20, 1)).await.contains(&format!("{dir} is over its limit of 4 MB")));
        // The next child can add nothing, but it can make room.
        let more = format!("with open('{dir}/more', 'wb') as file: file.write(b'x' * (1 << 20))");
        assert_eq!(run(&session, "u", &more).await["failed"], "EFBIG");
        run(&session, "u", &format!("for file in os.scandir('{dir}'): os.remove(file)")).await;
        eventually("there is room again", async || run(&session, "u", &more).await["failed"].is_null()).await;
    }
    assert_eq!(instance(&other, "u").await, neighbour);
}

/// If it went unnoticed that a process runs again, these calls would time out before the next measurement.
async fn a_child_that_has_been_idle_still_has_its_limits(builder: Builder) {
    let sandbox = json!({"state": true, "limits": {"memory_mb": 96, "workspace_mb": 4}});
    let mesh = start(add(builder, "u", json!({"sandbox": sandbox}))).await;
    let (acme, bolt) = (mesh.session("acme", "user:a").await, mesh.session("bolt", "user:a").await);
    // The server itself sleeps throughout. What passes the limit is a process that did not exist before the pause.
    let later = |code| format!("if os.fork() == 0:\n  time.sleep(3)\n  if os.fork() == 0:\n    {code}");
    let allocate = later("kept = b'x' * (200 << 20)");
    let fill = later("for name in range(20): open(f'/state/{name}', 'wb').write(b'x' * (1 << 20))");
    let (memory, disk) = tokio::join!(ended(&acme, &allocate), ended(&bolt, &fill));
    assert!(memory.contains("memory limit of 96 MB"), "{memory}");
    assert!(disk.contains("/state is over its limit of 4 MB"), "{disk}");
}

async fn state_is_kept_apart_and_outlives_the_child(builder: Builder) {
    let builder = add(builder, "u", json!({"sandbox": {"state": true}}));
    let mut mesh = start(add(builder, "each", json!({"sandbox": {"state": true, "isolation": "subject"}}))).await;
    let writer = mesh.session("acme", "user:a").await;
    for id in ["u", "each"] {
        assert_eq!(write(&writer, id, "/state/kept", id).await, Value::Null);
        assert_eq!(run(&writer, id, "value = os.environ['HOME']").await["value"], "/state");
    }
    assert_eq!(writer.refused("u_crash", json!({})).await, Reason::CapabilityCrashed);
    mesh.restart().await;
    let readers =
        [("acme", "user:a", [true, true]), ("acme", "user:b", [true, false]), ("bolt", "user:a", [false, false])];
    for (tenant, subject, sees) in readers {
        let session = mesh.session(tenant, subject).await;
        for (id, sees) in ["u", "each"].into_iter().zip(sees) {
            let expected = if sees { json!({"value": id}) } else { json!({"failed": "ENOENT", "value": null}) };
            assert_eq!(read(&session, id, "/state/kept").await, expected, "{tenant} {subject} {id}");
        }
    }
}

async fn a_workspace_belongs_to_one_conversation_and_is_swept(builder: Builder) {
    let mut mesh = start(add(builder, "u", json!({"sandbox": {"workspace": true, "state": true}}))).await;
    let (first, second) = (conversation(&mesh, "acme", "../one").await, conversation(&mesh, "acme", "two").await);
    assert_eq!(write(&first, "u", "/workspace/draft", "text").await, Value::Null);
    assert_eq!(write(&first, "u", "/state/lasting", "text").await, Value::Null);
    assert_eq!(read(&second, "u", "/workspace/draft").await["failed"], "ENOENT");
    assert_eq!(read(&second, "u", "/state/lasting").await["value"], "text");
    assert_eq!(read(&first, "u", "/workspace/draft").await["value"], "text");
    run(&first, "u", "os.makedirs('/workspace/shut/in'); os.chmod('/workspace/shut', 0o500)").await;
    mesh.set_env("CAPMESH_WORKSPACE_TTL", "1s");
    mesh.restart().await;
    eventually("the workspace is swept", async || found(&mesh, "shut").is_empty() && found(&mesh, "draft").is_empty())
        .await;
    assert_eq!(found(&mesh, "lasting").len(), 1);
}

#[tokio::test]
async fn a_child_serves_one_tenant() {
    let (mesh, first) = alone(json!({})).await;
    let child = instance(&first, "u").await;
    assert_eq!(instance(&mesh.session("acme", "user:b").await, "u").await, child);
    assert_ne!(instance(&mesh.session("bolt", "user:a").await, "u").await, child);
}

#[tokio::test]
async fn a_secret_reaches_its_child_and_no_log_error_or_process_list() {
    const TOKEN: &str = "hunter-two-secret";
    let (mesh, _) = alone(json!({"secrets": {"TOKEN": "Key {token}"}})).await;
    set_token(&mesh, "acme", "u", TOKEN).await;
    let session = mesh.session("acme", "user:a").await;
    assert_eq!(run(&session, "u", "value = os.environ['TOKEN']").await["value"], format!("Key {TOKEN}"));
    let mut seen: Vec<_> =
        sandboxed(&mesh).iter().filter_map(|pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()).collect();
    assert!(seen.iter().any(|line| line.contains("server.py")));
    run(&session, "u", "for pad in range(2030, 2050): os.write(2, f\"{'.' * pad}{os.environ['TOKEN']}\\n\".encode())")
        .await;
    for how in ["rpc", "result", "data", "crash"] {
        let answer = format!("{:?}", session.call("u_leak", json!({"how": how})).await);
        assert!(answer.contains("[redacted]"), "{answer}");
        seen.push(answer);
    }
    seen.extend([log(&mesh, "", "u").await, mesh.logs()]);
    for text in seen {
        assert!(!text.contains("hunter") && !text.contains("two-secret"), "{text}");
    }
}

#[tokio::test]
async fn without_a_sandbox_nothing_runs_and_the_cause_is_given() {
    let mut mesh = add(Mesh::builder(Shape::Up), "u", json!({})).prepare().await;
    std::os::unix::fs::symlink("/usr/bin/setpriv", mesh.home().join("setpriv")).unwrap();
    mesh.set_env("PATH", mesh.home().display().to_string());
    mesh.start().await;
    mesh.apply("tenant: acme").await;
    assert!(info(&mesh, "u").await.problem.contains("bubblewrap is not installed"));
    assert!(mesh.logs().contains("capmesh doctor"));
    assert!(sandboxed(&mesh).is_empty());
}
