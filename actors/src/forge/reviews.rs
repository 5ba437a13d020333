//! The reviews of a pull request, and their comments on lines.

use std::collections::HashMap;
use std::sync::Arc;

use drover_config::Forge;
use jiff::Timestamp;
use serde::Deserialize;

use super::client::Client;
use super::comments::{Comment, Remark, RemarkKind};
use super::error::ForgeError;

/// Gitea takes a request for the line comments of each review, so only the latest have theirs read.
const MAX_GITEA_REVIEWS_READ: usize = 50;

#[derive(Deserialize)]
struct Review {
    #[serde(flatten)]
    comment: Comment,
    state: String,
    #[serde(default)]
    dismissed: bool,
    #[serde(default)]
    comments_count: u64,
    /// Only Gitea has it.
    updated_at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct LineComment {
    #[serde(flatten)]
    comment: Comment,
    pull_request_review_id: Option<u64>,
    created_at: Option<Timestamp>,
    path: String,
    #[serde(default)]
    diff_hunk: String,
    start_line: Option<u64>,
    line: Option<u64>,
    /// These stand in for the two above once those lines have changed.
    original_start_line: Option<u64>,
    original_line: Option<u64>,
    /// The line on Gitea. On GitHub, it counts the lines of the diff.
    position: Option<u64>,
}

impl Client {
    /// The reviews and their line comments, without those that approve, are not submitted yet, or are dismissed.
    pub async fn reviews(&self, number: u64) -> Result<Vec<Remark>, ForgeError> {
        let reviews: Vec<Review> = self.list(&format!("pulls/{number}/reviews")).await?;
        let mut on_lines: Vec<LineComment> = Vec::new();
        if self.forge == Forge::Github {
            on_lines = self.list(&format!("pulls/{number}/comments")).await?;
        }
        let with_lines: Vec<_> = reviews.iter().filter(|review| review.comments_count > 0).collect();
        for review in &with_lines[with_lines.len().saturating_sub(MAX_GITEA_REVIEWS_READ)..] {
            on_lines
                .extend(self.list(&format!("pulls/{number}/reviews/{}/comments", review.comment.id)).await?);
        }
        Ok(remarks(reviews, on_lines, self.forge))
    }
}

fn remarks(reviews: Vec<Review>, mut on_lines: Vec<LineComment>, forge: Forge) -> Vec<Remark> {
    let (counted, left_out) = sort_out(reviews);
    on_lines.sort_by_key(|on_line| on_line.comment.id);
    let (mut passed_over, mut kept) = (HashMap::new(), Vec::new());
    for on_line in on_lines {
        let thread = (on_line.path.clone(), on_line.diff_hunk.clone());
        let review = on_line.pull_request_review_id.and_then(|id| left_out.get(&id));
        match review.filter(|review| review.came_with(&on_line)) {
            Some(review) if review.state == "PENDING" => {}
            Some(_) => {
                passed_over.extend(on_line.into_remark(forge).map(|remark| (thread, Arc::new(remark))))
            }
            None => {
                let answers = passed_over.get(&thread).cloned();
                kept.extend(on_line.into_remark(forge).map(|reply| Remark { answers, ..reply }));
            }
        }
    }
    let counted = counted.into_iter().filter_map(|review| {
        let kind = if review.asks_for_changes() { RemarkKind::ChangeRequest } else { RemarkKind::Comment };
        review.comment.into_remark("review", kind)
    });
    counted.chain(kept).collect()
}

/// The reviews that are feedback, oldest first, and the others by their ids.
fn sort_out(mut reviews: Vec<Review>) -> (Vec<Review>, HashMap<u64, Review>) {
    reviews.sort_by_key(|review| review.comment.id);
    // Only a person's last verdict says whether they still ask for changes. Gitea calls each earlier one dismissed.
    let verdicts = reviews.iter().filter(|review| review.asks_for_changes() || review.state == "APPROVED");
    let still_asks: HashMap<_, _> = verdicts
        .map(|review| (review.comment.user.clone(), review.asks_for_changes() && !review.dismissed))
        .collect();
    let (counted, others): (_, Vec<_>) =
        reviews.into_iter().partition(|review| match review.asks_for_changes() {
            true => still_asks.get(&review.comment.user) == Some(&true),
            false => review.state.starts_with("COMMENT") && !review.dismissed,
        });
    (counted, others.into_iter().map(|review| (review.comment.id, review)).collect())
}

impl LineComment {
    fn into_remark(self, forge: Forge) -> Option<Remark> {
        let (first, last) = match (forge, self.line) {
            (Forge::Github, Some(line)) => (self.start_line, Some(line)),
            (Forge::Github, None) => (self.original_start_line, self.original_line),
            _ => (None, self.position.filter(|line| *line > 0)),
        };
        let lines = last.map(|last| (first.unwrap_or(last), last));
        self.comment.into_remark("line", RemarkKind::OnLine { path: self.path, lines, hunk: self.diff_hunk })
    }
}

impl Review {
    fn asks_for_changes(&self) -> bool {
        ["CHANGES_REQUESTED", "REQUEST_CHANGES"].contains(&&*self.state)
    }

    /// Whether a comment under this review was sent with it. Gitea files later replies under it too.
    fn came_with(&self, on_line: &LineComment) -> bool {
        let is_later = self.updated_at.zip(on_line.created_at).is_some_and(|(sent, written)| written > sent);
        self.state == "PENDING" || on_line.comment.user == self.comment.user && !is_later
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Which of these reviews count. Each is its author, its state, and whether Gitea calls it dismissed.
    fn counted(reviews: &[(&str, &str, bool)]) -> Vec<bool> {
        let review = |(id, (login, state, dismissed))| {
            let json = json!({"id": id, "user": {"login": login}, "state": state, "dismissed": dismissed});
            serde_json::from_value(json).unwrap()
        };
        let all: Vec<Review> = reviews.iter().copied().enumerate().map(review).collect();
        let (_, left_out) = sort_out(all);
        (0..reviews.len() as u64).map(|id| !left_out.contains_key(&id)).collect()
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

    #[test]
    fn a_reply_under_an_approval_counts_and_brings_back_what_it_answers() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let bodies = |comments: &[(&str, &str, i64)]| {
            let review =
                json!([{"id": 1, "user": {"login": "a"}, "state": "APPROVED", "updated_at": time(10)}]);
            let comment = |(id, (login, path, second)): (usize, &(&str, &str, i64))| {
                let comment = json!({
                    "id": id, "user": {"login": login}, "body": id.to_string(), "path": path,
                    "pull_request_review_id": 1, "created_at": time(*second),
                });
                serde_json::from_value(comment).unwrap()
            };
            let comments = comments.iter().enumerate().map(comment).collect();
            let found = remarks(serde_json::from_value(review).unwrap(), comments, Forge::Gitea);
            found
                .into_iter()
                .map(|remark| {
                    remark.answers.map(|earlier| earlier.body.clone()).unwrap_or_default() + &remark.body
                })
                .collect::<String>()
        };
        assert_eq!(bodies(&[("a", "x", 5), ("a", "y", 10)]), "");
        assert_eq!(bodies(&[("a", "x", 5), ("a", "y", 10), ("b", "y", 10)]), "12");
        assert_eq!(bodies(&[("a", "x", 5), ("a", "x", 20)]), "01");
    }
}
