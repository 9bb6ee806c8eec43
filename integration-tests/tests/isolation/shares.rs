//! What tenants share in a running process: one at its bound is refused by name, and the others go on.

use std::time::Duration;

use capmesh_platform::{cipher::random_token, time::wire_duration};
use capmesh_proto::registry::v1::{
    CallToolRequest, CloseSessionsRequest, CreateKeyRequest, GetCallStatsRequest, OpenSessionRequest, RevokeKeyRequest,
    StreamToolCallRequest,
};
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use sqlx::{AssertSqlSafe, PgPool, PgTransaction};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};
use tonic::Status;

use crate::{errand::*, harness::*};

const MIB: f64 = (1 << 20) as f64;
const NOISY: &str = include_str!("../../fixtures/noisy/server.py");

/// The tenants `loud` and `quiet`, with a session of each that has made a call.
pub async fn neighbours(builder: Builder) -> (Mesh, Session, Session) {
    let transport =
        json!({"kind": "sandbox_stdio", "command": "python3", "args": ["/plugin/server.py"], "timeout_s": 100});
    let noisy = json!({"id": "n", "title": "Noisy", "acl": "always", "transport": transport}).to_string();
    let mesh =
        builder.errand(&Errand::new("e").multiplex()).capability("n", &noisy, &[("server.py", NOISY)]).start().await;
    let mut sessions = Vec::new();
    for tenant in ["quiet", "loud"] {
        mesh.apply(&format!("tenant: {tenant}")).await;
        let key = mesh.key(KeyKind::Subject, tenant, "user:a").await;
        sessions.push(mesh.open(&key, OpenSessionRequest::default()).await.unwrap());
        sessions.last().unwrap().ok("e_run", json!({})).await;
    }
    (mesh, sessions.remove(1), sessions.remove(0))
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T, Status>, wanted: Reason, limit: &str) {
    assert!(result.as_ref().is_err_and(|refusal| refusal.message().contains(limit)), "{result:.300?}");
    assert_eq!(reason(result), wanted);
}

pub fn keyed(session: &Session, tool: &str, arguments: Value, key: &str) -> CallToolRequest {
    CallToolRequest { idempotency_key: key.into(), ..session.request(tool, arguments) }
}

async fn lock(database: &PgPool, what: &str) -> PgTransaction<'static> {
    let mut transaction = database.begin().await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(what)).execute(&mut *transaction).await.unwrap();
    transaction
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn open_requests_count_for_their_tenant_whichever_key_makes_them() {
    let (mesh, loud, quiet) = neighbours(Mesh::builder(Shape::Up).env("CAPMESH_TENANT_REQUESTS", 2)).await;
    let by_operator = |session: &Session| Session { client: mesh.sessions(&mesh.admin_key()), ..session.clone() };
    let mut running = Vec::new();
    for mut session in [loud.clone(), by_operator(&loud)] {
        let arguments_json = json!({"steps": [{"sleep": 100}]}).to_string();
        let request = StreamToolCallRequest {
            session_id: session.id,
            tool: "e_run".into(),
            arguments_json,
            ..Default::default()
        };
        running.push(session.client.stream_tool_call(request).await.unwrap());
    }
    for session in [loud.clone(), by_operator(&loud)] {
        assert_refused(session.call("e_run", json!({})).await, Reason::Overloaded, "2 open requests for one tenant");
    }
    quiet.ok("e_run", json!({})).await;
    by_operator(&quiet).ok("e_run", json!({})).await;
    drop(running);
    eventually("its calls are taken again", async || loud.call("e_run", json!({})).await.is_ok()).await;
}

in_both_shapes!(unfinished_uploads_take_only_their_senders_share);

