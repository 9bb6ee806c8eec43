//! `transport.sandbox.egress`: hosts, and settings that list hosts.

use std::{fmt, net::IpAddr};

use url::Host;

use super::is_id;
use crate::finding::excerpt;
use crate::{EgressRule, Field, Manifest, PROXY_ADDRESS, SettingType};

impl EgressRule {
    pub(crate) const WANTED: &str = "a host such as api.example.com, *.example.com or example.com:8443, with no scheme or path, \
        or tcp:// with one host and its port";
    /// For one child. Each takes a listening socket.
    pub const MAX_TCP: usize = 32;

    pub fn parse(text: &str) -> Option<Self> {
        let Some(address) = text.strip_prefix("tcp://") else { return Self::host_and_port(text) };
        let rule = Self::host_and_port(address).filter(|rule| rule.port.is_some() && !rule.subdomains)?;
        let is_no_host = rule.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified() || ip.is_multicast());
        (!is_no_host).then_some(Self { tcp: true, ..rule })
    }

    /// Whether it would need the very address at which the sandbox has its HTTP proxy.
    fn displaces_proxy(&self) -> bool {
        let is_loopback = self.host == "localhost" || self.host.parse() == Ok(PROXY_ADDRESS.ip());
        self.tcp && is_loopback && self.port == Some(PROXY_ADDRESS.port())
    }

    fn host_and_port(text: &str) -> Option<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().ok().filter(|port| *port != 0)?)),
            _ => (text, None),
        };
        let below = host.strip_prefix("*.");
        let host = match Host::parse(below.unwrap_or(host).trim_end_matches('.')).ok()? {
            Host::Domain(name) if name.split('.').all(is_id) => name,
            Host::Ipv4(address) if below.is_none() => address.to_string(),
            Host::Ipv6(address) if below.is_none() => address.to_string(),
            _ => return None,
        };
        Some(Self { host, subdomains: below.is_some(), port, tcp: false })
    }
}

/// As a manifest writes it.
impl fmt::Display for EgressRule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (scheme, host) = (if self.tcp { "tcp://" } else { "" }, &self.host);
        match (self.subdomains, host.contains(':')) {
            (true, _) => write!(formatter, "*.{host}"),
            (_, true) => write!(formatter, "{scheme}[{host}]"),
            _ => write!(formatter, "{scheme}{host}"),
        }?;
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

/// `None` for an item that names a setting.
pub(super) fn rule(item: &Field) -> Option<EgressRule> {
    if item.is_mapping() {
        item.error("put quotes around a setting's name in braces, as in \"{hosts}\"");
        return None;
    }
    let text = item.required_text(EgressRule::WANTED).filter(|text| setting_key(text).is_none())?;
    let rule = EgressRule::parse(text);
    if rule.is_none() {
        item.error(format!("`{}` must be {}", excerpt(text), EgressRule::WANTED));
    }
    if rule.as_ref().is_some_and(EgressRule::displaces_proxy) {
        item.error(format!("`{}` is where the sandbox has its HTTP proxy; use another port", excerpt(text)));
    }
    rule
}

/// Marks the settings that the list names, so that their values are checked as hosts.
pub(super) fn mark_settings(list: &Field, manifest: &mut Manifest) {
    if manifest.process().is_none() {
        return;
    }
    for item in list.items().iter().filter(|item| !item.is_mapping()) {
        let Some(key) = item.text().and_then(setting_key) else { continue };
        let has_own_account = manifest.transport.auth.as_ref().is_some_and(|auth| !auth.tenant_held);
        if has_own_account || manifest.code_config.iter().any(|setting| setting.kind == SettingType::Secret) {
            item.error("would let a tenant change where a subject's secret goes; list the hosts themselves");
        }
        let narrower = manifest.role_config.iter().chain(&manifest.code_config).any(|setting| setting.key == key);
        match manifest.config.iter_mut().find(|setting| setting.key == key) {
            Some(setting) if setting.kind == SettingType::StringList && !narrower => {
                setting.lists_egress = true;
                if let Err(problem) = setting.check(&setting.default) {
                    item.error(format!("the default of {problem}"));
                }
            }
            _ => item.error(format!("`{}` must be a `string_list` setting, declared only in `config`", excerpt(key))),
        }
    }
}

pub(super) fn setting_key(text: &str) -> Option<&str> {
    text.strip_prefix('{')?.strip_suffix('}')
}
