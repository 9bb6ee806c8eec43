//! Checks the rules, costs, budgets, recording and webhooks of a tenant file.

use std::time::Duration;

use capmesh_manifest::{is_id, nearest};
use capmesh_platform::json::{self, pointer};
use capmesh_proto::registry::v1::{self as wire, ApplyRequest};
use capmesh_rules::{Kind, declared, same_key, spelling};
use serde::de::DeserializeOwned;

use super::check::{Checked, known_role};
use crate::{
    catalogue::{
        Audience, Grant, View,
        policy::{Budget, BudgetScope, Cost, Recording, Rule, RuleSpec, Spec},
    },
    events::{Endpoint, Event},
    input::{self, did_you_mean},
};

const MAX_RULES: usize = 256;
/// Of all the rules together.
const MAX_PATTERNS: usize = 32;
const MAX_PINS: usize = 128;
/// In one rule.
const MAX_NAMES: usize = 32;
const MAX_MESSAGE_BYTES: usize = 512;
const MAX_COSTS: usize = 1000;
const MAX_BUDGETS: usize = 16;
const MAX_CREDITS: i64 = 1_000_000_000_000_000;
const MAX_WEBHOOKS: usize = 16;
const DAY: Duration = Duration::from_secs(86_400);

pub struct CheckedWebhook {
    pub name: String,
    pub events: Vec<String>,
    /// `None` keeps that of the stored webhook with this name, as for `key`.
    pub url: Option<String>,
    pub key: Option<Vec<u8>>,
}

/// A key within the item, which may be empty, and what to write there.
type Fault = (String, String);

impl Checked {
    pub(super) fn policy(&mut self, view: &View, request: &ApplyRequest, known_roles: &[String]) {
        let ApplyRequest { rules, costs, budgets, record, webhooks, .. } = request;
        let rules = rules.as_ref().map(|given| {
            let count = |of: fn(&wire::Rule) -> usize| given.rules.iter().map(of).sum::<usize>();
            if count(|rule| rule.redact_patterns.len()) > MAX_PATTERNS || count(|rule| rule.set.len()) > MAX_PINS {
                self.refuse(
                    "/rules",
                    format!("the rules have at most {MAX_PATTERNS} patterns and {MAX_PINS} pins in all"),
                );
                return Vec::new();
            }
            self.items(
                "/rules",
                &given.rules,
                MAX_RULES,
                |it: &RuleSpec| &it.name,
                |place, it| rule(view, known_roles, place, it),
            )
        });
        let costs = costs.as_ref().map(|given| self.costs(view, given));
        let budgets = budgets.as_ref().map(|given| {
            self.items("/budgets", &given.budgets, MAX_BUDGETS, |it: &Budget| &it.name, |_, it| budget(it))
        });
        self.policy = Spec { rules, costs, budgets, record: record.map(|given| self.recording(given)) };
        self.webhooks = webhooks.as_ref().map(|given| {
            self.items("/webhooks", &given.webhooks, MAX_WEBHOOKS, |it: &CheckedWebhook| &it.name, |_, it| webhook(it))
        });
    }

    fn items<Given, Item>(
        &mut self,
        at: &str,
        given: &[Given],
        most: usize,
        name: fn(&Item) -> &String,
        read: impl Fn(usize, &Given) -> Result<Item, Fault>,
    ) -> Vec<Item> {
        let mut items = Vec::new();
        if given.len() > most {
            self.refuse(at, format!("holds at most {most}"));
        }
        for (place, given) in given.iter().take(most).enumerate() {
            match read(place, given) {
                Ok(item) if items.iter().any(|other| name(other) == name(&item)) => {
                    self.refuse(
                        &format!("{at}/{place}/name"),
                        format!("two are called `{}`; give each its own `name`", name(&item)),
                    );
                }
                Ok(item) => items.push(item),
                Err((key, problem)) => self.refuse(&format!("{at}/{place}{key}"), problem),
            }
        }
        items
    }