async fn unfinished_uploads_take_only_their_senders_share(shape: Shape) {
    let builder =
        Mesh::builder(shape).gateway().env("CAPMESH_MAX_REQUESTS_MB", 24).env("CAPMESH_TENANT_REQUESTS_MB", 20);
    let (mesh, ..) = neighbours(builder).await;
    let quiet = mesh.http(&mesh.key(KeyKind::Subject, "quiet", "user:a").await);
    let loud = format!("Bearer {}", mesh.key(KeyKind::Subject, "loud", "user:a").await);
    // A signature is checked only after its body, so those uploads are anybody's.
    for authorization in [loud.as_str(), "Sigv1 keyId=k"] {
        let head = format!(
            "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: {authorization}\r\ncontent-length: 5000000\r\n\r\n"
        );
        let mut open = Vec::new();
        for _ in 0..12 {
            let mut stream = TcpStream::connect(mesh.url().trim_start_matches("http://")).await.unwrap();
            let _ = stream.write_all(&[head.as_bytes(), &vec![b' '; 4 << 20]].concat()).await;
            open.push(stream);
        }
        // The answer may be lost to the reset that follows it. Either way one was cut off, long before its time was up.
        let mut answers: FuturesUnordered<_> = open.iter_mut().map(|stream| stream.read_u64()).collect();
        let answer = timeout(Duration::from_secs(50), answers.next()).await.unwrap().unwrap();
        assert!(answer.is_err() || answer.is_ok_and(|start| start.to_be_bytes() == *b"HTTP/1.1"));
        assert_eq!(quiet.rest("e", "run", json!({"padding": "x".repeat(3 << 20)})).await.status, 200);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn responses_that_nobody_reads_stop_only_their_tenant() {
    let metrics = Metrics::reserve();
    let builder = Mesh::builder(Shape::Up).gateway().env("CAPMESH_METRICS", metrics.address());
    let (mesh, loud, quiet) =
        neighbours(builder.env("CAPMESH_MAX_REQUESTS_MB", 24).env("CAPMESH_TENANT_REQUESTS_MB", 20)).await;
    let (key, body) = (mesh.key(KeyKind::Subject, "loud", "user:a").await, json!({"bytes": 15 << 20}).to_string());
    let request = format!(
        "POST /api/plugins/n/capabilities/large HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    );
    let mut unread = Vec::new();
    for _ in 0..2 {
        let mut stream = TcpStream::connect(mesh.url().trim_start_matches("http://")).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert_eq!(&status, b"HTTP/1.1 200");
        unread.push(stream);
    }
    assert!(metrics.value("capmesh_open_request_bytes", &[]).await > 30.0 * MIB);
    assert_refused(loud.call("e_run", json!({})).await, Reason::Overloaded, "bytes in open requests for one tenant");
    quiet.ok("e_run", json!({})).await;
    drop(unread);
    eventually("its calls are taken again", async || loud.call("e_run", json!({})).await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn costly_arguments_leave_the_async_workers_free() {
    let (_mesh, loud, quiet) = neighbours(Mesh::builder(Shape::Up).env("TOKIO_WORKER_THREADS", 1)).await;
    let password = |text: String| json!({"password": text});
    loud.ok("n_sign_up", password("Abcdefgh1".into())).await;
    loud.ok("n_sign_up", password("a".repeat(100_000) + "A1")).await;
    assert_refused(loud.call("n_sign_up", password("a".repeat(1_000_000))).await, Reason::LimitExceeded, "steps");

    // Each of these is within the limit, and takes a long time. The quiet tenant's calls overtake them.
    let slow = || loud.refused("n_sign_up", password("a".repeat(5000)));
    let mut slow: FuturesUnordered<_> = (0..64).map(|_| slow()).collect();
    assert_eq!(slow.next().await, Some(Reason::InvalidInput));
    let calls = async {
        for _ in 0..3 {
            quiet.ok("e_run", json!({})).await;
        }
    };
    tokio::select! { () = calls => {}, _ = slow.take(48).count() => panic!("the quiet tenant waited for the slow checks") }
}

in_both_shapes!(a_tenant_whose_statements_hang_leaves_connections_for_the_others);

async fn a_tenant_whose_statements_hang_leaves_connections_for_the_others(shape: Shape) {
    let (mesh, _, quiet) = neighbours(Mesh::builder(shape).env("CAPMESH_DATABASE_CONNECTIONS", 8)).await;
    let database = mesh.database().await;
    let in_conversation =
        || OpenSessionRequest { tenant: "loud".into(), conversation_id: "c".into(), ..Default::default() };
    let operator = mesh.sessions(&mesh.admin_key());
    let open = async || operator.clone().open_session(in_conversation()).await;
    open().await.unwrap();
    let locked = lock(&database, "SELECT FROM capmesh_registry.conversations WHERE id = 'c' FOR UPDATE").await;
    // PostgreSQL goes on with the statement of a caller that has hung up.
    for _ in 0..3 {
        assert!(timeout(Duration::from_millis(500), join_all((0..16).map(|_| open()))).await.is_err());
    }
    eventually("its statements wait", async || {
        blocked(&database, "INSERT INTO capmesh_registry.conversations").await >= 2
    })
    .await;
    mesh.session("quiet", "user:b").await;
    assert_eq!(quiet.send(keyed(&quiet, "e_run", json!({}), "k")).await.unwrap().outcome(), Outcome::Succeeded);
    assert_eq!(blocked(&database, "INSERT INTO capmesh_registry.conversations").await, 2);
    drop(locked);
    open().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn management_takes_one_connection_and_delays_no_call() {
    let (mesh, loud, _) = neighbours(Mesh::builder(Shape::Up)).await;
    let (database, owner) = (mesh.database().await, mesh.key(KeyKind::Owner, "loud", "").await);
    let stats = || GetCallStatsRequest { step: wire_duration(Duration::from_secs(60)), steps: 1, ..Default::default() };
    let (access, audit) = (mesh.access(&owner), mesh.audit(&owner));
    let locked = lock(&database, "SELECT FROM capmesh_registry.tenants WHERE id = 'loud' FOR NO KEY UPDATE").await;
    let change =
        tokio::spawn(async move { access.clone().apply(capmesh_proto::registry::v1::ApplyRequest::default()).await });
    eventually("the change waits", async || blocked(&database, "INSERT INTO tenants").await == 1).await;
    let mut reports: FuturesUnordered<_> =
        (0..257).map(|_| async { audit.clone().get_call_stats(stats()).await }).collect();
    assert_refused(reports.next().await.unwrap(), Reason::Overloaded, "256 requests of one tenant that wait");

    assert_eq!(loud.send(keyed(&loud, "e_run", json!({}), "k")).await.unwrap().outcome(), Outcome::Succeeded);
    mesh.audit(&mesh.key(KeyKind::Owner, "quiet", "").await).get_call_stats(stats()).await.unwrap();
    drop((locked, reports));
    change.await.unwrap().unwrap();
}

in_both_shapes!(unknown_keys_take_one_connection_for_each_address);

async fn unknown_keys_take_one_connection_for_each_address(shape: Shape) {
    let (mesh, _, quiet) = neighbours(Mesh::builder(shape).gateway()).await;
    let database = mesh.database().await;
    // Only the look-up of a key reads this table. It waits, while the quiet tenant's key is known already.
    eventually("a keyed call passes while wrong keys wait", async || {
        quiet.ok("e_run", json!({})).await;
        let locked = lock(&database, "LOCK capmesh_registry.retired_secrets").await;
        let over_grpc =
            join_all((0..32).map(async |_| reason(mesh.open(&random_token(), Default::default()).await.map(drop))));
        let http = mesh.http("");
        let wrong = || http.with("authorization", &format!("Bearer {}", random_token()));
        let over_http = join_all((0..32).map(async |_| wrong().rest("e", "run", "{}").await.status));
        let meanwhile = async {
            eventually("a look-up waits", async || blocked(&database, "retired_secrets").await > 0).await;
            let request = keyed(&quiet, "e_run", json!({}), &random_token());
            // A loaded machine may hold up a beat, and the key is then rightly read again.
            let passed = timeout(Duration::from_secs(4), quiet.send(request)).await.is_ok_and(|answer| answer.is_ok());
            assert!(!passed || blocked(&database, "retired_secrets").await == 1);
            drop(locked);
            passed
        };
        let (reasons, statuses, passed) = tokio::join!(over_grpc, over_http, meanwhile);
        passed && reasons == [Reason::Unauthenticated; 32] && statuses == [401; 32]
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn closing_and_revoking_leave_other_tenants_caches() {
    let (mesh, loud, quiet) = neighbours(Mesh::builder(Shape::Up)).await;
    let (database, owner) = (mesh.database().await, mesh.key(KeyKind::Owner, "loud", "").await);
    eventually("a call passes while its tables are locked", async || {
        quiet.ok("e_run", json!({})).await;
        let mut access = mesh.access(&owner);
        let key =
            access.create_key(CreateKeyRequest { kind: KeyKind::Backend.into(), ..Default::default() }).await.unwrap();
        access.revoke_key(RevokeKeyRequest { key_id: key.into_inner().key.unwrap().id }).await.unwrap();
        let request = CloseSessionsRequest { subject: "user:a".into(), ..Default::default() };
        mesh.sessions(&owner).close_sessions(request).await.unwrap();
        let _locked = lock(&database, "LOCK capmesh_registry.keys, capmesh_registry.sessions").await;
        timeout(Duration::from_secs(4), quiet.ok("e_run", json!({}))).await.is_ok()
    })
    .await;
    assert_eq!(loud.refused("e_run", json!({})).await, Reason::SessionExpired);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tenants_children_keep_within_its_memory() {
    let metrics = Metrics::reserve();
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_METRICS", metrics.address());
    let (_mesh, loud, _) = neighbours(builder.env("CAPMESH_TENANT_MEMORY_MB", 600)).await;
    // Each may take 512 MB, so its other child makes room. The quiet tenant's stays.
    loud.ok("n_large", json!({"bytes": 1})).await;
    eventually("each tenant has one child", async || metrics.value("capmesh_children", &[]).await == 2.0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_the_latest_list_of_tools_is_kept_and_a_purge_frees_it() {
    let metrics = Metrics::reserve();
    let (mesh, loud, _) = neighbours(Mesh::builder(Shape::Up).env("CAPMESH_METRICS", metrics.address())).await;
    let (cached, resident) =
        (async || metrics.value("capmesh_cached_bytes", &[]).await, "process_resident_memory_bytes");
    let change = async |times| {
        for _ in 0..times {
            loud.ok("n_change", json!({"bytes": 1 << 20})).await;
            loud.ok("e_run", json!({})).await;
        }
        metrics.value(resident, &[]).await
    };
    let (before, warm) = (cached().await, change(10).await);
    // Each list takes over 4 MiB, so keeping them would take over 160.
    let grown = change(40).await - warm;
    assert!(grown < 80.0 * MIB, "it grew by {} MiB", grown / MIB);
    assert!((4.0 * MIB..8.0 * MIB).contains(&(cached().await - before)));
    mesh.cli(&["tenants", "purge", "loud", "--yes"]).await.success();
    assert!(cached().await < before + MIB);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tenants_lists_of_tools_are_bounded_together() {
    let transport = json!({"kind": "sandbox_stdio", "command": "python3", "args": ["/plugin/server.py"]});
    let ids = ["a", "b", "c", "d", "e"];
    let builder = ids.iter().fold(Mesh::builder(Shape::Up), |builder, id| {
        let manifest = json!({"id": id, "title": "Noisy", "acl": "always", "transport": transport});
        builder.capability(id, &manifest.to_string(), &[("server.py", NOISY)])
    });
    let mesh = builder.start().await;
    mesh.apply("tenant: loud").await;
    let loud = mesh.session("loud", "user:a").await;
    for id in ids {
        loud.ok(&format!("{id}_change"), json!({"bytes": 3_800_000})).await;
        loud.ok(&format!("{id}_large"), json!({"bytes": 1})).await;
    }
    let large = "SELECT count(*) FROM capmesh_registry.listings WHERE tenant = 'loud' AND octet_length(offered) > 3e6";
    let kept: i64 = sqlx::query_scalar(large).fetch_one(&mesh.database().await).await.unwrap();
    assert_eq!(kept, 4);
}
