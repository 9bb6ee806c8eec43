//! `transport.cwd`.

use std::{fs, os::unix::fs::symlink};

use crate::{harness::*, unruly::*};

const NOTE: &str = "os.makedirs('logs', exist_ok=True)\nwith open('logs/a', 'a') as file: file.write('x')\n\
    value = [os.getcwd(), open('logs/a').read()]";

#[tokio::test]
async fn a_named_working_directory_is_writable_bounded_and_private() {
    for builder in [Mesh::builder(Shape::Up), Mesh::builder(Shape::Up).ordinary_user()] {
        let builder = add(builder, "kept", json!({"cwd": "/state", "sandbox": {"state": true}}));
        let builder = add(builder, "u", json!({"cwd": ".", "args": ["-IS", "link.py"]}));
        let package = builder.capabilities_dir().join("u");
        fs::create_dir(package.join("logs")).unwrap();
        symlink("server.py", package.join("link.py")).unwrap();
        let mesh = start(builder).await;
        let (acme, bolt) = (mesh.session("acme", "user:a").await, mesh.session("bolt", "user:a").await);
        for (id, cwd, after_a_crash) in [("kept", "/state", "xxx"), ("u", "/plugin", "x")] {
            for (session, notes) in [(&acme, "x"), (&acme, "xx"), (&bolt, "x")] {
                assert_eq!(run(session, id, NOTE).await, json!({"value": [cwd, notes]}));
            }
            assert_eq!(acme.refused(&format!("{id}_crash"), json!({})).await, Reason::CapabilityCrashed);
            assert_eq!(run(&acme, id, NOTE).await["value"][1], after_a_crash);
        }
        assert_eq!(run(&acme, "u", "os.remove('server.py')").await["failed"], "EBUSY");
        assert_eq!(run(&acme, "u", "os.chmod('server.py', 0o777)").await["failed"], "EROFS");
        let fill = "for name in range(100): open(str(name), 'wb').write(bytes(1 << 20))";
        assert_eq!(run(&acme, "u", fill).await["failed"], "ENOSPC");
    }
}

#[tokio::test]
async fn a_working_directory_that_cannot_be_had_is_reported_and_the_server_still_starts() {
    let unusable = [("absent", "/home/me/project"), ("stateless", "/state"), ("linked", "out"), ("up", "../tmp")];
    let add_one = |builder, (id, cwd): (&str, &str)| add(builder, id, json!({"cwd": cwd}));
    let builder = add_one(unusable.into_iter().fold(Mesh::builder(Shape::Up), add_one), ("crowded", "/plugin"));
    symlink("/", builder.capabilities_dir().join("linked/out")).unwrap();
    (0..512).for_each(|name| fs::write(builder.capabilities_dir().join(format!("crowded/{name}")), "").unwrap());
    let mesh = start(builder).await;
    let session = mesh.session("acme", "user:a").await;
    let attempt = "value = os.getcwd(); os.mkdir('logs')";
    for (id, _) in unusable {
        assert!(info(&mesh, id).await.warnings.concat().contains("starts in the read-only /plugin"), "{id}");
        assert_eq!(run(&session, id, attempt).await, json!({"value": "/plugin", "failed": "EROFS"}));
    }
    assert_eq!(run(&session, "crowded", attempt).await["failed"], "EROFS");
    logged(&mesh, "crowded", "/plugin has too many entries, and stays read-only").await;
}
