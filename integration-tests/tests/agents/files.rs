//! The files of a conversation.

use std::{fs, path::Path};

use capmesh_platform::{Link, cipher::sha256_hex, client};
use capmesh_proto::registry::v1::{file_service_client::FileServiceClient, *};
use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use tonic::Status;

use super::open;
use crate::{harness::*, peers::Bucket, unruly::*};

in_both_shapes!(a_tool_reads_uploads_and_what_it_writes_can_be_downloaded, files_stream_over_http);
in_one_process!(
    links_and_odd_names_never_lead_out,
    uploads_keep_to_the_bounds_and_a_broken_one_stores_nothing,
    one_subject_s_stalled_uploads_hold_up_no_other,
    files_are_exported_purged_and_swept,
);

const MIB: usize = 1 << 20;

fn with_files(builder: Builder) -> Builder {
    add(builder, "u", json!({"sandbox": {"files": true}}))
}

fn client(mesh: &Mesh) -> FileServiceClient<Link> {
    client!(FileServiceClient, mesh.link(Service::Registry, &mesh.admin_key()))
}

fn messages(session: &Session, name: &str, content: &[u8]) -> Vec<PutFileRequest> {
    let first = PutFileRequest { session_id: session.id.clone(), name: name.into(), ..Default::default() };
    let rest = content.chunks(MIB).map(|chunk| PutFileRequest { chunk: chunk.into(), ..Default::default() });
    [first]
        .into_iter()
        .chain(rest)
        .chain([PutFileRequest { size: Some(content.len() as u64), ..Default::default() }])
        .collect()
}

async fn put(mesh: &Mesh, session: &Session, name: &str, content: impl AsRef<[u8]>) -> Result<File, Status> {
    Ok(client(mesh).put_file(stream::iter(messages(session, name, content.as_ref()))).await?.into_inner().file.unwrap())
}

pub async fn download(mesh: &Mesh, request: GetFileRequest) -> Result<Vec<u8>, Status> {
    client(mesh).get_file(request).await?.into_inner().map_ok(|message| message.chunk).try_concat().await
}

async fn get(mesh: &Mesh, session: &Session, name: &str) -> Result<Vec<u8>, Status> {
    download(mesh, GetFileRequest { session_id: session.id.clone(), name: name.into(), ..Default::default() }).await
}

async fn delete(mesh: &Mesh, session: &Session, name: &str) -> Result<(), Status> {
    client(mesh).delete_file(DeleteFileRequest { session_id: session.id.clone(), name: name.into() }).await.map(drop)
}

pub async fn names(mesh: &Mesh, session: &Session) -> Vec<String> {
    let listed = client(mesh).list_files(ListFilesRequest { session_id: session.id.clone() }).await.unwrap();
    listed.into_inner().files.into_iter().map(|file| file.name).collect()
}

/// Gives the whole MCP result.
async fn python(session: &Session, code: &str) -> Value {
    serde_json::from_str(&session.call("u_run", json!({"code": code})).await.unwrap().result_json).unwrap()
}

fn count_files(folder: &Path) -> usize {
    walkdir::WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_file()).count()
}

fn noise(bytes: usize) -> Vec<u8> {
    (0..bytes).map(|at| (at * 31 + at / 251) as u8).collect()
}

