//! What a server says in `WWW-Authenticate` when it refuses a request.

use http::{HeaderMap, header::WWW_AUTHENTICATE};
use http_auth::ChallengeParser;

/// It travels in a gRPC status.
const MAX_SCOPE_BYTES: usize = 2048;

#[derive(Debug, Default, PartialEq)]
pub struct Challenge {
    pub error: String,
    /// With spaces between the scopes.
    pub scope: String,
    pub resource_metadata: String,
}

impl Challenge {
    /// The Bearer challenge. Its fields are empty if there is none.
    pub fn of(headers: &HeaderMap) -> Self {
        let lines = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|line| line.to_str().ok());
        let mut challenges = lines.flat_map(ChallengeParser::new).flatten();
        let Some(bearer) = challenges.find(|each| each.scheme.eq_ignore_ascii_case("bearer")) else {
            return Self::default();
        };
        let param = |name: &str| {
            let found = bearer.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped()).unwrap_or_default()
        };
        let scope = Some(param("scope")).filter(|scope| scope.len() <= MAX_SCOPE_BYTES).unwrap_or_default();
        Self { error: param("error"), scope, resource_metadata: param("resource_metadata") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bearer_challenge_is_found_among_others() {
        let mut headers = HeaderMap::new();
        headers.append(WWW_AUTHENTICATE, r#"Basic realm="scope=\"no\"""#.parse().unwrap());
        let second =
            r#"DPoP algs="ES256", bearer Error=insufficient_scope, scope="a b", resource_metadata="https://x/m""#;
        headers.append(WWW_AUTHENTICATE, second.parse().unwrap());
        let found = Challenge::of(&headers);
        assert_eq!([found.error, found.scope, found.resource_metadata], ["insufficient_scope", "a b", "https://x/m"]);
    }
}
