//! Bearer keys, OAuth access tokens and Sigv1 signatures.

use std::{
    fs,
    process::Command,
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::{Json, Router, routing::get};
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD as URL_SAFE},
};
use capmesh_platform::cipher::{random_token, sha256_hex};
use capmesh_proto::registry::v1::{AuditEntry, ListAuditEntriesRequest, OpenSessionRequest};
use chrono::Utc;
use futures::future::join_all;
use ring::signature::{Ed25519KeyPair, KeyPair};

use crate::harness::*;

const TENANT: &str = "{tenant: acme, roles: {member: {capabilities: [desk/look]}, editor: {capabilities: [desk/edit]}},
    subjects: {'user:42': {role: member, oauth_sub: 'idp|known'}, 'api_key:robot': {role: member}}}";

async fn desk(builder: Builder) -> Mesh {
    let mesh = builder.gateway().mirror("desk", json!(["look", "edit"]), json!({})).start().await;
    mesh.apply(TENANT).await;
    mesh
}

/// The audit entry of a REST call that must succeed.
async fn audited(mesh: &Mesh, http: &Http, tool: &str) -> AuditEntry {
    let answer = http.rest("desk", tool, json!({"caller": {"kind": "operator", "user_id": "1"}})).await;
    assert_eq!(answer.status, 200, "{answer:?}");
    audit_entry(mesh, answer.header("capmesh-call-id")).await
}

async fn audit_entry(mesh: &Mesh, id: &str) -> AuditEntry {
    let request = ListAuditEntriesRequest { tenant: "acme".into(), ..Default::default() };
    let entries = mesh.audit(&mesh.admin_key()).list_audit_entries(request).await.unwrap().into_inner().entries;
    entries.into_iter().find(|entry| entry.id == id).unwrap()
}

fn caller(entry: &AuditEntry) -> (&str, &str) {
    entry.caller.as_ref().map(|caller| (&*caller.kind, &*caller.user_id)).unwrap()
}

