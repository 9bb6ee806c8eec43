//! `capmesh keys`: create, list and revoke keys.

use capmesh_platform::{client, identity::kind_name};
use capmesh_proto::registry::v1::{
    CreateKeyRequest, Key, KeyKind, ListKeysRequest, ListKeysResponse, RevokeKeyRequest,
    access_service_client::AccessServiceClient,
};

use crate::{
    client::{Connection, pages},
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a key and print it, alone, on stdout. It cannot be shown again
    Create {
        /// The tenant that the key reaches. Without one, a backend or viewer key reaches all
        #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
        tenant: Option<String>,
        #[command(flatten)]
        kind: Kind,
        /// What the key is for
        #[arg(long, value_name = "TEXT")]
        label: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// List keys, without their secrets
    List {
        /// Only this tenant's
        #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
        tenant: Option<String>,
        #[command(flatten)]
        format: Format,
    },
    /// Revoke a key, and close the sessions that it opened
    Revoke {
        /// The key's id, from `keys list`
        id: String,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Kind {
    /// A key that opens and uses sessions as this subject
    #[arg(long, value_name = "SUBJECT")]
    subject: Option<String>,
    /// A key that manages the tenant and opens owner sessions
    #[arg(long)]
    owner: bool,
    /// A key that opens and uses sessions for any subject and roles
    #[arg(long)]
    backend: bool,
    /// A key that reads and explains
    #[arg(long)]
    viewer: bool,
    /// A key that may do everything
    #[arg(long)]
    admin: bool,
}

impl Kind {
    fn chosen(&self) -> KeyKind {
        match self {
            Self { owner: true, .. } => KeyKind::Owner,
            Self { backend: true, .. } => KeyKind::Backend,
            Self { viewer: true, .. } => KeyKind::Viewer,
            Self { admin: true, .. } => KeyKind::Admin,
            _ => KeyKind::Subject,
        }
    }
}

pub async fn run(Args { action, connection }: Args) -> anyhow::Result<()> {
    let mut access = client!(AccessServiceClient, connection.registry()?);
    match action {
        Action::Create { tenant, kind, label, format } => {
            let request = CreateKeyRequest {
                kind: kind.chosen().into(),
                tenant: tenant.unwrap_or_default(),
                subject: kind.subject.unwrap_or_default(),
                label: label.unwrap_or_default(),
            };
            let created = access.create_key(request).await?.into_inner();
            if format.json { output::json(&created) } else { Ok(output::line(created.secret)?) }
        }
        Action::List { tenant, format } => {
            let tenant = tenant.unwrap_or_default();
            let keys = pages(usize::MAX, async |page_token| {
                let request = ListKeysRequest { tenant: tenant.clone(), page_token, ..Default::default() };
                let page = access.list_keys(request).await?.into_inner();
                Ok((page.keys, page.next_page_token))
            });
            let keys = keys.await?;
            if format.json {
                return output::json(&ListKeysResponse { keys, ..Default::default() });
            }
            let row = |key: Key| {
                let (kind, created, revoked) =
                    (kind_name(key.kind()), output::time(key.created_at), output::time(key.revoked_at));
                [key.id, kind.into(), key.tenant, key.subject, created, revoked, key.label]
            };
            Ok(output::table(
                ["ID", "KIND", "TENANT", "SUBJECT", "CREATED", "REVOKED", "LABEL"],
                keys.into_iter().map(row),
            )?)
        }
        Action::Revoke { id } => {
            let revoked = access.revoke_key(RevokeKeyRequest { key_id: id.clone() }).await?.into_inner();
            Ok(output::line(format!("revoked {id}; sessions closed: {}", revoked.sessions_closed))?)
        }
    }
}
