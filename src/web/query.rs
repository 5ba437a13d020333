//! The query of an address.

use std::convert::Infallible;
use std::fmt::Display;

use axum::extract::{FromRequestParts, Query};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use serde::de::DeserializeOwned;

use super::error::HttpError;

/// The parameters that have a value. A form also sends its empty fields, and a phone adds a space to a word.
#[derive(Clone, Default)]
pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    pub fn of(uri: &Uri) -> Self {
        let all = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).into_owned();
        let trimmed = all.map(|(name, value)| (name, value.trim().to_owned()));
        Self(trimmed.filter(|(_, value)| !value.is_empty()).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn without(&self, name: &str) -> Self {
        Self(self.0.iter().filter(|(key, _)| key != name).cloned().collect())
    }

    pub fn with(&self, name: &str, value: impl Display) -> Self {
        let mut changed = self.without(name);
        changed.0.push((name.to_owned(), value.to_string()));
        changed
    }

    /// The address of `path` with these parameters.
    pub fn link(&self, path: &str) -> String {
        let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish();
        if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, HttpError> {
        let uri = self.link("/").parse().map_err(HttpError::internal)?;
        match Query::try_from_uri(&uri) {
            Ok(Query(parsed)) => Ok(parsed),
            Err(error) => Err(HttpError::new(StatusCode::BAD_REQUEST, &error.body_text())),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(&request.uri))
    }
}
