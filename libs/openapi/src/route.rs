//! A key of `paths`. Documents also put a query or a fragment there, to tell apart operations that share a path.

use percent_encoding::percent_decode_str;

pub struct Route<'a> {
    pub path: &'a str,
    /// As they are written: `beta=true`, `acl` or `q={query}`.
    pub pairs: Vec<&'a str>,
}

impl<'a> Route<'a> {
    pub fn of(key: &'a str) -> Self {
        // A fragment is never sent. A URI template's `{?a,b}` only repeats the query parameters.
        let end = ["#", "{?", "{&"].iter().filter_map(|mark| key.find(mark)).min().unwrap_or(key.len());
        let (path, query) = key[..end].split_once('?').unwrap_or((&key[..end], ""));
        Self { path, pairs: query.split('&').filter(|pair| !pair.is_empty()).collect() }
    }

    /// Takes out the pair whose whole value is `{parameter}`, and gives its name.
    pub fn take_pair_of(&mut self, parameter: &str) -> Option<String> {
        let end = format!("={{{parameter}}}");
        let at = self.pairs.iter().position(|pair| pair.ends_with(&end))?;
        Some(pair_name(self.pairs.remove(at)))
    }

    pub fn query_has_hole(&self, name: &str) -> bool {
        self.pairs.iter().any(|pair| pair.contains(&format!("{{{name}}}")))
    }

    /// The names in braces.
    pub fn holes(&self) -> Result<Vec<&'a str>, &'static str> {
        let opened = [self.path].into_iter().chain(self.pairs.iter().copied()).flat_map(|part| part.split('{').skip(1));
        opened.map(|hole| Ok(hole.split_once('}').ok_or("its path has a `{` without a `}`")?.0)).collect()
    }
}

/// The unescaped name of `name=value`.
pub fn pair_name(pair: &str) -> String {
    percent_decode_str(pair.split_once('=').map_or(pair, |(name, _)| name)).decode_utf8_lossy().into()
}
