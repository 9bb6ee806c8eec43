//! What arrives at an API, for the kinds of document that are published.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri},
};

use crate::harness::*;

/// A mesh with one API, `api`, which records each request. It also issues tokens.
struct Recorded {
    mesh: Mesh,
    url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

struct Request {
    /// Such as `GET /a?b=c`.
    line: String,
    headers: HeaderMap,
    body: String,
}

impl Request {
    fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Each part's header lines and content.
    fn parts(&self) -> Vec<String> {
        let boundary = self.header("content-type").strip_prefix("multipart/form-data; boundary=").unwrap();
        let parts = self.body.strip_suffix(&format!("--{boundary}--\r\n")).unwrap();
        let plain = |part: &str| part.trim().replace("Content-Disposition: form-data; ", "").replace("\r\n", "|");
        parts.split(&format!("--{boundary}")).skip(1).map(plain).collect()
    }
}

impl Recorded {
    async fn start() -> Self {
        let seen = Arc::<Mutex<Vec<Request>>>::default();
        let log = seen.clone();
        let record = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let body = String::from_utf8_lossy(&body).into();
            log.lock().unwrap().push(Request { line: format!("{method} {uri}"), headers, body });
            let status = if uri.path() == "/locked" { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
            (status, Json(json!({"access_token": "issued", "token_type": "Bearer", "expires_in": 3600})))
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, Router::new().fallback(record)).into_future());
        let mesh = Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1").gateway().start().await;
        mesh.apply("tenant: acme").await;
        Self { mesh, url, seen }
    }

    /// Gives what `add` warned of.
    async fn add(&self, document: &str, flags: &[&str], config: Value) -> String {
        fs::write(self.mesh.home().join("api.yaml"), document).unwrap();
        let dir = self.mesh.capabilities_dir().display().to_string();
        let usual = ["add", "openapi:api.yaml", "--id", "api", "--acl", "always", "--replace", "--url", &self.url];
        let added = self.mesh.cli(&[&usual[..], &["--capabilities", &dir], flags].concat()).await;
        assert_eq!(added.code, Some(0), "{added:?}");
        self.mesh.apply(&json!({"tenant": "acme", "capabilities": {"api": {"config": config}}}).to_string()).await;
        added.stderr
    }

    async fn sent(&self, id: &str, arguments: Value) -> Request {
        self.mesh.session("acme", "user:a").await.ok(&format!("op_{id}"), arguments).await;
        self.seen.lock().unwrap().pop().unwrap()
    }

    /// The code of a call that fails, and sends nothing.
    async fn unsent(&self, id: &str, arguments: Value) -> String {
        let answer = self.mesh.session("acme", "user:a").await.call(&format!("op_{id}"), arguments).await.unwrap();
        assert!(answer.outcome() == Outcome::Failed && self.seen.lock().unwrap().is_empty(), "{answer:?}");
        answer.code
    }

    async fn credentials(&self, id: &str) -> String {
        let request = self.sent(id, json!({})).await;
        let headers = ["authorization", "x-key", "cookie"].map(|name| request.header(name));
        format!("{} {}", request.line, headers.join("|"))
    }
}

const SCHEMES: &str = "
openapi: 3.0.3
security: [user: []]
paths:
  /usual: {get: {operationId: usual}}
  /admin: {get: {operationId: admin, security: [Admin key: []]}}
  /key: {get: {operationId: key, security: [tls: [], key: []]}}
  /all: {get: {operationId: all, security: [{login: [], query: [], sid: [], csrf: []}]}}
  /open: {get: {operationId: open, security: []}}
  /optional: {get: {operationId: optional, security: [{}, key: []]}}
  /tls: {get: {operationId: tls, security: [tls: []]}}
  /locked: {get: {operationId: locked, security: [key: []]}}
components:
  securitySchemes:
    user: {type: oauth2}
    Admin key: {type: http, scheme: bearer}
    key: {type: apiKey, in: header, name: X-Key}
    login: {type: http, scheme: basic}
    query: {type: apiKey, in: query, name: k}
    sid: {type: apiKey, in: cookie, name: sid}
    csrf: {type: apiKey, in: cookie, name: csrf}
    tls: {type: mutualTLS}
