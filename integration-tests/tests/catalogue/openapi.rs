//! `transport.kind: openapi` and `capmesh add openapi:`, against FastAPI on loopback.

use std::fs;

use capmesh_platform::netguard::http_client;
use tokio::process::{Child, Command};

use crate::{clients::gateway::installed, harness::*, unruly::listening};

in_both_shapes!(a_real_api_is_called_with_the_tenants_secret_and_a_quota);

struct Shop {
    _server: Child,
    url: String,
}

impl Shop {
    async fn start() -> Self {
        static INSTALLING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let wanted = fs::read_to_string(fixture("shop/requirements.txt")).unwrap().trim().replace('\n', " ");
        let dir = {
            let _turn = INSTALLING.lock();
            installed(
                &wanted.replace([' ', '='], "-"),
                &format!("/usr/bin/python3 -m venv .; bin/pip install -q {wanted}"),
            )
        };
        let (_server, ports) = listening(Command::new(dir.join("bin/python")).arg(fixture("shop/app.py"))).await;
        Self { _server, url: format!("http://127.0.0.1:{}", ports[0]) }
    }

    async fn get(&self, path: &str) -> String {
        Answer::to(http_client().no_proxy().build().unwrap().get(format!("{}{path}", self.url))).await.text
    }

    /// Adds the shop as `shop`, with secrets for `acme` and a role `all`. Gives what `add` printed.
    async fn add(&self, mesh: &Mesh, flags: &[&str]) -> Output {
        fs::write(mesh.home().join("shop.json"), self.get("/openapi.json").await).unwrap();
        mesh.apply("tenant: acme").await;
        let secrets = ["--secret", "?key", "--secret", "Authorization"];
        let dir = mesh.capabilities_dir().display().to_string();
        let usual = ["add", "openapi:shop.json", "--url", &self.url, "--capabilities", &dir];
        let added = mesh.cli(&[&usual[..], &secrets, flags].concat()).await;
        assert_eq!(added.code, Some(0), "{added:?}");
        let config = json!({"authorization": "ann:open sesame", "key": "k&1 s3cret"});
        let roles = json!({"all": {"capabilities": ["shop"]}});
        mesh.apply(
            &json!({"tenant": "acme", "capabilities": {"shop": {"config": config}}, "roles": roles}).to_string(),
        )
        .await;
        added
    }
}

fn allowing_loopback(shape: Shape) -> Builder {
    Mesh::builder(shape).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1")
}

async fn ending(session: &Session, tool: &str, arguments: Value) -> (Outcome, String, Value) {
    let answer = session.call(tool, arguments).await.unwrap();
    (answer.outcome(), answer.code.clone(), structured(&answer))
}

