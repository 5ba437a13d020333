//! What people say on an issue or a pull request, and drover's own comment.

use drover_config::Forge;
use hyper::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::body::MARKER;
use super::client::Client;
use super::error::{ForgeError, found};
use super::people::Login;

/// Gitea takes a request for the line comments of each review, so only the latest have theirs read.
const MAX_GITEA_REVIEWS_READ: usize = 50;

/// A comment or a review by a person.
pub(crate) struct Remark {
    /// No other remark on the forge has it.
    pub key: String,
    pub author: Login,
    pub kind: RemarkKind,
    pub body: String,
}

pub(crate) enum RemarkKind {
    Comment,
    ChangeRequest,
    /// `hunk` is the part of the diff that ends with the line.
    OnLine {
        path: String,
        line: Option<u64>,
        hunk: String,
    },
}

#[derive(Deserialize)]
struct Comment {
    id: u64,
    #[serde(default)]
    user: Login,
    body: Option<String>,
}

#[derive(Deserialize)]
struct Review {
    #[serde(flatten)]
    comment: Comment,
    state: String,
    #[serde(default)]
    dismissed: bool,
    #[serde(default)]
    comments_count: u64,
}

#[derive(Deserialize)]
struct LineComment {
    #[serde(flatten)]
    comment: Comment,
    pull_request_review_id: Option<u64>,
    path: String,
    #[serde(default)]
    diff_hunk: String,
    line: Option<u64>,
    /// The line on Gitea. On GitHub, it counts the lines of the diff.
    position: Option<u64>,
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

    /// The reviews of a pull request and their line comments, without those that approve, that are not submitted
    /// yet, or that are dismissed.
    pub async fn reviews(&self, number: u64) -> Result<Vec<Remark>, ForgeError> {
        let reviews: Vec<Review> = self.list(&format!("pulls/{number}/reviews")).await?;
        let left_out: Vec<_> = reviews
            .iter()
            .filter(|review| !review.counts(&reviews))
            .map(|review| review.comment.id)
            .collect();
        let mut on_lines: Vec<LineComment> = Vec::new();
        if self.forge == Forge::Github {
            on_lines = self.list(&format!("pulls/{number}/comments")).await?;
        }
        let with_lines: Vec<_> = reviews.iter().filter(|review| review.comments_count > 0).collect();
        for review in &with_lines[with_lines.len().saturating_sub(MAX_GITEA_REVIEWS_READ)..] {
            on_lines
                .extend(self.list(&format!("pulls/{number}/reviews/{}/comments", review.comment.id)).await?);
        }
        on_lines.retain(|comment| comment.pull_request_review_id.is_none_or(|id| !left_out.contains(&id)));

        let reviews = reviews.into_iter().filter(|review| !left_out.contains(&review.comment.id));
        let reviews = reviews.filter_map(|review| {
            let kind =
                if review.asks_for_changes() { RemarkKind::ChangeRequest } else { RemarkKind::Comment };
            review.comment.into_remark("review", kind)
        });
        let on_lines = on_lines.into_iter().filter_map(|on_line| {
            let line = if self.forge == Forge::Github { on_line.line } else { on_line.position };
            let (path, line, hunk) = (on_line.path, line.filter(|line| *line > 0), on_line.diff_hunk);
            on_line.comment.into_remark("line", RemarkKind::OnLine { path, line, hunk })
        });
        Ok(reviews.chain(on_lines).collect())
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
    fn into_remark(self, list: &str, kind: RemarkKind) -> Option<Remark> {
        let body = self.body.unwrap_or_default();
        (!body.trim().is_empty() || matches!(kind, RemarkKind::ChangeRequest)).then(|| Remark {
            key: format!("{list}:{}", self.id),
            author: self.user,
            kind,
            body,
        })
    }
}

impl Review {
    fn asks_for_changes(&self) -> bool {
        ["CHANGES_REQUESTED", "REQUEST_CHANGES"].contains(&&*self.state)
    }

    fn counts(&self, all: &[Self]) -> bool {
        let is_later =
            |other: &&Self| other.comment.user == self.comment.user && other.comment.id > self.comment.id;
        let last_word =
            all.iter().filter(is_later).rfind(|later| later.asks_for_changes() || later.state == "APPROVED");
        match last_word {
            // Gitea calls a review dismissed once its author asks for more.
            Some(later) if self.asks_for_changes() => later.asks_for_changes() && !later.dismissed,
            _ => !self.dismissed && (self.asks_for_changes() || self.state.starts_with("COMMENT")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Which of these reviews count. Each is its author, its state, and whether Gitea calls it dismissed.
    fn counted(reviews: &[(&str, &str, bool)]) -> Vec<bool> {
        let review = |(id, (login, state, dismissed))| {
            let json = json!({"id": id, "user": {"login": login}, "state": state, "dismissed": dismissed});
            serde_json::from_value(json).unwrap()
        };
        let all: Vec<Review> = reviews.iter().copied().enumerate().map(review).collect();
        all.iter().map(|review| review.counts(&all)).collect()
    }

    #[test]
    fn a_review_counts_unless_it_approves_is_unsent_or_is_withdrawn() {
        for (state, counts) in [
            ("COMMENTED", true),
            ("COMMENT", true),
            ("CHANGES_REQUESTED", true),
            ("APPROVED", false),
            ("PENDING", false),
            ("DISMISSED", false),
        ] {
            assert_eq!(counted(&[("a", state, false)]), [counts], "{state}");
        }
        let asks = "REQUEST_CHANGES";
        assert_eq!(counted(&[("a", asks, true)]), [false]);
        assert_eq!(counted(&[("a", asks, true), ("a", asks, false)]), [true, true]);
        assert_eq!(counted(&[("a", asks, false), ("a", "APPROVED", false)]), [false, false]);
        assert_eq!(counted(&[("a", asks, false), ("b", "APPROVED", false)]), [true, false]);
    }
}
