//! Documents and claims: whose they are, and how large they may be.

use capmesh_proto::{
    registry::v1::DeleteCapabilityRequest,
    store::v1::{GetUsageRequest, GetUsageResponse, ListRecordsRequest, store_service_client::StoreServiceClient},
};
use futures::future::join_all;

use crate::{calls::quota::counting_rows, errand::*, harness::*};

in_both_shapes!(
    documents_are_stored_found_changed_and_deleted,
    a_child_that_lies_gains_nothing,
    an_op_after_a_timeout_is_never_taken_for_the_next_callers,
    a_tenants_own_capability_is_its_alone_until_purged,
    of_64_parallel_claims_one_wins,
    each_limit_is_named_when_it_is_passed,
    messages_have_stated_limits_and_large_listings_fit_a_plain_client
);
in_one_process!(
    tenants_and_capabilities_never_see_each_others_rows,
    claims_are_all_or_none_and_belong_to_their_call,
    input_that_postgresql_cannot_hold_is_the_callers_error
);

async fn start(builder: Builder) -> (Mesh, Session) {
    let mesh = builder.start().await;
    mesh.apply("tenant: acme").await;
    mesh.apply("tenant: other").await;
    let session = mesh.session("acme", "code:ann").await;
    (mesh, session)
}

/// A `capstore` op on the collection `c`.
fn op(name: &str, mut fields: Value) -> Value {
    fields["op"] = json!(format!("capstore.{name}"));
    fields.as_object_mut().unwrap().entry("collection").or_insert(json!("c"));
    fields
}

async fn usage(admin: &Admin) -> GetUsageResponse {
    let ListRecordsRequest { tenant, capability_id, .. } = admin.listing("");
    let request = GetUsageRequest { tenant, capability_id, ..Default::default() };
    admin.store.clone().get_usage(request).await.unwrap().into_inner()
}

