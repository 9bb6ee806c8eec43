//! The lines that the README and `./dev up` tell a new user to paste, run as they stand.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::Path,
    process::{Command, Stdio},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::harness::*;

in_one_process!(the_readme_mounts_a_pypi_server_and_runs_out_of_quota);

/// A shell that stops at the first command that fails.
fn shell(script: &str, dir: &Path) -> Command {
    let grpcurl = Command::new("grpcurl").arg("-version").output();
    assert!(grpcurl.is_ok(), "grpcurl is not on PATH: run the tests with ./dev test");
    let mut command = Command::new("bash");
    command.args(["-e", "-o", "pipefail", "-c", script]).current_dir(dir);
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CAPMESH_")) {
        command.env_remove(name);
    }
    command
}

/// The shell blocks of one section.
fn readme_script(heading: &str) -> String {
    let readme = fs::read_to_string(repository("README.md")).unwrap();
    let section = readme.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    section.split("```").filter_map(|block| block.strip_prefix("sh\n")).collect()
}

async fn the_readme_mounts_a_pypi_server_and_runs_out_of_quota(shape: Shape) {
    let mesh = Mesh::builder(shape).start().await;
    fs::create_dir(mesh.home().join(".dev")).unwrap();
    symlink(mesh.capabilities_dir(), mesh.home().join(".dev/capabilities")).unwrap();
    let address = mesh.address(Service::Registry);
    let mut command = shell(&readme_script("Mount an MCP server").replace("127.0.0.1:7400", &address), mesh.home());
    let path = format!("{}:{}", BINARY.parent().unwrap().display(), env::var("PATH").unwrap());
    command.env("PATH", path).env("CAPMESH_SERVER", address).env("CAPMESH_KEY", mesh.admin_key());

    let output = Output::of(command).await;
    assert_eq!(output.stdout.matches("OUTCOME_SUCCEEDED").count(), 2, "{output:#?}");
    assert!(output.stdout.contains("Asia/Tokyo") && output.stdout.contains("+09:00"), "{output:#?}");
    assert_eq!(output.stderr.matches("\"QUOTA_EXHAUSTED\"").count(), 1, "{output:#?}");
    assert_eq!(output.code, Some(64 + tonic::Code::ResourceExhausted as i32), "grpcurl's status for the last call");
}

/// Runs `./dev up` until it has printed its lines, and gives those.
async fn dev_up(state: &Path, printed: &Path) -> (tokio::process::Child, String) {
    let mut dev = tokio::process::Command::new("setpriv");
    dev.arg("--pdeathsig=KILL")
        .arg(repository("dev"))
        .args(["up", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"])
        .stdin(Stdio::null());
    dev.env("CAPMESH_BIN", &*BINARY).env("CAPMESH_STATE_DIR", state).kill_on_drop(true);
    let log = fs::File::create(printed).unwrap();
    let mut dev = dev.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    let text = wait_for("the lines are printed", async || {
        let text = fs::read_to_string(printed).unwrap();
        assert!(dev.try_wait().unwrap().is_none(), "{text}");
        text.contains("More in README.md").then_some(text)
    })
    .await;
    (dev, text)
}

async fn interrupt(mut dev: tokio::process::Child) {
    kill(Pid::from_raw(dev.id().unwrap() as i32), Signal::SIGINT).unwrap();
    assert!(wait_for("it stops", async || dev.try_wait().unwrap()).await.success());
}

#[tokio::test]
async fn dev_up_prints_lines_that_work_when_pasted_and_keeps_edits_over_a_restart() {
    let home = scratch_dir();
    let (state, printed) = (home.path().join("it's here"), home.path().join("printed"));
    let (dev, text) = dev_up(&state, &printed).await;
    let welcome = text.split_once("The mesh is up").unwrap().1;
    let pasted: Vec<_> = welcome.lines().filter(|line| line.starts_with("  ")).collect();
    let output = Output::of(shell(&pasted.join("\n"), home.path())).await.success();
    assert!(output.contains("note_add of notes.keep is exposed") && output.contains("OUTCOME_SUCCEEDED"), "{output}");

    let (console, code) = welcome.lines().find_map(|line| line.split_once("#code=")).unwrap();
    let mut redeem = Command::new("curl");
    redeem.args(["-fsS", "--noproxy", "*", "-d", code, &format!("{console}sign-in")]);
    assert!(Output::of(redeem).await.json()["token"].is_string());

    let edit =
        format!("{}\necho '{{tenant: demo, roles: {{guest: {{capabilities: []}}}}}}' | capmesh apply -f -", pasted[0]);
    assert!(Output::of(shell(&edit, home.path())).await.success().contains("1 changed"));
    interrupt(dev).await;
    let (dev, _) = dev_up(&state, &printed).await;
    assert!(Output::of(shell(&edit, home.path())).await.success().contains("no changes"));
    interrupt(dev).await;
}
