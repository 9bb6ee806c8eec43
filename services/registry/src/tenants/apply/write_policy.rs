//! Writes the policy and the webhooks of a tenant file, and which plan the tenant has.

use std::collections::BTreeMap;

use capmesh_platform::{
    database::Sql,
    error::{denied, invalid_fields},
    ids::plan_name,
};
use sqlx::types::Json;

use super::{
    super::policy,
    check_policy::CheckedWebhook,
    write::{Writer, verb},
};
use crate::{Result, catalogue::policy::Spec, events::Endpoint, input::did_you_mean};

impl Writer<'_> {
    /// `plan` is empty for none. Says whether that has changed anything.
    pub async fn assign(&mut self, plan: &str) -> Result<bool> {
        let old: Option<String> = sqlx::query_scalar("SELECT plan FROM tenants WHERE id = $1")
            .one(&mut *self.database, (self.tenant,))
            .await?;
        if old.as_deref().and_then(plan_name).unwrap_or_default() == plan {
            return Ok(false);
        }
        if !self.by_operator {
            return Err(denied("only the operator assigns a plan"));
        }
        let known = super::plans(self.database).await?;
        let id = known.iter().find(|id| plan_name(id) == Some(plan));
        if id.is_none() && !plan.is_empty() {
            let near = did_you_mean(plan, known.iter().filter_map(|id| plan_name(id)));
            return Err(invalid_fields([("/plan".into(), format!("\"*\" declares no plan `{plan:.64}`{near}"))]));
        }
        // The operator's exceptions were made for the old plan.
        let assign = "WITH reset AS (UPDATE switches SET over_plan = false WHERE tenant = $1) UPDATE tenants SET plan = $2 WHERE id = $1";
        sqlx::query(assign).run(&mut *self.database, (self.tenant, id)).await?;
        self.changes.push(if plan.is_empty() { "remove the plan".into() } else { format!("set the plan to {plan}") });
        Ok(true)
    }

    pub async fn policy(&mut self, given: Spec) -> Result<()> {
        let old = policy(&mut *self.database, self.tenant).await?;
        let kept = if self.prune {
            Spec { costs: old.costs.clone().filter(|_| !self.by_operator), ..Spec::default() }
        } else {
            old.clone()
        };
        let new = Spec {
            rules: given.rules.or(kept.rules).filter(|rules| !rules.is_empty()),
            costs: given.costs.or(kept.costs).filter(|costs| !costs.is_empty()),
            budgets: given.budgets.or(kept.budgets).filter(|budgets| !budgets.is_empty()),
            record: given.record.or(kept.record),
        };
        if new.costs != old.costs && !self.by_operator {
            return Err(denied("only the operator sets `costs`, since the tenant's bill is made from them"));
        }
        if new == old {
            return Ok(());
        }
        let (before, after, count) = (old.lines(), new.lines(), self.changes.len());
        self.changes.extend(before.iter().filter(|line| !after.contains(line)).map(|line| format!("remove {line}")));
        self.changes.extend(after.iter().filter(|line| !before.contains(line)).map(|line| format!("add {line}")));
        if self.changes.len() == count {
            self.changes.push("rearrange the rules, costs or budgets".into());
        }
        let write = sqlx::query("INSERT INTO policies VALUES ($1, $2) ON CONFLICT (tenant) DO UPDATE SET spec = $2");
        write.run(&mut *self.database, (self.tenant, Json(new))).await.map(drop)
    }

    pub async fn webhooks(&mut self, given: Option<Vec<CheckedWebhook>>) -> Result<()> {
        let Some(given) = given.or(self.prune.then(Vec::new)) else { return Ok(()) };
        let old: Vec<(String, Vec<String>, Vec<u8>)> =
            sqlx::query_as("SELECT name, events, sealed FROM webhooks WHERE tenant = $1")
                .all(&mut *self.database, (self.tenant,))
                .await?;
        let mut old = BTreeMap::from_iter(old.into_iter().map(|(name, events, sealed)| (name, (events, sealed))));
        for (place, CheckedWebhook { name, events, url, key }) in given.into_iter().enumerate() {
            let (cipher, known) = (self.vault.cipher(self.database, self.tenant).await?, old.remove(&name));
            let before = known.as_ref().and_then(|(_, sealed)| Endpoint::open(&cipher, &name, sealed));
            let missing = |field: &str| {
                invalid_fields([(
                    format!("/webhooks/{place}/{field}"),
                    format!("give one: none is stored for `{name}`"),
                )])
            };
            let endpoint = Endpoint {
                url: url.or_else(|| Some(before.as_ref()?.url.clone())).ok_or_else(|| missing("url"))?,
                key: key.or_else(|| Some(before.as_ref()?.key.clone())).ok_or_else(|| missing("secret"))?,
            };
            if before.as_ref() != Some(&endpoint) || known.as_ref().is_none_or(|(before, _)| *before != events) {
                sqlx::query("INSERT INTO webhooks VALUES ($1, $2, $3, $4) ON CONFLICT (tenant, name) DO UPDATE SET events = $3, sealed = $4")
                    .run(&mut *self.database, (self.tenant, &name, &events, endpoint.seal(&cipher, &name)))
                    .await?;
                self.changes.push(format!("{} webhook {name}", verb(known.is_some())));
            }
        }
        for name in old.keys() {
            sqlx::query("DELETE FROM webhooks WHERE (tenant, name) = ($1, $2)")
                .run(&mut *self.database, (self.tenant, name))
                .await?;
            self.changes.push(format!("remove webhook {name}"));
        }
        Ok(())
    }
}
