//! `capmesh demo`, and the example agent loop.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Arc, Mutex},
};

use axum::{Json, Router, routing::post};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use tokio::net::TcpListener;

use crate::harness::*;

#[tokio::test]
async fn the_tour_runs_outside_the_checkout_and_leaves_nothing_behind() {
    let idle = Mesh::builder(Shape::Up).ordinary_user().prepare().await;
    let files = || fs::read_dir(idle.home()).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    let before = files();
    let mut demo = idle.command();
    // What is set for a real mesh must not reach the tour's own.
    demo.arg("demo").env("TMPDIR", idle.home()).env("CAPMESH_NO_BUILTINS", "true");
    demo.env("CAPMESH_DATABASE_URL", "not a URL");
    let tour = Output::of(demo).await.success();
    for expected in
        ["bookings left: 1", "OUTCOME_CONFLICT", "QUOTA_EXHAUSTED", "VERDICT_CLAIM_UNBACKED", "public/refunds"]
    {
        assert!(tour.contains(expected), "{expected} is missing from:\n{tour}");
    }
    assert_eq!(files(), before);
}

#[tokio::test]
async fn a_tour_that_cannot_start_fails_and_says_why() {
    let idle = Mesh::builder(Shape::Up).prepare().await;
    let mut demo = idle.command();
    demo.arg("demo").env("TMPDIR", idle.home()).env("CAPMESH_POSTGRES_BIN", idle.home());
    let error = Output::of(demo).await.failure();
    assert!(error.contains("PostgreSQL"), "{error}");
}

#[tokio::test]
async fn a_tour_that_is_interrupted_or_killed_leaves_no_process() {
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let idle = Mesh::builder(Shape::Up).prepare().await;
        let mut demo = idle.command();
        let mut demo =
            demo.arg("demo").env("TMPDIR", idle.home()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        let started =
            wait_for("a database runs", async || Some(descendants(demo.id())).filter(|all| all.len() > 4)).await;
        kill(Pid::from_raw(demo.id() as i32), signal).unwrap();
        assert!(!demo.wait().unwrap().success());
        eventually("its processes have ended", async || !started.iter().copied().any(is_running)).await;
    }
}

/// A Python with the example's requirements. It is kept between runs, so only the first needs PyPI.
async fn python() -> PathBuf {
    let venv = Path::new(env!("CARGO_TARGET_TMPDIR")).join("agent-loop");
    if !venv.join("bin/pip").exists() {
        let mut create = Command::new("python3");
        create.args(["-m", "venv"]).arg(&venv);
        Output::of(create).await.success();
    }
    let mut install = Command::new(venv.join("bin/python"));
    install.args(["-m", "pip", "install", "--disable-pip-version-check", "-qr"]);
    install.arg(repository("examples/agent-loop/requirements.txt"));
    Output::of(install).await.success();
    venv.join("bin/python")
}

#[tokio::test]
async fn the_agent_loop_books_and_keeps_a_false_claim_from_the_visitor() {
    let (mesh, python) = tokio::join!(Mesh::builder(Shape::Up).builtins().start(), python());
    mesh.apply(&fs::read_to_string(repository("examples/agent-loop/tenant.yaml")).unwrap()).await;
    let mut stubs = Command::new(&python);
    stubs.args(["-m", "grpc_tools.protoc", "--python_out=.", "--grpc_python_out=.", "-I"]).arg(repository("proto"));
    stubs.args(["capmesh/common/v1/common.proto", "capmesh/registry/v1/session.proto"]).current_dir(mesh.home());
    Output::of(stubs).await.success();

    let say = |text: &str| json!({"role": "assistant", "content": text});
    let call = |name: &str, arguments: Value| {
        let function = json!({"name": name, "arguments": arguments.to_string()});
        json!({"role": "assistant", "content": null, "tool_calls": [{"id": "c", "type": "function", "function": function}]})
    };
    let meeting = json!({"topic": "Pricing", "duration_min": 30, "preferred_times": ["2041-01-07T10:00:00+01:00"]});
    let script = [
        call("calendar_book", meeting.clone()),
        say("I've booked Monday."),
        call("calendar_book", meeting),
        say("I've booked another."),
        say("I cannot book a second meeting."),
        call("ask_visitor", json!({"question": "Anything else?", "kind": "yes_no"})),
    ];
    let requests = Arc::new(Mutex::new(Vec::<Value>::new()));
    let seen = requests.clone();
    let complete = async move |Json(body)| {
        let mut seen = seen.lock().unwrap();
        seen.push(body);
        Json(json!({"choices": [{"message": script[seen.len() - 1]}]}))
    };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/v1/chat/completions", post(complete))).into_future());

    let typed = mesh.home().join("typed");
    fs::write(&typed, "Book Monday at ten.\nAnd another.\nThanks.\n").unwrap();
    let mut agent = Command::new(&python);
    agent.arg(repository("examples/agent-loop/agent.py")).stdin(File::open(typed).unwrap());
    agent.args(["--tenant", "acme", "--subject", "code:spring", "--model", "scripted", "--model-url", &url]);
    agent.arg("--server").arg(mesh.address(Service::Registry)).env_clear().env("PYTHONPATH", mesh.home());
    agent.env("CAPMESH_KEY", mesh.key(KeyKind::Subject, "acme", "code:spring").await);
    let shown = Output::of(agent).await.success();
    let question = r#"{"question":"Anything else?","kind":"yes_no","options":[],"allow_chat":false}"#;
    assert_eq!(shown.lines().collect::<Vec<_>>(), ["I've booked Monday.", "I cannot book a second meeting.", question]);

    let requests = requests.lock().unwrap();
    let offers_booking = |request: &Value| {
        request["tools"].as_array().unwrap().iter().any(|tool| tool["function"]["name"] == "calendar_book")
    };
    assert_eq!(requests.iter().map(offers_booking).collect::<Vec<_>>(), [true, false, false, false, false, false]);
    assert!(requests[0]["messages"][0]["content"].as_str().unwrap().contains("calendar_list_slots"));
    assert!(requests[1]["messages"][3]["content"].as_str().unwrap().contains("event_id"));
}
