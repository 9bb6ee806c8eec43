//! Lists the console's files as `(path, text)` pairs, which the binary then holds.

use std::{env, error::Error, fs, path::PathBuf};

const CONSOLE: &str = "../../console";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed={CONSOLE}");
    let mut pairs = String::new();
    for entry in walkdir::WalkDir::new(CONSOLE).sort_by_file_name() {
        let path = entry?.into_path();
        if path.extension().is_some_and(|extension| ["html", "css", "js", "svg"].iter().any(|each| extension == *each))
        {
            let name = path.strip_prefix(CONSOLE)?;
            pairs += &format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n");
        }
    }
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("console.rs"), format!("&[\n{pairs}]"))?)
}
