//! The capabilities that are linked into the binary.
//!
//! The supervisor starts one by running the hidden command `builtin <id>` inside the sandbox. That command uses a
//! single-threaded runtime, because threads count against the sandbox's limit. It has no state directory, and sets up
//! no logging.

use anyhow::{Context, bail};
use capmesh_sdk::Server;

/// An id, its manifest and its server.
type Builtin = (&'static str, &'static str, fn() -> Server);

const BUILTINS: &[Builtin] = &[
    ("applications", capmesh_applications::MANIFEST, capmesh_applications::server),
    ("ask_visitor", capmesh_ask_visitor::MANIFEST, capmesh_ask_visitor::server),
    ("calendar.book", capmesh_calendar_book::MANIFEST, capmesh_calendar_book::server),
    ("corpus.retrieval", capmesh_corpus_retrieval::MANIFEST, capmesh_corpus_retrieval::server),
    ("jobs", capmesh_jobs::MANIFEST, capmesh_jobs::server),
    ("mail.send", capmesh_mail_send::MANIFEST, capmesh_mail_send::server),
    ("marketplace", capmesh_marketplace::MANIFEST, capmesh_marketplace::server),
    ("owner.desk", capmesh_owner_desk::MANIFEST, capmesh_owner_desk::server),
    ("resume", capmesh_resume::MANIFEST, capmesh_resume::server),
    ("skills", capmesh_skills::MANIFEST, capmesh_skills::server),
    ("summarize_conversation", capmesh_summarize_conversation::MANIFEST, capmesh_summarize_conversation::server),
    ("tenant-user", capmesh_tenant_user::MANIFEST, capmesh_tenant_user::server),
];

/// Serves one built-in on standard input and output.
pub fn run(id: &str) -> anyhow::Result<()> {
    let builtin = BUILTINS.iter().find(|(known, ..)| *known == id);
    let (.., server) = builtin.with_context(|| format!("there is no built-in `{id}`"))?;
    Ok(server().run()?)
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
        let ids: Vec<_> = BUILTINS.iter().map(|(id, ..)| *id).collect();
        if let Some(unknown) = self.without_builtin.iter().find(|id| !ids.contains(&id.as_str())) {
            bail!("there is no built-in `{unknown}`: --without-builtin takes one of {}", ids.join(", "));
        }
        let wanted = |id: &str| !self.no_builtins && !self.without_builtin.iter().any(|left_out| left_out == id);
        Ok(BUILTINS.iter().filter(|(id, ..)| wanted(id)).map(|(_, manifest, _)| *manifest).collect())
    }
}
