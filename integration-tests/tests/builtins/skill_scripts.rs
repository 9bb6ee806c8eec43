//! Skills as they are published, and their scripts as their authors call them.

use std::{fs, os::unix::fs::symlink, path::Path};

use crate::{agents::files, harness::*};

const CARD: (&str, &str) = ("SKILL.md", "---\ndescription: Has no name.\n---\nSteps.\n");

/// No file is executable.
fn write(dir: &Path, files: &[(&str, &str)]) {
    for (path, text) in files {
        fs::create_dir_all(dir.join(path).parent().unwrap()).unwrap();
        fs::write(dir.join(path), text).unwrap();
    }
}

/// Installs the skill `kit`.
async fn with_skill(builder: Builder, files: &[(&str, &str)]) -> (Mesh, Session) {
    let mesh = builder.builtins().start().await;
    mesh.apply("{tenant: acme, roles: {all: {capabilities: [skills]}}}").await;
    write(&mesh.home().join("kit"), &[files, &[CARD]].concat());
    mesh.cli(&["skills", "add", "kit", "--tenant", "acme"]).await.success();
    let session = mesh.session_as("acme", "user:a", &["all"]).await;
    (mesh, session)
}

async fn run(session: &Session, script: &str, mut more: Value) -> Value {
    (more["name"], more["script"]) = ("kit".into(), script.into());
    structured(&session.call("skill_run_script", more).await.unwrap())
}

#[tokio::test]
async fn a_skill_goes_by_its_folder_and_is_found_once_behind_links() {
    let (mesh, _) = with_skill(Mesh::builder(Shape::Up), &[]).await;
    let all = mesh.home().join("all");
    write(&all.join("No_Name"), &[CARD]);
    write(&all.join("lower"), &[("skill.md", CARD.1)]);
    write(&all.join("broken"), &[("SKILL.md", "---\nname: broken\n")]);
    write(&mesh.home().join("elsewhere"), &[CARD]);
    symlink("../elsewhere", all.join("linked")).unwrap();
    symlink("No_Name", all.join("again")).unwrap();
    fs::create_dir_all(all.join(".agent/copy")).unwrap();
    symlink("../../No_Name/SKILL.md", all.join(".agent/copy/SKILL.md")).unwrap();
    let said = mesh.cli(&["skills", "add", "all", "--tenant", "acme"]).await.failure();
    assert!(said.contains("all/broken/SKILL.md:1") && said.contains("1 of 4 skills were not installed"), "{said}");
    let owner = mesh.owner_session("acme").await;
    let listed = owner.ok("skills.list", json!({})).await;
    let names: Value = listed["skills"].as_array().unwrap().iter().map(|skill| skill["name"].clone()).collect();
    assert_eq!(names, json!(["kit", "linked", "lower", "no-name"]));
    for name in ["lower", "no-name"] {
        assert_eq!(owner.ok("skill_use", json!({"name": name})).await, json!({"skill_md": CARD.1, "files": []}));
    }
}

#[tokio::test]
async fn scripts_find_their_modules_their_siblings_and_their_programs() {
    let scripts = [
        ("core/words.py", "WORD = 'ok'"),
        ("scripts/util.py", "from core.words import WORD"),
        ("scripts/sibling.py", "import util\nprint(util.WORD)"),
        ("scripts/absolute.py", "from scripts.util import WORD\nprint(WORD)"),
        ("scripts/relative.py", "from .util import WORD\nprint(WORD)"),
        ("tool/__main__.py", "print('ok')"),
        ("scripts/bare", "#!/opt/homebrew/bin/python -u\r\nprint('ok')\r\n"),
        ("scripts/lib.sh", "say() {\r\n  \"$SKILL_DIR/scripts/bare\"\r\n}\r\n"),
        ("scripts/chain.sh", "#!/bin/bash\r\n. \"$(dirname \"$0\")/lib.sh\"\r\nsay\r\n"),
        ("scripts/python.sh", "python scripts/sibling.py"),
    ];
    let (_mesh, session) = with_skill(Mesh::builder(Shape::Up), &scripts).await;
    for script in [
        "scripts/absolute.py",
        "scripts/relative.py",
        "scripts.absolute",
        "-m tool",
        "scripts/sibling",
        "{baseDir}/scripts/sibling.py",
        "~/.claude/skills/kit/scripts/sibling.py",
        "./scripts/bare",
        "chain.sh",
        "python.sh",
    ] {
        let expected = json!({"stdout": "ok\n", "stderr": "", "exit_code": 0, "timed_out": false});
        assert_eq!(run(&session, script, json!({})).await, expected, "{script}");
    }
    for script in ["../other/scripts/sibling.py", "-m http.server", "python scripts/sibling.py --help"] {
        assert_eq!(run(&session, script, json!({})).await["error"], "not_found", "{script}");
    }
}

#[tokio::test]
async fn a_script_reads_its_input_and_the_result_has_what_it_wrote() {
    let work = r"cat - inputs/a.txt data.txt > out.txt; echo changed > data.txt; printf '\377' > bytes
        ln -s /etc/passwd link; mkdir sub; echo deep > sub/new; chmod a-w sub";
    let scripts = [("work.sh", work), ("data.txt", "bundled"), ("many.sh", "touch $(seq 101)"), ("deaf.sh", "true")];
    let (mesh, session) = with_skill(Mesh::builder(Shape::Up).ordinary_user(), &scripts).await;
    let written = json!([
        {"path": "bytes", "size": 1},
        {"path": "data.txt", "size": 8, "text": "changed\n"},
        {"path": "out.txt", "size": 19, "text": "piped given bundled"},
        {"path": "sub/new", "size": 5, "text": "deep\n"},
    ]);
    // The second run finds nothing of the first.
    for _ in 0..2 {
        let ran = run(&session, "work.sh", json!({"stdin": "piped ", "inputs": {"a.txt": "given "}})).await;
        assert_eq!(ran["written"], written, "{ran}");
    }
    assert_eq!(run(&session, "many.sh", json!({})).await["unlisted"], "it wrote over 100 files");
    assert_eq!(run(&session, "deaf.sh", json!({"stdin": "x".repeat(1 << 20)})).await["exit_code"], 0);
    for bad in [json!({"inputs": {"../work.sh": "id"}}), json!({"stdin": "x".repeat((1 << 20) + 1)})] {
        assert_eq!(run(&session, "work.sh", bad).await["error"], "invalid_args");
    }
    let left = walkdir::WalkDir::new(mesh.state_dir()).into_iter().flatten().find(|it| it.file_name() == "work.sh");
    assert!(left.is_none(), "{left:?}");
}

#[tokio::test]
async fn a_run_that_names_the_conversation_s_files_shares_them() {
    let scripts = [("put.sh", "cat > \"$1\""), ("get.sh", "cat \"${1:-/files/a.txt}\"")];
    let (mesh, session) = with_skill(Mesh::builder(Shape::Up), &scripts).await;
    let put = run(&session, "put.sh", json!({"args": ["/files/a.txt"], "stdin": "kept"})).await;
    assert_eq!(put["saved"], json!(["/files/a.txt"]), "{put}");
    assert_eq!(files::names(&mesh, &session).await, ["a.txt"]);
    assert_eq!(run(&session, "get.sh", json!({"args": ["/files/a.txt"]})).await["stdout"], "kept");
    assert_eq!(run(&session, "get.sh", json!({})).await["exit_code"], 1);
    let other = mesh.session_as("acme", "user:b", &["all"]).await;
    assert_eq!(run(&other, "get.sh", json!({"args": ["/files/a.txt"]})).await["exit_code"], 1);
}
