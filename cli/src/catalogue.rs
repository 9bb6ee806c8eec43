//! What the commands that change the catalogue share.

use std::{fs::File, io::Seek, path::Path, time::Duration};

use anyhow::Context;
use capmesh_manifest::Trust;
use capmesh_package::{Folder, MANIFEST_FILE};
use capmesh_platform::{Link, client, patient};
use capmesh_proto::registry::v1::{
    CapabilityInfo, InstallCapabilityRequest, ReloadCapabilitiesRequest,
    catalogue_service_client::CatalogueServiceClient,
};
use futures::StreamExt;
use tokio_util::io::ReaderStream;

use crate::output;

/// The mesh stores each package and starts its server before it answers.
const WAIT: Duration = Duration::from_secs(15 * 60);
const CHUNK_BYTES: usize = 512 << 10;
const SHOWN_TOOLS: usize = 50;

/// Reads a folder and prints its errors, of which it must have none. The mesh reports the warnings.
pub fn checked(dir: &Path, trust: Trust) -> anyhow::Result<Folder> {
    let folder = Folder::read(dir, trust)?;
    let file = dir.join(MANIFEST_FILE).display().to_string();
    folder.report.errors().for_each(|finding| output::note(finding.render(&file)));
    anyhow::ensure!(folder.report.manifest.is_some(), "the manifest has errors");
    Ok(folder)
}

pub fn archive(folder: &Folder) -> anyhow::Result<File> {
    let mut file = tempfile::tempfile().context("cannot make a temporary file")?;
    folder.pack_with_manifest(std::io::BufWriter::new(&file))?;
    file.rewind()?;
    Ok(file)
}

pub async fn install(registry: Link, tenant: &str, archive: File) -> anyhow::Result<CapabilityInfo> {
    let first = InstallCapabilityRequest { tenant: tenant.into(), ..Default::default() };
    // A failed read ends the stream, and the mesh refuses an archive that is cut short.
    let chunks =
        ReaderStream::with_capacity(tokio::fs::File::from_std(archive), CHUNK_BYTES).filter_map(async |chunk| {
            let chunk = chunk.inspect_err(|error| output::note(format!("cannot read the archive: {error}"))).ok()?;
            Some(InstallCapabilityRequest { chunk: chunk.into(), ..Default::default() })
        });
    let request = patient(futures::stream::iter([first]).chain(chunks), WAIT);
    let response = client!(CatalogueServiceClient, registry).install_capability(request).await?;
    response.into_inner().capability.context("the mesh did not say what it installed")
}

/// Every managed capability, as it is afterwards.
pub async fn reload(registry: Link) -> anyhow::Result<Vec<CapabilityInfo>> {
    let request = patient(ReloadCapabilitiesRequest {}, WAIT);
    Ok(client!(CatalogueServiceClient, registry).reload_capabilities(request).await?.into_inner().capabilities)
}

/// Says that a capability is in place, and how to grant and call it.
pub fn introduce(capability: &CapabilityInfo, tenant: Option<&str>, needs_grant: bool) -> std::io::Result<()> {
    let CapabilityInfo { id, tools, warnings, .. } = capability;
    warnings.iter().for_each(output::note);
    if !tools.is_empty() {
        let (shown, rest) = tools.split_at(tools.len().min(SHOWN_TOOLS));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        output::line(format!("Tools: {}{more}", shown.join(" ")))?;
    }
    let tenant = tenant.unwrap_or("demo");
    let role = if needs_grant { format!(" --role {id}") } else { String::new() };
    if needs_grant {
        output::line("Grant it in a tenant file, or with a role of its own:")?;
        let file = format!("{{tenant: {tenant}, roles: {{{id}: {{capabilities: [{id}]}}}}}}");
        output::line(format!("  echo '{file}' | capmesh apply -f -"))?;
    }
    output::line("List its tools, and call one:")?;
    output::line(format!("  capmesh tools --tenant {tenant}{role}"))?;
    output::line(format!("  capmesh call --tenant {tenant}{role} TOOL '{{}}'"))
}
