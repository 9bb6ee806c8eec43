//! `sandbox.egress`, against sites that the test runs on loopback.

use std::fs;

use tokio::process::{Child, Command};

use crate::{harness::*, unruly::*};

struct Sites {
    _server: Child,
    certificate: String,
    plain: u16,
    secure: u16,
    unlisted: u16,
}

impl Sites {
    async fn start() -> Self {
        let dir = scratch_dir();
        let mut openssl = std::process::Command::new("openssl");
        let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -keyout key -out certificate";
        openssl.args(make.split(' ')).args(["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]);
        openssl.args(["-addext", "basicConstraints=critical,CA:FALSE"]);
        openssl.current_dir(dir.path());
        Output::of(openssl).await.success();
        let mut node = Command::new("node");
        node.arg(fixture("fetcher/sites.cjs")).args(["key", "certificate"]).current_dir(dir.path());
        let (_server, ports) = listening(&mut node).await;
        let certificate = fs::read_to_string(dir.path().join("certificate")).unwrap();
        Self { _server, certificate, plain: ports[0], secure: ports[1], unlisted: ports[2] }
    }

    fn rules(&self) -> Value {
        json!([format!("localhost:{}", self.plain), format!("localhost:{}", self.secure)])
    }

    /// The Python server as `u`, and the Node one as `node`.
    async fn mesh(&self, builder: Builder) -> (Mesh, Session) {
        let mut node = std::process::Command::new("node");
        node.args(["-p", "process.execPath"]);
        let node = Output::of(node).await.success().trim().to_owned();
        // With the libraries beside it, which a Node from conda-forge has.
        let prefix = std::path::Path::new(&node).ancestors().nth(2).filter(|prefix| !prefix.starts_with("/usr"));
        let manifest = json!({"id": "node", "title": "Node", "acl": "always", "transport": {
            "kind": "sandbox_stdio", "command": node, "args": ["/plugin/server.cjs"], "timeout_s": 100,
            "env": {"NODE_EXTRA_CA_CERTS": "/plugin/certificate"},
            "sandbox": {"egress": self.rules(), "mounts": Vec::from_iter(prefix)},
        }});
        let server = fs::read_to_string(fixture("fetcher/server.cjs")).unwrap();
        let files = [("server.cjs", server.as_str()), ("certificate", &self.certificate)];
        let builder = builder.capability("node", &format!("{manifest:#}"), &files);
        let env = json!({"CERTIFICATE": self.certificate});
        let mesh = start(add(builder, "u", json!({"env": env, "sandbox": {"egress": self.rules()}}))).await;
        let session = mesh.session("acme", "user:a").await;
        (mesh, session)
    }
}

fn allowing_loopback() -> Builder {
    Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1")
}

async fn urlopen(session: &Session, url: &str) -> Value {
    let context = "ssl.create_default_context(cadata=os.environ['CERTIFICATE'])";
    let open = format!("urllib.request.urlopen({url:?}, context={context}).read().decode()");
    run(session, "u", &format!("import ssl, urllib.request\nvalue = {open}")).await
}

#[tokio::test]
async fn a_child_reaches_the_listed_hosts_and_no_others() {
    let sites = Sites::start().await;
    for builder in [allowing_loopback(), allowing_loopback().ordinary_user()] {
        let (mesh, session) = sites.mesh(builder).await;
        for (scheme, port) in [("http", sites.plain), ("https", sites.secure)] {
            let page = format!("localhost:{port}/page?q=1");
            let url = format!("{scheme}://{page}");
            assert_eq!(urlopen(&session, &url).await, json!({"value": page}));
            for tool in ["node_fetch", "node_get"] {
                assert_eq!(session.ok(tool, json!({"url": url})).await, json!({"body": page}), "{tool}");
            }
        }
        for scheme in ["http", "https"] {
            let url = format!("{scheme}://localhost:{}/", sites.unlisted);
            assert!(urlopen(&session, &url).await["failed"].as_str().unwrap().contains("403"));
            assert!(session.ok("node_fetch", json!({"url": url})).await["failed"].is_string());
        }
        for id in ["u", "node"] {
            logged(&mesh, id, &format!("localhost:{} is not in `sandbox.egress`", sites.unlisted)).await;
        }
        let direct = format!("socket.create_connection(('127.0.0.1', {}))", sites.plain);
        assert_eq!(run(&session, "u", &direct).await["failed"], "ECONNREFUSED");
    }
}

#[tokio::test]
async fn the_proxy_asks_for_the_host_that_it_checked() {
    let sites = Sites::start().await;
    let (_mesh, session) = sites.mesh(allowing_loopback()).await;
    let request = format!("Request('http://localhost:{}/', headers={{'Host': 'other.example'}})", sites.plain);
    let code = format!("from urllib.request import *\nvalue = urlopen({request}).read().decode()");
    assert_eq!(run(&session, "u", &code).await["value"], format!("localhost:{}/", sites.plain));
}

#[tokio::test]
async fn the_proxy_makes_the_tls_connection_for_an_absolute_https_url_and_checks_its_certificate() {
    let (sites, dir) = (Sites::start().await, scratch_dir());
    fs::write(dir.path().join("roots"), &sites.certificate).unwrap();
    let (page, trusting) = (format!("localhost:{}/page", sites.secure), dir.path().join("roots"));
    let code = format!(
        "import http.client\nproxy = http.client.HTTPConnection(os.environ['http_proxy'][7:])\n\
         proxy.request('GET', 'https://{page}')\nvalue = proxy.getresponse().read().decode()"
    );
    let (_mesh, session) = sites.mesh(allowing_loopback().env("SSL_CERT_FILE", trusting.display())).await;
    assert_eq!(run(&session, "u", &code).await["value"], page);
    let (_mesh, session) = sites.mesh(allowing_loopback()).await;
    assert!(run(&session, "u", &code).await["value"].as_str().unwrap().contains("no TLS with localhost"));
}

#[tokio::test]
async fn a_listed_name_that_leads_to_a_private_address_is_refused() {
    let sites = Sites::start().await;
    let (mesh, session) = sites.mesh(Mesh::builder(Shape::Up)).await;
    for url in [format!("http://localhost:{}/", sites.plain), format!("https://localhost:{}/", sites.secure)] {
        assert!(urlopen(&session, &url).await["failed"].as_str().unwrap().contains("403"));
    }
    logged(&mesh, "u", "localhost is a loopback address").await;
}
