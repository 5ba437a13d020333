//! A forge's answers, and the cache that makes reading one again conditional.

use bytes::Bytes;
use hyper::header::{HeaderMap, HeaderValue, LINK};
use quick_cache::Weighter;
use reqwest::Url;
use serde::de::DeserializeOwned;

use super::error::header;

const CACHE_BYTES: u64 = 32 << 20;
/// What an entry takes beside its body.
const ENTRY_BYTES: u64 = 512;

/// A successful answer, before it is parsed.
#[derive(Clone)]
pub(super) struct Answer {
    body: Bytes,
    next_page: Option<Url>,
}

pub(super) struct Reply<T> {
    pub body: T,
    pub bytes: usize,
    pub next_page: Option<Url>,
    /// Whether the forge has said that its last answer still holds.
    pub is_unchanged: bool,
}

pub(super) struct Cache(quick_cache::sync::Cache<Url, (HeaderValue, Answer), BySize>);

#[derive(Clone)]
struct BySize;

impl Answer {
    pub fn new(url: &Url, headers: &HeaderMap, body: Bytes) -> Self {
        // Only its query is taken: a forge behind a proxy may not know its own address, and no other gets the token.
        let link = header(headers, LINK.as_str()).split('<').find(|link| link.contains(r#"rel="next""#));
        let next_page = link.and_then(|link| {
            let (_, query) = link.split_once('>')?.0.split_once('?')?;
            url.join(&format!("?{query}")).ok()
        });
        Self { body, next_page }
    }

    pub fn parse<T: DeserializeOwned>(self, is_unchanged: bool) -> serde_json::Result<Reply<T>> {
        let body = serde_json::from_slice(&self.body)?;
        Ok(Reply { body, bytes: self.body.len(), next_page: self.next_page, is_unchanged })
    }
}

impl Cache {
    pub fn new() -> Self {
        // A cache of few items has one shard, which a whole page then fits into.
        Self(quick_cache::sync::Cache::with_weighter(32, CACHE_BYTES, BySize))
    }

    pub fn get(&self, url: &Url) -> Option<(HeaderValue, Answer)> {
        self.0.get(url)
    }

    /// Copies the bytes, which may be a part of a connection's much larger buffer.
    pub fn insert(&self, url: &Url, etag: &HeaderValue, answer: &Answer) {
        if let Ok(etag) = HeaderValue::from_bytes(etag.as_bytes()) {
            let answer =
                Answer { body: Bytes::copy_from_slice(&answer.body), next_page: answer.next_page.clone() };
            self.0.insert(url.clone(), (etag, answer));
        }
    }

    pub fn remove(&self, url: &Url) {
        self.0.remove(url);
    }
}

impl Weighter<Url, (HeaderValue, Answer)> for BySize {
    fn weight(&self, _: &Url, (_, answer): &(HeaderValue, Answer)) -> u64 {
        answer.body.len() as u64 + ENTRY_BYTES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_page_is_at_the_same_place_whatever_the_link_says() {
        let url = Url::parse("https://forge.example/repos/a/b/issues?state=open").unwrap();
        let next = |link: &str| {
            let headers = HeaderMap::from_iter([(LINK, link.parse().unwrap())]);
            Answer::new(&url, &headers, Bytes::new()).next_page.map(String::from)
        };
        let link = r#"<http://x/i?page=1>; rel="prev", <http://other/i?labels=a,b&after=Y3>; rel="next""#;
        assert_eq!(next(link).unwrap(), "https://forge.example/repos/a/b/issues?labels=a,b&after=Y3");
        assert_eq!(next(r#"<http://x/i?page=1>; rel="first""#), None);
    }
}
