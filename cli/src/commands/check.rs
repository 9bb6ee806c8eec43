//! `capmesh check`: judges a capability's folder, without a mesh.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use capmesh_manifest::Trust;
use capmesh_package::{Folder, MANIFEST_FILE};
use serde_json::json;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The folder that holds manifest.yaml
    dir: PathBuf,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Judge it as a tenant's own capability, as `capmesh install` does
    #[arg(long)]
    owner: bool,
    /// Print the findings and the loaded manifest as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let dir = folder_of(&args.dir);
    let folder = Folder::read(dir, if args.owner { Trust::Owner } else { Trust::Operator })?;
    let (report, file) = (&folder.report, dir.join(MANIFEST_FILE).display().to_string());
    // This reads every file, so it also finds a package that is unreadable or over the limits.
    let version = report.manifest.as_ref().map(|_| folder.version()).transpose()?;
    let (errors, warnings) = (report.errors().count(), report.warnings().count());
    let ok = errors == 0 && (warnings == 0 || !args.strict);
    if args.json {
        let (id, findings, manifest) = (&report.id, &report.findings, &report.manifest);
        let all =
            json!({"ok": ok, "file": file, "id": id, "version": version, "findings": findings, "manifest": manifest});
        output::line(format!("{all:#}"))?;
    } else {
        report.findings.iter().for_each(|finding| output::note(finding.render(&file)));
        let (name, verdict) = (report.id.as_ref().unwrap_or(&file), if ok { "ok" } else { "failed" });
        output::line(format!("{name}: {verdict} (errors: {errors}, warnings: {warnings})"))?;
    }
    Ok(if ok { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// People name the manifest as often as its folder.
pub fn folder_of(path: &Path) -> &Path {
    match path.parent().filter(|_| path.ends_with(MANIFEST_FILE)) {
        Some(parent) if parent == "" => Path::new("."),
        parent => parent.unwrap_or(path),
    }
}
