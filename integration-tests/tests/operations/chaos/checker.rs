//! Compares what the clients were told, what the children did, and what the database holds.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::{LIMIT, TICKS};

/// What a client may hear during a fault. Anything else would blame the caller for it.
const FAIR: [&str; 12] = [
    "OUTCOME_SUCCEEDED",
    "OUTCOME_FAILED",
    "OUTCOME_UNKNOWN",
    "QUOTA_EXHAUSTED",
    "CAPABILITY_CRASHED",
    "CAPABILITY_UNAVAILABLE",
    "SERVICE_UNAVAILABLE",
    "CHECK_FAILED",
    "OVERLOADED",
    "INTERNAL",
    "connection lost",
    "no answer",
];

/// A call's arguments, and the document that it stores in the collection named after its tool.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Write {
    pub tenant: String,
    pub subject: String,
    pub tool: String,
    pub key: String,
    /// In which it was first sent.
    pub minute: i64,
}

impl Write {
    /// `ledger` counts rows too, so the store makes its charges. Those of `meter` share a commit with their keys.
    pub fn capability(&self) -> &'static str {
        match &*self.tool {
            "keep" => "ledger",
            "spend" if self.subject.ends_with(['0', '2', '4', '6', '8']) => "ledger",
            _ => "meter",
        }
    }

    fn meter(&self) -> [&str; 3] {
        [&self.tenant, &self.subject, &self.tool]
    }
}

/// From a child, past the mesh.
#[derive(Clone, Deserialize)]
pub struct Report {
    pub event: String,
    pub child: String,
    pub write: Write,
    /// In which it arrived.
    #[serde(skip)]
    pub minute: i64,
}

/// The store's count of calls. Each quota of calls has its tool's name.
#[derive(Deserialize)]
pub struct Tally {
    tenant: String,
    subject: String,
    quota: String,
    calls: usize,
    /// The end of its window.
    expires_at: Option<String>,
}

impl Tally {
    fn minute(&self) -> Option<i64> {
        Some(DateTime::parse_from_rfc3339(self.expires_at.as_ref()?).ok()?.timestamp() / 60 - 1)
    }
}

pub fn this_minute() -> i64 {
    Utc::now().timestamp() / 60
}

#[derive(Clone, Deserialize)]
pub struct Row {
    id: String,
    tenant: String,
    subject: String,
    collection: String,
    doc: Write,
}

/// The store's own count, which limits are checked against.
#[derive(Deserialize)]
pub struct Count {
    tenant: String,
    subject: String,
    collection: String,
    records: usize,
}

#[derive(Default)]
pub struct History {
    pub verdicts: BTreeMap<String, usize>,
    /// With the id of the row.
    pub acknowledged: Vec<(Write, String)>,
    /// What each of those got when it was sent again.
    pub replays: Vec<(String, Option<String>)>,
    /// With the minute of the refusal.
    pub exhausted: Vec<(Write, i64)>,
    pub reports: Vec<Report>,
    pub rows: Vec<Row>,
    pub counts: Vec<Count>,
    pub tallies: Vec<Tally>,
    pub strays: Vec<String>,
    /// Once for each time that it was sent, and a fault kept the client from its outcome.
    pub in_doubt: Vec<Write>,
    /// Calls, by tenant, subject and tool.
    pub usage: Vec<([String; 3], i64)>,
    /// Of all budgets.
    pub spent: i64,
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

impl History {
    fn runs(&self) -> impl Iterator<Item = &Write> {
        self.reports.iter().filter(|report| report.event == "ran").map(|report| &report.write)
    }

    pub fn summary(&self) -> String {
        let acknowledged = tally(self.acknowledged.iter().map(|(write, _)| write)).len();
        let (runs, rows, verdicts) = (self.runs().count(), self.rows.len(), &self.verdicts);
        let windows = Vec::from_iter(self.tallies.iter().filter(|tally| tally.quota == "tick"));
        let (full, windows) = (windows.iter().filter(|tally| tally.calls == TICKS).count(), windows.len());
        format!(
            "{runs} runs, {} calls in usage, {rows} rows, {acknowledged} writes acknowledged, {full} of {windows} windows full; answers: {verdicts:?}",
            self.spent
        )
    }

