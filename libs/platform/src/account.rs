//! Whom the running task works for, and so whose [shares](crate::shares) it uses.
//!
//! The account follows a request into the tasks that it starts and to the other services. So code that takes a database
//! connection or a thread need not be told the tenant, and cannot forget to ask.

use std::{cell::RefCell, sync::Arc};

use http::{HeaderMap, HeaderValue};
use tonic::Status;

use crate::{contention, heavy, load::Place, shares::Party};

/// Believed only from a service.
const HEADER: &str = "capmesh-account";

/// What the work is for. Each kind has database connections of its own, so that none delays another.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Purpose {
    /// Sessions and tool calls, and the mesh's own work.
    #[default]
    Calls,
    /// The rest of the API: statistics, searches, lists and changes.
    Management,
    /// Checking a credential that nobody has accepted yet. The party is the caller's network address.
    SignIn,
}

#[derive(Clone, Default)]
pub struct Account {
    pub party: Party,
    pub purpose: Purpose,
    /// A user's request counts as open for as long as any task works for it.
    pub(crate) place: Option<Arc<Place>>,
}

tokio::task_local! {
    static CURRENT: RefCell<Account>;
}

impl Account {
    /// Outside any request, the mesh's own.
    pub fn current() -> Self {
        CURRENT.try_with(|account| account.borrow().clone()).unwrap_or_default()
    }

    /// For work on which the tenant's calls depend, whoever has asked for it.
    pub fn of_calls(tenant: &str) -> Self {
        Self { party: tenant.into(), ..Self::default() }
    }

    pub fn signing_in(address: Party) -> Self {
        Self { party: address, purpose: Purpose::SignIn, place: None }
    }

    /// Makes this [`Self::current`] within `work`.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(RefCell::new(self), work)
    }

    /// As [`Self::scope`], for work that does not wait, such as starting a task.
    pub fn within<T>(self, work: impl FnOnce() -> T) -> T {
        CURRENT.sync_scope(RefCell::new(self), work)
    }

    /// Makes this [`Self::current`] for the rest of the scope.
    pub(crate) fn enter(self) {
        heavy::follow(&self.party);
        contention::note(&self.party);
        let _ = CURRENT.try_with(|account| account.replace(self));
    }

    /// Adds the current account to a request for another process.
    pub(crate) fn send(headers: &mut HeaderMap) {
        let Ok((party, purpose)) = CURRENT.try_with(|it| (it.borrow().party.clone(), it.borrow().purpose)) else {
            return;
        };
        let weight = if heavy::is_on() { "heavy" } else { "light" };
        headers.extend(
            HeaderValue::try_from(format!("{purpose:?};{weight};{party}"))
                .map(|value| (http::HeaderName::from_static(HEADER), value)),
        );
    }

    /// The account of a service's request, and whether its work is [`heavy`]. Within a process it is the caller's.
    pub(crate) fn received(headers: &HeaderMap) -> (Self, bool) {
        let mut fields = headers.get(HEADER).and_then(|value| value.to_str().ok()).unwrap_or_default().splitn(3, ';');
        let (Some(purpose), Some(weight), Some(party)) = (fields.next(), fields.next(), fields.next()) else {
            return (Self::current(), false);
        };
        let purpose = match purpose {
            "Management" => Purpose::Management,
            "SignIn" => Purpose::SignIn,
            _ => Purpose::Calls,
        };
        (Self { party: party.into(), purpose, place: None }, weight == "heavy")
    }
}

/// Says which tenant the request is about. From here on it counts for that tenant, unless it counts for one already.
///
/// So a key that reaches every tenant carries each one's load within that one's shares.
pub fn charge(tenant: &str) -> Result<(), Status> {
    contention::note(tenant);
    let unassigned = CURRENT.try_with(|it| it.borrow().party.is_empty().then(|| it.borrow().clone()));
    let Ok(Some(account)) = unassigned else { return Ok(()) };
    let party = Party::from(tenant);
    account.place.iter().try_for_each(|place| place.move_to(&party))?;
    Account { party, ..account }.enter();
    Ok(())
}

/// Wraps a future that is about to be spawned, so that it works for the current account.
pub fn inherit<F: Future>(work: F) -> impl Future<Output = F::Output> + use<F> {
    Account::current().scope(heavy::task(work))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_marks_the_tenant_as_at_work_although_the_request_counts_for_it_already() {
        Account::of_calls("acme").within(|| charge("acme")).unwrap();
        assert!(contention::beside("bolt"));
    }
}
