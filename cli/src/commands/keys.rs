//! `capmesh keys`: create, list, rotate and revoke keys.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use base64::{Engine, prelude::BASE64_STANDARD};
use capmesh_platform::{identity::kind_name, time::wire_duration};
use capmesh_proto::registry::v1::{
    CreateKeyRequest, Key, KeyKind, ListKeysRequest, RevokeKeyRequest, RotateKeyRequest,
};

use crate::{
    client::{Actions, given_key, pages},
    output::{self, Format},
};

#[derive(clap::Subcommand)]
pub enum Action {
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
        /// Make a key that signs HTTP requests, and print its id. FILE holds an Ed25519 public key, as PEM or as
        /// 32 bytes in base64
        #[arg(long, value_name = "FILE")]
        public_key: Option<PathBuf>,
        /// Also take signatures that do not cover the request's method, path and body
        #[arg(long, requires = "public_key")]
        allow_unbound: bool,
        /// For a backend or subject key: it stops working after this time, such as 12h
        #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
        ttl: Option<Duration>,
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
    /// Give a key a new secret and print it, alone, on stdout. Its sessions stay open
    Rotate {
        /// The key's id, from `keys list`. Without one, the key in use; a state directory's admin.key is then rewritten
        id: Option<String>,
        /// How long its earlier secrets still work. Give 0s if one has leaked
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = humantime::parse_duration)]
        grace: Duration,
    },
    /// Revoke a key, and close the sessions that it opened
    Revoke {
        /// The key's id, from `keys list`
        id: String,
    },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Kind {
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

pub async fn run(Actions { action, via: connection }: Actions<Action>) -> anyhow::Result<()> {
    let mut access = connection.access()?;
    match action {
        Action::Create { tenant, kind, label, public_key, allow_unbound, ttl, format } => {
            let request = CreateKeyRequest {
                kind: kind.chosen().into(),
                tenant: tenant.unwrap_or_default(),
                subject: kind.subject.unwrap_or_default(),
                label: label.unwrap_or_default(),
                public_key: public_key.as_deref().map(read_public_key).transpose()?.unwrap_or_default(),
                allow_unbound,
                ttl: ttl.map(|ttl| wire_duration(ttl).context("--ttl is too long")).transpose()?,
            };
            let created = access.create_key(request).await?.into_inner();
            if format.json {
                return output::json(&created);
            }
            Ok(output::line(if public_key.is_some() { created.key.unwrap_or_default().id } else { created.secret })?)
        }
        Action::List { tenant, format } => {
            let filter = ListKeysRequest { tenant: tenant.unwrap_or_default(), ..Default::default() };
            let fetch = async |page_token| access.list_keys(ListKeysRequest { page_token, ..filter.clone() }).await;
            let list = pages(usize::MAX, fetch, |page| (&mut page.keys, &mut page.next_page_token)).await?;
            let row = |key: Key| {
                let kind = kind_name(key.kind());
                let [created, revoked, expires] = [key.created_at, key.revoked_at, key.expires_at].map(output::time);
                [key.id, kind.into(), key.tenant, key.subject, created, revoked, expires, key.label]
            };
            let header = ["ID", "KIND", "TENANT", "SUBJECT", "CREATED", "REVOKED", "EXPIRES", "LABEL"];
            format.print(list, |list| output::table(header, list.keys.into_iter().map(row)))
        }
        Action::Rotate { id, grace } => {
            let kept_in = connection.local_state()?.filter(|_| id.is_none() && given_key().is_none());
            let grace = Some(wire_duration(grace).context("--grace is too long")?);
            let request = RotateKeyRequest { key_id: id.unwrap_or_default(), grace };
            let secret = access.rotate_key(request).await?.into_inner().secret;
            // Both are tried, since the secret cannot be had again.
            let (kept, shown) = (kept_in.map_or(Ok(()), |state| state.keep_admin_key(&secret)), output::line(&secret));
            kept.and(shown.map_err(Into::into))
        }
        Action::Revoke { id } => {
            let revoked = access.revoke_key(RevokeKeyRequest { key_id: id.clone() }).await?.into_inner();
            Ok(output::line(format!("revoked {id}; sessions closed: {}", revoked.sessions_closed))?)
        }
    }
}

/// Anything else, such as a private key, never leaves this machine.
fn read_public_key(path: &Path) -> anyhow::Result<Vec<u8>> {
    /// What precedes the key in the DER of an Ed25519 SubjectPublicKeyInfo (RFC 8410).
    const PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];
    let file = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, ..) = encoding_rs::UTF_8.decode(&file);
    let encoded: String = text.lines().map(str::trim).filter(|line| !line.starts_with("-----")).collect();
    let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    let key = bytes.strip_prefix(&PREFIX).unwrap_or(&bytes);
    anyhow::ensure!(
        key.len() == 32,
        "{} holds no Ed25519 public key; `openssl pkey -pubout` writes one",
        path.display()
    );
    Ok(key.into())
}
