//! `capmesh doctor`: whether this machine and user can run a mesh, and how to mend what is in the way.

use std::process::ExitCode;

use capmesh_supervisor::{Finding, Needed};

use crate::{
    output::{self, Format},
    postgres::{Binaries, OLDEST_VERSION},
};

const POSTGRESQL: Needed = Needed {
    package: "postgresql",
    oldest: &[OLDEST_VERSION],
    releases: "Debian 12, Ubuntu 22.04",
    source: "https://www.postgresql.org/download/",
};

#[derive(clap::Args)]
#[command(after_help = "Exits with 1 if no sandbox can start. A mesh with --database-url needs no PostgreSQL here.")]
pub struct Args {
    #[command(flatten)]
    postgres: Binaries,
    #[command(flatten)]
    format: Format,
}

pub async fn run(Args { postgres, format }: Args) -> anyhow::Result<ExitCode> {
    let mut findings = capmesh_supervisor::doctor().await;
    let code = if findings.iter().all(|finding| finding.ok) { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    let (ok, detail, remedy) = match postgres.find(None) {
        Ok(found) => (true, format!("version {} in {}", found.version, found.dir.display()), None),
        Err(error) => (false, error.to_string(), Some(POSTGRESQL.advice(false))),
    };
    findings.push(Finding { check: "postgresql", ok, detail, remedy });

    if format.json {
        output::line(format!("{:#}", serde_json::json!({ "findings": findings })))?;
        return Ok(code);
    }
    for Finding { check, ok, detail, remedy } in findings {
        output::line(format!("{:<4}  {check}: {detail}", if ok { "ok" } else { "FAIL" }))?;
        remedy.map(|remedy| output::line(format!("      {remedy}"))).transpose()?;
    }
    Ok(code)
}