    /// A call is charged in some minute between its first sending and its run.
    fn check_charges(&self, found: &mut Vec<String>) {
        let mut charged = BTreeMap::<_, usize>::new();
        for Tally { tenant, subject, quota, calls, .. } in &self.tallies {
            *charged.entry([&**tenant, subject, quota]).or_default() += calls;
            if *calls > if quota == "tick" { TICKS } else { LIMIT } {
                found.push(format!("limit exceeded: a tally of {calls} for {quota} of {subject} in {tenant}"));
            }
        }
        for (meter, runs) in tally(self.runs().filter(|write| write.tool != "keep").map(Write::meter)) {
            if charged.get(&meter).is_none_or(|charged| *charged < runs) {
                found.push(format!("charge lost: {runs} runs of {meter:?}, and {:?} charges", charged.get(&meter)));
            }
        }
        let ticks = self.reports.iter().filter(|report| report.write.tool == "tick");
        let spans = tally(ticks.map(|report| (report.write.meter(), report.write.minute, report.minute)));
        for (meter, first, last) in spans.keys() {
            let within = spans.iter().filter(|((other, from, to), _)| other == meter && from >= first && to <= last);
            let runs: usize = within.map(|(_, runs)| runs).sum();
            if runs > TICKS * (last + 1 - first) as usize {
                found.push(format!("limit exceeded: {runs} runs of {meter:?} in the minutes {first} to {last}"));
            }
        }
        // Charges of calls that then failed to run may have been given back, but never half of them.
        for (write, refused) in self.exhausted.iter().filter(|(write, _)| write.tool == "tick") {
            let is_due =
                |tally: &&Tally| tally.minute().is_some_and(|minute| (write.minute..=*refused).contains(&minute));
            if !self.tallies.iter().filter(is_due).any(|tally| tally.tenant == write.tenant && tally.calls > TICKS / 2)
            {
                found.push(format!("refused below the limit: {write:?}"));
            }
        }
    }

    /// A call is counted before it runs. So a fault in between can count one that never ran, and none can lose one.
    fn check_usage(&self, found: &mut Vec<String>) {
        let (runs, doubts) = (tally(self.runs().map(Write::meter)), tally(self.in_doubt.iter().map(Write::meter)));
        let usage = BTreeMap::from_iter(
            self.usage.iter().map(|(meter, calls)| (meter.each_ref().map(String::as_str), *calls as usize)),
        );
        for meter in BTreeSet::from_iter(runs.keys().chain(usage.keys())) {
            let [runs, doubts, calls] = [&runs, &doubts, &usage].map(|counts| counts.get(meter).copied().unwrap_or(0));
            if !(runs..=runs + doubts).contains(&calls) {
                found.push(format!("wrong usage: {calls} calls of {meter:?}, for {runs} runs and {doubts} in doubt"));
            }
        }
        if usage.values().sum::<usize>() as i64 != self.spent {
            found.push(format!("wrong usage: the budgets have {} credits spent", self.spent));
        }
    }

