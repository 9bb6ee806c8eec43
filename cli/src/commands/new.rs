//! `capmesh new`: a working capability to start from.

use std::{
    fs,
    path::{self, PathBuf},
};

use anyhow::{Context, ensure};
use capmesh_manifest::is_id;

use crate::output;

macro_rules! template {
    ($($name:literal => $source:literal),+) => {
        &[$(($name, include_str!(concat!("../../templates/", $source)))),+]
    };
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Language {
    Python,
    Js,
    Rust,
}

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make. Its name is the capability's id
    name: PathBuf,
    #[arg(long, value_enum, default_value = "python")]
    lang: Language,
    /// Build on the official MCP SDK, with a helper for the session, settings and storage. It needs pip or npm
    #[arg(long)]
    with_sdk: bool,
    /// The folder of the capmesh-sdk crate, for --lang rust [default: the one that capmesh was built from]
    #[arg(long, env = "CAPMESH_SDK", value_name = "DIR")]
    sdk: Option<PathBuf>,
}

pub fn run(Args { name, lang, with_sdk, sdk }: Args) -> anyhow::Result<()> {
    let id = name.file_name().and_then(|id| id.to_str()).filter(|id| is_id(id));
    let id = id.context("the folder's name is the id, and must be 1 to 128 of A-Z a-z 0-9 . _ -")?;
    ensure!(name.symlink_metadata().is_err(), "{} exists already", name.display());
    let files: &[_] = match lang {
        Language::Python if with_sdk => template!(
            "manifest.yaml" => "python-sdk/manifest.yaml",
            "server.py" => "python-sdk/server.py",
            "requirements.txt" => "python-sdk/requirements.txt",
            ".gitignore" => "python-sdk/gitignore",
            "capmesh_capability.py" => "../../clients/python/src/capmesh_capability/__init__.py"
        ),
        Language::Js if with_sdk => template!(
            "manifest.yaml" => "js-sdk/manifest.yaml",
            "server.mjs" => "js-sdk/server.mjs",
            "package.json" => "js-sdk/package.json",
            ".gitignore" => "js-sdk/gitignore",
            "capability.mjs" => "../../clients/typescript/src/capability.mjs"
        ),
        Language::Python => template!("manifest.yaml" => "python/manifest.yaml", "server.py" => "python/server.py"),
        Language::Js => template!("manifest.yaml" => "js/manifest.yaml", "server.mjs" => "js/server.mjs"),
        Language::Rust => template!(
            "manifest.yaml" => "rust/manifest.yaml",
            "Cargo.toml" => "rust/Cargo.toml.in",
            "src/main.rs" => "rust/main.rs",
            ".gitignore" => "rust/gitignore"
        ),
    };
    let built_from = || PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../capabilities/sdk"));
    let sdk = match lang {
        Language::Rust => sdk.unwrap_or_else(built_from).canonicalize().context("cannot find the SDK: give --sdk")?,
        _ => PathBuf::new(),
    };
    let sdk = serde_json::to_string(&sdk)?;

    let write = || {
        let target = path::absolute(&name)?;
        let parent = target.parent().unwrap_or(&target);
        fs::create_dir_all(parent)?;
        let staging = tempfile::Builder::new().prefix(".new-").tempdir_in(parent)?;
        let folder = staging.path().join(id);
        let below: &[_] = if lang == Language::Rust { &["src", "dist"] } else { &[""] };
        below.iter().try_for_each(|dir| fs::create_dir_all(folder.join(dir)))?;
        for (file, text) in files {
            fs::write(folder.join(file), text.replace("@ID@", id).replace("@SDK@", &sdk))?;
        }
        fs::rename(folder, &target)
    };
    write().with_context(|| format!("cannot write {}", name.display()))?;

    let name = name.display();
    output::line(format!("Made {name}. Next:"))?;
    match lang {
        Language::Rust => output::line(format!("  cargo install --path {name} --root {name}/dist --force"))?,
        Language::Python if with_sdk => output::line(format!(
            "  /usr/bin/python3 -m venv {name}/venv\n  {name}/venv/bin/pip install -r {name}/requirements.txt"
        ))?,
        Language::Js if with_sdk => output::line(format!("  npm install --prefix {name}"))?,
        Language::Python | Language::Js => {}
    }
    Ok(output::line(format!("  capmesh check {name}\n  capmesh install {name} --tenant TENANT"))?)
}
