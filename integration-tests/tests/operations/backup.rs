//! Runs the commands of docs/backups.md.

use std::{fs, path::Path, process::Command};

use capmesh_platform::cipher::sha256_hex;
use capmesh_proto::registry::v1::{CallToolRequest, OpenSessionRequest};

use crate::{
    errand::*,
    harness::*,
    operations::tenant_data::{keeper, sql},
};

in_both_shapes!(a_restored_mesh_carries_on_where_the_backup_was_taken);

/// Runs the first block under a heading, for this mesh, in `dir`.
async fn follow(heading: &str, mesh: &Mesh, dir: &Path) -> Output {
    let page = fs::read_to_string(repository("docs/backups.md")).unwrap();
    let section = page.split_once(&format!("# {heading}\n")).unwrap().1;
    let commands = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let binary = BINARY.parent().unwrap();
    let mut shell = Command::new("bash");
    shell.args(["-euc", commands]).current_dir(dir).env("STATE", mesh.state_dir());
    shell.env("PATH", format!("{}:{}", binary.display(), std::env::var("PATH").unwrap()));
    shell.envs(mesh.var("CAPMESH_DATABASE_URL").map(|url| ("CAPMESH_DATABASE_URL", url)));
    Output::of(shell).await
}

async fn a_restored_mesh_carries_on_where_the_backup_was_taken(shape: Shape) {
    let errand = keeper().with("code_config", json!([{"key": "most", "type": "int", "default": 2}]));
    let errand = errand
        .with("quota", json!({"config_key": "most", "collection": "c", "subject_field": "by", "tools": ["look"]}));
    let errand = errand.with("visitor_tools", json!(["run", "look"]));
    let (dir, builder) = (scratch_dir(), || Mesh::builder(shape).private_postgres().errand(&errand));
    let [back_up, restore] = match shape {
        Shape::Up => ["Back up a state directory", "Restore a state directory"],
        Shape::Split => ["Back up your own PostgreSQL", "Restore your own PostgreSQL"],
    };
    let mut old = builder().prepare().await;
    // Where `up` keeps them without the flag.
    fs::create_dir_all(old.state_dir().join("capabilities")).unwrap();
    old.start().await;
    old.apply("{tenant: acme, capabilities: {e: {config: {token: hush}}}, subjects: {'user:ann': {}}}").await;
    old.install_errand("acme", &Errand::new("own").host_ops(&["capstore.query"])).await.unwrap();
    let key = old.key(KeyKind::Subject, "acme", "user:ann").await;
    let session = old.open(&key, OpenSessionRequest::default()).await.unwrap();
    let steps = [
        insert("c", json!({})),
        sql("INSERT INTO items (name) VALUES ('kept')"),
        json!({"write": ["/state/f", "kept", 1]}),
    ];
    let keyed = CallToolRequest { idempotency_key: "k".into(), ..session.request("e_run", json!({"steps": steps})) };
    let first = session.send(keyed.clone()).await.unwrap();

    follow(back_up, &old, dir.path()).await.success();
    session.step("e_run", sql("INSERT INTO items (name) VALUES ('too late')")).await;
    let encryption_key = old.var("CAPMESH_ENCRYPTION_KEY").map(str::to_owned);
    drop(old);

    let mut new = builder().prepare().await;
    encryption_key.iter().for_each(|key| new.set_env("CAPMESH_ENCRYPTION_KEY", key));
    if shape == Shape::Up {
        fs::write(dir.path().join("damaged.dump"), &fs::read(dir.path().join("capmesh.dump")).unwrap()[..5000])
            .unwrap();
        let mut damaged = new.command();
        damaged.arg("restore").arg(dir.path().join("damaged.dump")).arg("--state-dir").arg(new.state_dir());
        assert!(
            Output::of(damaged).await.failure().contains("pg_restore") && !new.state_dir().join("postgres").exists()
        );
    }
    follow(restore, &new, dir.path()).await.success();
    assert!(follow(restore, &new, dir.path()).await.failure().contains("already"), "it never overwrites a database");
    new.start().await;

    let session = Session { client: new.sessions(&key), ..session };
    let again = session.send(keyed).await.unwrap();
    assert_eq!((again.replayed, again.call_id), (true, first.call_id));
    let steps = [sql("SELECT name FROM items"), json!({"read": "/state/f"}), json!({"digest": "AUTH"})];
    let [items, file, secret] = session.steps("e_run", steps).await;
    assert_eq!(
        [&items["rows"], &file, &secret],
        [&json!([{"name": "kept"}]), &json!("kept"), &json!(sha256_hex("hush"))]
    );
    assert_eq!(session.step("own_run", query("c")).await["records"], json!([]));
    session.step("e_look", insert("c", json!({}))).await;
    assert_eq!(session.refused("e_look", json!({})).await, Reason::QuotaExhausted);
    assert!(new.audit_text().await.contains("capability.install"));
}