    /// Each begins with the promise that was broken.
    pub fn violations(&self) -> Vec<String> {
        let mut found = Vec::new();
        let by_id: BTreeMap<_, _> = self.rows.iter().map(|row| (&row.id, &row.doc)).collect();
        for (index, (write, id)) in self.acknowledged.iter().enumerate() {
            if by_id.get(id) != Some(&write) {
                found.push(format!("write lost: {write:?}, acknowledged as {id}"));
            }
            let replay = self.replays.get(index);
            if replay.is_none_or(|(_, replayed)| replayed.as_ref() != Some(id)) {
                found.push(format!("result lost: {write:?} was {id}, and then {replay:?}"));
            }
        }

        let rows = tally(self.rows.iter().map(|row| [&*row.tenant, &row.subject, &row.collection]));
        let charged = tally(self.runs().filter(|write| write.tool == "spend").map(Write::meter));
        for (what, meters) in [("rows", &rows), ("calls", &charged)] {
            let over = meters.iter().filter(|([.., tool], used)| *tool != "tick" && **used > LIMIT);
            found.extend(over.map(|(meter, used)| format!("limit exceeded: {used} {what} of {meter:?}")));
        }
        for report in self.reports.iter().filter(|report| report.event != "ran") {
            found.push(format!("limit exceeded: {:?} ran, and {}", report.write, report.event));
        }
        self.check_charges(&mut found);
        self.check_usage(&mut found);
        // A charge may outlast a call that never ran, but a row quota is spent only by rows.
        for (write, _) in self.exhausted.iter().filter(|(write, _)| write.tool == "keep") {
            if rows.get(&write.meter()).is_none_or(|used| *used < LIMIT) {
                found.push(format!("refused below the limit: {write:?}"));
            }
        }
        let counted = self.counts.iter().filter(|count| !count.subject.is_empty());
        let counted: BTreeMap<_, _> =
            counted.map(|count| ([&*count.tenant, &count.subject, &count.collection], count.records)).collect();
        for meter in BTreeSet::from_iter(rows.keys().chain(counted.keys())) {
            let (rows, counted) = (rows.get(meter), counted.get(meter));
            if rows != counted {
                found.push(format!("miscounted: {meter:?} has {rows:?} rows, and a count of {counted:?}"));
            }
        }

        let runs = tally(self.runs());
        for (what, keys) in [("runs", &runs), ("rows", &tally(self.rows.iter().map(|row| &row.doc)))] {
            let repeated = keys.iter().filter(|(_, times)| **times > 1);
            found.extend(repeated.map(|(write, times)| format!("key run twice: {times} {what} of {write:?}")));
        }
        for row in &self.rows {
            if [&*row.tenant, &row.subject, &row.collection] != row.doc.meter() {
                found.push(format!("wrong tenant or subject: {:?} is of {} in {}", row.doc, row.subject, row.tenant));
            }
            if !runs.contains_key(&row.doc) {
                found.push(format!("row from nowhere: {:?}", row.doc));
            }
        }
        let served = BTreeSet::from_iter(self.reports.iter().map(|report| (&report.child, &report.write.tenant)));
        let shared = tally(served.iter().map(|(child, _)| child)).into_iter().filter(|(_, tenants)| *tenants > 1);
        found.extend(shared.map(|(child, tenants)| format!("shared child: {child} served {tenants} tenants")));

        found.extend(self.strays.iter().map(|process| format!("stray process: {process}")));
        let unfair = self.verdicts.iter().filter(|(verdict, _)| !FAIR.contains(&verdict.as_str()));
        found.extend(unfair.map(|(verdict, times)| format!("unfair answer: {verdict}, {times} times")));
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(tool: &str, key: usize) -> Write {
        Write { tenant: "acme".into(), subject: "user:1".into(), tool: tool.into(), key: key.to_string(), minute: 0 }
    }

    fn report(event: &str, write: Write) -> Report {
        Report { event: event.into(), child: "child".into(), write, minute: 0 }
    }

    /// One subject that has kept this many rows.
    fn kept(records: usize) -> History {
        let Write { tenant, subject, tool: collection, .. } = write("keep", 0);
        let mut history = History::default();
        for (doc, id) in (0..records).map(|key| (write("keep", key), format!("row{key}"))) {
            history.acknowledged.push((doc.clone(), id.clone()));
            history.replays.push((FAIR[0].into(), Some(id.clone())));
            history.reports.push(report("ran", doc.clone()));
            let (tenant, subject, collection) = (tenant.clone(), subject.clone(), collection.clone());
            history.rows.push(Row { id, tenant, subject, collection, doc });
        }
        (history.usage, history.spent) =
            (vec![([tenant.clone(), subject.clone(), collection.clone()], records as i64)], records as i64);
        history.counts.push(Count { tenant, subject, collection, records });
        history
    }

    #[test]
    fn each_kind_of_damage_is_found() {
        assert_eq!(kept(LIMIT).violations(), [""; 0]);
        let finds = |expected: &str, damage: fn(&mut History)| {
            let mut history = kept(LIMIT);
            damage(&mut history);
            let found = history.violations();
            assert!(found.iter().any(|violation| violation.starts_with(expected)), "no `{expected}` in {found:#?}");
        };
        finds("write lost", |history| drop(history.rows.pop()));
        finds("result lost", |history| history.replays[0].1 = None);
        finds("limit exceeded", |history| *history = kept(LIMIT + 1));
        finds("limit exceeded", |history| history.reports.push(report("found no room", write("keep", 9))));
        finds("limit exceeded", |history| {
            history.reports.extend((0..=LIMIT).map(|key| report("ran", write("spend", key))));
        });
        finds("refused below", |history| {
            *history = History { exhausted: vec![(write("keep", 9), 0)], ..kept(LIMIT - 1) }
        });
        finds("refused below", |history| history.exhausted.push((write("tick", 9), 0)));
        finds("charge lost", |history| history.reports.push(report("ran", write("spend", 9))));
        finds("limit exceeded", |history| {
            history.reports.extend((0..=TICKS).map(|key| report("ran", write("tick", key))))
        });
        finds("wrong usage", |history| history.usage[0].1 += 1);
        finds("wrong usage", |history| history.usage.clear());
        finds("miscounted", |history| history.counts[0].records -= 1);
        finds("key run twice", |history| history.reports.push(history.reports[0].clone()));
        finds("key run twice", |history| history.rows.push(history.rows[0].clone()));
        finds("wrong tenant", |history| history.rows[0].tenant = "bolt".into());
        finds("row from nowhere", |history| history.reports.clear());
        finds("shared child", |history| history.reports[0].write.tenant = "bolt".into());
        finds("stray process", |history| history.strays.push("1 bwrap".into()));
        finds("unfair answer", |history| history.verdicts.extend([("UNAUTHENTICATED".into(), 1)]));
    }
}
