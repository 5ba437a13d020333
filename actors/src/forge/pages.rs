//! Reads a list, page by page.

use drover_config::Forge;
use hyper::Method;
use reqwest::Url;
use serde::de::DeserializeOwned;

use super::client::Client;
use super::error::ForgeError;
use super::reply::Reply;

const GITHUB_PAGE_ITEMS: usize = 100;
pub(super) const MAX_PAGES: usize = 200;
/// The limit on a list that is held whole. Outsiders can add to most.
const MAX_LIST_BYTES: usize = 32 << 20;

pub(super) struct Pages<'a> {
    client: &'a Client,
    next: Option<Url>,
    read: usize,
}

impl Client {
    /// The parameter that asks for the largest pages.
    pub(super) fn page_size(&self) -> (&'static str, &'static str) {
        if self.forge == Forge::Github { ("per_page", "100") } else { ("limit", "50") }
    }

    /// The pages of a list below the repository's path. No page is named, since Gitea then gives those lists whole
    /// that it has no links for.
    pub(super) fn pages(&self, path: &str, query: &[(&str, &str)]) -> Result<Pages<'_>, ForgeError> {
        let first =
            self.url(&format!("/repos/{}/{path}", self.project), &[query, &[self.page_size()]].concat())?;
        Ok(Pages { client: self, next: Some(first), read: 0 })
    }

    pub(super) async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>, ForgeError> {
        self.list_in(path, Option::unwrap_or_default).await
    }

    /// A list of which each page is a `P`, with the `items` somewhere in it.
    pub(super) async fn list_in<P: DeserializeOwned, T>(
        &self,
        path: &str,
        items: fn(P) -> Vec<T>,
    ) -> Result<Vec<T>, ForgeError> {
        let (mut pages, mut all, mut bytes) = (self.pages(path, &[])?, Vec::new(), 0);
        while let Some(page) = pages.next(items).await? {
            bytes += page.bytes;
            if bytes > MAX_LIST_BYTES {
                return Err(ForgeError::refused(format!("the list at {path} is over the limit of 32 MiB")));
            }
            all.extend(page.body);
        }
        Ok(all)
    }
}

impl Pages<'_> {
    pub async fn next<P: DeserializeOwned, T>(
        &mut self,
        items: fn(P) -> Vec<T>,
    ) -> Result<Option<Reply<Vec<T>>>, ForgeError> {
        let Some(url) = self.next.take() else { return Ok(None) };
        self.read += 1;
        if self.read > MAX_PAGES {
            return Err(ForgeError::refused(format!("{} has more than {MAX_PAGES} pages", url.path())));
        }
        let Reply { body, bytes, next_page, is_unchanged } =
            self.client.call_at(Method::GET, &url, None).await?;
        let body = items(body);
        // A full last page stays unchanged when the list grows, so the page after it would never be seen.
        if next_page.is_none() && body.len() >= GITHUB_PAGE_ITEMS {
            self.client.cache.remove(&url);
        }
        self.next.clone_from(&next_page);
        Ok(Some(Reply { body, bytes, next_page, is_unchanged }))
    }
}