async fn a_tool_reads_uploads_and_what_it_writes_can_be_downloaded(shape: Shape) {
    let builder = if shape == Shape::Up { Mesh::builder(shape).ordinary_user() } else { Mesh::builder(shape) };
    let mesh = start(add(with_files(builder), "plain", json!({}))).await;
    let (ann, large) = (open(&mesh, Default::default()).await.unwrap(), noise(12 * MIB + 1));
    let stored = put(&mesh, &ann, "in/Übersicht 1.bin", &large).await.unwrap();
    assert_eq!((&*stored.path, &stored.sha256), ("/files/in/Übersicht 1.bin", &sha256_hex(&large)));
    put(&mesh, &ann, "empty", "").await.unwrap();

    let copy = "os.mkdir('/files/in/out'); open('/files/in/out/copy', 'wb').write(open('/files/in/Übersicht 1.bin', 'rb').read())";
    assert_eq!(python(&ann, copy).await["_meta"]["capmesh/files"], json!({"written": ["in/out/copy"], "skipped": []}));
    assert!(get(&mesh, &ann, "in/out/copy").await.unwrap() == large);
    assert!(python(&ann, "value = 1").await["_meta"]["capmesh/files"].is_null());

    // Each side sees the other's changes, also those that keep a file's size.
    for (theirs, ours) in [("a", "b"), ("c", "d")] {
        put(&mesh, &ann, "turn", theirs).await.unwrap();
        let code = format!("value = open('/files/turn').read(); open('/files/turn', 'w').write('{ours}')");
        assert_eq!(run(&ann, "u", &code).await["value"], theirs);
        assert_eq!(get(&mesh, &ann, "turn").await.unwrap(), ours.as_bytes());
    }
    delete(&mesh, &ann, "turn").await.unwrap();
    assert_eq!(run(&ann, "u", "os.remove('/files/empty'); value = os.listdir('/files')").await["value"], json!(["in"]));
    assert_eq!(names(&mesh, &ann).await, ["in/out/copy", "in/Übersicht 1.bin"]);
    assert_eq!(reason(delete(&mesh, &ann, "turn").await), Reason::NotFound);

    assert_eq!(run(&ann, "plain", "os.listdir('/files')").await["failed"], "ENOENT");
    for other in [mesh.session("acme", "user:ann").await, mesh.session("bolt", "user:ann").await] {
        assert_eq!(run(&other, "u", "value = os.listdir('/files')").await["value"], json!([]));
        assert_eq!(reason(get(&mesh, &other, "in/out/copy").await), Reason::NotFound);
    }
    // A new child finds them, and the old one's copy goes with it.
    assert_eq!(ann.refused("u_crash", json!({})).await, Reason::CapabilityCrashed);
    let copies = mesh.state_dir().join("supervisor/copies");
    let has_copy = || walkdir::WalkDir::new(&copies).into_iter().flatten().any(|entry| entry.file_name() == "copy");
    eventually("the copy is removed", async || !has_copy()).await;
    assert_eq!(run(&ann, "u", "value = os.path.getsize('/files/in/out/copy')").await["value"], large.len());
}

async fn links_and_odd_names_never_lead_out(shape: Shape) {
    let mesh = start(with_files(Mesh::builder(shape))).await;
    let (ann, outside) = (open(&mesh, Default::default()).await.unwrap(), mesh.home().join("outside"));
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("secret"), "kept").unwrap();
    for name in ["../x", "/etc/passwd", "a/./b", "a\\b", "a\nb", ""] {
        assert_eq!(reason(put(&mesh, &ann, name, "x").await), Reason::InvalidInput, "{name}");
    }
    let code = format!(
        "os.chdir('/files'); os.symlink({outside:?}, 'dir'); os.symlink({:?}, 'link'); os.mkfifo('pipe')\n\
         for name in [b'\\xff', 'a\\nb', 'fine']: open(name, 'w').close()",
        outside.join("secret")
    );
    let noted = python(&ann, &code).await["_meta"]["capmesh/files"].take();
    assert_eq!((&noted["written"], noted["skipped"].as_array().unwrap().len()), (&json!(["fine"]), 5), "{noted}");
    assert_eq!(names(&mesh, &ann).await, ["fine"]);

    for name in ["link", "dir/secret"] {
        put(&mesh, &ann, name, "new").await.unwrap();
        assert_eq!(run(&ann, "u", &format!("value = open('/files/{name}').read()")).await["value"], "new");
    }
    assert_eq!(fs::read_to_string(outside.join("secret")).unwrap(), "kept");
    for name in ["dir", "fine/below"] {
        assert_eq!(reason(put(&mesh, &ann, name, "x").await), Reason::Conflict);
    }
}

