//! Importing notes, and the `corpus_*` ops.

use std::{fs, path::PathBuf};

use crate::{harness::*, host_ops::connectors::relay};

in_one_process!(an_import_is_repeatable_and_names_what_it_cannot_read);

const REFUNDS: &str = "---\ntitle: Refund policy\naliases: [Money back]\ntags: [billing]\npublished: true\n---\n\
    # Refunds\n\nWe refund orders within 30 days.\n\n## Exceptions\n\nSee [[Shipping]], [[Salaries]] and [[Plan]].\n";

const NOTES: &[(&str, &str)] = &[
    ("guides/refunds", REFUNDS),
    ("guides/shipping", "---\npublished: true\n---\nParcels leave daily. A lost parcel is [refunded](refunds.md).\n"),
    ("guides/old/plan", "---\npublished: true\n---\nThe plan is to open early, at a cost of $5 (net).\n"),
    (
        "de/vertrag",
        "---\npublished: true\n---\n# Vertrag\n\nDie Kündigungsfrist für Häuser in der Hauptstraße ist kurz.\n",
    ),
    ("zh/退款", "---\npublished: true\n---\n# 退款政策\n\n我们的数据库保存订单三十天。使用Rust编写。[[Money back]]\n"),
];

/// Each is out of the guest's scope for another reason, and competes with [`NOTES`] for words, names and links.
const HIDDEN: &[(&str, &str)] = &[
    ("guides/plan", "# Plan\n\nUnpublished: refund refund refund parcels zebra. [[Refund policy]]\n"),
    ("guides/persönlich/salaries", "---\npublished: true\naliases: [Shipping]\n---\nRefund zebra. [[refunds]] 退款\n"),
    ("guides/a-diary", "---\ngenre: raw\npublished: true\ntitle: Refund policy\n---\nZebra. [[guides/shipping]]\n"),
    ("board/minutes", "---\npublished: true\n---\nRefund parcels zebra Kündigung. [[refunds]]\n"),
];

const ROLES: &str = r#"
roles:
  guest:
    corpus_scope: {granted: ["wiki://{guides,de,zh}/**"], denied: ["wiki://guides/persönlich/**"], published_only: true}
  top: {corpus_scope: {granted: ["*://*/*"]}}
  unscoped: {capabilities: []}
"#;

fn folder(mesh: &Mesh, name: &str, notes: &[(&str, &str)]) -> PathBuf {
    let folder = mesh.home().join(name);
    for (path, text) in notes {
        // As macOS names its files.
        let file = folder.join(format!("{}.md", path.replace('ö', "o\u{308}")));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, text).unwrap();
    }
    folder
}

async fn import(mesh: &Mesh, tenant: &str, name: &str, flags: &[&str]) -> Output {
    mesh.cli(&[&["corpus", "import", name, "--tenant", tenant], flags].concat()).await
}

/// A guest's session in a new tenant with these notes.
async fn library(mesh: &Mesh, tenant: &str, notes: &[(&str, &str)]) -> Session {
    mesh.apply(&format!("tenant: {tenant}{ROLES}")).await;
    folder(mesh, tenant, notes);
    import(mesh, tenant, tenant, &[]).await.success();
    mesh.session_as(tenant, "user:1", &["guest"]).await
}

async fn ask(session: &Session, op: &str, args: Value) -> Value {
    relay::op(session, json!({"op": format!("corpus_{op}"), "args": args})).await
}

