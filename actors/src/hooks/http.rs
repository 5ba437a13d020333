//! One HTTP call of a hook's, and whether it is worth another.

use std::time::Duration;

use drover_config::{Fleet, Method};
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use serde_json::Value;

use super::error::{DeliveryError, Retry};
use crate::support::http;

const MAX_REPLY_BYTES: usize = 256 << 10;

pub(super) struct Call {
    pub method: Method,
    pub url: String,
    /// The request's headers. Of two with one name, the later counts.
    pub headers: Vec<(String, String)>,
    pub timeout: Duration,
}

pub(super) struct Reply {
    pub status: StatusCode,
    pub body: Value,
}

impl Call {
    pub async fn send(self, fleet: &Fleet, json: String) -> Result<Reply, DeliveryError> {
        let mut headers = HeaderMap::new();
        headers.insert(USER_AGENT, HeaderValue::from_static(http::PRODUCT));
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        for (name, value) in &self.headers {
            let header = name.parse::<HeaderName>().ok().zip(value.trim().parse().ok());
            let (name, value) = header.ok_or_else(|| {
                format!("the header {name:?} has a name or a value that HTTP does not allow")
            })?;
            headers.insert(name, value);
        }
        let method = if self.method == Method::Put { hyper::Method::PUT } else { hyper::Method::POST };
        let call = http::client(&fleet.environment)?
            .request(method, &self.url)
            .headers(headers)
            .body(json)
            .timeout(self.timeout);
        let response = call.send().await.map_err(|error| DeliveryError {
            retry: if error.is_builder() { Retry::Never } else { Retry::Soon },
            why: format!("no answer: {}", http::cause(&error)),
        })?;
        let (head, body) = hyper::Response::from(response).into_parts();
        let text =
            Limited::new(body, MAX_REPLY_BYTES).collect().await.map(|all| all.to_bytes()).unwrap_or_default();
        let (status, body) = (head.status, serde_json::from_slice::<Value>(&text).unwrap_or_default());
        if status.is_success() {
            return Ok(Reply { status, body });
        }
        // Discord gives the wait in the body too.
        let in_body =
            body["retry_after"].as_f64().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let retry = match status.as_u16() {
            408 | 425 | 429 | 500.. => {
                http::retry_after(&head.headers).max(in_body).map_or(Retry::Soon, Retry::After)
            }
            _ => Retry::Never,
        };
        Err(DeliveryError { why: format!("{status} {}", String::from_utf8_lossy(&text)), retry })
    }
}
