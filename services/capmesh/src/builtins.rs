//! The capabilities that are linked into the binary.
//!
//! The supervisor starts one by running the hidden command `builtin <id>` inside the sandbox. That command uses a
//! single-threaded runtime, because threads count against the sandbox's limit. It has no state directory, and sets up
//! no logging.

use anyhow::bail;

/// Each built-in's id and manifest.
const MANIFESTS: &[(&str, &str)] = &[];

#[derive(clap::Args)]
pub struct Selection {
    /// Leave out every built-in capability
    #[arg(long, env = "CAPMESH_NO_BUILTINS", value_parser = clap::builder::BoolishValueParser::new())]
    no_builtins: bool,
    /// Leave out this built-in capability; may be repeated
    #[arg(long, env = "CAPMESH_WITHOUT_BUILTIN", value_name = "ID", value_delimiter = ',')]
    without_builtin: Vec<String>,
}

impl Selection {
    pub fn manifests(&self) -> anyhow::Result<Vec<&'static str>> {
        let ids: Vec<_> = MANIFESTS.iter().map(|(id, _)| *id).collect();
        if let Some(unknown) = self.without_builtin.iter().find(|id| !ids.contains(&id.as_str())) {
            bail!("there is no built-in `{unknown}`: --without-builtin takes one of {}", ids.join(", "));
        }
        let wanted = |id: &str| !self.no_builtins && !self.without_builtin.iter().any(|left_out| left_out == id);
        Ok(MANIFESTS.iter().filter(|(id, _)| wanted(id)).map(|(_, manifest)| *manifest).collect())
    }
}
