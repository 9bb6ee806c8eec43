//! Servers from repositories, local projects, images and the MCP registry, and bridged remote ones.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process};

use axum::{Json, Router, extract, http::StatusCode, routing::get};
use capmesh_proto::registry::v1::GetCapabilityRequest;
use tempfile::TempDir;

use super::install::{Npm, granted};
use crate::{
    accounts::Accounts,
    harness::*,
    support::images::{ImageRegistry, Login, PASSWORD, USER},
};

/// Runs the CLI as admin with further variables, on the mesh's directory, and stores tokens for acme.
async fn cli(mesh: &Mesh, env: &[(&str, &Path)], args: &[&str]) -> Output {
    let mut command = mesh.command();
    command.arg(args[0]).args(["--capabilities", "capabilities", "--secrets-for", "acme"]).args(&args[1..]);
    command.env("CAPMESH_SERVER", mesh.address(Service::Registry)).env("CAPMESH_KEY", mesh.admin_key());
    command.envs(env.iter().copied());
    Output::of(command).await
}

async fn import(mesh: &Mesh, env: &[(&str, &Path)], servers: Value, flags: &[&str]) -> Output {
    fs::write(mesh.home().join("mcp.json"), json!({"mcpServers": servers}).to_string()).unwrap();
    cli(mesh, env, &[&["import", "mcp.json"], flags].concat()).await
}

async fn with_acme() -> Mesh {
    let mesh = Mesh::builder(Shape::Up).start().await;
    mesh.apply("tenant: acme").await;
    mesh
}

/// No manifest may hold one of the tests' tokens.
fn manifest(mesh: &Mesh, id: &str) -> String {
    let text = fs::read_to_string(mesh.capabilities_dir().join(id).join("manifest.yaml")).unwrap();
    assert!(!text.contains("tiger"), "{text}");
    text
}

/// One that a sandbox's user can read.
fn public_dir() -> TempDir {
    let dir = scratch_dir();
    fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
    dir
}

