//! `sandbox.root`: a package that is the child's whole file system.

use std::{
    fs::{self, File},
    net::TcpListener,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::{harness::*, support::images::SERVER_LAYER, unruly::*};

/// The server's image as the capability `id`. Gives the folder of its files too.
fn image(builder: Builder, id: &str, cwd: Option<&str>, mut sandbox: Value) -> (Builder, PathBuf) {
    (sandbox["root"], sandbox["plugin_dir"]) = (true.into(), "root".into());
    let (args, env) = (["-S", "/app/server.py"], json!({"PATH": "/opt/python/bin"}));
    let builder = add(builder, id, json!({"args": args, "env": env, "cwd": cwd, "sandbox": sandbox}));
    let root = builder.capabilities_dir().join(id).join("root");
    capmesh_package::unpack(SERVER_LAYER.as_slice(), &root).unwrap();
    (builder, root)
}

async fn value(session: &Session, id: &str, expression: &str) -> Value {
    let mut ran = run(session, id, &format!("value = {expression}")).await;
    ran.get("failed").cloned().unwrap_or_else(|| ran["value"].take())
}

async fn write(session: &Session, id: &str, path: &str) -> Value {
    value(session, id, &format!("open({path:?}, 'w').write('x')")).await
}

fn names(dir: &Path) -> Vec<String> {
    fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn a_root_whose_mount_points_are_links_has_every_guard_and_service() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    for builder in [Mesh::builder(Shape::Up), Mesh::builder(Shape::Up).ordinary_user()] {
        let outside = builder.capabilities_dir().with_file_name("outside");
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("file"), "the machine's").unwrap();
        let egress = [format!("tcp://localhost:{port}")];
        let sandbox = json!({"state": true, "workspace": true, "host_ops": ["capconfig.get"], "egress": egress});
        let (builder, root) = image(builder.env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1"), "u", Some("/app"), sandbox);
        fs::create_dir(root.join("etc")).unwrap();
        // While bwrap sets up, it has the machine's files at /oldroot.
        let by_bwrap = format!("/oldroot{}", outside.display());
        for name in ["proc", "dev", "tmp", "run", "state", "app/out"] {
            symlink(&by_bwrap, root.join(name)).unwrap();
        }
        symlink(outside.join("made"), root.join("etc/hosts")).unwrap();
        symlink(format!("{by_bwrap}/made"), root.join("etc/passwd")).unwrap();
        symlink(outside.join("file"), root.join("app/leak")).unwrap();
        fs::write(root.join("workspace"), "").unwrap();
        let mesh = start(builder).await;
        let session = mesh.session("acme", "user:a").await;

        for path in ["/app/leak", "/app/out/file", "/usr/bin/env", "/etc/ssl/openssl.cnf", "/plugin/server.py"] {
            assert_eq!(value(&session, "u", &format!("open({path:?}).read()")).await, "ENOENT", "{path}");
        }
        for path in ["/new", "/etc/new", "/etc/hosts", "/opt/python/new", "/run/new", "/dev/new", "/app/server.py"] {
            let refusal = write(&session, "u", path).await;
            assert!(refusal == "EROFS" || refusal == "EACCES", "{path}: {refusal}");
        }
        for path in ["/tmp/new", "/dev/shm/new", "/dev/null", "/workspace/new", "/state/new", "new"] {
            assert_eq!(write(&session, "u", path).await, 1, "{path}");
        }
        assert_eq!(session.ok("u_op", json!({"text": "{\"op\": \"capconfig.get\"}\n"})).await["reply"], json!({}));
        let connect = format!("socket.create_connection(('localhost', {port})).send(b'x')");
        assert_eq!(value(&session, "u", &connect).await, 1);
        let status = value(&session, "u", "open('/proc/self/status').read()").await;
        for line in ["Uid:\t1000", "CapEff:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
            assert!(status.as_str().unwrap().contains(line), "{line} in {status}");
        }
        let greedy = session.call("u_run", json!({"code": "kept = b'x' * (600 << 20); time.sleep(60)"})).await;
        assert!(greedy.unwrap_err().message().contains("memory limit of 512 MB"));
        assert_eq!(value(&session, "u", "open('/state/new').read()").await, "x");
        assert_eq!(names(&outside), ["file"]);
    }
}

#[tokio::test]
async fn a_root_can_have_the_machine_s_network_and_mounts_and_be_its_own_working_directory() {
    let builder = Mesh::builder(Shape::Up);
    let shown = builder.capabilities_dir().with_file_name("shown");
    fs::write(&shown, "mounted").unwrap();
    let (builder, _) = image(builder, "u", Some("/"), json!({"allow_net": true, "mounts": [shown], "files": true}));
    let (builder, root) = image(builder, "linked", None, json!({"mounts": ["/usr/share"]}));
    let _ = fs::remove_dir_all(root.join("usr"));
    symlink("opt", root.join("usr")).unwrap();
    let mesh = start(builder).await;
    let session = mesh.session("acme", "user:a").await;
    for path in [Path::new("/etc/hosts"), &shown] {
        assert_eq!(value(&session, "u", &format!("open({path:?}).read()")).await, fs::read_to_string(path).unwrap());
    }
    assert_eq!([write(&session, "u", "new").await, write(&session, "u", "/files/new").await], [1, 1]);
    assert_eq!(write(&session, "u", "/app/new").await, "EROFS");
    let fill = "[open(f'/{n}', 'wb').write(bytes(1 << 20)) for n in range(100)]";
    assert_eq!(value(&session, "u", fill).await, "ENOSPC");
    assert_eq!(value(&mesh.session("bolt", "user:a").await, "u", "os.path.exists('/new')").await, false);
    let problem = info(&mesh, "linked").await.problem;
    assert!(problem.contains("cannot mount on /usr/share: the package has a link"), "{problem}");
}

#[tokio::test]
async fn a_tenant_installs_a_root_with_its_hard_links_and_within_the_usual_bounds() {
    let (unused, root) = image(Mesh::builder(Shape::Up), "u", None, json!({}));
    // As copies, these would be over the limit.
    File::create(root.join("app/0")).unwrap().set_len(2 << 20).unwrap();
    (1..300).for_each(|name| fs::hard_link(root.join("app/0"), root.join(format!("app/{name}"))).unwrap());
    let (mesh, folder) = (start(Mesh::builder(Shape::Up)).await, unused.capabilities_dir().join("u"));
    let install = ["install", folder.to_str().unwrap(), "--tenant", "acme"];
    mesh.cli(&install).await.success();
    let session = mesh.session("acme", "user:a").await;
    assert_eq!(value(&session, "u", "[os.getcwd(), os.stat('/app/299').st_nlink]").await, json!(["/", 300]));
    assert_eq!(write(&session, "u", "new").await, "EROFS");

    File::create(root.join("large")).unwrap().set_len(512 << 20).unwrap();
    assert!(mesh.cli(&install).await.failure().contains("limit of 512 MiB"));
    File::create(root.join("large")).unwrap().set_len(4 << 30).unwrap();
    let operators = capmesh_package::Folder::read(&folder, capmesh_manifest::Trust::Operator).unwrap();
    assert_eq!(operators.version().unwrap_err().to_string(), "the package is over the limit of 4096 MiB");
}
