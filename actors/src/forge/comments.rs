//! What people say on an issue or a pull request, and drover's own comment.

use std::sync::Arc;

use hyper::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::body::MARKER;
use super::client::Client;
use super::error::{ForgeError, found};
use super::people::Login;

/// A comment or a review by a person.
pub(crate) struct Remark {
    /// No other remark on the forge has it.
    pub key: String,
    pub author: Login,
    pub kind: RemarkKind,
    pub body: String,
    /// The comment that it replies to, if that is no remark by itself, such as one that came with an approval.
    pub answers: Option<Arc<Remark>>,
}

pub(crate) enum RemarkKind {
    Comment,
    ChangeRequest,
    /// `hunk` is the part of the diff that ends with the last of the `lines`.
    OnLine {
        path: String,
        lines: Option<(u64, u64)>,
        hunk: String,
    },
}

#[derive(Deserialize)]
pub(super) struct Comment {
    pub id: u64,
    #[serde(default)]
    pub user: Login,
    body: Option<String>,
}

impl Client {
    /// The comments on an issue or a pull request, oldest first, without those of any drover.
    pub async fn comments(&self, number: u64) -> Result<Vec<Remark>, ForgeError> {
        let mut comments: Vec<Comment> = self.list(&format!("issues/{number}/comments")).await?;
        comments.retain(|comment| !comment.has_line_with(MARKER));
        Ok(comments
            .into_iter()
            .filter_map(|comment| comment.into_remark("comment", RemarkKind::Comment))
            .collect())
    }

    /// Posts a comment that ends in `marker`, unless an earlier try has. Returns its id.
    pub async fn post_comment(&self, number: u64, body: &str, marker: &str) -> Result<u64, ForgeError> {
        let path = format!("issues/{number}/comments");
        // Only once it is posted can anyone copy the marker, so the first that has it is drover's.
        let earlier =
            self.list::<Comment>(&path).await?.into_iter().find(|comment| comment.has_line_with(marker));
        match earlier {
            Some(earlier) => self.edit_comment(earlier.id, body).await.map(|_| earlier.id),
            None => {
                Ok(self.in_repository::<Comment>(Method::POST, &path, Some(json!({"body": body}))).await?.id)
            }
        }
    }

    /// False if the comment has been deleted.
    pub async fn edit_comment(&self, id: u64, body: &str) -> Result<bool, ForgeError> {
        let path = format!("issues/comments/{id}");
        let edited =
            self.in_repository::<IgnoredAny>(Method::PATCH, &path, Some(json!({"body": body}))).await;
        Ok(found(edited)?.is_some())
    }
}

impl Comment {
    /// A person's reply that quotes the marker has it after a `>`.
    fn has_line_with(&self, marker: &str) -> bool {
        self.body.iter().flat_map(|body| body.lines()).any(|line| line.starts_with(marker))
    }

    /// `None` if it says nothing.
    pub fn into_remark(self, list: &str, kind: RemarkKind) -> Option<Remark> {
        let body = self.body.unwrap_or_default();
        (!body.trim().is_empty() || matches!(kind, RemarkKind::ChangeRequest)).then(|| Remark {
            key: format!("{list}:{}", self.id),
            author: self.user,
            kind,
            body,
            answers: None,
        })
    }
}
