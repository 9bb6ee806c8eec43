//! The name of a package in a registry.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Registry {
    Npm,
    Pypi,
}

/// Only ever a name and a version: nothing that an installer would take for an option, a path or a URL.
#[derive(Clone, Debug, PartialEq)]
pub struct Package {
    pub registry: Registry,
    pub name: String,
    /// What follows the name for the installer, such as `@1.2` or `[cli]==1.2`.
    pub wanted: String,
}

impl Package {
    pub fn parse(text: &str) -> Result<Self, String> {
        let parsed = match text.split_once(':') {
            Some(("npm", rest)) => Self::npm(rest),
            Some(("pypi", rest)) => Self::pypi(rest),
            _ => None,
        };
        parsed.ok_or_else(|| {
            "write npm:<package>[@version], pypi:<package>[==version], https://<server> or openapi:<file>".into()
        })
    }

    pub fn npm(text: &str) -> Option<Self> {
        let (name, wanted) = text.split_at(text.rfind('@').filter(|at| *at > 0).unwrap_or(text.len()));
        let named = match name.strip_prefix('@') {
            Some(scoped) => scoped.split_once('/').is_some_and(|(scope, name)| is_name(scope) && is_name(name)),
            None => is_name(name),
        };
        let versioned = !wanted.starts_with("@.") && is_made_of(wanted, "@.-+^~<>=*");
        (named && versioned).then(|| Self { registry: Registry::Npm, name: name.into(), wanted: wanted.into() })
    }

    /// Takes uvx's `name@version` too.
    pub fn pypi(text: &str) -> Option<Self> {
        let text = text.strip_suffix("@latest").unwrap_or(text).replacen('@', "==", 1);
        let (name, wanted) = text.split_at(text.find(['[', '=', '<', '>', '~', '!']).unwrap_or(text.len()));
        let valid = is_name(name) && is_made_of(wanted, "[],._-+=<>~!*");
        valid.then(|| Self { registry: Registry::Pypi, name: name.into(), wanted: wanted.into() })
    }

    pub fn unscoped_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// The name without the words that every server has: `memory` for `@modelcontextprotocol/server-memory`.
    pub fn short_name(&self) -> String {
        let telling = |name: &str| {
            let words: Vec<_> = name.split(['-', '_']).filter(|word| !matches!(*word, "mcp" | "server")).collect();
            Some(words.join("-")).filter(|name| !name.is_empty())
        };
        let parts = self.name.trim_start_matches('@').rsplit('/');
        parts.filter_map(telling).next().unwrap_or_else(|| self.unscoped_name().into())
    }

    /// As `capmesh add` takes it.
    pub fn pinned(&self, version: &str) -> String {
        let extras = self.wanted.find(']').map_or("", |end| &self.wanted[..=end]);
        let sign = if self.registry == Registry::Npm { "@" } else { "==" };
        Self { wanted: format!("{extras}{sign}{version}"), ..self.clone() }.to_string()
    }
}

impl fmt::Display for Package {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let registry = if self.registry == Registry::Npm { "npm" } else { "pypi" };
        write!(formatter, "{registry}:{}{}", self.name, self.wanted)
    }
}

pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && is_made_of(text, "._-")
}

pub(super) fn is_made_of(text: &str, marks: &str) -> bool {
    text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_gives_its_id_and_its_pinned_name() {
        for (text, id, pinned) in [
            ("npm:@modelcontextprotocol/server-memory", "memory", "npm:@modelcontextprotocol/server-memory@9"),
            ("npm:@playwright/mcp@latest", "playwright", "npm:@playwright/mcp@9"),
            ("npm:mcp-server@^1.2", "mcp-server", "npm:mcp-server@9"),
            ("pypi:mcp-server-git==1.0", "git", "pypi:mcp-server-git==9"),
            ("pypi:some_thing_mcp[cli]@1.0", "some-thing", "pypi:some_thing_mcp[cli]==9"),
        ] {
            let package = Package::parse(text).unwrap();
            assert_eq!((package.short_name().as_str(), package.pinned("9").as_str()), (id, pinned));
        }
    }

    #[test]
    fn options_paths_and_urls_are_no_packages() {
        for text in
            ["x", "npm:", "npm:-g", "npm:../x", "npm:a/b", "npm:a@file:/x", "npm:a@.", "pypi:-r", "pypi:a@http://x"]
        {
            assert!(Package::parse(text).is_err(), "{text}");
        }
    }
}
