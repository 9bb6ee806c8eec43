//! Removes a role or a subject.

use std::time::Duration;

use capmesh_manifest::Scope as Declared;
use capmesh_platform::{
    database::Sql,
    error::{conflict, not_found},
    identity::{Bearer, SHARED_TENANT},
    patient,
};
pub use capmesh_proto::common::v1::settings_scope::Scope as Holder;
use capmesh_proto::{
    common::v1::SettingsScope,
    config::v1::{Change, DisconnectSubjectsRequest, WriteRequest},
    registry::v1::*,
};
use serde_json::json;
use tonic::Code;

use super::{Tenants, orphan};
use crate::{Result, audit};

const DISCONNECT_WAIT: Duration = Duration::from_secs(300);

impl Tenants {
    /// Removes a role or a subject's registration, with its settings and connections.
    pub async fn remove(&self, bearer: &Bearer, tenant: &str, scope: Holder) -> Result<()> {
        let tenant = bearer.manages(tenant)?;
        let (what, name, declared, sql) = match &scope {
            Holder::Role(name) => ("role", name, Declared::Role, "DELETE FROM roles WHERE tenant = $1 AND name = $2"),
            Holder::Subject(name) => {
                ("subject", name, Declared::Subject, "DELETE FROM subjects WHERE tenant = $1 AND subject = $2")
            }
        };
        let view = self.catalogue.view(&tenant).await?;
        let mut transaction = self.catalogue.begin_change(&tenant).await?;
        if sqlx::query(sql).run(&mut *transaction, (&tenant, name)).await? == 0 {
            let shared = declared == Declared::Role && view.roles.contains_key(name);
            let hint =
                if shared { format!("; it belongs to \"{SHARED_TENANT}\" or to the plan") } else { String::new() };
            return Err(not_found(format!("`{tenant}` has no {what} `{name}`{hint}")));
        }
        if declared == Declared::Role
            && let Some(problem) = orphan(&mut *transaction, &tenant).await?
        {
            return Err(conflict(problem));
        }
        let entries =
            view.entries.iter().filter(|entry| entry.resolved && !entry.manifest().settings(declared).is_empty());
        let changes = entries.map(|entry| Change {
            capability: entry.declared.wire(),
            scope: Some(SettingsScope { scope: Some(scope.clone()) }),
            values_json: "{}".into(),
            replace: true,
            pointer: String::new(),
        });
        let as_owner = bearer.kind() == KeyKind::Owner;
        self.write_settings(WriteRequest {
            tenant: tenant.to_string(),
            changes: changes.collect(),
            as_owner,
            ..Default::default()
        })
        .await?;
        if declared == Declared::Subject {
            self.disconnect(&tenant, vec![name.clone()]).await?;
        }
        let entry = audit::Entry::new(&format!("{what}.delete"), &tenant, bearer.id(), json!({what: name}));
        self.audit.record(&mut *transaction, entry).await?;
        self.catalogue.commit_change(&tenant, transaction).await
    }

    /// Whoever gets such a subject's name later must not get its accounts.
    pub async fn disconnect(&self, tenant: &str, subjects: Vec<String>) -> Result<()> {
        if subjects.is_empty() {
            return Ok(());
        }
        let request = DisconnectSubjectsRequest { tenant: tenant.into(), subjects };
        let disconnected = self.peers.authorization().disconnect_subjects(patient(request, DISCONNECT_WAIT)).await;
        self.catalogue.invalidate_settings(tenant);
        match disconnected {
            // Config of the first release has no connections.
            Err(status) if status.code() != Code::Unimplemented => Err(status),
            _ => Ok(()),
        }
    }
}