/// Commits all that is in a folder to a branch, and gives the commit.
fn commit(dir: &Path, branch: &str) -> String {
    let script = r#"git init -q && git checkout -qB "$0" && git add -A && git -c user.name=test \
        -c user.email=test@example.com -c commit.gpgsign=false commit -qm Change && git rev-parse HEAD"#;
    let output = process::Command::new("sh").args(["-c", script, branch]).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Serves a repository's files on loopback, which is Git's "dumb" HTTP protocol, and gives its URL.
async fn serve_repository(dir: &Path) -> String {
    assert!(process::Command::new("git").arg("update-server-info").current_dir(dir).status().unwrap().success());
    let (files, listener) = (dir.join(".git"), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("git+http://{}/repo", listener.local_addr().unwrap());
    let read = move |extract::Path(path): extract::Path<String>| async move {
        fs::read(files.join(path)).map_err(|_| StatusCode::NOT_FOUND)
    };
    tokio::spawn(async { axum::serve(listener, Router::new().route("/repo/{*path}", get(read))).await });
    url
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn python_servers_come_with_their_pins_from_an_index_a_repository_and_a_folder() {
    let (mesh, dir) = (with_acme().await, public_dir());
    let made = process::Command::new("/usr/bin/python3").arg(fixture("install/projects.py")).arg(dir.path()).status();
    assert!(made.unwrap().success());
    let [app, repo, wheels] = ["app", "repo", "wheels"].map(|name| dir.path().join(name));
    let (head, url) = (commit(&repo, "main"), format!("git+file://{}", repo.display()));
    let pin = format!("{}#subdirectory=server", serve_repository(&repo).await);
    let servers = json!({
        "beside": {"command": "uvx", "args": ["--from", "kit==1.0", "--with", pin, "serve"]},
        "broken": {"command": "uvx", "args": ["--from", format!("{url}@none"), "serve"]},
        "pinned": {"command": "uv", "args": ["tool", "run", "--with", "kit<2", "py-probe"]},
        "cloned": {"command": "uvx", "args": ["--from", format!("{url}#subdirectory=server"), "serve"]},
        "local": {"command": "uv", "args": ["--directory", app, "run", "--all-extras", "--env-file=.env", "main.py"]},
    });
    let index = [("PIP_NO_INDEX", Path::new("1")), ("PIP_FIND_LINKS", &wheels)];
    let said = import(&mesh, &index, servers, &[]).await.failure();
    assert!(said.contains("no branch, tag or commit `none`") && said.ends_with("not imported: broken\n"), "{said}");

    let session = granted(&mesh, "acme", "pinned, beside, cloned, local").await;
    assert_eq!(session.ok("beside_about", json!({})).await["kit"], "1.0");
    assert_eq!(session.ok("pinned_about", json!({})).await["kit"], "1.0");
    assert_eq!(session.ok("cloned_about", json!({})).await["kit"], "2.0");
    assert!(
        manifest(&mesh, "cloned")
            .starts_with(&format!("# Made by capmesh from pypi:{url}@{head}#subdirectory=server\n"))
    );
    let local = session.ok("local_about", json!({})).await;
    assert_eq!((&local["kit"], &local["env"]["APP_TOKEN"]), (&json!("1.0"), &json!("tiger 1")));
    assert_eq!(local["files"], json!(["main.py", "pyproject.toml", "uv.lock"]));
    assert!(manifest(&mesh, "local").contains("APP_TOKEN: '{app_token}'"));

    cli(&mesh, &index, &["add", "pypi:py-probe", "--id=flagged", "--with", "kit<2"]).await.success();
    assert_eq!(granted(&mesh, "acme", "flagged").await.ok("flagged_about", json!({})).await["kit"], "1.0");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_repository_on_github_is_built_and_pinned_and_a_key_in_an_argument_is_each_tenant_s() {
    let (mesh, forge) = (with_acme().await, scratch_dir());
    let _npm = Npm::start(&mesh).await;
    let rewrite = format!("[url \"file://{}/\"]\ninsteadOf = https://github.com/\n", forge.path().display());
    fs::write(mesh.home().join(".gitconfig"), rewrite).unwrap();
    let repo = forge.path().join("team/notes-mcp.git");
    fs::create_dir_all(&repo).unwrap();
    let release = |version: &str, branch| {
        let package = json!({
            "name": "@team/notes", "version": "1.0.0", "bin": "built.js",
            "scripts": {"build": "cp source.js built.js"}, "dependencies": {"mcp-probe": version},
        });
        fs::write(repo.join("package.json"), package.to_string()).unwrap();
        fs::write(repo.join("source.js"), "#!/usr/bin/env node\nrequire('mcp-probe/server.js');").unwrap();
        commit(&repo, branch)
    };
    let (old, _) = (release("1.0.0", "old"), release("2.0.0", "main"));

    let key = "tiger '1' $x";
    cli(&mesh, &[], &["add", "github:team/notes-mcp#old", "--", "--api-key", key, "a b"]).await.success();
    let pinned = format!("# Made by capmesh from npm:git+https://github.com/team/notes-mcp.git@{old}\n");
    assert!(manifest(&mesh, "notes").starts_with(&pinned));
    let about = granted(&mesh, "acme", "notes").await.ok("notes_about", json!({})).await;
    assert_eq!((&about["version"], &about["args"]), (&json!("1.0.0"), &json!(["--api-key", key, "a b"])));
    assert_eq!(granted(&mesh, "zeta", "notes").await.refused("notes_about", json!({})).await, Reason::DependencyUnmet);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_of_the_mcp_registry_is_added_by_its_name() {
    let mesh = with_acme().await;
    let _npm = Npm::start(&mesh).await;
    let answer = async |extract::Path((name, version)): extract::Path<(String, String)>| {
        let (version, status) = match (&*name, &*version) {
            ("com.example/probe-mcp", "latest") => ("2.0.0", "active"),
            ("com.example/probe-mcp", "1.0.0") => ("1.0.0", "active"),
            ("com.example/probe-mcp", "3.0.0") => ("3.0.0", "deleted"),
            _ => return Err(StatusCode::NOT_FOUND),
        };
        // Only `isSecret` shows that this one must stay out of the manifest.
        let code = json!({"name": "PROBE_CODE", "isRequired": true, "isSecret": true});
        let key = json!({"name": "API_KEY", "value": "{api_key}", "variables": {"api_key": {"isSecret": true}}});
        let variables = json!([code, key, {"name": "EXTRA_KEY"}]);
        let package = json!({
            "registryType": "npm", "identifier": "mcp-probe", "version": version, "transport": {"type": "stdio"},
            "packageArguments": [{"type": "named", "name": "--mode", "default": "calm"}],
            "environmentVariables": variables,
        });
        let meta = json!({"io.modelcontextprotocol.registry/official": {"status": status}});
        Ok(Json(json!({"server": {"name": name, "version": version, "packages": [package]}, "_meta": meta})))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let registry = format!("--mcp-registry=http://{}", listener.local_addr().unwrap());
    let routes = Router::new().route("/v0.1/servers/{name}/versions/{version}", get(answer));
    tokio::spawn(async { axum::serve(listener, routes).await });

    let add = async |name: &str| {
        let values = ["--env=PROBE_CODE=tiger", "--env=api_key=tiger 2", "--env=LEVEL=debug"];
        cli(&mesh, &[], &[&["add", &format!("registry:{name}"), &registry, "--replace"][..], &values].concat()).await
    };
    assert!(add("com.example/other").await.failure().contains("has no server com.example/other"));
    assert!(add("com.example/probe-mcp@3.0.0").await.failure().contains("withdrawn"));
    for (name, version) in [("com.example/probe-mcp@1.0.0", "1.0.0"), ("com.example/probe-mcp", "2.0.0")] {
        add(name).await.success();
        assert!(manifest(&mesh, "probe").contains(&format!("npm:mcp-probe@{version}\n")));
        let about = granted(&mesh, "acme", "probe").await.ok("probe_about", json!({})).await;
        assert_eq!((&about["version"], &about["args"]), (&json!(version), &json!(["--mode", "calm"])));
        let given = ["PROBE_CODE", "API_KEY", "LEVEL", "api_key"].map(|name| about["env"][name].as_str());
        assert_eq!(given, [Some("tiger"), Some("tiger 2"), Some("debug"), None]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_json_file_leads_to_its_remote_server() {
    let (mesh, (_server, transport)) = (with_acme().await, crate::children::remote::serve("json", "new").await);
    let server = json!({"name": "com.example/far", "remotes": [{"type": "streamable-http", "url": transport["url"]}]});
    fs::write(mesh.home().join("server.json"), server.to_string()).unwrap();
    cli(&mesh, &[], &["import", "server.json"]).await.success();
    assert_eq!(granted(&mesh, "acme", "far").await.ok("far_echo", json!({"n": 1})).await, json!({"n": 1}));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_bridged_server_without_a_key_gets_each_person_s_own_account() {
    let accounts = Accounts::start().await;
    let mesh = accounts.mesh(Mesh::builder(Shape::Up), &[]).await;
    let servers = json!({"desk": {"command": "npx", "args": ["-y", "mcp-remote", format!("{}/mcp", accounts.origin)]}});
    import(&mesh, &[], servers, &["--acl=always"]).await.success();
    let session = mesh.session("acme", "user:ann").await;
    assert_eq!(session.refused("desk_whoami", json!({})).await, Reason::AuthRequired);
    accounts.connect(&mesh, "desk", "user:ann", "ann").await;
    assert!(session.ok("desk_whoami", json!({})).await.to_string().contains("ann"));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn replacing_a_server_keeps_its_isolation_unless_another_is_given() {
    let mesh = with_acme().await;
    let _npm = Npm::start(&mesh).await;
    for (flag, is_per_subject) in [("--isolation=subject", true), ("--timeout=90", true), ("--isolation=tenant", false)]
    {
        cli(&mesh, &[], &["add", "npm:mcp-probe", "--state", "--replace", flag]).await.success();
        let manifest = manifest(&mesh, "probe");
        assert_eq!(manifest.contains("isolation: subject"), is_per_subject, "{manifest}");
        assert!(
            manifest.contains(if flag == "--timeout=90" { "timeout_s: 90" } else { "timeout_s: 60" }),
            "{manifest}"
        );
    }
    assert_eq!(granted(&mesh, "acme", "probe").await.ok("probe_about", json!({})).await["writes"], "/state");

    let own = GetCapabilityRequest { tenant: "acme".into(), capability_id: "own".into() };
    for (flag, is_per_subject) in [("--isolation=subject", true), ("--timeout=90", true), ("--isolation=tenant", false)]
    {
        mesh.cli(&["add", "npm:mcp-probe", "--id=own", "--tenant=acme", "--replace", flag]).await.success();
        let found = mesh.catalogue(&mesh.admin_key()).get_capability(own.clone()).await.unwrap().into_inner();
        assert_eq!(found.capability.unwrap().reach.unwrap().per_subject, is_per_subject, "{flag}");
    }
    assert_eq!(granted(&mesh, "acme", "own").await.ok("own_about", json!({})).await["writes"], "/plugin");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_server_from_an_image_is_pinned_and_answers_a_metered_call() {
    let (mesh, registry) = (with_acme().await, ImageRegistry::start(Login::None).await);
    let image = registry.push_server("team/unruly-mcp:1").await;
    cli(&mesh, &[], &["add", &format!("oci:{image}")]).await.success();
    let written = manifest(&mesh, "unruly");
    assert!(written.starts_with(&format!("# Made by capmesh from oci:{image}@sha256:")), "{written}");

    let quota = "role_config: [{key: calls, type: int, default: 1}]\nquotas: [{config_key: calls, per: call}]\n";
    fs::write(mesh.capabilities_dir().join("unruly/manifest.yaml"), written + quota).unwrap();
    mesh.cli(&["reload"]).await.success();
    let session = granted(&mesh, "acme", "unruly").await;
    let code = json!({"code": "value = [os.getcwd(), os.environ['FROM_IMAGE'], os.path.exists('/plugin')]"});
    assert_eq!(session.ok("unruly_run", code.clone()).await["value"], json!(["/app", "yes", false]));
    assert_eq!(session.refused("unruly_run", code).await, Reason::QuotaExhausted);
    let metered = async || mesh.cli(&["usage", "--csv"]).await.success().contains("\nacme,1,");
    eventually("the call is metered", metered).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_tenant_s_own_image_is_pulled_with_the_login_of_a_credential_helper() {
    let (mesh, registry, dir) = (with_acme().await, ImageRegistry::start(Login::Token).await, scratch_dir());
    let image = format!("oci:{}", registry.push_server("team/unruly:1").await);
    let login = json!({"Username": USER, "Secret": PASSWORD});
    // Written by another process: a descriptor of ours, open for writing across a fork, would make the file busy.
    let install = "printf '%s' \"$0\" > docker-credential-test && chmod +x docker-credential-test";
    let helper = format!("#!/bin/sh\ncat > /dev/null; echo '{login}'");
    assert!(process::Command::new("sh").args(["-c", install, &helper]).current_dir(&dir).status().unwrap().success());
    fs::write(dir.path().join("config.json"), r#"{"credsStore": "test"}"#).unwrap();

    let add = async |more: &[&str]| {
        let mut command = mesh.command();
        command.args(["add", &image, "--tenant=acme", "--acl=always"]).args(more);
        command.env("CAPMESH_SERVER", mesh.address(Service::Registry)).env("CAPMESH_KEY", mesh.admin_key());
        command.env("DOCKER_CONFIG", dir.path()).env("PATH", format!("{}:/usr/bin:/bin", dir.path().display()));
        Output::of(command).await
    };
    let without_shell = add(&["--", "server.py", "--api-key=tiger"]).await.failure();
    assert!(without_shell.contains("needs /bin/sh") && !without_shell.contains("tiger"), "{without_shell}");
    add(&[]).await.success();
    let answer = mesh.session("acme", "user:u").await.ok("unruly_run", json!({"code": "value = os.getcwd()"})).await;
    assert_eq!(answer["value"], "/app");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn docker_run_of_a_private_image_gets_its_variables_volumes_and_database() {
    let mesh = Mesh::builder(Shape::Up).env("CAPMESH_ALLOW_PRIVATE", "127.0.0.1").start().await;
    mesh.apply("tenant: acme").await;
    let (registry, notes) = (ImageRegistry::start(Login::Password).await, public_dir());
    let image = registry.push_server("team/unruly:1").await;
    fs::write(notes.path().join("note"), "from the machine").unwrap();
    fs::write(mesh.home().join("vars"), "LEVEL=debug\n").unwrap();
    let database = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = database.local_addr().unwrap().port();
    tokio::spawn(async move {
        let (mut client, _) = database.accept().await.unwrap();
        tokio::io::AsyncWriteExt::write_all(&mut client, b"ready").await.unwrap();
    });
    let (mount, url) = (notes.path().to_str().unwrap(), format!("postgres://ann:tiger@127.0.0.1:{port}/shop"));
    let line = format!(
        "docker run -i --rm -e DATABASE_URL --env-file vars -v {mount}:/notes:ro -v kept:/var/kept \
         --entrypoint python3 {image} -S server.py"
    );
    let servers = json!({"boxed": {"command": line, "env": {"DATABASE_URL": url}}});
    let said = import(&mesh, &[], servers.clone(), &["--mount", mount]).await.failure();
    assert!(said.contains("docker login") && !mesh.capabilities_dir().join("boxed").exists(), "{said}");
    import(&mesh, &[("DOCKER_CONFIG", &registry.docker_config())], servers, &["--mount", mount]).await.success();
    assert!(manifest(&mesh, "boxed").contains(&format!("tcp://127.0.0.1:{port}")));

    let code = format!(
        "open('/var/kept/a', 'w').close()\n\
         value = [os.environ['DATABASE_URL'], os.environ['LEVEL'], open('/notes/note').read(), \
         os.path.exists('/state/a'), socket.create_connection(('127.0.0.1', {port})).recv(5).decode()]"
    );
    let answer = granted(&mesh, "acme", "boxed").await.ok("boxed_run", json!({"code": code})).await;
    assert_eq!(answer, json!({"value": [url, "debug", "from the machine", true, "ready"]}));
}
