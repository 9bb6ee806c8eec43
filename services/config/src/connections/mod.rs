//! Accounts that are connected with OAuth. Refresh tokens never leave this module unencrypted, except for the issuer.
//!
//! A [`need::Need`] says what a capability wants connected. [`authorize`] leads a person through the issuer to a
//! [`connection::Connection`], and [`tokens`] keeps its access token fresh. All state is in [`vault`], so any replica
//! can take any step.

mod authorize;
mod clients;
mod connection;
mod internal;
mod need;
mod public;
mod remove;
mod tokens;
mod vault;

use std::time::Duration;

use capmesh_oauth::{Error, Web};
use capmesh_platform::{
    error::{Reason, fail},
    netguard::NetGuard,
    shares::{Bounds, Share, Shares},
};
use tonic::Status;
use url::Url;

/// For a place among the tenant's requests to issuers.
const PLACE_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "config")]
pub struct Settings {
    /// What issuers call this host when they ask a person for consent. The tenant's id follows it
    #[arg(long, env = "CAPMESH_OAUTH_CLIENT_NAME", value_name = "NAME", default_value = "capmesh")]
    oauth_client_name: String,
    /// Where issuers find a client ID metadata document that you publish yourself [default: one for each tenant, on
    /// the gateway, if its public URL is https]
    #[arg(long, env = "CAPMESH_OAUTH_CLIENT_DOCUMENT", value_name = "URL", value_parser = https)]
    oauth_client_document: Option<Url>,
    /// Register with issuers instead of naming a document, as for a gateway that they cannot reach
    #[arg(long, env = "CAPMESH_NO_OAUTH_CLIENT_DOCUMENT", conflicts_with = "oauth_client_document")]
    no_oauth_client_document: bool,
}

fn https(text: &str) -> Result<Url, &'static str> {
    Url::parse(text).ok().filter(|url| url.scheme() == "https").ok_or("issuers take only an https URL")
}

pub struct OAuth {
    settings: Settings,
    gateway: Option<Url>,
    guard: NetGuard,
    outbound: Shares,
    /// Apart from `outbound`, so that those who ask for links cannot hold up refreshes.
    starts: Shares,
    /// Those who want to change a connection queue here, so that only the first asks the store for its lease.
    turns: Shares,
}

impl OAuth {
    pub fn new(settings: Settings, gateway: Option<Url>, guard: NetGuard) -> Self {
        let outbound = Shares::new(Bounds::per_tenant("requests to OAuth issuers at once", 32, 1024));
        let starts = Shares::new(Bounds::per_tenant("OAuth sign-ins that start at once", 16, 512));
        Self {
            starts,
            settings,
            gateway,
            guard,
            outbound,
            turns: Shares::new(Bounds::one_at_a_time("changes", "connection")),
        }
    }

    fn web(&self, trusted: &[String]) -> Web {
        Web { guard: self.guard.clone(), trusted: trusted.into() }
    }

    /// Hold it while talking to a server or an issuer.
    async fn place(&self, tenant: &str) -> Result<Share, Status> {
        self.outbound.wait(tenant, PLACE_WAIT).await
    }
}

fn reason_for(error: &Error) -> Reason {
    match error {
        Error::Outage(_) => Reason::CapabilityUnavailable,
        Error::InvalidGrant(_) | Error::InvalidClient(_) => Reason::CredentialsRejected,
        Error::Refused(_) => Reason::DependencyUnmet,
    }
}

fn refused(error: Error) -> Status {
    fail(reason_for(&error), error)
}