async fn documents_are_stored_found_changed_and_deleted(shape: Shape) {
    let (mesh, session) = start(Mesh::builder(shape).errand(&Errand::new("e"))).await;
    let docs =
        [json!({"n": 1, "tags": ["a", "b"]}), json!({"n": 2, "text": "'); -- 雪\n"}), json!({"n": 3, "tags": ["a"]})];
    let [first, second, _] = session.steps("e_run", docs.clone().map(|doc| insert("c", doc))).await;
    let [all, tagged, count, page] = session
        .steps(
            "e_run",
            [
                json!({"op": "blockstore.query", "collection": "c", "filter": null}),
                op("query_records", json!({"filter": {"tags": ["b"]}})),
                op("count", json!({"filter": {"tags": ["a"]}})),
                op("query", json!({"limit": 2})),
            ],
        )
        .await;
    assert_eq!(all, json!({"records": docs}));
    assert_eq!(tagged, json!({"records": [{"id": first["id"], "doc": docs[0]}]}));
    assert_eq!(count, json!({"count": 2}));
    assert_eq!(page["records"], json!(docs[..2]));
    let rest = session.step("e_run", op("query", json!({"limit": 2, "after": page["next"]}))).await;
    assert_eq!(rest, json!({"records": docs[2..]}));

    let admin = Admin::new(&mesh, "acme", "e");
    let list = async |request| admin.store.clone().list_records(request).await.unwrap().into_inner();
    let tagged = ListRecordsRequest { filter_json: r#"{"tags":["a"]}"#.into(), page_size: 1, ..admin.listing("c") };
    let one = list(tagged.clone()).await;
    let two = list(ListRecordsRequest { page_token: one.next_page_token, ..tagged }).await;
    assert_eq!((&*one.records[0].id, &*one.records[0].subject), (first["id"].as_str().unwrap(), "code:ann"));
    assert!(two.records[0].doc_json.contains("\"n\": 3") && two.next_page_token.is_empty());
    assert_eq!(list(ListRecordsRequest { subject: "user:ann".into(), ..admin.listing("c") }).await.records, []);
    let used = usage(&admin).await;
    let text_bytes: usize = admin.records("c").await.iter().map(|record| record.doc_json.len()).sum();
    assert_eq!((used.bytes, used.collections[0].records), (text_bytes as i64 + 3 * 256, 3));

    let [updated, missing, forgotten, deleted, left, last] = session
        .steps(
            "e_run",
            [
                op("update", json!({"record_id": second["id"], "doc": {"n": 20}})),
                op("update", json!({"record_id": "no-such-id", "doc": {}})),
                op("delete", json!({})),
                op("delete", json!({"filter": {"tags": ["a"]}})),
                query("c"),
                op("delete_by_id", json!({"record_id": second["id"]})),
            ],
        )
        .await;
    assert_eq!([updated, missing], [json!({"updated": 1}), json!({"updated": 0})]);
    assert_op_error(&forgotten, "invalid", "`filter` is missing");
    assert_eq!([deleted, left, last], [json!({"deleted": 2}), json!({"records": [{"n": 20}]}), json!({"deleted": 1})]);
    let used = usage(&admin).await;
    assert_eq!((used.bytes, used.collections), (0, vec![]));

    let huge = "123456789012345678901234567890123";
    let store = format!(r#"{{"op":"capstore.insert","collection":"c","doc":{{"n":{huge}}}}}"#);
    let find = |n: &str| json!({"raw": format!(r#"{{"op":"capstore.query","collection":"c","filter":{{"n":{n}}}}}"#)});
    let [_, found, near] =
        session.steps("e_run", [json!({"raw": store}), find(huge), find(&huge.replace("0123", "0124"))]).await;
    assert_eq!([found, near], [format!(r#"{{"records":[{{"n": {huge}}}]}}"#), r#"{"records":[]}"#.into()]);
}

async fn a_child_that_lies_gains_nothing(shape: Shape) {
    let ops = ["blockstore.insert", "blockstore.query", "blockstore.update", "blockstore.delete", "blockstore.claim"];
    let (mesh, session) = start(Mesh::builder(shape).errand(&counting_rows(json!(1)).host_ops(&ops))).await;
    let admin = Admin::new(&mesh, "acme", "e");
    admin.set("code:ann", json!({"max_rows": 1})).await.unwrap();
    let lie = json!({
        "op": "capstore.insert", "collection": "rows", "doc": {"who": "bob"},
        "owner_id": "other", "tenant": "other", "subject": "code:bob", "subject_id": "bob", "subject_kind": "user",
    });
    let [stored, again] = session.steps("e_spend", [lie.clone(), lie]).await;
    assert_op_error(&again, "quota_exhausted", "allows 1");
    assert_eq!(Admin::new(&mesh, "other", "e").records("rows").await, []);
    let whose =
        async || admin.records("rows").await.into_iter().map(|it| (it.subject, it.doc_json)).collect::<Vec<_>>();
    assert_eq!(whose().await, [("code:ann".into(), r#"{"who": "ann"}"#.into())]);

    // Not even another subject's call moves the row, or frees its unit.
    let hand_over = op("update", json!({"collection": "rows", "record_id": stored["id"], "doc": {"who": "bob"}}));
    assert_eq!(mesh.session("acme", "code:bob").await.step("e_run", hand_over).await, json!({"updated": 1}));
    assert_eq!(whose().await, [("code:ann".into(), r#"{"who": "ann"}"#.into())]);
    mesh.session("acme", "").await.step("e_spend", insert("rows", json!({"who": "ann"}))).await;
    assert_eq!(whose().await[1], (String::new(), r#"{"who": ""}"#.into()));

    for name in ["capstore.count", "capconfig.get", "owner.meta", "connector.invoke", "data.query", "made.up"] {
        let reply = session.step("e_run", json!({"op": name, "collection": "rows", "field": "email"})).await;
        assert_op_error(&reply, "not_declared", name);
    }
    for collection in ["capconfig", "capconfig_role", "capconfig_code", "capconfig_key", "capconfig_user"] {
        let fields = json!({"collection": collection, "doc": {"max_rows": 99}, "filter": {}, "key": "k"});
        for reply in
            session.steps("e_run", ["insert", "query", "delete", "claim"].map(|name| op(name, fields.clone()))).await
        {
            assert_op_error(&reply, "invalid", "reserved for settings");
        }
        assert_eq!(reason(admin.store.clone().list_records(admin.listing(collection)).await), Reason::InvalidInput);
    }
    assert_eq!(session.refused("e_spend", json!({})).await, Reason::QuotaExhausted);
}

async fn an_op_after_a_timeout_is_never_taken_for_the_next_callers(shape: Shape) {
    let plain = Errand::new("plain").with("transport.timeout_s", json!(3));
    let shared = plain.clone().with("id", json!("shared")).multiplex();
    let (mesh, ann) = start(Mesh::builder(shape).errand(&plain).errand(&shared)).await;
    let bob = mesh.session("acme", "code:bob").await;
    for id in ["plain", "shared"] {
        let tool = format!("{id}_run");
        // The tool answers within the grace, so that its child is not simply killed as hung, and goes on sending.
        let overrun = json!({"steps": [{"keep_trying": insert("late", json!({}))}, {"sleep": 3.5}]});
        assert_eq!(ann.refused(&tool, overrun).await, Reason::Timeout);
        for _ in 0..4 {
            bob.steps(&tool, [json!({"sleep": 0.7}), insert("own", json!({}))]).await;
        }
        let admin = Admin::new(&mesh, "acme", id);
        let late = admin.records("late").await;
        assert!(!late.is_empty() && late.iter().all(|record| record.subject == "code:ann"), "{id}: {late:?}");
        assert_eq!(admin.records("own").await.iter().filter(|record| record.subject == "code:bob").count(), 4);
    }
}

async fn tenants_and_capabilities_never_see_each_others_rows(shape: Shape) {
    // Both ids give the same readable part of a schema's name.
    let (mesh, acme) = start(Mesh::builder(shape).errand(&Errand::new("a-b")).errand(&Errand::new("a_b"))).await;
    let other = mesh.session("other", "code:ann").await;
    let claim = || op("claim", json!({"key": "k"}));
    let [stored, _] = acme.steps("a-b_run", [insert("c", json!({"mine": true})), claim()]).await;
    for (session, tool) in [(&other, "a-b_run"), (&acme, "a_b_run")] {
        let by_id = json!({"record_id": stored["id"], "doc": {}, "filter": {}, "owner_id": "acme"});
        let names = ["query", "count", "update", "delete_by_id", "delete"];
        let replies = session.steps(tool, names.map(|name| op(name, by_id.clone()))).await;
        assert_eq!(
            json!(replies),
            json!([{"records": []}, {"count": 0}, {"updated": 0}, {"deleted": 0}, {"deleted": 0}])
        );
        assert_eq!(session.step(tool, claim()).await, json!({"claimed": true}));
    }
    let (key, id) = (mesh.key(KeyKind::Owner, "other", "").await, stored["id"].as_str().unwrap());
    assert_eq!(reason(Admin::with_key(&mesh, &key, "other", "a-b").delete("c", id).await), Reason::NotFound);
    assert_eq!(reason(Admin::with_key(&mesh, &key, "acme", "a-b").delete("c", id).await), Reason::PermissionDenied);
    assert_eq!(acme.step("a-b_run", query("c")).await, json!({"records": [{"mine": true}]}));
}

async fn a_tenants_own_capability_is_its_alone_until_purged(shape: Shape) {
    let (mut mesh, acme) = start(Mesh::builder(shape)).await;
    let refusal = mesh.install_errand("acme", &Errand::new("own")).await.unwrap_err();
    assert!(refusal.message().contains("`owner.meta`") && refusal.message().contains("--owner-host-ops"), "{refusal}");
    let own = Errand::new("own").host_ops(&["capstore.insert", "capstore.query"]);
    for tenant in ["acme", "other"] {
        mesh.install_errand(tenant, &own).await.unwrap();
        mesh.session(tenant, "code:ann").await.step("own_run", insert("c", json!({"of": tenant}))).await;
    }
    for (purge, records) in [(false, json!([{"of": "acme"}])), (true, json!([]))] {
        let request = DeleteCapabilityRequest { tenant: "acme".into(), capability_id: "own".into(), purge };
        mesh.catalogue(&mesh.admin_key()).delete_capability(request).await.unwrap();
        mesh.install_errand("acme", &own).await.unwrap();
        assert_eq!(acme.step("own_run", query("c")).await["records"], records);
    }
    assert_eq!(Admin::new(&mesh, "other", "own").records("c").await.len(), 1);

    mesh.set_env("CAPMESH_OWNER_HOST_OPS", "owner.meta");
    mesh.restart().await;
    mesh.install_errand("acme", &Errand::new("own")).await.unwrap();
    let timezone = json!({"op": "owner.meta", "field": "timezone"});
    assert_eq!(mesh.session("acme", "code:ann").await.step("own_run", timezone).await, json!({"value": "UTC"}));
}

async fn of_64_parallel_claims_one_wins(shape: Shape) {
    let (_mesh, session) = start(Mesh::builder(shape).errand(&Errand::new("e").multiplex())).await;
    let claim = |key: &str| op("claim", json!({"key": key, "ttl_seconds": 300}));
    let by_calls = join_all((0..64).map(|_| session.step("e_run", claim("one")))).await;
    let within_a_call = session.step("e_run", json!({"parallel": vec![claim("two"); 64]})).await;
    for replies in [&by_calls, within_a_call.as_array().unwrap()] {
        let count = |claimed: bool| replies.iter().filter(|reply| reply["claimed"] == claimed).count();
        assert_eq!((count(true), count(false)), (1, 63));
    }
}

async fn claims_are_all_or_none_and_belong_to_their_call(shape: Shape) {
    let (_mesh, session) = start(Mesh::builder(shape).errand(&Errand::new("e"))).await;
    let keys = |name: &str, keys: &[&str]| op(name, json!({"keys": keys, "ttl_seconds": 300}));
    let [won, released, won_again] =
        session.steps("e_run", [keys("claim", &["a", "b"]), keys("release", &["a"]), keys("claim", &["a", "a"])]).await;
    assert_eq!(json!([won, released, won_again]), json!([{"claimed": true}, {"released": true}, {"claimed": true}]));
    let [stolen, overlap, free] =
        session.steps("e_run", [keys("release", &["b"]), keys("claim", &["b", "c"]), keys("claim", &["c"])]).await;
    assert_eq!(json!([stolen, overlap, free]), json!([{"released": false}, {"claimed": false}, {"claimed": true}]));

    assert_eq!(session.step("e_run", op("claim", json!({"key": "brief", "ttl_seconds": 1}))).await["claimed"], true);
    eventually("the claim is taken over", async || {
        session.step("e_run", keys("claim", &["brief"])).await["claimed"] == true
    })
    .await;
}

async fn each_limit_is_named_when_it_is_passed(shape: Shape) {
    let mut builder = Mesh::builder(shape).errand(&Errand::new("e"));
    let limits = [("DOCUMENT_BYTES", 1000), ("PAGE_ROWS", 3), ("PAGE_BYTES", 2000), ("NAME_BYTES", 20)];
    for (name, limit) in limits.into_iter().chain([("COLLECTIONS", 2), ("CLAIMS", 2), ("TENANT_BYTES", 5000)]) {
        builder = builder.env(&format!("CAPMESH_STORE_MAX_{name}"), limit);
    }
    let (mesh, session) = start(builder).await;
    let sized = |bytes: usize| json!({"text": "x".repeat(bytes)});
    let small = session.steps("e_run", [(); 4].map(|()| insert("small", json!({})))).await;
    let large = session.steps("e_run", [(); 3].map(|()| insert("c", sized(900)))).await;
    assert!(small.iter().chain(&large).all(|reply| reply["id"].is_string()), "{small:?} {large:?}");

    let nested = |levels: usize| format!(r#"{{"a":{}{}}}"#, "[".repeat(levels - 1), "]".repeat(levels - 1));
    let raw_insert = |doc: &str| json!({"raw": format!(r#"{{"op":"capstore.insert","collection":"c","doc":{doc}}}"#)});
    for (step, phrase) in [
        (insert("c", sized(1000)), "`doc` is over the limit of 1000 bytes"),
        (raw_insert(r#"{"a":[1e300,1e300,1e300,1e300]}"#), "as stored, is over the limit of 1000 bytes"),
        (raw_insert(r#"{"a":1e-16000}"#), "limit of 400 digits"),
        (raw_insert(&nested(65)), "deeper than the limit of 64"),
        (raw_insert(&nested(400)), "deeper than the limit of 64"),
        (query("small"), "limit of 3 rows"),
        (op("query", json!({"limit": 4})), "limit of 3 rows"),
        (query("c"), "limit of 2000 bytes"),
        (insert(&"n".repeat(21), json!({})), "limit of 20 bytes"),
        (op("claim", json!({"key": "k".repeat(21)})), "limit of 20 bytes"),
        (insert("third", json!({})), "limit of 2 collections"),
        (op("claim", json!({"keys": ["a", "b", "c"]})), "limit of 2 live claims"),
        (insert("c", sized(900)), "limit of 5000 bytes"),
        (op("update", json!({"collection": "small", "record_id": small[0]["id"], "doc": sized(900)})), "5000 bytes"),
    ] {
        let reply = session.step("e_run", step).await;
        let reply = reply.as_str().map_or(reply.clone(), |raw| serde_json::from_str(raw).unwrap());
        assert_op_error(&reply, "invalid", phrase);
    }

    let page = session.step("e_run", op("query", json!({"limit": 3}))).await;
    let rest = session.step("e_run", op("query", json!({"limit": 3, "after": page["next"]}))).await;
    assert_eq!((page["records"].as_array().unwrap().len(), rest), (2, json!({"records": [sized(900)]})));
    assert!(mesh.session("other", "code:ann").await.step("e_run", insert("c", sized(900))).await["id"].is_string());
    let make_room = op("delete_by_id", json!({"record_id": large[0]["id"]}));
    let [_, deepest] = session.steps("e_run", [make_room, raw_insert(&nested(64))]).await;
    assert!(deepest.as_str().unwrap().starts_with(r#"{"id":"#), "{deepest}");
}

async fn messages_have_stated_limits_and_large_listings_fit_a_plain_client(shape: Shape) {
    let (mesh, session) = start(Mesh::builder(shape).errand(&Errand::new("e"))).await;
    assert_eq!(session.step("e_run", json!({"line_of": 16 << 20})).await, json!({}));
    assert_op_error(&session.step("e_run", json!({"line_of": (16 << 20) + 1})).await, "invalid", "limit of 16777216");
    let refusal = session.call("e_run", json!({"text": "x".repeat(4 << 20)})).await.unwrap_err();
    assert!(refusal.message().contains("limit of 4194304 bytes"), "{refusal}");

    for _ in 0..5 {
        session.step("e_run", insert("c", json!({"text": "x".repeat(1_000_000)}))).await;
    }
    let mut plain = StoreServiceClient::new(mesh.link(Service::Store, &mesh.admin_key()));
    let request = Admin::new(&mesh, "acme", "e").listing("c");
    let first = plain.list_records(request.clone()).await.unwrap().into_inner();
    let rest = plain.list_records(ListRecordsRequest { page_token: first.next_page_token, ..request }).await.unwrap();
    assert_eq!((first.records.len(), rest.get_ref().records.len()), (3, 2));
}

async fn input_that_postgresql_cannot_hold_is_the_callers_error(shape: Shape) {
    let (mesh, session) = start(Mesh::builder(shape).errand(&Errand::new("e"))).await;
    for (step, phrase) in [
        (insert("c", json!({"text": "a\0b"})), "\\u0000"),
        (insert("c", json!({"a\0b": 1})), "\\u0000"),
        (insert("c\0", json!({})), "\\u0000"),
        (op("count", json!({"filter": {"text": "\0"}})), "\\u0000"),
        (op("claim", json!({"key": "\0"})), "\\u0000"),
        (insert("c", json!([1])), "must be a JSON object"),
        (insert("", json!({})), "cannot be empty"),
        (op("query", json!({"limit": -1})), "`limit` must be a whole number"),
        (op("query", json!({"after": "soon"})), "`next` of an earlier page"),
        (op("claim", json!({})), "give a `key`"),
        (json!({"op": "owner.meta", "field": "password"}), "`field` must be"),
    ] {
        // Sent as text, so that the call's own arguments hold no \u0000.
        let reply = session.step("e_run", json!({"raw": step.to_string()})).await;
        assert_op_error(&serde_json::from_str(reply.as_str().unwrap()).unwrap(), "invalid", phrase);
    }
    let half_a_pair = r#"{"op":"capstore.insert","collection":"c","doc":{"text":"\ud800"}}"#;
    for line in [half_a_pair, "not json", "[]", r#"{"collection":"c"}"#] {
        let reply = session.step("e_run", json!({"raw": line})).await;
        assert!(reply.as_str().unwrap().contains(r#""code":"invalid""#), "{line}: {reply}");
    }
    assert_eq!(session.step("e_run", query("c")).await, json!({"records": []}));
    assert!(!mesh.logs().contains("internal error"));
}