#[track_caller]
fn assert_refused(answer: &Answer, why: &str) {
    assert!(answer.status == 401 && answer.text.contains(why), "{why}: {answer:?}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_a_live_key_of_a_subject_or_owner_signs_in() {
    let mut mesh = desk(Mesh::builder(Shape::Split)).await;
    let user = mesh.http(&mesh.key(KeyKind::Subject, "acme", "user:42").await);
    let robot = mesh.http(&mesh.key(KeyKind::Subject, "acme", "api_key:robot").await);
    assert_eq!(caller(&audited(&mesh, &user, "look").await), ("user", "42"));
    let entry = audited(&mesh, &robot, "look").await;
    assert_eq!(caller(&entry), ("machine", ""));
    let by_backend = mesh.session("acme", "api_key:robot").await.call("desk_look", json!({})).await.unwrap();
    assert_eq!(caller(&audit_entry(&mesh, &by_backend.call_id).await), ("machine", ""));
    let over_mcp = robot.mcp("/mcp", "tools/call", json!({"name": "desk_look"})).await.json();
    assert_eq!(
        caller(&audit_entry(&mesh, over_mcp["result"]["_meta"]["capmesh/call"]["id"].as_str().unwrap()).await),
        ("machine", "")
    );
    mesh.cli(&["keys", "revoke", &entry.key_id]).await.success();
    assert_refused(&robot.mcp("/mcp", "tools/list", json!({})).await, "unknown or revoked");
    assert_refused(&robot.rest("desk", "look", "{}").await, "unknown or revoked");

    let session = mesh.session("acme", "user:42").await;
    for header in ["", "Bearer", "Bearer ", "Basic dTpw", &format!("Bearer {}", mesh.var("CAPMESH_MESH_KEY").unwrap())]
    {
        let http = user.with("authorization", header).with("capmesh-session", &session.id);
        assert_refused(&http.rest("desk", "look", "{}").await, "UNAUTHENTICATED");
        assert_refused(&http.mcp("/mcp", "ping", json!({})).await, "UNAUTHENTICATED");
        assert_refused(&http.get("/api/openapi.json").await, "UNAUTHENTICATED");
    }
    assert_eq!(mesh.http(&mesh.admin_key()).rest("desk", "look", "{}").await.status, 403);
    assert_eq!(user.get("/.well-known/oauth-protected-resource").await.status, 404);

    let registry = mesh.address(Service::Registry);
    mesh.terminate(Service::Registry).await;
    let outage = user.rest("desk", "look", "{}").await;
    assert!(outage.status == 503 && !outage.text.contains(&registry), "{outage:?}");
    mesh.start().await;
    eventually("the gateway finds the registry again", async || user.rest("desk", "look", "{}").await.status == 200)
        .await;
}

/// Node's own crypto makes the keys and signatures: `{jwks, tokens}` for a list of `[header, claims]`.
fn minted(tokens: Value) -> Value {
    let output = Command::new("node").arg(fixture("clients/tokens.mjs")).arg(tokens.to_string()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_access_token_gives_what_it_claims_and_no_more() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let issuer = format!("http://{}", listener.local_addr().unwrap());
    let (keys, fetches) = (Arc::new(Mutex::new(Value::Null)), Arc::new(Mutex::new(0)));
    let (served, counted) = (keys.clone(), fetches.clone());
    let jwks = async move || {
        *counted.lock().unwrap() += 1;
        Json(served.lock().unwrap().clone())
    };
    let metadata = Json(json!({"issuer": issuer, "jwks_uri": format!("{issuer}/keys")}));
    let routes = Router::new().route("/keys", get(jwks)).route("/.well-known/openid-configuration", get(metadata));
    tokio::spawn(axum::serve(listener, routes).into_future());
    let builder =
        Mesh::builder(Shape::Up).env("CAPMESH_OAUTH_ISSUER", &issuer).env("CAPMESH_OAUTH_AUDIENCE", "capmesh");
    let mesh = desk(builder.env("CAPMESH_OAUTH_ALGORITHMS", "RS256,RS384,PS256,ES256,ES384,EdDSA")).await;

    let (now, rs256) = (Utc::now().timestamp(), json!({"alg": "RS256"}));
    let token = |header: &Value, changes: Value| {
        let mut claims =
            json!({"iss": issuer, "aud": ["other", "capmesh"], "exp": now + 900, "tenant": "acme", "sub": "idp|known"});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        json!([header, claims])
    };
    let mut wanted = json!({
        "stranger": token(&rs256, json!({"sub": "42", "roles": ["root", "editor"]})),
        "program": token(&rs256, json!({"sub": "cron", "client_id": "cron", "roles": ["editor"]})),
        "promoted": token(&rs256, json!({"roles": "editor root"})),
        "another issuer": token(&rs256, json!({"iss": "https://other.example"})),
        "another audience": token(&rs256, json!({"aud": "other"})),
        "has expired": token(&rs256, json!({"exp": now - 1})),
        "`exp`": token(&rs256, json!({"exp": null})),
        "not valid yet": token(&rs256, json!({"nbf": now + 800})),
        "`sub`": token(&rs256, json!({"sub": ""})),
        "names no tenant": token(&rs256, json!({"tenant": "*"})),
        "no tenant of this mesh": token(&rs256, json!({"tenant": "nope"})),
        "`crit`": token(&json!({"alg": "RS256", "crit": ["b64"]}), json!({})),
        "algorithm is not allowed": token(&json!({"alg": "RS512"}), json!({})),
        "fits none": token(&json!({"alg": "RS256", "kid": "ES256"}), json!({})),
    });
    let refusals: Vec<_> = wanted.as_object().unwrap().keys().skip(3).cloned().collect();
    let algorithms = ["RS256", "RS384", "PS256", "ES256", "ES384", "EdDSA"];
    algorithms.iter().for_each(|alg| wanted[alg] = token(&json!({"alg": alg}), json!({})));
    let made = minted(wanted);
    let text = |name: &str| made["tokens"][name].as_str().unwrap();
    let bearing = |name: &str| mesh.http(text(name));

    assert_eq!(bearing("RS256").rest("desk", "look", "{}").await.status, 503, "no keys is no denial");
    *keys.lock().unwrap() = made["jwks"].clone();
    eventually("the keys are fetched", async || bearing("RS256").rest("desk", "look", "{}").await.status == 200).await;
    for algorithm in algorithms {
        assert_eq!(bearing(algorithm).tools("/mcp").await, ["desk_look"], "{algorithm}");
    }
    for why in refusals {
        assert_refused(&bearing(&why).rest("desk", "look", "{}").await, &why);
    }
    let parts = |name| text(name).split('.').collect::<Vec<_>>();
    let swapped = [parts("RS256")[0], parts("promoted")[1], parts("RS256")[2]].join(".");
    assert_refused(&mesh.http(&swapped).rest("desk", "look", "{}").await, "fits none");
    let with_header =
        |header: Value| mesh.http(&[&URL_SAFE.encode(header.to_string()), parts("RS256")[1], ""].join("."));
    for alg in ["none", "HS256"] {
        assert_refused(&with_header(json!({"alg": alg})).rest("desk", "look", "{}").await, "not allowed");
    }

    assert_eq!(bearing("promoted").tools("/mcp").await, ["desk_look", "desk_edit"]);
    assert_eq!(
        bearing("RS256").rest("desk", "edit", "{}").await.status,
        403,
        "another token's roles do not carry over"
    );
    let known = audited(&mesh, &bearing("RS256"), "look").await;
    assert_eq!((&*known.subject, caller(&known)), ("user:42", ("user", "42")));
    assert_eq!(bearing("stranger").tools("/mcp").await, ["desk_edit"]);
    let stranger = audited(&mesh, &bearing("stranger"), "edit").await;
    assert!(stranger.subject.starts_with("user:oauth-") && caller(&stranger) == ("user", ""), "{stranger:?}");
    assert_eq!(caller(&audited(&mesh, &bearing("program"), "edit").await), ("machine", ""));
    let session = mesh.open(text("RS256"), OpenSessionRequest::default()).await.unwrap();
    assert_eq!(session.opened.expires_at.unwrap().seconds, now + 900);

    let (before, started) = (*fetches.lock().unwrap(), Instant::now());
    for n in 0..30 {
        let unknown = with_header(json!({"alg": "RS256", "kid": n.to_string()}));
        assert_refused(&unknown.rest("desk", "look", "{}").await, "fits none");
    }
    assert!(*fetches.lock().unwrap() - before <= 1 + started.elapsed().as_secs() / 5);
    let rotated = minted(json!({"new": token(&json!({"alg": "ES256", "kid": "new"}), json!({}))}));
    *keys.lock().unwrap() = json!({"keys": rotated["jwks"]["keys"].as_array().unwrap().iter().filter(|key| key["kid"] == "new").collect::<Vec<_>>()});
    let new = mesh.http(rotated["tokens"]["new"].as_str().unwrap());
    eventually("the new key works", async || new.rest("desk", "look", "{}").await.status == 200).await;
    eventually("the old key stops", async || bearing("RS256").rest("desk", "look", "{}").await.status == 401).await;

    let challenge = mesh.http("").mcp("/mcp", "ping", json!({})).await;
    let path = "/.well-known/oauth-protected-resource";
    assert_eq!(challenge.header("www-authenticate"), format!("Bearer resource_metadata=\"{}{path}/mcp\"", mesh.url()));
    let resource = mesh.http("").get(path).await.json();
    assert_eq!((&resource["resource"], &resource["authorization_servers"]), (&json!(mesh.url()), &json!([issuer])));
    for (subject, why) in [("user:7", "the same oauth_sub"), ("code:a", "only a user:<id>")] {
        let file = json!({"tenant": "acme", "subjects": {subject: {"oauth_sub": "idp|known"}}});
        assert!(mesh.try_apply(&file.to_string(), &[]).await.failure().contains(why));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_strict_client_finds_its_way_in_and_machines_are_no_people() {
    const OURS: &str = "https://tools.example";
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let issuer = format!("{origin}/realm");
    let audiences = ["", "/", "/mcp", "/mcp/desk", "/other", "/mcp/a/b", ".evil.example", ":8443"];
    let callers = [
        ("auth0", "machine", json!({"sub": "abc@clients", "azp": "abc", "gty": "client-credentials"})),
        ("keycloak", "machine", json!({"sub": "f3", "azp": "Cron", "preferred_username": "service-account-cron"})),
        ("entra", "machine", json!({"sub": "9c", "oid": "9c", "azp": "7a"})),
        ("entra with idtyp", "machine", json!({"sub": "x", "idtyp": "app"})),
        ("auth0's person", "user", json!({"sub": "auth0|1", "azp": "abc"})),
        ("keycloak's person", "user", json!({"sub": "f4", "azp": "web", "preferred_username": "service-account-fan"})),
        ("entra's person", "user", json!({"sub": "pairwise", "oid": "9d", "azp": "7a", "scp": "tools"})),
    ];
    let mut wanted = json!({});
    let changes = audiences.map(|end| (end, json!({"aud": format!("{OURS}{end}")})));
    for (name, changes) in changes.into_iter().chain(callers.iter().map(|(name, _, claims)| (*name, claims.clone()))) {
        let end = Utc::now().timestamp() + 900;
        let mut claims =
            json!({"iss": issuer, "aud": OURS, "exp": end, "tenant": "acme", "sub": "a", "roles": "member"});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        wanted[name] = json!([{"alg": "ES256"}, claims]);
    }
    let made = minted(wanted);
    let metadata = Json(json!({"issuer": issuer, "jwks_uri": format!("{origin}/keys")}));
    let routes = Router::new().route("/keys", get(Json(made["jwks"].clone())));
    tokio::spawn(
        axum::serve(listener, routes.route("/.well-known/oauth-authorization-server/realm", get(metadata)))
            .into_future(),
    );
    let builder = Mesh::builder(Shape::Up).env("CAPMESH_OAUTH_ISSUER", &issuer).env("CAPMESH_OAUTH_AUDIENCE", OURS);
    let mesh = desk(builder.env("CAPMESH_OAUTH_SCOPES", "api://capmesh/tools")).await;
    let bearing = |name: &str| mesh.http(made["tokens"][name].as_str().unwrap());

    for path in ["/mcp", "/mcp/desk"] {
        let challenge = mesh.http("").mcp(path, "ping", json!({})).await;
        let named = challenge.header("www-authenticate").split('"').nth(1).unwrap();
        let metadata = mesh.http("").get(named.strip_prefix(&mesh.url()).unwrap()).await.json();
        assert_eq!(metadata["resource"], mesh.url() + path);
        assert_eq!(metadata["scopes_supported"], json!(["api://capmesh/tools"]));
    }
    for (at, end) in audiences.iter().enumerate() {
        assert_eq!(bearing(end).rest("desk", "look", "{}").await.status, if at < 4 { 200 } else { 401 }, "{end}");
    }
    for (name, kind, _) in callers {
        assert_eq!(caller(&audited(&mesh, &bearing(name), "look").await).0, kind, "{name}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_signature_works_once_and_only_for_what_it_signs() {
    const PATH: &str = "/api/plugins/desk/capabilities/look?x=1";
    let mut mesh = desk(Mesh::builder(Shape::Split)).await;
    let replica = mesh.gateway_replica().await;
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let (file, public) = (mesh.home().join("public.pem"), BASE64_STANDARD.encode(pair.public_key()));
    let register = async |text: String, flags: &[&str]| {
        fs::write(&file, text).unwrap();
        let create = [
            "keys",
            "create",
            "--tenant",
            "acme",
            "--subject",
            "api_key:robot",
            "--public-key",
            file.to_str().unwrap(),
        ];
        mesh.cli(&[&create[..], flags].concat()).await
    };
    let pem = format!("-----BEGIN PUBLIC KEY-----\nMCowBQYDK2VwAyEA{public}\n-----END PUBLIC KEY-----\n");
    let strict = register(pem, &[]).await.success().trim().to_owned();
    let lax = register(public, &["--allow-unbound"]).await.success().trim().to_owned();
    assert!(register("AAAA".into(), &[]).await.failure().contains("no Ed25519 public key"));

    let http = mesh.http("");
    let signed = |id: &str, skew: i64, request: Option<[&str; 3]>| {
        let (time, nonce) = (Utc::now().timestamp() + skew, random_token());
        let bound = request.map(|[method, path, body]| format!("\n{method}\n{path}\n{}", sha256_hex(body)));
        let text = format!("standmeet-sigv1\n{id}\n{time}\n{nonce}{}", bound.as_deref().unwrap_or_default());
        let (sig, version) = (BASE64_STANDARD.encode(pair.sign(text.as_bytes())), bound.map_or("", |_| ",v=2"));
        http.with("authorization", &format!("Sigv1 keyId={id},ts={time},nonce={nonce},sig={sig}{version}"))
    };
    let send = async |http: Http| Answer::to(http.request("POST", PATH).body("{}")).await;
    let this = Some(["POST", PATH, "{}"]);
    for skew in [0, -200, 200] {
        assert_eq!(send(signed(&strict, skew, this)).await.status, 200);
    }
    for skew in [-302, 400] {
        assert_refused(&send(signed(&strict, skew, this)).await, "300 seconds");
    }
    for other in [["GET", PATH, "{}"], ["POST", PATH.trim_end_matches("?x=1"), "{}"], ["POST", PATH, "{ }"]] {
        assert_refused(&send(signed(&lax, 0, Some(other))).await, "signature is wrong");
    }
    assert_refused(&send(signed(&strict, 0, None)).await, "v=2");
    assert_eq!(signed(&lax, 0, None).tools("/mcp").await, ["desk_look"]);
    assert_refused(&send(mesh.http(&strict)).await, "unknown or revoked");
    assert_refused(&send(http.with("authorization", "Sigv1 keyId=a,keyId=b")).await, "each once");

    let once = signed(&strict, 0, this);
    let answers = join_all((0..16).map(|n| send(if n % 2 == 0 { once.clone() } else { once.at(&replica) }))).await;
    let (served, refused): (Vec<_>, Vec<_>) = answers.iter().partition(|answer| answer.status == 200);
    assert_eq!(served.len(), 1);
    refused.iter().for_each(|answer| assert_refused(answer, "nonce has been used"));
    mesh.kill(Service::Registry).await;
    mesh.start().await;
    eventually("the gateway finds the registry again", async || send(signed(&lax, 0, this)).await.status == 200).await;
    assert_refused(&send(once).await, "nonce has been used");
    mesh.cli(&["keys", "revoke", &strict]).await.success();
    assert_refused(&send(signed(&strict, 0, this)).await, "revoked");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_a_directory_a_token_is_its_users_and_claims_no_role() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let issuer = format!("http://{}", listener.local_addr().unwrap());
    let token = |sub: &str| json!([{"alg": "RS256"}, {"iss": issuer, "aud": "capmesh", "exp": Utc::now().timestamp() + 900, "tenant": "acme", "sub": sub, "roles": ["editor"]}]);
    let made = minted(json!({"ann": token("idp|ann"), "stranger": token("idp|who")}));
    tokio::spawn(axum::serve(listener, Router::new().route("/keys", get(Json(made["jwks"].clone())))).into_future());
    let builder = Mesh::builder(Shape::Up)
        .builtins()
        .env("CAPMESH_OAUTH_ISSUER", &issuer)
        .env("CAPMESH_OAUTH_AUDIENCE", "capmesh");
    let mesh = desk(builder.env("CAPMESH_OAUTH_JWKS_URL", format!("{issuer}/keys"))).await;
    mesh.apply("{tenant: acme, directory: tenant-user, capabilities: {tenant-user: {config: {roles: [member]}}}}")
        .await;
    let owner = mesh.owner_session("acme").await;
    let id =
        owner.ok("tenant-user_create", json!({"username": "ann", "external_id": "idp|ann"})).await["user"]["id"].take();
    owner.ok("tenant-user_assignRole", json!({"user_id": id, "role": "member"})).await;

    let [ann, stranger] = ["ann", "stranger"].map(|name| mesh.http(made["tokens"][name].as_str().unwrap()));
    assert_eq!(caller(&audited(&mesh, &ann, "look").await), ("user", "ann"));
    assert_eq!(ann.rest("desk", "edit", "{}").await.status, 403);
    assert_refused(&stranger.rest("desk", "look", "{}").await, "not in the tenant's directory");
    owner.ok("tenant-user_deactivate", json!({"user_id": id})).await;
    assert_ne!(ann.rest("desk", "look", "{}").await.status, 200);
}
