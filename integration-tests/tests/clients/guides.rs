//! Runs the `sh` blocks of each page in docs/guides, and looks for the lines of its `text` blocks in what they print.

use std::{env, fs, process::Command};

use crate::harness::*;

fn blocks(page: &str, language: &str) -> String {
    page.split(&format!("\n```{language}\n"))
        .skip(1)
        .map(|rest| rest.split_once("\n```").unwrap().0.to_owned() + "\n")
        .collect()
}

#[tokio::test]
async fn every_guide_runs_as_it_stands_and_prints_what_it_shows() {
    let guides: Vec<_> = fs::read_dir(repository("docs/guides")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(guides.len(), 5);
    for guide in guides {
        let (page, home) = (fs::read_to_string(&guide).unwrap(), scratch_dir());
        // A guide that fails halfway must not leave its mesh running.
        let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{}", blocks(&page, "sh"));
        let path = format!("{}:{}", BINARY.parent().unwrap().display(), env::var("PATH").unwrap());
        let mut shell = Command::new("bash");
        shell
            .args(["-euo", "pipefail", "-c", &script])
            .current_dir(&home)
            .env_clear()
            .env("HOME", home.path())
            .env("PATH", path);
        let Output { code, stdout, stderr } = Output::of(shell).await;
        let (printed, shown) = (stdout + &stderr, blocks(&page, "text"));
        let missing: Vec<_> = shown.lines().filter(|line| !printed.contains(line)).collect();
        assert!(
            code == Some(0) && !shown.is_empty() && missing.is_empty(),
            "{guide:?} lacks {missing:#?} in:\n{printed}"
        );
    }
}
