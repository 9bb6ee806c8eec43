//! The capabilities that are linked into the binary.
//!
//! The supervisor starts one by running the hidden command `builtin <id>` inside the sandbox. That command uses a
//! single-threaded runtime, because threads count against the sandbox's limit. It has no state directory, and sets up
//! no logging.

use anyhow::{Context, bail};
use capmesh_sdk::Server;

struct Builtin {
    id: &'static str,
    manifest: &'static str,
    server: fn() -> Server,
}

macro_rules! builtin {
    ($id:literal, $library:ident) => {
        Builtin { id: $id, manifest: $library::MANIFEST, server: $library::server }
    };
}

const BUILTINS: &[Builtin] = &[
    builtin!("applications", capmesh_applications),
    builtin!("ask_visitor", capmesh_ask_visitor),
    builtin!("calendar.book", capmesh_calendar_book),
    builtin!("corpus.retrieval", capmesh_corpus_retrieval),
    builtin!("jobs", capmesh_jobs),
    builtin!("mail.send", capmesh_mail_send),
    builtin!("marketplace", capmesh_marketplace),
    builtin!("resume", capmesh_resume),
    builtin!("skills", capmesh_skills),
    builtin!("summarize_conversation", capmesh_summarize_conversation),
    builtin!("tenant-user", capmesh_tenant_user),
];

/// Serves one built-in on standard input and output.
pub fn run(id: &str) -> anyhow::Result<()> {
    let builtin = BUILTINS.iter().find(|builtin| builtin.id == id);
    let builtin = builtin.with_context(|| format!("there is no built-in `{id}`"))?;
    Ok((builtin.server)().run()?)
}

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
        let ids: Vec<_> = BUILTINS.iter().map(|builtin| builtin.id).collect();
        if let Some(unknown) = self.without_builtin.iter().find(|id| !ids.contains(&id.as_str())) {
            bail!("there is no built-in `{unknown}`: --without-builtin takes one of {}", ids.join(", "));
        }
        let wanted = |id: &str| !self.no_builtins && !self.without_builtin.iter().any(|left_out| left_out == id);
        Ok(BUILTINS.iter().filter(|builtin| wanted(builtin.id)).map(|builtin| builtin.manifest).collect())
    }
}
