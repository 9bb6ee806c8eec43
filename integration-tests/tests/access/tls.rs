//! TLS for users, and mutual TLS between services.

use std::{fs, path::Path, process::Command};

use capmesh_platform::{Link, client, netguard::http_client, tls::Dial};
use capmesh_proto::registry::v1::{GetOwnerRequest, mesh_service_client::MeshServiceClient};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use crate::{errand::*, harness::*};

/// Makes the authority `NAME-ca.pem`, and from it `NAME.pem` with `NAME.key`, by the commands in docs/tls.md.
fn issue(dir: &Path, name: &str, names: &str) {
    let page = fs::read_to_string(repository("docs/tls.md")).unwrap();
    let commands =
        page.split("```sh\n").find(|block| block.starts_with("openssl")).unwrap().split("```").next().unwrap();
    let commands = commands.replace("DNS:capmesh.internal", names).replace("mesh-ca.", &format!("{name}-ca."));
    let commands = commands.replace(" mesh.", &format!(" {name}."));
    let made = Command::new("sh").args(["-ec", &commands]).current_dir(dir).output().unwrap();
    assert!(made.status.success(), "{}", String::from_utf8_lossy(&made.stderr));
}

fn with_public_tls(builder: Builder, dir: &Path) -> Builder {
    issue(dir, "public", "IP:127.0.0.1");
    let files = [("TLS_CERT", "public.pem"), ("TLS_KEY", "public.key"), ("CA_FILE", "public-ca.pem")];
    with_files(builder.errand(&Errand::new("e")).gateway(), dir, &files)
}

fn with_files(builder: Builder, dir: &Path, files: &[(&str, &str)]) -> Builder {
    files
        .iter()
        .fold(builder, |builder, (name, file)| builder.env(&format!("CAPMESH_{name}"), dir.join(file).display()))
}

async fn answers(link: Link) -> bool {
    HealthClient::new(link).check(HealthCheckRequest::default()).await.is_ok()
}

/// The status of a REST call from a page of the gateway's own origin.
async fn rest(mesh: &Mesh, ca: &Path) -> reqwest::Result<u16> {
    let authority = reqwest::Certificate::from_pem(&fs::read(ca).unwrap()).unwrap();
    let client = http_client().no_proxy().tls_certs_only([authority]).build().unwrap();
    let (origin, key) = (mesh.url().replace("http:", "https:"), mesh.key(KeyKind::Subject, "acme", "code:a").await);
    let request = client.post(format!("{origin}/api/plugins/e/capabilities/run")).header("origin", &origin);
    Ok(request.bearer_auth(key).body("{}").send().await?.status().as_u16())
}

#[tokio::test]
async fn public_listeners_speak_only_tls_and_take_a_renewed_certificate() {
    let dir = scratch_dir();
    let (ca, first_ca) = (dir.path().join("public-ca.pem"), dir.path().join("first-ca.pem"));
    let mesh = with_public_tls(Mesh::builder(Shape::Up), dir.path()).state_dir(&"long ".repeat(40)).start().await;
    mesh.apply("tenant: acme").await;
    let session = mesh.session("acme", "code:a").await;
    assert_eq!(rest(&mesh, &ca).await.unwrap(), 200);
    assert!(fs::read_to_string(mesh.state_dir().join("url")).unwrap().starts_with("https://"));
    mesh.cli(&["keys", "list", "--state-dir", mesh.state_dir().to_str().unwrap()]).await.success();

    let address = mesh.address(Service::Registry);
    assert!(!answers(Link::remote(&address, "").unwrap()).await, "plain text");
    assert!(!answers(Link::remote(&format!("https://{address}"), "").unwrap()).await, "an unknown authority");
    let trusting = |ca: &Path, address: &str| Link::over(&Dial::secure(Some(ca)).unwrap(), address, "").unwrap();
    assert!(!answers(trusting(&ca, &address.replace("127.0.0.1", "localhost"))).await, "another name");
    assert!(mesh.http("").request("GET", "/mcp").send().await.is_err());

    fs::copy(&ca, &first_ca).unwrap();
    issue(dir.path(), "public", "IP:127.0.0.1");
    eventually("the new certificate is served", async || answers(trusting(&ca, &address)).await).await;
    assert_eq!(rest(&mesh, &ca).await.unwrap(), 200);
    assert!(rest(&mesh, &first_ca).await.is_err());
    session.ok("e_run", json!({})).await;

    let [certificate, other_key] = ["public.pem", "public-ca.key"].map(|file| dir.path().join(file));
    let mut up = mesh.command();
    up.args(["serve", "quota", "--tls-cert"]).arg(certificate).arg("--tls-key").arg(other_key);
    up.env("CAPMESH_MESH_KEY", "k".repeat(32));
    assert!(Output::of(up).await.failure().contains("cannot use --tls-cert and --tls-key"));
}

#[tokio::test]
async fn the_mesh_key_counts_only_with_a_certificate_of_the_meshs_authority() {
    let dir = scratch_dir();
    for name in ["mesh", "other"] {
        issue(dir.path(), name, "DNS:capmesh.internal");
    }
    let files = [("MESH_TLS_CA", "mesh-ca.pem"), ("MESH_TLS_CERT", "mesh.pem"), ("MESH_TLS_KEY", "mesh.key")];
    let builder = with_public_tls(Mesh::builder(Shape::Split).providers(), dir.path());
    let mesh = with_files(builder, dir.path(), &files).start().await;
    mesh.apply("{tenant: acme, connectors: {calendar: {kind: builtin}}}").await;
    let stored = mesh.session("acme", "code:a").await.step("e_run", insert("c", json!({}))).await;
    assert!(stored["error"].is_null(), "{stored}");
    assert_eq!(rest(&mesh, &dir.path().join("public-ca.pem")).await.unwrap(), 200);
    assert!(mesh.cli(&["reseal"]).await.success().contains("connectors"));

    let (key, owner) = (mesh.var("CAPMESH_MESH_KEY").unwrap(), || GetOwnerRequest { tenant: "acme".into() });
    let as_user = client!(MeshServiceClient, mesh.link(Service::Registry, key)).get_owner(owner()).await;
    assert!(format!("{as_user:?}").contains("only over mutual TLS"), "{as_user:?}");
    let read = |file: String| fs::read(dir.path().join(file)).unwrap();
    for (identity, admitted) in [(Some("mesh"), true), (Some("other"), false), (None, false)] {
        let authority = Certificate::from_pem(read("mesh-ca.pem".into()));
        let mut tls = ClientTlsConfig::new().domain_name("capmesh.internal").ca_certificate(authority);
        if let Some(name) = identity {
            tls = tls.identity(Identity::from_pem(read(format!("{name}.pem")), read(format!("{name}.key"))));
        }
        let endpoint = Endpoint::from_shared(format!("https://{}", mesh.address(Service::Registry))).unwrap();
        let mut request = tonic::Request::new(owner());
        request.metadata_mut().insert("authorization", format!("Bearer {key}").parse().unwrap());
        let answer = MeshServiceClient::new(endpoint.tls_config(tls).unwrap().connect_lazy()).get_owner(request).await;
        assert_eq!(answer.is_ok(), admitted, "{identity:?}: {answer:?}");
    }
}
