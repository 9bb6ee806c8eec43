//! `capmesh usage`: how many calls ran, and what they cost.

use std::io;

use capmesh_manifest::Window;
use capmesh_platform::{client, time::bounds};
use capmesh_proto::registry::v1::{GetUsageRequest, UsageRow, usage_service_client::UsageServiceClient};
use chrono::{Days, Months, NaiveDate, Utc};

use crate::{
    client::{Query, pages},
    output,
};

const COLUMNS: [&str; 7] = ["tenant", "day", "subject", "capability", "tool", "calls", "credits"];

#[derive(clap::Args)]
#[command(after_help = "Days are UTC. Without --month, --since or --until, the period is this month.")]
pub struct Args {
    /// Only this tenant's
    #[arg(long, env = "CAPMESH_TENANT", value_name = "TENANT")]
    tenant: Option<String>,
    /// One month, such as 2030-01
    #[arg(long, value_name = "MONTH", value_parser = month, conflicts_with_all = ["since", "until"])]
    month: Option<NaiveDate>,
    /// The first day, such as 2030-01-01
    #[arg(long, value_name = "DAY", value_parser = day)]
    since: Option<NaiveDate>,
    /// The last day, which is included
    #[arg(long, value_name = "DAY", value_parser = day)]
    until: Option<NaiveDate>,
    /// What to group by, with commas
    #[arg(long, visible_alias = "group-by", value_delimiter = ',', default_value = "tenant", value_parser = COLUMNS[..5].to_vec())]
    by: Vec<String>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    query: Query,
}

pub async fn run(Args { tenant, month, since, until, by, csv, query }: Args) -> anyhow::Result<()> {
    let days = match (since, until) {
        (None, None) => {
            let first = month.unwrap_or_else(|| bounds(Window::Month, Utc::now()).0.date_naive());
            [Some(first), Some(first + Months::new(1) - Days::new(1))]
        }
        _ => [since, until],
    };
    let [first_day, last_day] = days.map(|day| day.map(|day| day.to_string()).unwrap_or_default());
    let has = |name: &str| by.iter().any(|asked| asked == name);
    let is_shown =
        COLUMNS.map(|name| has(name) || name == "capability" && has("tool") || ["calls", "credits"].contains(&name));
    let request =
        GetUsageRequest { tenant: tenant.unwrap_or_default(), first_day, last_day, group_by: by, ..Default::default() };
    let mut usage = client!(UsageServiceClient, query.connection.registry()?);
    let fetch = async |page_token| usage.get_usage(GetUsageRequest { page_token, ..request.clone() }).await;
    let report = pages(usize::MAX, fetch, |page| (&mut page.rows, &mut page.next_page_token)).await?;
    if query.format.json {
        return output::json(&report);
    }
    let cells = |UsageRow { tenant, day, subject, capability_id, tool, calls, credits }| {
        [tenant, day, subject, capability_id, tool, calls.to_string(), credits.to_string()]
    };
    let header = COLUMNS.map(|name| if csv { name.to_owned() } else { name.to_uppercase() });
    let lines = [header].into_iter().chain(report.rows.into_iter().map(cells));
    let lines = lines
        .map(|line| Vec::from_iter(line.into_iter().zip(is_shown).filter_map(|(cell, shown)| shown.then_some(cell))));
    if !csv {
        return Ok(output::columns(lines)?);
    }
    let mut writer = csv::Writer::from_writer(io::stdout());
    for line in lines {
        writer.write_record(line.into_iter().map(as_text))?;
    }
    Ok(writer.flush()?)
}

/// A tenant names its own tools, and a spreadsheet would run such a cell as a formula.
fn as_text(cell: String) -> String {
    if cell.starts_with(['=', '+', '-', '@']) { format!("'{cell}") } else { cell }
}

fn month(text: &str) -> Result<NaiveDate, &'static str> {
    format!("{text}-01").parse().ok().filter(|_| text.len() == 7).ok_or("write a month such as 2030-01")
}

fn day(text: &str) -> Result<NaiveDate, &'static str> {
    text.parse().map_err(|_| "write a day such as 2030-01-31")
}
