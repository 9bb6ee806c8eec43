//! Which package to install, and where it comes from.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use super::git::Repository;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Registry {
    Npm,
    Pypi,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Index,
    Git(Repository),
    /// A project's folder, or one script, on this machine.
    Path(PathBuf),
}

/// Its texts are only ever names and versions: nothing that an installer would take for an option, a path or a URL.
#[derive(Clone, Debug, PartialEq)]
pub struct Package {
    /// `None` leaves it to a repository's files.
    pub registry: Option<Registry>,
    pub origin: Origin,
    pub name: String,
    /// What follows the name for the installer, such as `@1.2` or `[cli]==1.2`.
    pub wanted: String,
    /// What is installed beside it, such as `mcp<2`.
    pub with: Vec<String>,
}

impl Package {
    pub fn parse(text: &str) -> Option<Self> {
        match text.split_once(':') {
            Some(("npm", rest)) => Self::npm(rest),
            Some(("pypi", rest)) => Self::pypi(rest),
            _ => Self::git(None, text),
        }
    }

    pub fn npm(text: &str) -> Option<Self> {
        let (name, wanted) = text.split_at(text.rfind('@').filter(|at| *at > 0).unwrap_or(text.len()));
        let named = match name.strip_prefix('@') {
            Some(scoped) => scoped.split_once('/').is_some_and(|(scope, name)| is_name(scope) && is_name(name)),
            None => is_name(name),
        };
        let versioned = !wanted.starts_with("@.") && is_made_of(wanted, "@.-+^~<>=*");
        let listed = (named && versioned).then(|| Self::new(Some(Registry::Npm), Origin::Index, name, wanted));
        listed.or_else(|| Self::git(Some(Registry::Npm), text))
    }

    /// Takes uvx's `name@version` too, and `name[extra] @ git+URL`.
    pub fn pypi(text: &str) -> Option<Self> {
        // Spaces may stand around a sign, but one between two words starts an argument.
        let is_word = |c: char| c.is_ascii_alphanumeric() || c == '-';
        let parts: Vec<_> = text.split_whitespace().collect();
        if parts.windows(2).any(|pair| pair[0].ends_with(is_word) && pair[1].starts_with(is_word)) {
            return None;
        }
        let (text, registry) = (parts.concat(), Some(Registry::Pypi));
        let (named, repository) = match text.split_once('@').map(|(named, rest)| (named, Repository::parse(rest))) {
            _ if Repository::parse(&text).is_some() => return Self::git(registry, &text),
            Some((named, Some(repository))) => (named.into(), Some(repository)),
            _ => (text.strip_suffix("@latest").unwrap_or(&text).replacen('@', "==", 1), None),
        };
        let (name, wanted) = named.split_at(named.find(['[', '=', '<', '>', '~', '!']).unwrap_or(named.len()));
        let valid = is_name(name) && is_made_of(wanted, "[],._-+=<>~!*");
        valid.then(|| Self::new(registry, repository.map_or(Origin::Index, Origin::Git), name, wanted))
    }

    pub fn at_path(registry: Registry, path: &Path) -> Self {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::new(Some(registry), Origin::Path(path.into()), &name, "")
    }

    fn git(registry: Option<Registry>, text: &str) -> Option<Self> {
        let repository = Repository::parse(text)?;
        Some(Self::new(registry, Origin::Git(repository.clone()), repository.name(), ""))
    }

    fn new(registry: Option<Registry>, origin: Origin, name: &str, wanted: &str) -> Self {
        Self { registry, origin, name: name.into(), wanted: wanted.into(), with: Vec::new() }
    }

    /// Where its sources are below the installer's folder, unless it comes from an index.
    pub fn project(&self) -> Option<String> {
        match &self.origin {
            Origin::Index => None,
            Origin::Git(Repository { subdirectory: Some(dir), .. }) => Some(format!("source/{dir}")),
            Origin::Git(_) | Origin::Path(_) => Some("source".into()),
        }
    }

    pub fn unscoped_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// As `capmesh add` takes it. For a repository, `version` is a commit.
    pub fn pinned(&self, version: &str) -> String {
        let mut pinned = self.clone();
        match &mut pinned.origin {
            Origin::Index => {
                let extras = self.wanted.find(']').map_or("", |end| &self.wanted[..=end]);
                let sign = if self.registry == Some(Registry::Npm) { "@" } else { "==" };
                pinned.wanted = format!("{extras}{sign}{version}");
            }
            Origin::Git(repository) => repository.revision = Some(version.into()),
            Origin::Path(_) => {}
        }
        pinned.to_string()
    }
}

