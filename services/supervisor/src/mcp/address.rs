//! Where a remote server is, and the credentials that go with each request. They hold for one origin, as does the check of
//! its IP address.

use reqwest::{
    Client, RequestBuilder, Response, StatusCode,
    header::{HeaderMap, LOCATION},
};
use url::Url;

const MAX_REDIRECTS: usize = 3;
/// Other redirects would turn a POST into a GET.
const KEEP_THE_METHOD: [StatusCode; 2] = [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT];

pub struct Address {
    /// It must follow no redirect by itself.
    pub(super) client: Client,
    pub(super) url: Url,
    pub(super) headers: HeaderMap,
    query: Vec<(String, String)>,
}

impl Address {
    pub fn new(client: Client, mut url: Url, headers: HeaderMap, query: Vec<(String, String)>) -> Self {
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(&query);
        }
        Self { client, url, headers, query }
    }

    /// `None` for another origin. A proxy in front of a server checks the query's credentials on each request, while the
    /// server behind it does not know to repeat them in a redirect or an `endpoint` event. Where it does, its values stay.
    pub(super) fn moved_to(&self, mut target: Url) -> Option<Url> {
        for (name, value) in &self.query {
            if target.query_pairs().all(|(given, _)| given != *name) {
                target.query_pairs_mut().append_pair(name, value);
            }
        }
        (target.origin() == self.url.origin()).then_some(target)
    }

    /// Gives a redirect that it does not follow as the response.
    pub(super) async fn send(&self, request: RequestBuilder) -> reqwest::Result<Response> {
        let mut request = request.build()?;
        for _ in 0..MAX_REDIRECTS {
            let again = request.try_clone();
            let response = self.client.execute(request).await?;
            let Some((again, target)) = again.zip(self.redirect(&response)) else { return Ok(response) };
            request = again;
            *request.url_mut() = target;
        }
        self.client.execute(request).await
    }

    fn redirect(&self, response: &Response) -> Option<Url> {
        let location = KEEP_THE_METHOD.contains(&response.status()).then(|| response.headers().get(LOCATION))??;
        self.moved_to(response.url().join(str::from_utf8(location.as_bytes()).ok()?).ok()?)
    }
}
