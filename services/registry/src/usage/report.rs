//! Sums up what was used.

use capmesh_platform::{database::db_error, error::invalid, identity::Scope, page::Page};
use capmesh_proto::registry::v1::{GetUsageRequest, GetUsageResponse, UsageRow};
use chrono::NaiveDate;
use serde_json::json;
use sqlx::QueryBuilder;

use super::Usage;
use crate::{Result, input::did_you_mean};

const PAGE_ROWS: usize = 5000;
/// Each is a column too.
const GROUPS: [&str; 5] = ["tenant", "day", "subject", "capability", "tool"];

impl Usage {
    /// No `tenant` stands for all.
    pub async fn report(&self, tenant: Option<&Scope>, request: &GetUsageRequest) -> Result<GetUsageResponse> {
        let GetUsageRequest { first_day, last_day, group_by, page_token, .. } = request;
        let (groups, first, last) = (groups(group_by)?, day("first_day", first_day)?, day("last_day", last_day)?);
        if first.zip(last).is_some_and(|(first, last)| first > last) {
            return Err(invalid("first_day is after last_day"));
        }
        let mut page = Page::new(0, page_token, ("usage", tenant, first, last, &groups))?;
        page.size = PAGE_ROWS;
        let shown = GROUPS.map(|name| match (groups.contains(&name), name) {
            (false, _) => "''",
            (_, "day") => "to_char(day, 'YYYY-MM-DD')",
            _ => name,
        });
        let (shown, grouped) = (shown.join(", "), groups.join(", "));

        let mut query = QueryBuilder::new(format!(
            "SELECT {shown}, coalesce(sum(calls), 0)::bigint, coalesce(sum(credits), 0)::bigint"
        ));
        query.push(
            " FROM (SELECT tenant, day, subject, capability, tool, calls, credits FROM usage WHERE by_subject = ",
        );
        query.push(groups.contains(&"subject")).push(" UNION ALL TABLE new_usage) counted WHERE true");
        tenant.map(|tenant| query.push(" AND tenant = ").push_bind(tenant));
        first.map(|first| query.push(" AND day >= ").push_bind(first));
        last.map(|last| query.push(" AND day <= ").push_bind(last));
        if let Ok(after) = serde_json::from_str::<[String; 5]>(&page.after) {
            let mut values = query.push(format!(" AND ({grouped}) > (")).separated(", ");
            for (name, value) in GROUPS.into_iter().zip(after).filter(|(name, _)| groups.contains(name)) {
                match name {
                    "day" => values.push_bind(day("page_token", &value)?),
                    _ => values.push_bind(value),
                };
            }
            query.push(")");
        }
        if !groups.is_empty() {
            // A call that was counted and then did not run leaves a row of zeros.
            query.push(format!(" GROUP BY {grouped} HAVING sum(calls) + sum(credits) > 0 ORDER BY {grouped}"));
        }
        let query = query.push(" LIMIT ").push(page.limit()).build_query_as().persistent(false);
        let found = query.fetch_all(&self.pool).await.map_err(db_error)?.into_iter();
        let mut rows = Vec::from_iter(found.map(|(tenant, day, subject, capability_id, tool, calls, credits)| {
            UsageRow { tenant, day, subject, capability_id, tool, calls, credits }
        }));
        let key = |row: &UsageRow| json!([row.tenant, row.day, row.subject, row.capability_id, row.tool]).to_string();
        Ok(GetUsageResponse { next_page_token: page.finish(&mut rows, key), rows })
    }
}

/// In the order of [`GROUPS`].
fn groups(asked: &[String]) -> Result<Vec<&'static str>> {
    if let Some(unknown) = asked.iter().find(|name| !GROUPS.contains(&name.as_str())) {
        let (known, near) = (GROUPS.join(", "), did_you_mean(unknown, GROUPS));
        return Err(invalid(format!("usage is grouped by {known}, and not by `{unknown:.64}`{near}")));
    }
    let has = |name: &str| asked.iter().any(|asked| asked == name);
    Ok(GROUPS.into_iter().filter(|name| has(name) || *name == "capability" && has("tool")).collect())
}

fn day(field: &str, text: &str) -> Result<Option<NaiveDate>> {
    let parsed = (!text.is_empty()).then(|| text.parse()).transpose();
    parsed.map_err(|_| invalid(format!("{field} must be a day such as 2030-01-31")))
}