";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_operation_gets_the_credentials_that_it_asks_for() {
    let api = Recorded::start().await;
    let config = json!({
        "authorization": "of-user", "admin_key": "Bearer of-admin", "x_key": "the-key", "login": "a:b", "k": "q&1",
        "cookie": "s1", "csrf": "c1",
    });
    let warned = api.add(SCHEMES, &[], config).await;
    assert!(warned.matches("warning").count() == 1 && warned.contains("scheme #tls, which is not sent"), "{warned}");
    for (id, expected) in [
        ("usual", "GET /usual Bearer of-user||"),
        ("admin", "GET /admin Bearer of-admin||"),
        ("key", "GET /key |the-key|"),
        ("all", "GET /all?k=q%261 Basic YTpi||sid=s1; csrf=c1"),
        ("open", "GET /open ||"),
        ("optional", "GET /optional |the-key|"),
    ] {
        assert_eq!(api.credentials(id).await, expected);
    }
    assert_eq!(api.unsent("tls", json!({})).await, "not_configured");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_oauth_token_goes_to_its_scheme_and_outlives_a_refused_key() {
    let api = Recorded::start().await;
    let flow = format!("{{type: oauth2, flows: {{clientCredentials: {{tokenUrl: '{}/token'}}}}}}", api.url);
    let flags = ["--oauth", "--operation", "usual", "--operation", "locked"];
    let config = json!({"oauth_client_id": "app", "oauth_client_secret": "of-app", "x_key": "wrong"});
    api.add(&SCHEMES.replace("{type: oauth2}", &flow), &flags, config).await;
    let locked = api.mesh.session("acme", "user:a").await.call("op_locked", json!({})).await.unwrap();
    assert_eq!(locked.code, "key_refused");
    assert_eq!(api.credentials("usual").await, "GET /usual Bearer issued||");
    let lines = Vec::from_iter(api.seen.lock().unwrap().iter().map(|request| request.line.clone()));
    assert_eq!(lines.iter().filter(|line| ["POST /token", "GET /locked"].contains(&line.as_str())).count(), 2);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_secret_that_is_named_by_its_header_goes_with_every_request() {
    let api = Recorded::start().await;
    let warned = api.add(SCHEMES, &["--secret", "Authorization"], json!({"authorization": "one"})).await;
    assert!(warned.contains("#key, which is not sent; name every credential"), "{warned}");
    for id in ["usual", "admin", "key", "open", "tls"] {
        assert_eq!(api.credentials(id).await, format!("GET /{id} Bearer one||"));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_scheme_that_no_operation_asks_for_is_sent_once_it_has_a_secret() {
    let document = "
openapi: 3.0.0
paths:
  /pods: {get: {operationId: pods}}
  /open: {get: {operationId: open, security: []}}
components: {securitySchemes: {BearerToken: {type: apiKey, in: header, name: authorization}}}
";
    let api = Recorded::start().await;
    let warned = api.add(document, &[], json!({})).await;
    assert!(warned.contains("no credential is sent") && warned.contains("--secret '#BearerToken'"), "{warned}");
    let api = Recorded::start().await;
    api.add(document, &["--secret", "#BearerToken"], json!({"authorization": "tok"})).await;
    assert_eq!(api.credentials("pods").await, "GET /pods Bearer tok||");
    assert_eq!(api.credentials("open").await, "GET /open ||");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_swagger_document_is_sent_as_it_says() {
    let document = "
swagger: '2.0'
basePath: /v1
consumes: [application/json]
security: [app: []]
securityDefinitions: {app: {type: oauth2, flow: implicit}}
parameters:
  token: {name: token, in: header, required: true, type: string}
definitions:
  Box: {type: object, required: [size], properties: {size: {type: integer}, note: {type: string, x-nullable: true}}}
paths:
  /boxes/{ids}:
    parameters: [{name: ids, in: path, required: true, type: array, items: {type: integer}, collectionFormat: pipes}]
    get:
      operationId: list
      parameters:
        - $ref: '#/parameters/token'
        - {name: csv, in: query, type: array, items: {type: string}}
        - {name: multi, in: query, type: array, items: {type: string}, collectionFormat: multi}
        - {name: tsv, in: query, type: array, items: {type: string}, collectionFormat: tsv}
        - {name: X-Ssv, in: header, type: array, items: {type: string}, collectionFormat: ssv}
        - {name: limit, in: query, type: integer, maximum: 5, exclusiveMaximum: true}
    put: {operationId: put, parameters: [{name: box, in: body, required: true, schema: {$ref: '#/definitions/Box'}}]}
  /notes:
    post:
      operationId: note
      consumes: [application/x-www-form-urlencoded, application/json]
      parameters:
        - {name: token, in: formData, required: true, type: string, description: Authentication token.}
        - {name: text, in: formData, required: true, type: string}
        - {name: to, in: formData, type: array, items: {type: string}}
    put:
      operationId: attach
      parameters: [{name: file, in: formData, type: file}, {name: to, in: formData, type: array, items: {}}]
";
    let api = Recorded::start().await;
    let warned = api.add(document, &[], json!({"authorization": "tok"})).await;
    assert!(warned.contains("paths follow /v1, which --url does not end in"), "{warned}");
    let two = json!(["a", "b"]);
    let list = api.sent("list", json!({"ids": [1, 2], "csv": two, "multi": two, "tsv": two, "X-Ssv": two})).await;
    assert_eq!(list.line, "GET /boxes/1%7C2?csv=a,b&multi=a&multi=b&tsv=a%09b");
    assert_eq!(["x-ssv", "authorization", "token"].map(|name| list.header(name)), ["a b", "Bearer tok", ""]);
    let put = api.sent("put", json!({"ids": [1], "body": {"size": 2, "note": null}})).await;
    assert_eq!((put.header("content-type"), &*put.body), ("application/json", r#"{"size":2,"note":null}"#));
    let note = api.sent("note", json!({"body": {"text": "a&b", "to": two}})).await;
    assert_eq!((note.header("content-type"), &*note.body), ("application/x-www-form-urlencoded", "text=a%26b&to=a,b"));
    let attach = api.sent("attach", json!({"body": {"file": "hi", "to": two}})).await;
    let file = r#"name="file"; filename="file"|Content-Type: application/octet-stream||hi"#;
    assert_eq!(attach.parts(), [file, r#"name="to"||a,b"#]);
    let session = api.mesh.session("acme", "user:a").await;
    for (tool, bad) in
        [("op_list", json!({"ids": [1], "limit": 5})), ("op_put", json!({"ids": [1]})), ("op_note", json!({}))]
    {
        assert_eq!(session.refused(tool, bad).await, Reason::InvalidInput);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_query_in_the_path_is_sent_and_cannot_be_replaced() {
    let document = "
openapi: 3.1.0
paths:
  /runs/{id}?beta=true&acl:
    get:
      operationId: beta
      parameters:
        - {name: id, in: path}
        - {name: filter, in: query}
        - {name: At<, in: query}
        - {name: At, in: query}
  /find?q={words}&in=tag:{tag}&page={page}:
    get: {operationId: find, parameters: [{name: words, in: path}, {name: tag, in: path}, {name: page, in: query}]}
  /runs#copy: {post: {operationId: copy}}
  /runs{?page}: {get: {operationId: page, parameters: [{name: page, in: query}]}}
";
    let api = Recorded::start().await;
    api.add(document, &[], json!({})).await;
    for (id, arguments, line) in [
        ("beta", json!({"id": "a?b", "At_lt": 2, "At": 1}), "GET /runs/a%3Fb?beta=true&acl&At%3C=2&At=1"),
        ("find", json!({"words": "a&b", "tag": "c&d"}), "GET /find?in=tag:c%26d&q=a%26b"),
        ("copy", json!({}), "POST /runs"),
        ("page", json!({"page": 2}), "GET /runs?page=2"),
    ] {
        assert_eq!(api.sent(id, arguments).await.line, line);
    }
    assert_eq!(api.unsent("beta", json!({"id": "1", "filter": {"beta": false}})).await, "invalid_args");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn only_a_list_is_sent_as_a_json_patch() {
    let document = "
openapi: 3.0.3
paths:
  /a:
    patch:
      operationId: kubernetes
      requestBody:
        content:
          application/apply-patch+yaml: &object {schema: {type: object}}
          application/json-patch+json: *object
          application/merge-patch+json: *object
    post:
      operationId: dotnet
      requestBody:
        content:
          application/json-patch+json: &box {schema: {allOf: [{type: object}]}}
          application/json: *box
  /b:
    patch:
      operationId: both
      requestBody:
        content:
          application/json-patch+json: {schema: {type: array, maxItems: 1}}
          application/merge-patch+json: *object
  /c:
    patch:
      operationId: bare
      requestBody: {content: {application/json-patch+json: {}, application/merge-patch+json: {}}}
";
    let api = Recorded::start().await;
    api.add(document, &[], json!({})).await;
    let (object, step) = (json!({"size": 2}), json!({"op": "remove", "path": "/size"}));
    for id in ["kubernetes", "both", "bare"] {
        for (body, kind) in [(&object, "merge"), (&json!([step]), "json")] {
            let sent = api.sent(id, json!({"body": body})).await;
            assert_eq!(sent.header("content-type"), format!("application/{kind}-patch+json"), "{id}");
            assert_eq!(sent.body, body.to_string());
        }
    }
    assert_eq!(api.sent("dotnet", json!({"body": object})).await.header("content-type"), "application/json");
    let session = api.mesh.session("acme", "user:a").await;
    for (tool, bad) in
        [("op_kubernetes", json!([object])), ("op_both", json!([step, step])), ("op_dotnet", json!([step]))]
    {
        assert_eq!(session.refused(tool, json!({"body": bad})).await, Reason::InvalidInput, "{tool}");
    }
}

const UPLOADS: &str = r#"
openapi: 3.1.0
paths:
  /form:
    post:
      operationId: form
      requestBody:
        content:
          multipart/form-data:
            schema: {allOf: [$ref: '#/Form']}
            encoding: {link: {style: deepObject}, logo: {contentType: 'image/png, image/gif'}}
  /either:
    post:
      operationId: either
      description: curl -F "pages[]=@a.txt"
      requestBody:
        required: true
        content: {multipart/form-data: {schema: {$ref: '#/Form'}}, application/json: {}}
  /raw: {put: {operationId: raw, requestBody: {content: {'image/*': {}}}}}
Form:
  properties:
    logo: {type: string, contentMediaType: image/png}
    pages: {type: array, items: {$ref: '#/File'}}
    source: {oneOf: [$ref: '#/File', type: string]}
File: {type: string, format: binary}
"#;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn forms_carry_files_lists_and_objects() {
    let api = Recorded::start().await;
    api.add(UPLOADS, &[], json!({})).await;
    let pages = json!([{"filename": "a\"\r\n.txt", "text": "one"}, {"base64": "dHdv", "content_type": "text/csv"}]);
    let body = json!({
        "logo": {"filename": "l.gif", "text": "GIF"}, "pages": pages, "source": "a-url", "tags": [1, true],
        "meta": {"a": 1}, "link": {"to": "x y"}, "none": null,
    });
    assert_eq!(
        api.sent("form", json!({"body": body})).await.parts(),
        [
            r#"name="logo"; filename="l.gif"|Content-Type: image/gif||GIF"#,
            r#"name="pages"; filename="a%22%0D%0A.txt"|Content-Type: text/plain||one"#,
            r#"name="pages"; filename="pages"|Content-Type: text/csv||two"#,
            r#"name="source"||a-url"#,
            r#"name="tags"||1"#,
            r#"name="tags"||true"#,
            r#"name="meta"|Content-Type: application/json||{"a":1}"#,
            r#"name="link[to]"||x y"#,
        ]
    );
    let form = json!({"pages": [{"filename": "a.txt", "text": "one"}], "meta": {"a": 1}});
    assert_eq!(
        api.sent("either", json!({"multipart": form})).await.parts(),
        [r#"name="pages[]"; filename="a.txt"|Content-Type: text/plain||one"#, r#"name="meta[a]"||1"#]
    );
    assert_eq!(api.sent("either", json!({"body": {"a": 1}})).await.body, r#"{"a":1}"#);
    let raw = api.sent("raw", json!({"body": {"filename": "a.png", "base64": "UE5H"}})).await;
    assert_eq!((raw.header("content-type"), raw.header("content-length"), &*raw.body), ("image/png", "3", "PNG"));
    let most = api.sent("form", json!({"body": {"tags": vec![1; 512]}})).await;
    assert_eq!(most.parts().len(), 512);
    for (id, bad) in [
        ("either", json!({})),
        ("either", json!({"body": {}, "multipart": {}})),
        ("form", json!({"body": {"tags": vec![1; 513]}})),
        ("form", json!({"body": {"logo": {"base64": "!"}}})),
        ("form", json!({"body": {"logo": {"text": "a", "base64": "YQ=="}}})),
        ("form", json!({"body": {"logo": {"text": "a", "content_type": "a\r\nb"}}})),
        ("raw", json!({"body": "/files/a.png"})),
    ] {
        assert_eq!(api.unsent(id, bad).await, "invalid_args");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_file_of_the_conversation_can_be_sent_and_no_other() {
    let api = Recorded::start().await;
    api.add(UPLOADS, &["--files"], json!({})).await;
    let http = api.mesh.http(&api.mesh.key(KeyKind::Subject, "acme", "user:a").await);
    Answer::to(http.request("PUT", "/api/files/in/a.png").body("PNG")).await;
    http.rest("api", "op_form", json!({"body": {"logo": {"path": "/files/in/a.png"}}})).await;
    let sent = api.seen.lock().unwrap().pop().unwrap();
    assert_eq!(sent.parts(), [r#"name="logo"; filename="a.png"|Content-Type: image/png||PNG"#]);
    for path in ["/plugin/openapi.yaml", "/files/../plugin/openapi.yaml", "/files/in/a.png"] {
        assert_eq!(api.unsent("raw", json!({"body": {"path": path}})).await, "invalid_args");
    }
}