impl fmt::Display for Package {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { name, wanted, .. } = self;
        let registry = self.registry.map_or("", |registry| if registry == Registry::Npm { "npm:" } else { "pypi:" });
        match &self.origin {
            Origin::Index => write!(formatter, "{registry}{name}{wanted}"),
            Origin::Git(repository) if wanted.is_empty() => write!(formatter, "{registry}{repository}"),
            Origin::Git(repository) => write!(formatter, "{registry}{name}{wanted}@{repository}"),
            Origin::Path(path) => write!(formatter, "a copy of {}", path.display()),
        }?;
        self.with.iter().try_for_each(|other| write!(formatter, " --with '{other}'"))
    }
}

/// The packages of one `--with`, which may be a list such as `a>=1,<2,b[c,d]`. `None` for a path, and for a URL
/// unless it is that of a Python package's open repository.
pub fn requirements(registry: Option<Registry>, text: &str) -> Option<Vec<String>> {
    let mut items: Vec<String> = Vec::new();
    for part in text.split(',').map(str::trim) {
        let continues = |last: &&mut String| {
            last.contains('[') != last.contains(']') || part.starts_with(['<', '>', '=', '!', '~'])
        };
        match items.last_mut().filter(continues) {
            Some(last) => *last += &format!(",{part}"),
            None => items.push(part.into()),
        }
    }
    let checked = |item: &String| {
        let (named, marker) = item.split_at(item.find(';').unwrap_or(item.len()));
        let package = if registry == Some(Registry::Npm) { Package::npm(item) } else { Package::pypi(named) }?;
        let Package { name, wanted, origin, .. } = package;
        match origin {
            Origin::Index => is_made_of(marker, "; ._-<>=!~'\"()").then(|| format!("{name}{wanted}{marker}")),
            Origin::Git(repository)
                if registry == Some(Registry::Pypi) && repository.is_open() && marker.is_empty() =>
            {
                // A name that was not given is only the repository's, and pip refuses a wrong one.
                let is_named = Repository::parse(named).is_none();
                Some(if is_named { format!("{name}{wanted}@{repository}") } else { repository.to_string() })
            }
            Origin::Git(_) | Origin::Path(_) => None,
        }
    };
    items.iter().map(checked).collect()
}

/// A name without the words that every server has: `memory` for `@modelcontextprotocol/server-memory`.
pub fn short_name(name: &str) -> String {
    let telling = |name: &str| {
        let is_telling = |word: &&str| !["mcp", "server"].contains(&&*word.to_lowercase());
        Some(name.split(['-', '_']).filter(is_telling).collect::<Vec<_>>().join("-")).filter(|name| !name.is_empty())
    };
    let mut parts = name.trim_start_matches('@').rsplit('/');
    parts.clone().find_map(telling).unwrap_or_else(|| parts.next().unwrap_or_default().into())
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
            ("pypi:thing >= 1, < 2", "thing", "pypi:thing==9"),
            ("npm:github:team/notes-mcp#v1", "notes", "npm:git+https://github.com/team/notes-mcp.git@9"),
            ("pypi:git+https://me:tiger@example.com/a@v1", "a", "pypi:git+https://example.com/a@9"),
            ("pypi:b[cli] @ git+https://example.com/a", "b", "pypi:b[cli]@git+https://example.com/a@9"),
        ] {
            let package = Package::parse(text).unwrap();
            assert_eq!((short_name(&package.name).as_str(), package.pinned("9").as_str()), (id, pinned));
        }
    }

    #[test]
    fn a_list_of_pins_is_split_only_between_packages() {
        let found = requirements(None, "a>=1, <2,b[c,d],e@3,f; python_version < '3.12'").unwrap();
        assert_eq!(found, ["a>=1,<2", "b[c,d]", "e==3", "f; python_version < '3.12'"]);
        for text in ["-r x", "./x", "git+https://example.com/a", "a,", "a;\n--pre"] {
            assert_eq!(requirements(None, text), None, "{text}");
        }
    }

    #[test]
    fn a_pin_may_be_a_repository_that_needs_no_login() {
        let pins = |text| requirements(Some(Registry::Pypi), text);
        let found = pins("git+https://example.com/a@v1,b[c] @ git+https://example.com/d#subdirectory=e").unwrap();
        assert_eq!(found, ["git+https://example.com/a@v1", "b[c]@git+https://example.com/d#subdirectory=e"]);
        for text in ["git+https://tiger@example.com/a", "git+ssh://git@example.com/a", "git+file:///a"] {
            assert_eq!(pins(text), None, "{text}");
        }
    }

    #[test]
    fn options_paths_and_urls_are_no_packages() {
        for text in [
            "x",
            "npm:",
            "npm:-g",
            "npm:../x",
            "npm:a/b",
            "npm:a@file:/x",
            "npm:a@.",
            "pypi:-r",
            "pypi:a --b",
            "pypi:a@http://x",
        ] {
            assert!(Package::parse(text).is_none(), "{text}");
        }
    }
}