    fn costs(&mut self, view: &View, given: &wire::Costs) -> Vec<Cost> {
        if given.credits.len() > MAX_COSTS {
            self.refuse("/costs", format!("holds at most {MAX_COSTS}"));
        }
        let cost = |(name, &credits): (&String, &u32)| {
            let tool = tools(view, name).map_err(|problem| self.refuse(&pointer("/costs", name), problem));
            Some(Cost { tool: tool.ok()?, credits })
        };
        given.credits.iter().take(MAX_COSTS).filter_map(cost).collect()
    }

    fn recording(&mut self, wire::Recording { arguments, results, ttl }: wire::Recording) -> Recording {
        let ttl =
            ttl.map_or(Some(7 * DAY), |ttl| ttl.try_into().ok()).filter(|ttl| !ttl.is_zero() && *ttl <= 400 * DAY);
        if ttl.is_none() {
            self.refuse("/record/ttl", "must be above 0, and at most 400 days");
        }
        Recording { arguments, results, ttl: ttl.unwrap_or_default() }
    }
}

fn fault<T>(key: &str, problem: impl Into<String>) -> Result<T, Fault> {
    Err((key.into(), problem.into()))
}

/// `None` for empty text.
fn word<T: DeserializeOwned>(key: &str, text: &str, known: &str) -> Result<Option<T>, Fault> {
    let parsed = (!text.is_empty()).then(|| serde_json::from_value(text.into())).transpose();
    parsed.or_else(|_| fault(key, format!("write {known}")))
}

fn name(text: &str) -> Result<String, Fault> {
    if is_id(text) { Ok(text.into()) } else { fault("/name", "a name is 1 to 128 of A-Z a-z 0-9 . _ -") }
}

/// `None` for all.
fn tools(view: &View, text: &str) -> Result<Option<Grant>, String> {
    match text {
        "" => Err("name a capability, <capability>/<tool>, or \"*\" for every tool".into()),
        "*" => Ok(None),
        _ => match Grant::resolve(view, text.strip_suffix("/*").unwrap_or(text))? {
            Grant { item: Some(item), .. } => Err(format!("`{item}` is an item, and not a tool")),
            grant => Ok(Some(grant)),
        },
    }
}

fn rule(view: &View, known_roles: &[String], place: usize, given: &wire::Rule) -> Result<RuleSpec, Fault> {
    let role = |role: &String| known_role(known_roles, role).or_else(|problem| fault("/roles", problem));
    let spec = RuleSpec {
        name: if given.name.is_empty() { format!("rules[{place}]") } else { name(&given.name)? },
        tool: tools(view, &given.tool).or_else(|problem| fault("/tool", problem))?,
        roles: given.roles.iter().map(role).collect::<Result<_, _>>()?,
        when: given.when.trim().into(),
        then: word("/then", &given.then, "deny or approve")?,
        message: given.message.trim().into(),
        set: given.set.clone(),
        redact: given.redact.clone(),
        patterns: given.redact_patterns.clone(),
    };
    if spec.then.is_none() && spec.set.len() + spec.redact.len() + spec.patterns.len() == 0 {
        return fault("", "this rule does nothing; give it `then`, `set` or `redact`");
    }
    if spec.message.len() > MAX_MESSAGE_BYTES {
        return fault("/message", format!("has at most {MAX_MESSAGE_BYTES} bytes"));
    }
    if let Some(Err(status)) =
        spec.set.keys().map(|name| input::names(&[("an argument's name", name)])).find(Result::is_err)
    {
        return fault("/set", status.message());
    }
    if spec.roles.len().max(spec.redact.len()) > MAX_NAMES {
        return fault("", format!("a rule has at most {MAX_NAMES} roles, and as many kinds to redact"));
    }
    check_arguments(view, spec.tool.as_ref(), &spec.compile()?).map(|()| spec)
}