async fn uploads_keep_to_the_bounds_and_a_broken_one_stores_nothing(shape: Shape) {
    let builder = Mesh::builder(shape).gateway().env("CAPMESH_TENANT_FILES_MB", 10).env("CAPMESH_SUBJECT_FILES_MB", 8);
    let mesh = start(with_files(builder)).await;
    let (ann, bob) = (open(&mesh, Default::default()).await.unwrap(), mesh.session("acme", "user:bob").await);
    put(&mesh, &ann, "kept", "old").await.unwrap();
    let mut short = messages(&ann, "kept", &noise(6 * MIB));
    short.pop();
    let unended = short.clone();
    assert_eq!(reason(client(&mesh).put_file(stream::iter(short.clone())).await), Reason::InvalidInput);
    short[0].size = Some(7 * MIB as u64);
    assert_eq!(reason(client(&mesh).put_file(stream::iter(short.clone())).await), Reason::InvalidInput);
    short[0].size = Some((1 << 30) + 1);
    assert!(client(&mesh).put_file(stream::iter(short)).await.unwrap_err().message().contains("limit of 1073741824"));
    let mut files = client(&mesh);
    let stalled = files.put_file(stream::iter(unended).chain(stream::pending()));
    let objects = mesh.state_dir().join("files");
    tokio::select! {
        ended = stalled => panic!("{ended:?}"),
        () = eventually("a part is written", async || count_files(&objects) == 2) => {}
    }
    eventually("what was cut off is gone", async || count_files(&objects) == 1).await;
    assert_eq!(get(&mesh, &ann, "kept").await.unwrap(), b"old");
    delete(&mesh, &ann, "kept").await.unwrap();

    let (mesh, content) = (&mesh, &noise(MIB));
    let sized = async |name: String| {
        let mut all = messages(&ann, &name, content);
        all[0].size = Some(MIB as u64);
        client(mesh).put_file(stream::iter(all)).await
    };
    let racing = join_all((0..12).map(|number| sized(format!("f{number}")))).await;
    assert_eq!(racing.iter().flatten().count(), 8);
    assert!(racing.iter().any(|put| put.as_ref().is_err_and(|it| it.message().contains("--subject-files-mb"))));
    put(mesh, &ann, &names(mesh, &ann).await[0], content).await.unwrap();
    assert!(put(mesh, &bob, "big", noise(3 * MIB)).await.unwrap_err().message().contains("--tenant-files-mb"));
    put(mesh, &mesh.session("bolt", "user:bob").await, "big", noise(3 * MIB)).await.unwrap();

    let full = ann.call("u_run", json!({"code": "open('/files/more', 'w').write('x')"})).await.unwrap();
    assert!(full.outcome() == Outcome::Failed && full.result_json.contains("not all of its files were saved"));
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    let full = http.rest("u", "run", json!({"code": "open('/files/more', 'w').write('x')"})).await;
    assert!(full.status == 409 && full.text.contains("--subject-files-mb"), "{full:?}");
    assert_eq!(run(&ann, "u", "value = len(os.listdir('/files'))").await["value"], 8);
}

async fn one_subject_s_stalled_uploads_hold_up_no_other(shape: Shape) {
    let mesh = start(with_files(Mesh::builder(shape))).await;
    let (ann, bob) = (mesh.session("acme", "user:ann").await, mesh.session("acme", "user:bob").await);
    let stalled = join_all((0..20).map(async |number| {
        let first = messages(&ann, &format!("f{number}"), b"").swap_remove(0);
        client(&mesh).put_file(stream::iter([first]).chain(stream::pending())).await
    }));
    let meanwhile = async {
        let (database, begun) = (mesh.database().await, "SELECT count(*) FROM capmesh_registry.files");
        let begun = async || sqlx::query_scalar::<_, i64>(begun).fetch_one(&database).await.unwrap();
        eventually("four uploads have begun", async || begun().await >= 4).await;
        put(&mesh, &bob, "his", "x").await.unwrap();
        run(&ann, "u", "open('/files/hers', 'w').write('x')").await;
        assert_eq!((names(&mesh, &ann).await, begun().await), (vec!["hers".into()], 6));
    };
    tokio::select! {
        ended = stalled => panic!("{ended:?}"),
        () = meanwhile => {}
    }
}

