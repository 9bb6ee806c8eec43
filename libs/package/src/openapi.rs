//! The document behind `transport.kind: openapi`.

use std::{fs::File, io::Read, path::Path};

use capmesh_manifest::Process;
use capmesh_openapi::{Api, MAX_DOCUMENT_BYTES};

/// Reads the document as the server will, and takes the API's address from it if the manifest gives none.
/// Gives the warnings.
pub(crate) fn complete(process: &mut Process, plugin_dir: &Path) -> Result<Vec<String>, String> {
    let Some(settings) = &process.openapi else { return Ok(Vec::new()) };
    let file = settings.spec.clone();
    // A tenant learns nothing of what exists on the host.
    let path = plugin_dir.join(&file).canonicalize().ok().filter(|path| path.starts_with(plugin_dir) && path.is_file());
    let path = path.ok_or_else(|| format!("`{file}` is not a file inside the package"))?;
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|opened| opened.take(MAX_DOCUMENT_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map_err(|error| format!("cannot read {file}: {error}"))?;
    let api = Api::read(&file, &bytes)?;
    if settings.url.is_empty() {
        let lacking = || format!("{file}: `servers` has no whole http or https URL; add `transport.url`");
        process.set_api_url(&api.server().ok_or_else(lacking)?);
    }
    let tools = process.openapi.as_ref().map(|settings| api.tools(settings)).transpose();
    Ok(tools.map_err(|why| format!("{file}: {why}"))?.map(|tools| tools.warnings).unwrap_or_default())
}