/// Refuses an argument that is used as another type, or that no covered tool declares if it is certainly wrong or looks
/// like a slip.
fn check_arguments(view: &View, named: Option<&Grant>, rule: &Rule) -> Result<(), Fault> {
    let read =
        rule.when.iter().flat_map(|condition| &condition.arguments).map(|(name, kind)| ("/when".into(), name, *kind));
    let mut used =
        read.chain(rule.set.iter().map(|(name, value)| (pointer("/set", name), name, value.kind()))).peekable();
    let Some(grant) = named.filter(|_| used.peek().is_some()) else { return Ok(()) };
    let entry = view.entry(grant.capability.id()).filter(|entry| !entry.awaits_secrets());
    let tools = entry
        .iter()
        .flat_map(|entry| entry.tools(Audience::Visitor).iter().filter(|tool| grant.denies(entry, Some(tool))));
    let schemas =
        Vec::from_iter(tools.filter_map(|tool| json::parse(&tool.live.as_ref()?.shown.input_schema_json).ok()));
    let known = || schemas.iter().flat_map(declared);
    for (key, name, kind) in used {
        let is_impossible = !schemas.is_empty() && schemas.iter().all(|schema| spelling(schema, name).is_none());
        let is_slip =
            || name.len() > 4 && !known().any(|known| same_key(known, name)) && nearest(name, known()).is_some();
        if is_impossible || is_slip() {
            return Err((key, format!("`{grant}` takes no argument `{name}`{}", did_you_mean(name, known()))));
        }
        let kinds =
            Vec::from_iter(schemas.iter().filter_map(|schema| schema["properties"].get(name)).map(Kind::declared));
        if let (Some(kind), Some(Some(declared))) = (kind, kinds.first())
            && kinds.iter().all(|each| each.is_some_and(|each| each != kind))
        {
            let (declared, kind) = (declared.name(), kind.name());
            return Err((
                key,
                format!("`{name}` of `{grant}` is {declared}, and not {kind}; int() and string() convert"),
            ));
        }
    }
    Ok(())
}

fn budget(given: &wire::Budget) -> Result<Budget, Fault> {
    if !(0..=MAX_CREDITS).contains(&given.credits) {
        return fault("/credits", format!("must be 0 to {MAX_CREDITS}"));
    }
    Ok(Budget {
        name: name(&given.name)?,
        credits: given.credits,
        window: word("/window", &given.window, "minute, hour, day or month; or leave it out for no window")?,
        scope: word("/scope", &given.scope, "tenant, subject, conversation or anonymous")?
            .unwrap_or(BudgetScope::Tenant),
    })
}

fn webhook(given: &wire::Webhook) -> Result<CheckedWebhook, Fault> {
    let is_new = |text: &str| !text.is_empty() || given.name.is_empty();
    let url = is_new(&given.url).then(|| Endpoint::read_url(&given.url).or_else(|problem| fault("/url", problem)));
    let key = is_new(&given.secret)
        .then(|| Endpoint::read_secret(&given.secret).or_else(|problem| fault("/secret", problem)));
    let (url, key) = (url.transpose()?, key.transpose()?);
    let is_known = |text: &str| match text.split_once('/') {
        Some((id, event_type)) => is_id(id) && (event_type == "*" || is_id(event_type)),
        None => Event::HOST_TYPES.contains(&text),
    };
    if let Some(unknown) = given.events.iter().find(|text| !is_known(text)) {
        let known = Event::HOST_TYPES.join(", ");
        return fault("/events", format!("`{unknown:.32}` is not <capability>/<type>, or one of {known}"));
    }
    if given.events.len() > MAX_RULES {
        return fault("/events", format!("holds at most {MAX_RULES}"));
    }
    let host = Endpoint::host_of(&given.url).map(|host| host.replace(['[', ']', ':'], "-"));
    let name = name(&if given.name.is_empty() { host.unwrap_or_default() } else { given.name.clone() })?;
    Ok(CheckedWebhook { name, events: given.events.clone(), url, key })
}
