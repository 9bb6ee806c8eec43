//! `capmesh restore`: fills a state directory's private PostgreSQL from a dump.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use anyhow::{Context, ensure};
use tokio::process::Command;

use crate::{
    output,
    postgres::{self, Postgres},
    state::StateArgs,
};

#[derive(clap::Args)]
pub struct Args {
    /// What `pg_dump -Fc` wrote
    dump: PathBuf,
    #[command(flatten)]
    state: StateArgs,
    #[command(flatten)]
    postgres: postgres::Binaries,
}

/// The cluster gets its name last, so `up` never starts on half of a restore.
pub async fn run(Args { dump, state, postgres: binaries }: Args) -> anyhow::Result<()> {
    let file = File::open(&dump).with_context(|| format!("cannot read {}", dump.display()))?;
    let state = state.create()?;
    let _claim = state.claim().await?;
    let (data, draft) = (state.postgres(), state.postgres().with_extension("restoring"));
    ensure!(!data.exists(), "{} holds a database already: move it away, or give another --state-dir", data.display());
    if draft.exists() {
        fs::remove_dir_all(&draft)?;
    }
    let server = Postgres::start(&binaries, &draft, &[]).await?;
    let mut restore = Command::new(binaries.find(None)?.dir.join("pg_restore"));
    restore.args(["--no-owner", "--no-acl", "--single-transaction", "--dbname", &server.url()]).stdin(file);
    let restored = restore.kill_on_drop(true).output().await;
    server.stop().await?;
    let restored = restored.context("cannot run pg_restore")?;
    ensure!(restored.status.success(), "{}", String::from_utf8_lossy(&restored.stderr).trim());
    fs::rename(&draft, &data)?;
    Ok(output::line(format!("Restored {} into {}", dump.display(), data.display()))?)
}
