//! A real image registry on loopback (Debian's `docker-registry`), and an image that holds `fixtures/unruly`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    sync::LazyLock,
};

use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use capmesh_platform::{cipher::sha256_hex, netguard::http_client};
use reqwest::{Method, RequestBuilder};
use tempfile::TempDir;
use tokio::{
    net::{TcpListener, TcpStream},
    process::{Child, Command},
};

use crate::harness::*;

pub const USER: &str = "keeper";
pub const PASSWORD: &str = "open sesame";
const PASSWORD_BCRYPT: &str = "$2b$04$3ne8eaZzCUkuhmWi/Q6IjeCMmKFRRF2mJ099SOtLbP5Bm5J3cQxwG";
pub const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
pub const ARCHITECTURE: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
/// What a token is good for.
const REPOSITORY: &str = "team/unruly";
const SELF_SIGNED: &str = "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=test -keyout key -out certificate";

/// The machine's Python at /opt/python with the libraries that it loads, and the server in /app, as a tar archive.
pub static SERVER_LAYER: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut build = std::process::Command::new("/usr/bin/python3");
    let built = build.arg("-IS").arg(fixture("image/layer.py")).arg(fixture("unruly/server.py")).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    built.stdout
});

#[derive(Clone, Copy, PartialEq)]
pub enum Login {
    None,
    /// HTTP Basic, against an htpasswd file.
    Password,
    /// The password buys a bearer token for `team/unruly` from another server, as with Docker Hub.
    Token,
}

pub struct ImageRegistry {
    _process: Child,
    port: Port,
    dir: TempDir,
    token: Option<String>,
}

impl ImageRegistry {
    pub async fn start(login: Login) -> Self {
        let (port, dir) = (Port::reserve(), scratch_dir());
        let (file, address) = (|name: &str| dir.path().join(name), port.address().to_string());
        let mut config = json!({"version": 0.1, "http": {"addr": address}, "storage": {"filesystem": {"rootdirectory": file("data")}}});
        let mut token = None;
        if login == Login::Password {
            fs::write(file("htpasswd"), format!("{USER}:{PASSWORD_BCRYPT}\n")).unwrap();
            config["auth"] = json!({"htpasswd": {"realm": "test", "path": file("htpasswd")}});
        } else if login == Login::Token {
            let realm = hand_out(token.insert(signed_token(dir.path()).await).clone()).await;
            let bundle = file("certificate");
            config["auth"] =
                json!({"token": {"realm": realm, "service": "test", "issuer": "test", "rootcertbundle": bundle}});
        }
        Self::serve(config, port, dir, token).await
    }

    /// A second registry with the same images, which speaks only HTTPS. Gives the file of its certificate too.
    pub async fn over_tls(&self) -> (Self, PathBuf) {
        let (port, dir) = (Port::reserve(), scratch_dir());
        let names = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
        openssl(dir.path(), &format!("{SELF_SIGNED} {names}")).await;
        let (certificate, key) = (dir.path().join("certificate"), dir.path().join("key"));
        let http = json!({"addr": port.address().to_string(), "tls": {"certificate": certificate, "key": key}});
        let storage = json!({"filesystem": {"rootdirectory": self.dir.path().join("data")}});
        (Self::serve(json!({"version": 0.1, "http": http, "storage": storage}), port, dir, None).await, certificate)
    }

    async fn serve(config: Value, port: Port, dir: TempDir, token: Option<String>) -> Self {
        let (file, address) = (|name: &str| dir.path().join(name), port.address().to_string());
        fs::write(file("registry.yml"), config.to_string()).unwrap();
        fs::write(file("config.json"), json!({"auths": {&address: {"auth": basic()}}}).to_string()).unwrap();
        let mut command = Command::new("setpriv");
        command.args(["--pdeathsig=KILL", "docker-registry", "serve"]).arg(file("registry.yml"));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(fs::File::create(file("log")).unwrap());
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        eventually("the registry listens", async || {
            assert!(process.try_wait().unwrap().is_none(), "{}", fs::read_to_string(file("log")).unwrap());
            TcpStream::connect(&address).await.is_ok()
        })
        .await;
        Self { _process: process, port, dir, token }
    }

