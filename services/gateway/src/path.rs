//! The parameters in a URL's path. axum's own extractor refuses a bad one in its own words, and not as JSON.

use axum::{
    extract::{self, FromRequestParts, OptionalFromRequestParts},
    http::request::Parts,
};
use capmesh_platform::error::invalid;
use serde::de::DeserializeOwned;

use crate::problem::Problem;

/// `T` is made of text, so only bytes that are not UTF-8 can fail.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send + 'static, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let path = <extract::Path<T> as FromRequestParts<S>>::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|_| not_text())
    }
}

impl<T: DeserializeOwned + Send + 'static, S: Send + Sync> OptionalFromRequestParts<S> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Option<Self>, Problem> {
        let path = <extract::Path<T> as OptionalFromRequestParts<S>>::from_request_parts(parts, state).await;
        path.map(|path| path.map(|path| Self(path.0))).map_err(|_| not_text())
    }
}

fn not_text() -> Problem {
    invalid("a name in the URL's path is not UTF-8 once its percent escapes are decoded").into()
}