fn paths(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap_or_else(|| panic!("{rows}")).iter().map(|row| row["path"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn search_finds_english_german_and_chinese_and_takes_any_text() {
    let mesh = relay::mesh(Shape::Up).start().await;
    let guest = library(&mesh, "acme", NOTES).await;
    let cases: &[(&str, &[&str])] = &[
        ("refunding", &["guides/refunds", "guides/shipping"]),
        ("what is the refund for a parcel?", &["guides/shipping"]),
        ("parcel unicorn", &["guides/shipping"]),
        ("billing", &["guides/refunds"]),
        ("Haus", &["de/vertrag"]),
        ("KÜNDIGUNG", &["de/vertrag"]),
        ("hauptstrasse", &["de/vertrag"]),
        ("数据库", &["zh/退款"]),
        ("退款政策是什么？", &["zh/退款"]),
        ("库", &["zh/退款"]),
        ("rust", &["zh/退款"]),
        ("苹果", &[]),
        ("'); DROP TABLE notes; --", &[]),
        ("!unicorn & (x | y):* <-> \\ \u{0}", &[]),
        ("%", &[]),
    ];
    for (query, expected) in cases {
        assert_eq!(paths(&ask(&guest, "search", json!({"query": query})).await["hits"]), *expected, "{query}");
    }
    let second = ask(&guest, "search", json!({"query": "refund", "limit": 1, "offset": 1})).await;
    assert_eq!(paths(&second["hits"]), ["guides/shipping"]);
}

#[tokio::test]
async fn each_op_answers_in_its_shape() {
    let mesh = relay::mesh(Shape::Up).start().await;
    let guest = library(&mesh, "acme", NOTES).await;
    let lead = "We refund orders within 30 days.";
    let row = json!({"path": "guides/refunds", "title": "Refund policy", "genre": "wiki", "summary": lead});
    assert_eq!(ask(&guest, "search", json!({"query": "policy"})).await, json!({"hits": [row]}));
    for name in ["guides/refunds", "Refunds", "refund POLICY", "[[Money back#Exceptions|label]]"] {
        assert_eq!(ask(&guest, "resolve", json!({"name": name})).await, json!([row]), "{name}");
    }

    let note = ask(&guest, "read", json!({"path": "wiki://guides/refunds.md"})).await;
    let body = &REFUNDS[REFUNDS.find("# Refunds").unwrap()..REFUNDS.len() - 1];
    let id = note["id"].as_str().unwrap();
    assert_eq!(
        note,
        json!({"id": id, "genre": "wiki", "path": "guides/refunds", "title": "Refund policy", "body": body})
    );
    assert_eq!(ask(&guest, "read", json!({"path": "guides"})).await["code"], "not_found");

    let listed = ask(&guest, "list", json!({"path": "guides"})).await;
    assert_eq!(paths(&listed), ["guides/old/plan", "guides/refunds", "guides/shipping"]);
    assert_eq!(ask(&guest, "list", json!({"path": "guide"})).await, json!([]));

    let links = ask(&guest, "links", json!({"path": "guides/refunds"})).await;
    assert_eq!(paths(&links["outgoing"]), ["guides/shipping", "guides/old/plan"]);
    assert_eq!(paths(&links["backlinks"]), ["guides/shipping", "zh/退款"]);

    let stub = json!({
        "path": "guides/refunds", "title": "Refund policy", "genre": "wiki", "lead": lead,
        "headings": ["Refunds", "Exceptions"], "outlinks": ["guides/shipping", "guides/old/plan"],
    });
    assert_eq!(ask(&guest, "peek", json!({"paths": ["nowhere", "guides/refunds"]})).await, json!({"stubs": [stub]}));
    assert_eq!(ask(&guest, "peek", json!({"paths": vec!["a"; 31]})).await["code"], "invalid");

    let node = |path, title, count, children: &[Value]| json!({"path": path, "title": title, "count": count, "children": children});
    let old = node("guides/old", "old", 1, &[]);
    let top = [node("de", "de", 1, &[]), node("guides", "guides", 3, &[old]), node("zh", "zh", 1, &[])];
    assert_eq!(ask(&guest, "map", json!({"budget": 4})).await, json!({"nodes": top, "total": 5}));
    let under = json!({"nodes": [node("de/vertrag", "Vertrag", 1, &[])], "total": 1});
    assert_eq!(ask(&guest, "map", json!({"under": "de/"})).await, under);

    let lines = json!([{"line": 1, "text": "# Refunds"}, {"line": 3, "text": lead}]);
    let found =
        json!([{"path": "guides/refunds", "title": "Refund policy", "genre": "wiki", "matches": 2, "lines": lines}]);
    assert_eq!(ask(&guest, "grep", json!({"pattern": r"^(#|we) refund"})).await, found);
    assert_eq!(paths(&ask(&guest, "grep", json!({"pattern": "$5 (", "fixed": true})).await), ["guides/old/plan"]);
    assert_eq!(ask(&guest, "grep", json!({"pattern": "parcels", "case_sensitive": true})).await, json!([]));
    assert_eq!(ask(&guest, "grep", json!({"pattern": "$5 ("})).await["code"], "invalid");
}

#[tokio::test]
async fn notes_out_of_scope_change_no_answer_whatever_scope_the_child_claims() {
    let mesh = relay::mesh(Shape::Up).start().await;
    let (without, with) =
        (library(&mesh, "plain", NOTES).await, library(&mesh, "acme", &[NOTES, HIDDEN].concat()).await);
    let every: Vec<_> = NOTES.iter().chain(HIDDEN).map(|(path, _)| path).collect();
    let mut requests = vec![("peek", json!({"paths": every}))];
    for text in ["zebra", "refund", "refund zebra", "refund parcels", "退款", "Kündigung"] {
        requests.extend((0..3).map(|offset| ("search", json!({"query": text, "limit": 1, "offset": offset}))));
        requests.push(("grep", json!({"pattern": text})));
    }
    for path in every {
        requests.extend(["read", "links", "list"].map(|op| (op, json!({"path": path}))));
    }
    for path in ["", "guides", "board", "guides/persönlich"] {
        requests.push(("list", json!({"path": path})));
        requests.extend([2, 40].map(|budget| ("map", json!({"under": path, "budget": budget}))));
    }
    requests.extend(["Plan", "Shipping", "Salaries", "Refund policy"].map(|name| ("resolve", json!({"name": name}))));
    let claims = json!({"owner": true, "corpus_scope": {"granted": ["**"], "denied": [], "published_only": false}});
    for (op, args) in requests {
        let mut expected = ask(&without, op, args.clone()).await;
        let request = json!({"op": format!("corpus_{op}"), "args": relay::with(args, claims.clone())});
        let answer = relay::op(&with, relay::with(request.clone(), claims.clone())).await;
        if let Some(id) = expected.get_mut("id") {
            *id = answer["id"].clone();
        }
        assert_eq!(answer, expected, "{request}");
    }

    let owner = mesh.owner_session("acme").await;
    assert_eq!(paths(&ask(&owner, "search", json!({"query": "zebra"})).await["hits"]).len(), HIDDEN.len());
    let links = ask(&owner, "links", json!({"path": "guides/refunds"})).await;
    assert_eq!(paths(&links["outgoing"]), ["guides/shipping", "guides/persönlich/salaries", "guides/plan"]);
    let one_level = mesh.session_as("acme", "user:2", &["top"]).await;
    assert_eq!(ask(&one_level, "map", json!({})).await["total"], 7);
    for unscoped in [mesh.session_as("acme", "user:3", &["unscoped"]).await, relay::visitor(&mesh, "acme").await] {
        assert_eq!(ask(&unscoped, "map", json!({})).await, json!({"nodes": [], "total": 0}));
    }
}

async fn an_import_is_repeatable_and_names_what_it_cannot_read(shape: Shape) {
    let mesh = relay::mesh(shape).start().await;
    let notes = folder(&mesh, "notes", &[NOTES, HIDDEN, &[(".obsidian/cache", "Not a note")]].concat());
    assert!(import(&mesh, "acme", "notes", &[]).await.failure().contains("NOT_FOUND"));
    mesh.apply("tenant: acme").await;
    let first = import(&mesh, "acme", "notes", &[]).await;
    assert_eq!(first.stderr, "9/9 files\n");
    assert_eq!(first.success(), "9 created, 0 updated, 0 unchanged, 0 deleted\n");
    let again = import(&mesh, "acme", "notes", &["--prune"]).await;
    assert_eq!(again.success(), "0 created, 0 updated, 9 unchanged, 0 deleted\n");

    fs::remove_file(notes.join("board/minutes.md")).unwrap();
    fs::write(notes.join("guides/plan.md"), "A new plan").unwrap();
    fs::write(notes.join("guides/refunds.md"), "---\ntitle: Refunds\npublished: sometimes\n---\n").unwrap();
    fs::write(notes.join("latin.md"), b"Gr\xf6\xdfe").unwrap();
    let mixed = import(&mesh, "acme", "notes", &["--prune"]).await;
    assert_eq!(mixed.stdout, "0 created, 1 updated, 6 unchanged, 1 deleted\n");
    let problems = mixed.failure();
    assert!(problems.contains("notes/guides/refunds.md: front matter, line 3: published: must be true or false"));
    assert!(problems.contains("notes/latin.md: it is not UTF-8 text"), "{problems}");
    let owner = mesh.owner_session("acme").await;
    assert_eq!(ask(&owner, "read", json!({"path": "guides/refunds"})).await["title"], "Refund policy");

    fs::create_dir(mesh.home().join("empty")).unwrap();
    assert!(import(&mesh, "acme", "empty", &["--prune"]).await.failure().contains("holds no .md files"));
    let names: Vec<_> = (0..120).map(|index| format!("{index:03}")).collect();
    folder(&mesh, "many", &names.iter().map(|name| (name.as_str(), "Filler")).collect::<Vec<_>>());
    let many = import(&mesh, "acme", "many", &["--under", "log", "--genre", "raw", "--prune"]).await;
    assert_eq!(many.stderr, "100/120 files\n120/120 files\n");
    assert_eq!(many.success(), "120 created, 0 updated, 0 unchanged, 0 deleted\n");
    let last_page = ask(&owner, "list", json!({"path": "log", "page": 3})).await;
    assert_eq!(
        (paths(&last_page).len(), &last_page[0]["path"], &last_page[0]["genre"]),
        (20, &json!("log/100"), &json!("raw"))
    );
    assert_eq!(paths(&ask(&owner, "search", json!({"query": "filler", "limit": 99})).await["hits"]).len(), 50);

    mesh.cli(&["corpus", "delete", "raw://log/000", "--tenant", "acme"]).await.success();
    let listing = mesh.cli(&["corpus", "list", "--tenant", "acme", "--json"]).await.json();
    assert_eq!(paths(&listing["notes"]).len(), 8 + 119);
}

#[tokio::test]
async fn a_note_reads_the_same_however_it_was_saved() {
    let mesh = relay::mesh(Shape::Up).start().await;
    mesh.apply("tenant: acme").await;
    let text = "---\ntitle: Größe 退款\ngenre: faq\n---\nOne\n\n[[Two]]\n";
    let (notes, windows) =
        (folder(&mesh, "notes", &[("clean", text)]), format!("\u{feff}{}", text.replace('\n', "\r\n")));
    fs::write(notes.join("windows.MD"), &windows).unwrap();
    fs::write(notes.join("utf16.md"), windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).unwrap();
    import(&mesh, "acme", "notes", &[]).await.success();
    let owner = mesh.owner_session("acme").await;
    for path in ["clean", "windows", "utf16"] {
        let note = ask(&owner, "read", json!({"path": path})).await;
        assert_eq!([&note["title"], &note["genre"], &note["body"]], ["Größe 退款", "faq", "One\n\n[[Two]]"], "{path}");
    }
}

#[tokio::test]
async fn a_denial_that_is_nearly_right_denies_and_one_that_cannot_match_is_refused() {
    let mesh = relay::mesh(Shape::Up).start().await;
    library(&mesh, "acme", &[("open", "Text"), ("Staff/pay/2030", "---\ngenre: raw\n---\nText")]).await;
    let file = |key: &str, glob: &str| {
        let scope = relay::with(json!({"granted": ["*://**"]}), json!({key: [glob]}));
        json!({"tenant": "acme", "roles": {"guest": {"corpus_scope": scope}}}).to_string()
    };
    for glob in
        ["*://Staff/**", "raw://staff/**", "raw://Staff", "raw://Staff/*", "raw://Staff/pay/2030.md", "**/pay/**"]
    {
        mesh.apply(&file("denied", glob)).await;
        let guest = mesh.session_as("acme", "user:1", &["guest"]).await;
        assert_eq!(paths(&ask(&guest, "list", json!({})).await), ["open"], "{glob}");
    }
    for (key, glob, cause) in [
        ("denied", "Staff/**", "*://<path>"),
        ("denied", "raw:/Staff/**", "*://<path>"),
        ("denied", "raw:///Staff/**", "no empty"),
        ("denied", "raw://Staff/", "no empty"),
        ("denied", "raw://Staff\\**", "backslash"),
        ("denied", "raw://[Staff/**", "not a glob"),
        ("granted", "raw://{a,b/**", "not a glob"),
        ("granted", "Raw://**", "lower case"),
    ] {
        let refusal = mesh.try_apply(&file(key, glob), &[]).await.failure();
        assert!(refusal.contains(cause) && refusal.contains(&format!("{key}[0]")), "{glob}: {refusal}");
    }
}

#[tokio::test]
async fn a_note_whose_new_version_is_refused_is_hidden_until_it_is_mended() {
    let mesh = relay::mesh(Shape::Up).start().await;
    let public = "---\npublished: true\n---\nText";
    let notes = [("guides/a", public), ("guides/b", public), ("guides/c", public)];
    let (guest, owner) = (library(&mesh, "acme", &notes).await, mesh.owner_session("acme").await);
    let files = folder(&mesh, "acme", &[("guides/a", "---\npublished: false\ngenre: [raw\n---\nText")]);
    fs::write(files.join("guides/b.md"), b"---\npublished: false\n---\nGr\xf6\xdfe").unwrap();
    assert!(import(&mesh, "acme", "acme", &[]).await.failure().contains("2 not imported"));
    assert_eq!(paths(&ask(&guest, "search", json!({"query": "text"})).await["hits"]), ["guides/c"]);
    assert_eq!(paths(&ask(&owner, "list", json!({})).await).len(), 3);
    folder(&mesh, "acme", &notes);
    import(&mesh, "acme", "acme", &[]).await.success();
    assert_eq!(paths(&ask(&guest, "list", json!({})).await).len(), 3);
}

#[tokio::test]
async fn a_vaults_comments_are_left_out_and_its_loose_front_matter_is_read() {
    let mesh = relay::mesh(Shape::Up).start().await;
    let comments = "# Plan%% zebra %%\n\nOne<!-- zebra\n\n[[dune]] -->, `%%` two%% ` zebra %%%% zebra %% `x`.\n\n\
                    [//]: # (zebra)\n```\n<!-- kept -->\n```\n%%\nzebra";
    let dune = "---\ngenre: Science Fiction\ndate: {{date}}\ntitle: Dune: it's long\ntags:\n  - {{tag}}\n\
                aliases: [[Arrakis]]\npublished: true\n---\nSand";
    let diary = "<!-- zebra -->\n---\ngenre: [日记]\n---\nText";
    library(&mesh, "acme", &[("plan", comments), ("dune", dune), ("diary", diary)]).await;
    let owner = mesh.owner_session("acme").await;
    for (path, expected) in [
        ("plan", ["Plan", "wiki", "# Plan\n\nOne, `%%` two `x`.\n\n\n```\n<!-- kept -->\n```"]),
        ("dune", ["Dune: it's long", "science-fiction", "Sand"]),
        ("diary", ["diary", "日记", "Text"]),
    ] {
        let note = ask(&owner, "read", json!({"path": path})).await;
        assert_eq!([&note["title"], &note["genre"], &note["body"]], expected);
    }
    assert_eq!(ask(&owner, "search", json!({"query": "zebra"})).await["hits"], json!([]));
    assert_eq!(ask(&owner, "links", json!({"path": "plan"})).await["outgoing"], json!([]));
}

#[tokio::test]
async fn a_list_goes_level_by_level_for_older_servers_and_grep_says_when_there_is_more() {
    let mesh = relay::mesh(Shape::Up).start().await;
    let many: Vec<_> = (0..51).map(|number| format!("guides/many/{number:02}")).collect();
    let notes: Vec<_> = many.iter().map(|path| (&**path, "---\npublished: true\n---\nA needle.\n")).collect();
    let guest = library(&mesh, "acme", &[NOTES, HIDDEN, &notes].concat()).await;
    let older =
        async |args: Value| relay::op(&guest, json!({"op": "corpus_list", "owner_id": "acme", "args": args})).await;
    let roots = older(json!({})).await;
    assert_eq!(paths(&roots), ["de", "guides", "zh"]);
    assert_eq!(roots[1], json!({"path": "guides", "title": "guides", "genre": "", "summary": "", "below": 54}));
    assert_eq!(ask(&guest, "list", json!({"children": true})).await, roots);
    let guides = older(json!({"path": "guides"})).await;
    assert_eq!(paths(&guides), ["guides/many", "guides/old", "guides/refunds", "guides/shipping"]);
    assert_eq!((&guides[2]["title"], &guides[2]["below"]), (&json!("Refund policy"), &json!(0)));
    assert_eq!(older(json!({"path": "guides/refunds"})).await, json!([]));
    assert_eq!(paths(&older(json!({"path": "guides/many", "page": 0})).await), many[..50]);
    assert_eq!(paths(&older(json!({"path": "guides/many", "page": 1})).await), many[50..]);
    assert_eq!(paths(&ask(&guest, "list", json!({"path": "guides/many", "page": 1})).await), many[..50]);

    let found = ask(&guest, "grep", json!({"pattern": "needle"})).await;
    assert_eq!(paths(&found), many[..50]);
    assert!(found[49]["more"].as_str().unwrap().contains("offset 50"), "{}", found[49]);
    assert_eq!(paths(&ask(&guest, "grep", json!({"pattern": "needle", "offset": 50})).await), many[50..]);
    let rest = ask(&guest, "grep", json!({"pattern": "needle", "offset": 1})).await;
    assert_eq!((paths(&rest).len(), &rest[49]["more"]), (50, &Value::Null));

    for (op, args) in [("put", json!({"path": "a", "text": "b"})), ("delete", json!({"path": "guides/refunds"}))] {
        assert_eq!(ask(&guest, op, args).await["code"], "forbidden", "{op}");
    }
}