async fn files_stream_over_http(shape: Shape) {
    // A stream counts for one message at a time, and not for all that it has carried.
    let mesh = start(Mesh::builder(shape).gateway().env("CAPMESH_TENANT_REQUESTS_MB", 20)).await;
    let http = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:ann").await).with("capmesh-conversation", "talk");
    let (content, path) = (noise(24 * MIB), "/api/files/a%20b/<c>.html");
    let upload = async |path| Answer::to(http.request("PUT", path).body(content.clone())).await;
    let (stored, other) = tokio::join!(upload(path), upload("/api/files/other"));
    assert_eq!((stored.status, other.status), (201, 201), "{stored:?} {other:?}");
    assert_eq!((&stored.json()["name"], &stored.json()["size"]), (&json!("a b/<c>.html"), &json!(content.len())));
    let response = http.request("GET", path).send().await.unwrap();
    assert_eq!(response.headers()["content-type"], "application/octet-stream");
    assert_eq!(response.headers()["content-disposition"], "attachment; filename*=UTF-8''%3Cc%3E%2Ehtml");
    assert!(response.bytes().await.unwrap() == content);

    let (objects, broken) =
        (mesh.state_dir().join("files"), stream::iter([Ok::<_, String>(content[..6 * MIB].to_vec())]));
    tokio::select! {
        ended = http.request("PUT", "/api/files/cut").body(reqwest::Body::wrap_stream(broken.chain(stream::pending()))).send() => panic!("{ended:?}"),
        () = eventually("a part is written", async || count_files(&objects) == 3) => {}
    }
    eventually("what was cut off is gone", async || count_files(&objects) == 2).await;
    assert_eq!(Answer::to(http.request("PUT", "/api/files/a%2F..%2Fb").body("x")).await.status, 400);
    assert_eq!(http.with("capmesh-conversation", "another").get(path).await.status, 404);
    assert_eq!(Answer::to(http.request("DELETE", path)).await.status, 204);
    assert_eq!(http.get("/api/files").await.json()["files"].as_array().unwrap().len(), 1);
}

async fn files_are_exported_purged_and_swept(shape: Shape) {
    let mut mesh = start(with_files(Mesh::builder(shape))).await;
    let (acme, bolt) = (mesh.session("acme", "user:a").await, mesh.session("bolt", "user:a").await);
    for session in [&acme, &bolt] {
        put(&mesh, session, "note", "hello").await.unwrap();
        run(session, "u", "value = 1").await;
    }
    let export = mesh.cli(&["tenants", "export", "acme"]).await.success();
    assert_eq!(export.matches("\"base64\":\"aGVsbG8=\"").count(), 1, "{export}");
    mesh.cli(&["tenants", "purge", "acme", "--yes"]).await.success();
    let objects = mesh.state_dir().join("files");
    assert!(count_files(&objects) == 1 && !mesh.dump().await.contains(&acme.opened.conversation_id));
    assert_eq!(get(&mesh, &bolt, "note").await.unwrap(), b"hello");

    mesh.set_env("CAPMESH_FILE_TTL", "1s");
    mesh.restart().await;
    put(&mesh, &bolt, "note", "brief").await.unwrap();
    eventually("the file is swept", async || count_files(&objects) == 0).await;
    assert!(names(&mesh, &bolt).await.is_empty());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn replicas_share_files_through_a_bucket() {
    let bucket = Bucket::start().await;
    let mut mesh = with_files(
        bucket.variables().into_iter().fold(Mesh::builder(Shape::Split), |it, (name, value)| it.env(name, value)),
    )
    .prepare()
    .await;
    let port = Port::reserve();
    mesh.set_env("CAPMESH_SUPERVISOR_ADDRESS", format!("{},{}", mesh.address(Service::Supervisor), port.address()));
    mesh.start().await;
    mesh.apply("tenant: acme").await;
    let (ann, large) = (open(&mesh, Default::default()).await.unwrap(), noise(11 * MIB));
    let (_registry, other_registry) = mesh.replica(Service::Registry).await;
    client!(FileServiceClient, other_registry).put_file(stream::iter(messages(&ann, "in", &large))).await.unwrap();
    run(&ann, "u", "open('/files/out', 'wb').write(open('/files/in', 'rb').read()[::-1])").await;

    // The second supervisor shares no disk with the first.
    mesh.kill(Service::Supervisor).await;
    let mut second = mesh.replica_command(Service::Supervisor, &port.address().to_string());
    second
        .env("CAPMESH_STATE_DIR", mesh.home().join("second"))
        .env("CAPMESH_BRIDGE", mesh.state_dir().join("hostdesk.sock"));
    let _second = second.spawn().unwrap();
    let reverse = json!({"code": "open('/files/again', 'wb').write(open('/files/out', 'rb').read()[::-1])"});
    eventually("the second supervisor runs the tool", async || ann.call("u_run", reverse.clone()).await.is_ok()).await;
    assert!(get(&mesh, &ann, "again").await.unwrap() == large);
    delete(&mesh, &ann, "in").await.unwrap();
    assert!(names(&mesh, &ann).await == ["again", "out"] && !mesh.state_dir().join("files").exists());
}
