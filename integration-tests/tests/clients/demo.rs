//! `capmesh demo`.

use std::{fs, process::Stdio};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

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
    assert_eq!(tour.matches("Correction:").count(), 1, "{tour}");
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
