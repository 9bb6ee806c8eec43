//! The commands' help. Since this crate has a test here, `cargo test --workspace` builds the binary for all others too.

use std::process::Command;

fn help(command: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_capmesh")).args(command).arg("--help").output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_command_says_what_it_does() {
    let overview = help(&[]);
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands: Vec<_> = listed.map(|line| line.trim().split_once(' ').expect("a command has a summary").0).collect();
    assert!(commands.contains(&"up"), "{overview}");
    for command in commands.into_iter().filter(|command| *command != "help") {
        assert!(help(&[command]).contains(&format!("Usage: capmesh {command}")));
    }
}