    /// For `DOCKER_CONFIG`: a folder whose config.json has the login.
    pub fn docker_config(&self) -> PathBuf {
        self.dir.path().into()
    }

    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    /// The file in which the registry keeps a blob.
    pub fn stored(&self, digest: &str) -> PathBuf {
        let hex = digest.trim_start_matches("sha256:");
        self.dir.path().join(format!("data/docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]))
    }

    /// Pushes the server as `repository:tag`, and gives its full name.
    pub async fn push_server(&self, name: &str) -> String {
        let run = json!({
            "Entrypoint": ["python3", "-S"], "Cmd": ["server.py"], "WorkingDir": "/app",
            "Env": ["PATH=/opt/python/bin:/usr/bin", "FROM_IMAGE=yes"],
        });
        self.push(name, ARCHITECTURE, run, &[&SERVER_LAYER]).await;
        format!("{}/{name}", self.address())
    }

    /// Pushes an image as `repository:tag`, and gives its manifest's descriptor.
    pub async fn push(&self, name: &str, architecture: &str, run: Value, layers: &[&[u8]]) -> Value {
        let repository = name.split(':').next().unwrap();
        let config = json!({"os": "linux", "architecture": architecture, "config": run}).to_string();
        let config = self.push_blob(repository, "application/vnd.oci.image.config.v1+json", config.as_bytes()).await;
        let mut described = Vec::new();
        for layer in layers {
            described.push(self.push_blob(repository, "application/vnd.oci.image.layer.v1.tar", layer).await);
        }
        let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST_TYPE, "config": config, "layers": described});
        self.push_manifest(name, &manifest).await
    }

    pub async fn push_manifest(&self, name: &str, manifest: &Value) -> Value {
        let (kind, text) = (manifest["mediaType"].as_str().unwrap(), manifest.to_string());
        let url = format!("http://{}/v2/{}", self.address(), name.replace(':', "/manifests/"));
        accepted(self.request(Method::PUT, &url).header("content-type", kind).body(text.clone())).await;
        descriptor(kind, text.as_bytes())
    }

    async fn push_blob(&self, repository: &str, kind: &str, bytes: &[u8]) -> Value {
        let (url, blob) =
            (format!("http://{}/v2/{repository}/blobs/uploads/", self.address()), descriptor(kind, bytes));
        let begun = accepted(self.request(Method::POST, &url)).await;
        let upload = self.request(Method::PUT, begun.headers()["location"].to_str().unwrap());
        accepted(upload.query(&[("digest", &blob["digest"])]).body(bytes.to_vec())).await;
        blob
    }

    fn request(&self, method: Method, url: &str) -> RequestBuilder {
        let request = http_client().no_proxy().build().unwrap().request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request.basic_auth(USER, Some(PASSWORD)),
        }
    }
}

fn basic() -> String {
    BASE64_STANDARD.encode(format!("{USER}:{PASSWORD}"))
}

pub fn descriptor(kind: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": kind, "size": bytes.len(), "digest": format!("sha256:{}", sha256_hex(bytes))})
}

async fn accepted(request: RequestBuilder) -> reqwest::Response {
    let response = request.send().await.unwrap();
    assert!(response.status().is_success(), "{:?}", response.text().await);
    response
}

async fn openssl(dir: &Path, words: &str) {
    let mut command = std::process::Command::new("openssl");
    command.args(words.split(' ')).current_dir(dir);
    Output::of(command).await.success();
}

/// Also writes the `certificate` that vouches for it.
async fn signed_token(dir: &Path) -> String {
    openssl(dir, SELF_SIGNED).await;
    let pem = fs::read_to_string(dir.join("certificate")).unwrap();
    let der: String = pem.lines().filter(|line| !line.starts_with('-')).collect();
    let access = json!([{"type": "repository", "name": REPOSITORY, "actions": ["pull", "push"]}]);
    let expiry = chrono::Utc::now().timestamp() + 3600;
    let claims = json!({"iss": "test", "aud": "test", "sub": USER, "exp": expiry, "access": access});
    let parts = [json!({"typ": "JWT", "alg": "RS256", "x5c": [der]}), claims];
    let signed = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    fs::write(dir.join("signed"), &signed).unwrap();
    openssl(dir, "dgst -sha256 -sign key -out signature signed").await;
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(fs::read(dir.join("signature")).unwrap()))
}

/// Serves the token to whoever has the password, and gives the URL.
async fn hand_out(token: String) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    let answer = async move |headers: HeaderMap| match headers.get("authorization") {
        Some(given) if *given == format!("Basic {}", basic()) => Ok(axum::Json(json!({"token": token}))),
        _ => Err(StatusCode::UNAUTHORIZED),
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/token", axum::routing::get(answer))).into_future());
    url
}
