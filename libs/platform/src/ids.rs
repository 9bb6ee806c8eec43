//! The names of tenants, subjects and capabilities. Each is stored and sent as its text.

use capmesh_proto::common::v1::Origin;
use tonic::Status;

use crate::{
    capability::{origin_name, origin_named},
    error::invalid,
    identity::SHARED_TENANT,
    subject::{self, SubjectKind},
};

const PLAN_PREFIX: &str = "*:";

/// The plan's name, if this is the id of a plan.
pub fn plan_name(id: &str) -> Option<&str> {
    id.strip_prefix(PLAN_PREFIX)
}

/// Whether other tenants inherit from this id: it is "*", or a plan's.
pub fn is_inherited(id: &str) -> bool {
    id.starts_with(SHARED_TENANT)
}

macro_rules! text_type {
    ($(#[$doc:meta])* $name:ident($inner:ty) as $target:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize, sqlx::Type)]
        #[sqlx(transparent)]
        pub struct $name($inner);

        impl std::ops::Deref for $name {
            type Target = $target;

            fn deref(&self) -> &$target {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}
pub(crate) use text_type;

text_type! {
    /// A well-formed tenant, "*", or the id under which a plan keeps its data. Reaching its data takes a [`Scope`](crate::identity::Scope).
    TenantId(String) as str
}

text_type! {
    /// Such as `user:ann`. The default is nobody, as in an anonymous session or the owner's.
    SubjectId(String) as str
}

text_type! {
    /// A capability's origin and id, such as `managed:shop`. A tenant's records name a capability so, which keeps one
    /// of another origin from inheriting them.
    CapabilityRef(String) as str
}

impl TenantId {
    pub fn parse(text: &str) -> Result<Self, Status> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        if text == SHARED_TENANT || (1..=128).contains(&text.len()) && text.bytes().all(allowed) {
            return Ok(Self(text.into()));
        }
        Err(invalid("a tenant is 1 to 128 of A-Z a-z 0-9 _ . -, or \"*\""))
    }

    pub fn shared() -> Self {
        Self(SHARED_TENANT.into())
    }

    /// [`Self::parse`] never gives such an id, so no user's request can name it.
    pub fn of_plan(name: &str) -> Result<Self, Status> {
        match Self::parse(name) {
            Ok(id) if !id.is_shared() && name.len() <= 64 => Ok(Self(format!("{PLAN_PREFIX}{name}"))),
            _ => Err(invalid("a plan's name is 1 to 64 of A-Z a-z 0-9 _ . -")),
        }
    }

    pub fn is_shared(&self) -> bool {
        self.0 == SHARED_TENANT
    }
}

impl SubjectId {
    /// Empty text is nobody.
    pub fn parse(text: &str) -> Result<Self, Status> {
        if text.is_empty() {
            Ok(Self::default())
        } else {
            subject::parse(text).map(|_| Self(text.into())).map_err(invalid)
        }
    }

    pub fn kind(&self) -> Option<SubjectKind> {
        subject::parse(self).ok().map(|(kind, _)| kind)
    }
}

impl CapabilityRef {
    pub fn new(origin: Origin, id: &str) -> Self {
        Self(format!("{}:{id}", origin_name(origin)))
    }

    pub fn origin(&self) -> Origin {
        self.split(':').next().and_then(origin_named).unwrap_or_default()
    }

    pub fn id(&self) -> &str {
        self.split_once(':').map_or(self, |(_, id)| id)
    }
}
