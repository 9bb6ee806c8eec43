//! Who is asking. The identity layer authenticates; each handler then authorizes with one of the methods here.

use capmesh_proto::registry::v1::{AccessToken, Key, KeyKind};
use tonic::{Request, Status};

use crate::{
    account,
    error::{Reason, denied, fail, invalid},
    ids::{TenantId, plan_name, text_type},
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
pub struct Bearer(Key);

/// Another service, which has authorized the request that it works on.
#[derive(Clone, Copy)]
pub struct Peer(());

text_type! {
    /// The right to one tenant's data, which every query of that data takes.
    ///
    /// Only [`Bearer`] and [`Peer`] make one from a name. A stored row keeps the scope under which it was written, for
    /// the work that follows from it. The default names no tenant, as in the operator's own rows.
    Scope(TenantId) as TenantId
}

impl Scope {
    /// What all tenants inherit.
    pub fn shared() -> Self {
        Self(TenantId::shared())
    }

    /// What the tenants of a plan inherit.
    pub fn of_plan(name: &str) -> Result<Self, Status> {
        TenantId::of_plan(name).map(Self)
    }
}

impl Peer {
    pub fn scope(self, tenant: &str) -> Result<Scope, Status> {
        plan_name(tenant).map_or_else(|| TenantId::parse(tenant), TenantId::of_plan).map(Scope)
    }
}

/// Unwraps a request that only another service may make.
pub fn from_mesh<T>(request: Request<T>) -> Result<T, Status> {
    from_peer(request).map(|(_, message)| message)
}

/// As [`from_mesh`], for a request about a tenant's data.
pub fn from_peer<T>(request: Request<T>) -> Result<(Peer, T), Status> {
    match principal(&request)? {
        Principal::Mesh => Ok((Peer(()), request.into_inner())),
        _ => Err(denied("only the mesh's own services may call this")),
    }
}

/// Unwraps a request that only hostdesk may make of a provider.
pub fn from_hostdesk<T>(request: Request<T>) -> Result<(Peer, T), Status> {
    match principal(&request)? {
        Principal::Hostdesk => Ok((Peer(()), request.into_inner())),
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

/// The secret with which a request was authenticated.
pub fn shown_secret<T>(request: &Request<T>) -> String {
    crate::layers::bearer(request.metadata().as_ref()).unwrap_or_default().into()
}

fn principal<T>(request: &Request<T>) -> Result<&Principal, Status> {
    request.extensions().get().ok_or_else(|| fail(Reason::Unauthenticated, "the request was not authenticated"))
}

impl Bearer {
    /// The mesh, going on with what this key was allowed to start. It opens no gate: those ask only the session.
    pub fn on_behalf_of(key_id: &str, roles: Option<Vec<String>>) -> Self {
        let token = roles.map(|roles| AccessToken { roles, ..Default::default() });
        Self(Key { id: key_id.into(), kind: KeyKind::Admin.into(), token, ..Key::default() })
    }

    pub fn key(&self) -> &Key {
        &self.0
    }

    pub fn id(&self) -> &str {
        &self.0.id
    }

    pub fn kind(&self) -> KeyKind {
        self.0.kind()
    }

    /// The tenant that a request may read: admin, viewer and owner keys.
    pub fn reads(&self, tenant: &str) -> Result<Scope, Status> {
        self.one_of(&[KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner])?.tenant(tenant)
    }

    /// As [`Self::reads`], where a key that reaches every tenant may leave the tenant out to read them all.
    pub fn reads_any(&self, tenant: &str) -> Result<Option<Scope>, Status> {
        self.one_of(&[KeyKind::Admin, KeyKind::Viewer, KeyKind::Owner])?.tenant_or_all(tenant)
    }

    /// As [`Self::tenant`]. `None` stands for every tenant, where a key that reaches them all names none.
    pub fn tenant_or_all(&self, tenant: &str) -> Result<Option<Scope>, Status> {
        if tenant.is_empty() && self.0.tenant.is_empty() { Ok(None) } else { self.tenant(tenant).map(Some) }
    }

    /// The tenant that a request may change: admin and owner keys.
    pub fn manages(&self, tenant: &str) -> Result<Scope, Status> {
        self.one_of(&[KeyKind::Admin, KeyKind::Owner])?.tenant(tenant)
    }

    /// The tenant that an admin exports or purges. That uses none of the tenant's shares, so it cannot prevent it.
    pub fn operates(&self, tenant: &str) -> Result<Scope, Status> {
        self.one_of(&[KeyKind::Admin]).and_then(|_| TenantId::parse(tenant)).map(Scope)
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
    pub fn tenant(&self, requested: &str) -> Result<Scope, Status> {
        match (self.0.tenant.as_str(), requested) {
            ("", "") => Err(invalid("name a tenant")),
            ("", tenant) => TenantId::parse(tenant).and_then(|id| account::charge(&id).map(|()| Scope(id))),
            (own, tenant) if tenant.is_empty() || tenant == own => TenantId::parse(own).map(Scope),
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
