//! Who is asking. The identity layer authenticates; each handler then authorizes with one of the methods here.

use capmesh_proto::registry::v1::{Key, KeyKind};
use tonic::{Request, Status};

use crate::{
    account,
    error::{Reason, denied, fail, invalid},
};

/// The tenant whose roles, switches and settings every other tenant inherits.
pub const SHARED_TENANT: &str = "*";

#[derive(Clone, Debug)]
pub(crate) enum Principal {
    /// Another service.
    Mesh,
    /// hostdesk, with the key that it shows to the shipped providers.
    Hostdesk,
    Key(Box<Key>),
}

/// A user's key, as the registry vouched for it.
#[derive(Clone, Debug)]
pub struct Bearer(pub Key);

/// Unwraps a request that only another service may make.
pub fn from_mesh<T>(request: Request<T>) -> Result<T, Status> {
    match principal(&request)? {
        Principal::Mesh => Ok(request.into_inner()),
        _ => Err(denied("only the mesh's own services may call this")),
    }
}

/// Unwraps a request that only hostdesk may make of a provider.
pub fn from_hostdesk<T>(request: Request<T>) -> Result<T, Status> {
    match principal(&request)? {
        Principal::Hostdesk => Ok(request.into_inner()),
        _ => Err(denied("only hostdesk may call this")),
    }
}

/// Unwraps a request to a public RPC. The caller must go on to authorize the key.
pub fn from_key<T>(request: Request<T>) -> Result<(Bearer, T), Status> {
    match principal(&request)? {
        Principal::Key(key) => Ok((Bearer(Key::clone(key)), request.into_inner())),
        _ => Err(denied("a public RPC needs a user's key, not a service's credential")),
    }
}

fn principal<T>(request: &Request<T>) -> Result<&Principal, Status> {
    request.extensions().get().ok_or_else(|| fail(Reason::Unauthenticated, "the request was not authenticated"))
}

impl Bearer {
    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn kind(&self) -> KeyKind {
        self.0.kind()
    }

    /// The tenant that a request may read: admin, viewer and owner keys.
    pub fn reads(&self, tenant: &str) -> Result<String, Status> {
        self.one_of(&[KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner])?.tenant(tenant)
    }

    /// As [`Self::reads`], where a key that reaches every tenant may leave the tenant out to read them all.
    pub fn reads_any(&self, tenant: &str) -> Result<Option<String>, Status> {
        self.one_of(&[KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner])?;
        if tenant.is_empty() && self.0.tenant.is_empty() { Ok(None) } else { self.tenant(tenant).map(Some) }
    }

    /// The tenant that a request may change: admin and owner keys.
    pub fn manages(&self, tenant: &str) -> Result<String, Status> {
        self.one_of(&[KeyKind::Admin, KeyKind::Owner])?.tenant(tenant)
    }

    pub fn one_of(&self, kinds: &[KeyKind]) -> Result<&Self, Status> {
        if kinds.contains(&self.kind()) {
            return Ok(self);
        }
        let wanted: Vec<_> = kinds.iter().map(|kind| kind_name(*kind)).collect();
        Err(denied(format!("this needs a key of kind {}, not {}", wanted.join(" or "), kind_name(self.kind()))))
    }

    /// The requested tenant if the key reaches it. A key of one tenant may leave it out.
    ///
    /// From here on the request uses that tenant's shares, also if its key is the operator's.
    pub fn tenant(&self, requested: &str) -> Result<String, Status> {
        match (self.0.tenant.as_str(), requested) {
            ("", "") => Err(invalid("name a tenant")),
            ("", tenant) => {
                check_tenant(tenant).map_err(invalid)?;
                account::charge(tenant).map(|()| tenant.to_owned())
            }
            (own, tenant) if tenant.is_empty() || tenant == own => Ok(own.to_owned()),
            _ => Err(denied("this key belongs to another tenant")),
        }
    }
}

pub fn kind_name(kind: KeyKind) -> &'static str {
    match kind {
        KeyKind::Unspecified => "unspecified",
        KeyKind::Admin => "admin",
        KeyKind::Viewer => "viewer",
        KeyKind::Backend => "backend",
        KeyKind::Owner => "owner",
        KeyKind::Subject => "subject",
    }
}

pub fn check_tenant(tenant: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    if tenant == SHARED_TENANT || (1..=128).contains(&tenant.len()) && tenant.bytes().all(allowed) {
        return Ok(());
    }
    Err("a tenant is 1 to 128 of A-Z a-z 0-9 _ . -, or \"*\"".into())
}