async fn a_real_api_is_called_with_the_tenants_secret_and_a_quota(shape: Shape) {
    let (shop, mesh) = tokio::join!(Shop::start(), allowing_loopback(shape).start());
    let added = shop.add(&mesh, &[]).await;
    assert!(!added.stderr.contains("warning"), "{added:?}");
    mesh.apply("{tenant: acme, roles: {clerk: {capabilities: [shop/op_getItem], config: {shop: {daily_calls: 2}}}}}")
        .await;
    let clerk = mesh.session_as("acme", "user:a", &["clerk"]).await;
    assert_eq!(clerk.tools().await, ["shop_op_getItem"]);
    assert_eq!(clerk.opened.tools[0].description, "Get Item\n\nLook an item up.");
    assert_eq!(clerk.refused("shop_op_getMargin", json!({"item_id": "1"})).await, Reason::PermissionDenied);
    for bad in [json!({}), json!({"item_id": "1", "limit": 51}), json!({"item_id": "1", "key": "mine"})] {
        assert_eq!(clerk.refused("op_getItem", bad).await, Reason::InvalidInput);
    }

    let arguments = json!({"item_id": "größe 1?#", "tag": ["a&b", "c"], "limit": 3, "x-shelf": "top"});
    let body = json!({"id": "größe 1?#", "tags": ["a&b", "c"], "limit": 3, "shelf": "top", "error": "only data"});
    for _ in 0..2 {
        assert_eq!(clerk.ok("op_getItem", arguments.clone()).await, json!({"status": 200, "body": body}));
    }
    assert_eq!(clerk.refused("op_getItem", arguments).await, Reason::QuotaExhausted);
    assert_eq!(shop.get("/seen").await.lines().count(), 2);

    mesh.apply("{tenant: other, roles: {all: {capabilities: [shop]}}}").await;
    let other = mesh.session_as("other", "user:a", &["all"]).await;
    assert_eq!(other.refused("op_old", json!({})).await, Reason::DependencyUnmet);
    mesh.apply("{tenant: other, capabilities: {shop: {config: {authorization: 'a:b', key: wrong-s3cret}}}}").await;
    let (_, code, result) = ending(&other, "op_old", json!({})).await;
    assert!(code == "http_401" && result.to_string().contains("is not a key"), "{result}");
    assert!(!result.to_string().contains("wrong-s3cret"), "{result}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn bodies_statuses_and_paths_arrive_as_they_should() {
    let (shop, mesh) = tokio::join!(Shop::start(), allowing_loopback(Shape::Up).start());
    shop.add(&mesh, &["--tenant", "acme"]).await;
    let session = mesh.session_as("acme", "user:a", &["all"]).await;

    for (id, status) in [("../logo", 404), ("a/b/c", 404), ("%2e%2e", 200)] {
        assert_eq!(ending(&session, "op_getMargin", json!({"item_id": id})).await.2["status"], status);
    }
    for id in ["..", ".", "", "1/margin", "1/files/a/b", "../logo", "../../../other"] {
        let (_, code, result) = ending(&session, "op_getItem", json!({"item_id": id})).await;
        assert_eq!(code, "invalid_args", "{result}");
    }
    let (_, code, _) = ending(&session, "op_getItem", json!({"item_id": "1", "x-shelf": "a\r\nHost: b"})).await;
    assert_eq!(code, "invalid_args");
    let (_, code, moved) = ending(&session, "op_old", json!({})).await;
    assert_eq!((code.as_str(), &moved["headers"]["location"]), ("http_307", &json!("/items/1/margin")));
    let sent = ["/items/..%2Flogo/margin", "/items/a%2Fb%2Fc/margin", "/items/%252e%252e/margin", "/old"];
    assert_eq!(shop.get("/seen").await, sent.map(|path| format!("GET {path}")).join("\n"));

    let file = session.ok("op_getFile", json!({"item_id": "1", "path": "a"})).await;
    let own = format!("{}/items/1/files/a?key=[redacted]", shop.url);
    assert_eq!(file["headers"]["link"], format!("<{own}&page=2>; rel=\"next\""));
    assert_eq!(file["body"], json!({"self": own, "sent": "[redacted]"}));

    let tree = |leaf| json!({"name": "a", "children": [{"name": "b", "children": [{"name": leaf, "children": []}]}]});
    assert_eq!(
        session.ok("op_addCategory", json!({"body": tree("c")})).await,
        json!({"status": 201, "body": tree("c")})
    );
    assert_eq!(session.refused("op_addCategory", json!({"body": tree("")})).await, Reason::InvalidInput);
    let review = json!({"text": "a+b & c=d", "stars": 5});
    assert_eq!(session.ok("op_review", json!({"body": review})).await["body"], review);
    let form = json!({"photo": {"filename": "größe.png", "base64": "/wANCg=="}, "tag": ["ä", "b"]});
    assert_eq!(
        session.ok("op_upload", json!({"body": form})).await["body"],
        json!({"name": "größe.png", "type": "image/png", "hex": "ff000d0a", "tags": ["ä", "b"]})
    );

    assert_eq!(ending(&session, "op_addCategory", json!({"body": {"name": "taken"}})).await.0, Outcome::Conflict);
    let (outcome, code, result) = ending(&session, "op_getItem", json!({"item_id": "gone"})).await;
    assert_eq!((outcome, &*code, &result["body"]["detail"]), (Outcome::Failed, "not_found", &json!("sold out")));
    assert_eq!(session.ok("op_logo", json!({"size": 3})).await["body_base64"], "////");
    assert_eq!(session.ok("op_logo", json!({"size": 3 << 20})).await["body_omitted"], "it is over the limit of 2 MiB");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_egress_guard_applies() {
    let (shop, mesh) = tokio::join!(Shop::start(), Mesh::builder(Shape::Up).start());
    shop.add(&mesh, &[]).await;
    let session = mesh.session_as("acme", "user:a", &["all"]).await;
    let (outcome, _, result) = ending(&session, "op_old", json!({})).await;
    assert!(outcome == Outcome::Failed && result.to_string().contains("is a loopback address"), "{result}");
    assert_eq!(shop.get("/seen").await, "");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_document_of_a_thousand_operations_loads() {
    let shop = Shop::start().await;
    let operation = |n| {
        format!(
            "  /things{n}/{{id}}:\n    put:\n      operationId: put{n}\n      parameters: [$ref: '#/components/parameters/id']
      requestBody: {{content: {{application/json: {{schema: {{$ref: '#/components/schemas/Thing'}}}}}}}}
      responses: {{200: {{description: Stored}}}}\n"
        )
    };
    let document = format!(
        "openapi: 3.0.3\nservers: [url: '{}/v1/']\npaths:\n{}components:
  parameters: {{id: {{name: id, in: path, required: true, schema: {{type: integer}}}}}}
  schemas: {{Thing: {{type: object, properties: {{part: {{$ref: '#/components/schemas/Thing'}}}}}}}}",
        shop.url,
        (0..1000).map(operation).collect::<String>()
    );
    let manifest = "{id: many, acl: always, transport: {kind: openapi, spec: api.yaml}}";
    let mesh = allowing_loopback(Shape::Up).capability("many", manifest, &[("api.yaml", &document)]).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "user:a").await;
    assert_eq!(session.opened.tools.len(), 1000);
    assert_eq!(
        session.refused("op_put999", json!({"id": 7, "body": {"part": {"part": 1}}})).await,
        Reason::InvalidInput
    );
    assert_eq!(ending(&session, "op_put999", json!({"id": 7, "body": {"part": {}}})).await.1, "not_found");
    assert_eq!(shop.get("/seen").await, "PUT /v1/things999/7");
}

#[tokio::test]
async fn a_broken_document_is_named_with_its_cause_and_adds_nothing() {
    let mesh = Mesh::builder(Shape::Up).start().await;
    let (dir, good) = (mesh.capabilities_dir(), "openapi: 3.1.0\npaths: {/a: {get: {operationId: listPets}}}");
    let cases = [
        ("a.yaml", "openapi: 3.1.0\npaths:\n\t/a: {}", "a.yaml:3: "),
        ("b.json", "{\"openapi\": \"3.1.0\",\n}", "b.json:2: this is not JSON"),
        ("c.yaml", "swagger: '1.2'\npaths: {}", "c.yaml: `swagger` is 1.2"),
        ("d.yaml", "id: notes", "d.yaml: this is no OpenAPI document"),
        ("e.yaml", good, "e.yaml: `servers` has no whole http or https URL; give --url"),
        ("f.yaml", &format!("{good}\nservers: [url: 'https://api.example']"), "did you mean `listPets`?"),
    ];
    for (file, text, cause) in cases {
        fs::write(mesh.home().join(file), text).unwrap();
        let add =
            ["add", &format!("openapi:{file}"), "--operation", "listPet", "--capabilities", dir.to_str().unwrap()];
        let said = mesh.cli(&add).await.failure();
        assert!(said.contains(cause), "{said}");
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);

    fs::write(mesh.home().join("manifest.yaml"), "id: api\ntransport: {kind: openapi, spec: c.yaml}").unwrap();
    let said = mesh.cli(&["check", "."]).await.failure();
    assert!(said.contains("manifest.yaml:2: error: transport.spec: c.yaml: `swagger` is 1.2"), "{said}");
}
